# promtool test rules alerts_test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: an outage alerts, and a short one does not
    interval: 1m
    input_series:
      - {series: 'qbridge_pipe_state{queue="down", state="waiting"}', values: 0 1x10}
      - {series: 'qbridge_pipe_state{queue="blip", state="waiting"}', values: 0x5 1 1 1 0x3}
      - {series: 'qbridge_pipe_state{queue="fine", state="running"}', values: 1x11}
    promql_expr_test:
      - expr: count by (alertname, queue) (ALERTS{alertstate="firing"})
        eval_time: 8m
        exp_samples: [{labels: '{alertname="QbridgePipeWaiting", queue="down"}', value: 1}]

  - name: a stall alerts, but no pause, idle queue or old backlog that drains
    interval: 1m
    input_series:
      - {series: 'qbridge_oldest_message_age_seconds{queue="stuck", from="legacy"}', values: 0+60x10}
      - {series: 'qbridge_latency_seconds_count{queue="stuck", from="legacy"}', values: 7x10}
      - {series: 'qbridge_pipe_state{queue="stuck", from="legacy", state="paused"}', values: 0x10}
      - {series: 'qbridge_oldest_message_age_seconds{queue="held"}', values: 0+60x10}
      - {series: 'qbridge_latency_seconds_count{queue="held"}', values: 7x10}
      - {series: 'qbridge_pipe_state{queue="held", state="paused"}', values: 1x10}
      - {series: 'qbridge_oldest_message_age_seconds{queue="idle"}', values: 0x10}
      - {series: 'qbridge_latency_seconds_count{queue="idle"}', values: 7x10}
      - {series: 'qbridge_oldest_message_age_seconds{queue="draining"}', values: 9000x10}
      - {series: 'qbridge_latency_seconds_count{queue="draining"}', values: 0+500x10}
    alert_rule_test:
      - {alertname: QbridgeStalled, eval_time: 5m, exp_alerts: []}
      - alertname: QbridgeStalled
        eval_time: 8m
        exp_alerts:
          - exp_labels: {queue: stuck, from: legacy, severity: critical}
            exp_annotations:
              summary: Messages of stuck wait on legacy, and none has moved for 5 minutes
              description: qbridge status gives the reason, and what to do.

  - name: new dead letters alert, even before the first scrape, and old ones do not
    interval: 1m
    input_series:
      - {series: 'qbridge_parked_messages_total{queue="new"}', values: 0x25 1x5}
      - {series: 'qbridge_parked_messages_total{queue="early"}', values: _x25 3x5}
      - {series: 'qbridge_parked_messages_total{queue="old"}', values: 0 4x30}
      - {series: 'qbridge_expired_messages_total{queue="late"}', values: 0x25 1x5}
      - {series: 'qbridge_expired_messages_total{queue="old"}', values: 0 4x30}
    promql_expr_test:
      - expr: count by (alertname, queue) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="QbridgeMessagesParked", queue="new"}', value: 1}
          - {labels: '{alertname="QbridgeMessagesParked", queue="early"}', value: 1}
          - {labels: '{alertname="QbridgeMessagesExpired", queue="late"}', value: 1}

  - name: only a large backlog that grows alerts
    interval: 1m
    input_series:
      - {series: 'qbridge_backlog_messages{queue="growing"}', values: 0+500x30}
      - {series: 'qbridge_backlog_messages{queue="small"}', values: 0+5x30}
      - {series: 'qbridge_backlog_messages{queue="shrinking"}', values: 90000-500x30}
    promql_expr_test:
      - expr: count by (alertname, queue) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples: [{labels: '{alertname="QbridgeBacklogGrowing", queue="growing"}', value: 1}]

  - name: a configuration that stays bad alerts
    interval: 1m
    input_series:
      - {series: 'qbridge_config_last_reload_successful{instance="bad"}', values: 1 0x10}
      - {series: 'qbridge_config_last_reload_successful{instance="mended"}', values: 1 0 1x9}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 8m
        exp_samples: [{labels: '{alertname="QbridgeReloadFailed", instance="bad"}', value: 1}]
