# Prometheus alert rules. Each group of workers should be one scrape job.
# docs/runbook.md says what each alert means, and what to do.
groups:
  - name: streampca
    rules:
      - alert: StreampcaWorkerStalled
        # A worker that is stuck, or cut off from the broker, may not see any lag.
        expr: |
          (streampca_lag_records > 0 and sum without (outcome) (rate(streampca_records_total[5m])) == 0)
          or streampca_heartbeat_age_seconds > 60
          or streampca_ready == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is making no progress"
      - alert: StreampcaWorkersGone
        expr: max by (job) (max_over_time(streampca_ready[1h])) unless max by (job) (streampca_ready)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No worker of {{ $labels.job }} answers"
      - alert: StreampcaLagGrowing
        expr: |
          sum by (job) (streampca_lag_records) > 10000
          and sum by (job) (deriv(streampca_lag_records[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} is falling behind: add workers"
      - alert: StreampcaRejects
        expr: |
          sum by (job) (rate(streampca_records_total{outcome="rejected"}[5m]))
          / sum by (job) (rate(streampca_records_total[5m])) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} rejects more than 1% of its records"
      - alert: StreampcaMostlyRejected
        expr: |
          sum by (job) (rate(streampca_records_total{outcome="rejected"}[5m]))
          / sum by (job) (rate(streampca_records_total[5m])) > 0.5
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} rejects most of its records, so faults go unseen"
      - alert: StreampcaInputStopped
        # A key's silence is timed by the other keys' records, so none is silent when all stop.
        # An embedded monitor counts rows and no records.
        expr: |
          (
            sum by (job) (rate(streampca_records_total[5m]))
            or sum by (job) (rate(streampca_scored_rows_total[5m]))
          ) == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} has stopped getting input"
      - alert: StreampcaModelStale
        expr: |
          max by (job) (streampca_model_age_seconds and streampca_model_frozen == 0) > 3600
          and sum by (job) (rate(streampca_scored_rows_total[10m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} has rows and no new model for an hour"
      - alert: StreampcaDrift
        expr: max by (job) (streampca_drift_degrees) > 20
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "The components of {{ $labels.job }} have turned away from the baseline"

  # An episode is one alert, whichever worker has it. Two things see to that:
  # - A series counts for 15m after its last scrape, which bridges a restart or a rebalance.
  # - The next worker may know better readings, so they are no part of the alert's identity.
  #   `topk` keeps one set, the annotations show it, and the empty labels drop it.
  # Keys and features are the users' text. Templates only print them: never put one in a query.
  - name: streampca-episodes
    rules:
      - record: streampca:episode:over
        # It has ended and has not opened again. It is also 6m old, since Alertmanager tells nobody
        # of an alert that comes and goes within its group_interval, which is 5m by default.
        expr: |
          max by (job, episode) (last_over_time(streampca_episode[15m]) == 0)
          and on (job, episode) last_over_time(streampca_episode[15m] offset 6m)
          unless on (job, episode) streampca_episode == 1
      - alert: StreampcaEpisode
        expr: |
          topk by (job, episode) (1,
            max by (job, episode, key, kind, feature, value, expected, unit, also) (
              last_over_time(streampca_episode{kind!="silent"}[15m])
            )
          )
          unless on (job, episode) streampca:episode:over
        labels: {severity: critical, feature: "", value: "", expected: "", unit: "", also: ""}
        annotations:
          summary: >-
            {{ or $labels.key $labels.job }}:
            {{ if not $labels.feature }}the readings are anomalous
            {{- else if not $labels.value }}{{ $labels.feature }} is missing
            {{- else }}{{ if $labels.unit }}the rate of {{ end }}{{ $labels.feature }} is
            {{ if eq $labels.kind "stuck" }}stuck at {{ end }}{{ $labels.value }}
            {{- with $labels.unit }} {{ . }}{{ end }}
            {{- end }}
            {{- with $labels.expected }}, expected {{ . }}{{ end }}
            {{- with $labels.also }}; see also {{ . }}{{ end }}
      - alert: StreampcaKeySilent
        expr: |
          max by (job, episode, key, kind) (last_over_time(streampca_episode{kind="silent"}[15m]))
          unless on (job, episode) streampca:episode:over
        labels: {severity: warning}
        annotations:
          summary: "{{ or $labels.key $labels.job }} has stopped sending"
      - alert: StreampcaShiftAccepted
        expr: |
          topk by (job, episode) (1,
            max by (job, episode, key, kind, feature) (
              last_over_time(streampca_accepted_episode[1h])
            )
          )
        labels: {severity: warning, feature: ""}
        annotations:
          summary: >-
            {{ or $labels.key $labels.job }}: the change
            {{- with $labels.feature }} in {{ . }}{{ end }} now counts as normal.
            If it is a fault, say so with streampca judge
      - alert: StreampcaManyEpisodes
        expr: sum by (job) (max_over_time(streampca_unlisted_episodes[6m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} has up to {{ $value }} more episodes than it can alert on one by one"
