# A migration from IBM MQ to NATS JetStream, through local queues. MQ applications put and get as before.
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
  cloud:
    kind: nats
    url: ${NATS_URL:-nats://localhost:4222}

queues:
  # Moved: the bridge is now the only reader of ORDERS, and converts its EBCDIC text.
  orders:
    home: cloud
    foreign_in: [host]
    addresses: {host: ORDERS}
    charset: utf-8

  # Still read on the mainframe, by a program that would take an MQRFH2 header for data.
  ledger:
    home: host
    foreign_in: [cloud]
    addresses:
      host: {queue: LEDGER, rfh2: false}
