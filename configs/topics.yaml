# Events with subscribers on both brokers. Each subscriber sees each event once, whichever side published it.
version: 1
http: ${QBRIDGE_HTTP:-127.0.0.1:8484}

systems:
  legacy:
    kind: rabbitmq
    url: ${RABBIT_URL:-amqp://guest:guest@localhost:5672/}
  cloud:
    kind: nats
    url: ${NATS_URL:-nats://localhost:4222}

topics:
  # The routing key order.created is the subject events.order.created.
  order-events:
    addresses:
      legacy: {exchange: amq.topic, keys: ["order.#"]}
      cloud: "events.order.>"
