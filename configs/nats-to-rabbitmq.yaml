# A migration from NATS to RabbitMQ. Producers still publish on NATS.
version: 1
http: ${QBRIDGE_HTTP:-127.0.0.1:8484}

systems:
  legacy:
    kind: nats
    url: ${NATS_URL:-nats://localhost:4222}
  rabbit:
    kind: rabbitmq
    url: ${RABBIT_URL:-amqp://guest:guest@localhost:5672/}

collections:
  shop: {home: rabbit, foreign_in: [legacy]}

queues:
  # The subject shop.orders, in whichever stream takes it in, goes to a quorum queue.
  shop/orders:
    addresses:
      rabbit: {queue: orders, queue_type: quorum}

  # A plain subject with no stream, for callers that use request and reply. It stores nothing.
  shop/quotes:
    addresses:
      legacy: {subject: shop.quotes, core: true}
    delivery: at-most-once
