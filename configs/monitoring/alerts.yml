# Prometheus alert rules for qbridge. Name this file under rule_files, and set the thresholds to suit your traffic.
groups:
  - name: qbridge
    rules:
      - alert: QbridgePipeWaiting
        expr: qbridge_pipe_state{state="waiting"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.queue }} from {{ $labels.from }} has been waiting for 5 minutes"
          description: "Nothing is lost. qbridge status gives the reason, and what to do."

      # Whatever state the pipe reports, unless an operator has paused it. The histogram counts settled messages,
      # and qbridge_pipe_stalled also tells of one stuck partition among others that flow.
      - alert: QbridgeStalled
        expr: |
          (qbridge_oldest_message_age_seconds > 300 and (increase(qbridge_latency_seconds_count[5m]) == 0 or qbridge_pipe_stalled == 1))
          unless ignoring (state) qbridge_pipe_state{state="paused"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Messages of {{ $labels.queue }} wait on {{ $labels.from }}, and none has moved for 5 minutes"
          description: "qbridge status gives the reason, and what to do."

      # The second line catches what was parked before the first scrape, which increase() cannot see.
      - alert: QbridgeMessagesParked
        expr: |
          increase(qbridge_parked_messages_total[15m]) > 0
          or (qbridge_parked_messages_total > 0 unless qbridge_parked_messages_total offset 15m)
        labels: {severity: warning}
        annotations:
          summary: "Messages of {{ $labels.queue }} were parked on {{ $labels.from }}"
          description: "qbridge dead list gives the reasons. They stay parked after this alert ends."

      - alert: QbridgeMessagesExpired
        expr: |
          increase(qbridge_expired_messages_total[15m]) > 0
          or (qbridge_expired_messages_total > 0 unless qbridge_expired_messages_total offset 15m)
        labels: {severity: info}
        annotations:
          summary: "Messages of {{ $labels.queue }} from {{ $labels.from }} ran out of time"
          description: "They are parked, unless the queue has on_expiry: drop."

      - alert: QbridgeBacklogGrowing
        expr: qbridge_backlog_messages > 1000 and deriv(qbridge_backlog_messages[10m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The backlog of {{ $labels.queue }} on {{ $labels.from }} has grown for 15 minutes"
          description: "Messages arrive faster than they leave, or the queue is paused."

      - alert: QbridgeHomeUnread
        expr: qbridge_home_messages > 0 and qbridge_home_consumers == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Messages of {{ $labels.queue }} have waited on {{ $labels.system }} for 10 minutes, with no consumer"
          description: "The bridge has delivered them. Start the application that reads the queue there."

      - alert: QbridgeDeadLetters
        expr: qbridge_dead_letters > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.queue }} has had dead letters on {{ $labels.system }} for an hour"
          description: "qbridge dead list gives the reasons. This ends once they are replayed or dropped."

      - alert: QbridgeSpoolFilling
        expr: qbridge_spool_bytes / qbridge_spool_limit_bytes > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The spool of {{ $labels.system }} on {{ $labels.instance }} is over 80% full"
          description: "Once it is full, publishers are refused. qbridge status says why its messages wait."

      - alert: QbridgeSpoolFull
        expr: qbridge_spool_full == 1
        labels: {severity: critical}
        annotations:
          summary: "The spool of {{ $labels.system }} on {{ $labels.instance }} is full, and refuses publishers"
          description: "Let its pipes run, or give it more room."

      - alert: QbridgeSystemDown
        expr: qbridge_system_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.system }} has not answered for 5 minutes"
          description: "Its backlogs are unknown meanwhile, so no other alert sees them."

      - alert: QbridgeExchangeNotRouting
        expr: qbridge_exchange_routing == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Exchange {{ $labels.exchange }} may not route on {{ $labels.system }} as the configuration says"
          description: "Events that are published there may miss their queues. qbridge status gives the reason."

      - alert: QbridgeReloadFailed
        expr: qbridge_config_last_reload_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The configuration of {{ $labels.instance }} is not the one in force"
          description: "A restart would fail. qbridge check lists the mistakes."
