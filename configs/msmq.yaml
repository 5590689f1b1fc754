# MSMQ applications reach NATS, and the other way round, over MSMQ's HTTP transport.
version: 1
http: ${QBRIDGE_HTTP:-127.0.0.1:8484}

systems:
  windows:
    kind: msmq
    listen: ${MSMQ_LISTEN:-127.0.0.1:8080}   # give an address that Windows can reach
    url: ${MSMQ_URL:-http://winhost/msmq}
    allowed_networks: [127.0.0.1, 10.0.0.0/8]
  cloud:
    kind: nats
    url: ${NATS_URL:-nats://localhost:4222}

queues:
  # Senders use the format name that "qbridge locate orders" prints: DIRECT=http://.../msmq/private$/orders
  orders:
    home: cloud
    foreign_in: [windows]

  # A transactional queue on Windows, where each message is stored once and in order.
  shipments:
    home: windows
    foreign_in: [cloud]
    addresses:
      windows: {queue: shipments, transactional: true}
    delivery: exactly-once
