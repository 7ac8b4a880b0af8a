global:
  scrape_interval: 5s
  evaluation_interval: 15s
rule_files: [alerts.yml]
alerting:
  alertmanagers:
    - static_configs: [{targets: ["alertmanager:9093"]}]
scrape_configs:
  - job_name: streampca
    # The service's name resolves to every one of its containers.
    dns_sd_configs:
      - {names: [worker], type: A, port: 8000, refresh_interval: 5s}
