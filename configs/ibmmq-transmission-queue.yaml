# To MQ applications, RabbitMQ looks like another queue manager. They put to remote queues, MQ delivers to the
# transmission queue, and the bridge routes each message by the queue that it was addressed to.
#
# "qbridge provision --dry-run" prints the MQSC for the MQ administrator.
version: 1
http: ${QBRIDGE_HTTP:-127.0.0.1:8484}

systems:
  host:
    kind: ibmmq
    queue_manager: QM1
    channel: BRIDGE.SVRCONN
    hosts: ["mq1:1414", "mq2:1414"]
    user: bridge
    password: ${MQ_PASSWORD}
    transmission_queue: BRIDGE.XMITQ
  rabbit:
    kind: rabbitmq
    url: ${RABBIT_URL:-amqp://guest:guest@localhost:5672/}

queues:
  payments:
    home: rabbit
    foreign_in: [host]
    addresses: {host: PAYMENTS}

  # The other way. A message's label, which is its type on RabbitMQ, becomes its ApplIdentityData.
  statements:
    home: host
    foreign_in: [rabbit]
    addresses: {host: STATEMENTS}
