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

  - name: a stuck partition alerts while the others flow
    interval: 1m
    input_series:
      - {series: 'qbridge_oldest_message_age_seconds{queue="partly"}', values: 0+60x10}
      - {series: 'qbridge_latency_seconds_count{queue="partly"}', values: 0+500x10}
      - {series: 'qbridge_pipe_stalled{queue="partly"}', values: 0 1x9}
      - {series: 'qbridge_oldest_message_age_seconds{queue="draining"}', values: 9000x10}
      - {series: 'qbridge_latency_seconds_count{queue="draining"}', values: 0+500x10}
      - {series: 'qbridge_pipe_stalled{queue="draining"}', values: 0x10}
    promql_expr_test:
      - expr: count by (alertname, queue) (ALERTS{alertstate="firing"})
        eval_time: 8m
        exp_samples: [{labels: '{alertname="QbridgeStalled", queue="partly"}', value: 1}]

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

  - name: a home alerts only with messages and no consumer, and dead letters only while they stay
    interval: 1m
    input_series:
      - {series: 'qbridge_home_messages{queue="unread"}', values: 409x70}
      - {series: 'qbridge_home_consumers{queue="unread"}', values: 0x70}
      - {series: 'qbridge_home_messages{queue="busy"}', values: 409x70}
      - {series: 'qbridge_home_consumers{queue="busy"}', values: 2x70}
      - {series: 'qbridge_home_messages{queue="empty"}', values: 0x70}
      - {series: 'qbridge_home_consumers{queue="empty"}', values: 0x70}
      - {series: 'qbridge_dead_letters{queue="left"}', values: 4x70}
      - {series: 'qbridge_dead_letters{queue="replayed"}', values: 4x30 0x40}
    promql_expr_test:
      - expr: count by (alertname, queue) (ALERTS{alertstate="firing"})
        eval_time: 65m
        exp_samples:
          - {labels: '{alertname="QbridgeHomeUnread", queue="unread"}', value: 1}
          - {labels: '{alertname="QbridgeDeadLetters", queue="left"}', value: 1}

  - name: a spool alerts before it is full, and a system or an exchange once it stays broken
    interval: 1m
    input_series:
      - {series: 'qbridge_spool_bytes{system="filling"}', values: 90x10}
      - {series: 'qbridge_spool_limit_bytes{system="filling"}', values: 100x10}
      - {series: 'qbridge_spool_full{system="filling"}', values: 0x10}
      - {series: 'qbridge_spool_bytes{system="roomy"}', values: 50x10}
      - {series: 'qbridge_spool_limit_bytes{system="roomy"}', values: 100x10}
      - {series: 'qbridge_spool_full{system="full"}', values: 0x7 1x3}
      - {series: 'qbridge_system_up{system="down"}', values: 1 0x9}
      - {series: 'qbridge_system_up{system="blip"}', values: 1x6 0x3}
      - {series: 'qbridge_exchange_routing{system="unbound"}', values: 1 0x9}
      - {series: 'qbridge_exchange_routing{system="bound"}', values: 0 1x9}
    promql_expr_test:
      - expr: count by (alertname, system) (ALERTS{alertstate="firing"})
        eval_time: 8m
        exp_samples:
          - {labels: '{alertname="QbridgeSpoolFilling", system="filling"}', value: 1}
          - {labels: '{alertname="QbridgeSpoolFull", system="full"}', value: 1}
          - {labels: '{alertname="QbridgeSystemDown", system="down"}', value: 1}
          - {labels: '{alertname="QbridgeExchangeNotRouting", system="unbound"}', value: 1}
