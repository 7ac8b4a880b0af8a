# promtool test rules grafana/alerts.test.yml
# In each case only the job named "bad" may fire.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'streampca_lag_records{job="bad",instance="a"}', values: 50x30}
      - {series: 'streampca_records_total{job="bad",instance="a",outcome="emitted"}', values: 9x30}
      - {series: 'streampca_lag_records{job="idle",instance="b"}', values: 0x30}
      - {series: 'streampca_records_total{job="idle",instance="b",outcome="emitted"}', values: 9x30}
    alert_rule_test:
      - alertname: StreampcaWorkerStalled
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: bad, instance: a, severity: critical}
            exp_annotations: {summary: "a is making no progress"}
  - interval: 1m
    input_series:
      - {series: 'streampca_heartbeat_age_seconds{job="bad",instance="a"}', values: 0+60x30}
      - {series: 'streampca_heartbeat_age_seconds{job="good",instance="b"}', values: 0.1x30}
    alert_rule_test:
      - alertname: StreampcaWorkerStalled
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: bad, instance: a, severity: critical}
            exp_annotations: {summary: "a is making no progress"}
  - interval: 1m
    input_series:
      - {series: 'streampca_ready{job="bad",instance="a"}', values: 1x5 stale}
      - {series: 'streampca_ready{job="scaled-down",instance="a"}', values: 1x5 stale}
      - {series: 'streampca_ready{job="scaled-down",instance="b"}', values: 1x30}
    alert_rule_test:
      - alertname: StreampcaWorkersGone
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: bad, severity: critical}
            exp_annotations: {summary: "No worker of bad answers"}
  - interval: 1m
    input_series:
      - {series: 'streampca_lag_records{job="bad",instance="a"}', values: 4000+500x30}
      - {series: 'streampca_lag_records{job="bad",instance="b"}', values: 4000+500x30}
      - {series: 'streampca_lag_records{job="catching-up"}', values: 900000-1000x30}
    alert_rule_test:
      - alertname: StreampcaLagGrowing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: bad, severity: warning}
            exp_annotations: {summary: "bad is falling behind: add workers"}
  - interval: 1m
    input_series:
      - {series: 'streampca_records_total{job="bad",outcome="emitted"}', values: 0+100x30}
      - {series: 'streampca_records_total{job="bad",outcome="rejected"}', values: 0+5x30}
      - {series: 'streampca_records_total{job="good",outcome="emitted"}', values: 0+1000x30}
      - {series: 'streampca_records_total{job="good",outcome="rejected"}', values: 0+5x30}
    alert_rule_test:
      - alertname: StreampcaRejects
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: bad, severity: warning}
            exp_annotations: {summary: "bad rejects more than 1% of its records"}
  - interval: 1m
    input_series:
      - {series: 'streampca_model_age_seconds{job="bad"}', values: 4000+60x30}
      - {series: 'streampca_model_frozen{job="bad"}', values: 0x30}
      - {series: 'streampca_scored_rows_total{job="bad"}', values: 0+9x30}
      - {series: 'streampca_model_age_seconds{job="frozen"}', values: 4000+60x30}
      - {series: 'streampca_model_frozen{job="frozen"}', values: 1x30}
      - {series: 'streampca_scored_rows_total{job="frozen"}', values: 0+9x30}
      - {series: 'streampca_model_age_seconds{job="idle"}', values: 4000+60x30}
      - {series: 'streampca_model_frozen{job="idle"}', values: 0x30}
      - {series: 'streampca_scored_rows_total{job="idle"}', values: 0+0x30}
    alert_rule_test:
      - alertname: StreampcaModelStale
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: bad, severity: warning}
            exp_annotations: {summary: "bad has rows and no new model for an hour"}
  - interval: 1m
    input_series:
      - {series: 'streampca_records_total{job="bad",outcome="emitted"}', values: 0+40x30}
      - {series: 'streampca_records_total{job="bad",outcome="rejected"}', values: 0+60x30}
      - {series: 'streampca_records_total{job="some",outcome="emitted"}', values: 0+60x30}
      - {series: 'streampca_records_total{job="some",outcome="rejected"}', values: 0+40x30}
    alert_rule_test:
      - alertname: StreampcaMostlyRejected
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: bad, severity: critical}
            exp_annotations: {summary: "bad rejects most of its records, so faults go unseen"}
  - interval: 1m
    input_series:
      - {series: 'streampca_records_total{job="bad",outcome="emitted"}', values: 0+9x5 45x200}
      - {series: 'streampca_records_total{job="standby",instance="a"}', values: 0+9x200}
      - {series: 'streampca_records_total{job="standby",instance="b"}', values: 0x200}
      - {series: 'streampca_records_total{job="rejecting",outcome="rejected"}', values: 0+9x200}
      - {series: 'streampca_scored_rows_total{job="rejecting"}', values: 0x200}
      - {series: 'streampca_records_total{job="slow"}', values: 0x11 1x11 2x11 3+1x200}
    alert_rule_test:
      - &stopped
        alertname: StreampcaInputStopped
        eval_time: 23m
        exp_alerts: &no-input
          - exp_labels: {job: bad, severity: critical}
            exp_annotations: {summary: "bad has stopped getting input"}
      - {alertname: StreampcaInputStopped, eval_time: 3h, exp_alerts: *no-input}
  - name: an embedded monitor's input stops
    interval: 1m
    input_series:
      - {series: 'streampca_scored_rows_total{job="bad"}', values: 0+9x5 45x30}
      - {series: 'streampca_scored_rows_total{job="good"}', values: 0+9x30}
    alert_rule_test: [*stopped]
  - name: a counter is to blame
    interval: 1m
    input_series:
      - series: streampca_episode{job="bad",episode="p/5",key="p",kind="anomaly",feature="used",value="95",expected="7",unit="a second"}
        values: 1x9
    alert_rule_test:
      - alertname: StreampcaEpisode
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: bad, episode: p/5, key: p, kind: anomaly, severity: critical}
            exp_annotations: {summary: "p: the rate of used is 95 a second, expected 7"}
  - name: an episode passes to another worker, after a gap and with other readings
    interval: 1m
    input_series:
      - series: streampca_episode{job="bad",instance="a",episode="p/5",key="p",kind="anomaly",feature="flow",value="95",expected="67"}
        values: 1x9 stale
      - series: streampca_episode{job="bad",instance="b",episode="p/5",key="p",kind="anomaly",feature="heat",value="3",expected="1",also="flow"}
        values: _x20 1x9 0 0 stale
    alert_rule_test:
      - alertname: StreampcaEpisode
        eval_time: 15m
        exp_alerts:
          - exp_labels: &pump {job: bad, episode: p/5, key: p, kind: anomaly, severity: critical}
            exp_annotations: {summary: "p: flow is 95, expected 67"}
      - alertname: StreampcaEpisode
        eval_time: 29m
        exp_alerts:
          - exp_labels: *pump
            exp_annotations: {summary: "p: heat is 3, expected 1; see also flow"}
    promql_expr_test:
      # One alert fires in each of the episode's 30 minutes, and never after.
      - expr: count_over_time(ALERTS[2h])
        eval_time: 90m
        exp_samples:
          - labels: &firing '{alertname="StreampcaEpisode",alertstate="firing",job="bad",episode="p/5",key="p",kind="anomaly",severity="critical"}'
            value: 30
  - name: an episode ends just after a rebalance, while its first worker's series still counts
    interval: 1m
    input_series:
      - series: streampca_episode{job="bad",instance="a",episode="p/5",key="p",kind="anomaly"}
        values: 1x9 stale
      - series: streampca_episode{job="bad",instance="b",episode="p/5",key="p",kind="anomaly"}
        values: _x9 1 1 0 stale
    promql_expr_test:
      - {expr: "count_over_time(ALERTS[2h])", eval_time: 90m, exp_samples: [{labels: *firing, value: 11}]}
  - name: an episode that opens and ends between two scrapes fires for six minutes
    interval: 1m
    input_series:
      - series: streampca_episode{job="bad",episode="p/5",key="p",kind="anomaly"}
        values: _x3 0 stale
    promql_expr_test:
      - {expr: "count_over_time(ALERTS[2h])", eval_time: 90m, exp_samples: [{labels: *firing, value: 6}]}
  - name: a shift is accepted, and is then judged a fault on another worker
    interval: 1m
    input_series:
      - series: streampca_episode{job="bad",instance="a",episode="p/5",key="p",kind="anomaly"}
        values: 1x9 0 stale
      - series: streampca_accepted_episode{job="bad",instance="a",episode="p/5",key="p",kind="anomaly",feature="flow"}
        values: _x10 1 stale
      - series: streampca_episode{job="bad",instance="b",episode="p/5",key="p",kind="anomaly"}
        values: _x14 1x9
    alert_rule_test:
      - {alertname: StreampcaShiftAccepted, eval_time: 9m}
      - {alertname: StreampcaEpisode, eval_time: 12m}
      - alertname: StreampcaShiftAccepted
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: bad, episode: p/5, key: p, kind: anomaly, severity: warning}
            exp_annotations:
              summary: "p: the change in flow now counts as normal. If it is a fault, say so with streampca judge"
      - alertname: StreampcaEpisode
        eval_time: 14m
        exp_alerts:
          - {exp_labels: *pump, exp_annotations: {summary: "p: the readings are anomalous"}}
  - name: each kind has its own words
    interval: 1m
    input_series:
      - {series: 'streampca_episode{job="bad",episode="1",kind="stuck",feature="flow",value="0"}', values: 1x3}
      - {series: 'streampca_episode{job="bad",episode="2",kind="missing",feature="heat",expected="7"}', values: 1x3}
      - {series: 'streampca_episode{job="bad",episode="p/3",key="p",kind="silent"}', values: 1x7 0 stale}
    alert_rule_test:
      - alertname: StreampcaEpisode
        eval_time: 1m
        exp_alerts:
          - exp_labels: {job: bad, episode: "1", kind: stuck, severity: critical}
            exp_annotations: {summary: "bad: flow is stuck at 0"}
          - exp_labels: {job: bad, episode: "2", kind: missing, severity: critical}
            exp_annotations: {summary: "bad: heat is missing, expected 7"}
      - alertname: StreampcaKeySilent
        eval_time: 7m
        exp_alerts:
          - exp_labels: {job: bad, episode: p/3, key: p, kind: silent, severity: warning}
            exp_annotations: {summary: "p has stopped sending"}
      - {alertname: StreampcaKeySilent, eval_time: 8m}
  - interval: 1m
    input_series:
      - {series: 'streampca_unlisted_episodes{job="bad",instance="a"}', values: 0 30 0x9}
      - {series: 'streampca_unlisted_episodes{job="bad",instance="b"}', values: 0 12 0x9}
      - {series: 'streampca_unlisted_episodes{job="good"}', values: 0x9}
    alert_rule_test:
      - alertname: StreampcaManyEpisodes
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: bad, severity: critical}
            exp_annotations: {summary: "bad has up to 42 more episodes than it can alert on one by one"}
  - interval: 1m
    input_series:
      - {series: 'streampca_drift_degrees{job="bad"}', values: 25x45}
      - {series: 'streampca_drift_degrees{job="good"}', values: 5x45}
    alert_rule_test:
      - alertname: StreampcaDrift
        eval_time: 40m
        exp_alerts:
          - exp_labels: {job: bad, severity: info}
            exp_annotations: {summary: "The components of bad have turned away from the baseline"}
