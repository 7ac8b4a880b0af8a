# Prometheus alert rules. Each group of workers should be one scrape job.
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
      - alert: StreampcaModelStale
        expr: |
          max by (job) (streampca_model_age_seconds and streampca_model_frozen == 0) > 3600
          and sum by (job) (rate(streampca_scored_rows_total[10m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} has rows and no new model for an hour"
      - alert: StreampcaSustainedAnomaly
        expr: sum by (job) (streampca_open_episodes) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} keeps alarming: its live page names the features"
      - alert: StreampcaDrift
        expr: max by (job) (streampca_drift_degrees) > 20
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "The components of {{ $labels.job }} have turned away from the baseline"
