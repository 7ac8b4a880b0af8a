apiVersion: 1
providers:
  - name: streampca
    type: file
    options:
      path: /etc/grafana/dashboards
