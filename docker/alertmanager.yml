route:
  receiver: on-call
  # A fault that reaches a whole fleet is one notification, which lists an alert for each key.
  group_by: [job, alertname]
  # Keep both under the 6m for which the shortest episode fires.
  group_wait: 10s
  group_interval: 1m
  repeat_interval: 12h
  routes:
    - {matchers: [severity = info], receiver: nobody}

receivers:
  # Nothing is sent until this has an integration: email_configs, pagerduty_configs, or such as
  #   webhook_configs: [{url_file: /run/secrets/webhook, send_resolved: true}]
  - name: on-call
  - name: nobody

# Where one alert explains another, only the first is sent.
inhibit_rules:
  - source_matchers: [alertname = StreampcaMostlyRejected]
    target_matchers: [alertname = StreampcaRejects]
    equal: [job]
  - source_matchers: [alertname = StreampcaWorkerStalled]
    target_matchers: [alertname = StreampcaInputStopped]
    equal: [job]
