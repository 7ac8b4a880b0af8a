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
      - {series: 'streampca_open_episodes{job="bad"}', values: 0 0 1x9}
      - {series: 'streampca_open_episodes{job="brief"}', values: 0x4 1 0}
    alert_rule_test:
      - alertname: StreampcaSustainedAnomaly
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: bad, severity: critical}
            exp_annotations: {summary: "bad keeps alarming: its live page names the features"}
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
