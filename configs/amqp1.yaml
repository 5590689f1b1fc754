# From an AMQP 1.0 broker to NATS JetStream. The protocol cannot create queues, so the stand-in and the dead-letter
# queue must exist. These addresses are in the form of RabbitMQ 4; other brokers take a bare name.
version: 1
http: ${QBRIDGE_HTTP:-127.0.0.1:8484}

systems:
  bus:
    kind: amqp1
    url: ${AMQP_URL:-amqp://guest:guest@localhost:5672}
    dead_letter: /queues/qbridge.dead
  cloud:
    kind: nats
    url: ${NATS_URL:-nats://localhost:4222}

queues:
  orders:
    home: cloud
    foreign_in: [bus]
    addresses: {bus: /queues/orders}
