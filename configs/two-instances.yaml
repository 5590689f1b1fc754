# Run this file twice. The instances share the queues out, and each takes over when the other stops or dies.
# On one host they differ only in QBRIDGE_HTTP.
version: 1
name: shop   # instances with one name cooperate
http: ${QBRIDGE_HTTP:-127.0.0.1:8484}
state: {system: cloud}

systems:
  legacy:
    kind: rabbitmq
    url: ${RABBIT_URL:-amqp://guest:guest@localhost:5672/}
  cloud:
    kind: nats
    url: ${NATS_URL:-nats://localhost:4222}

queues:
  orders:
    home: cloud
    foreign_in: [legacy]
  payments:
    home: cloud
    foreign_in: [legacy]
    delivery: exactly-once   # declares that producers give each message a unique message_id
