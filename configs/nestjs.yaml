# NestJS clients stay on Transport.RMQ, and their services have moved to Transport.NATS.
# On RabbitMQ the pattern is in the body. On NATS it is the subject.
version: 1
http: ${QBRIDGE_HTTP:-127.0.0.1:8484}

systems:
  legacy:
    kind: rabbitmq
    url: ${RABBIT_URL:-amqp://guest:guest@localhost:5672/}
  cloud:
    kind: nats
    url: ${NATS_URL:-nats://localhost:4222}

# Each queue has the name that its clients give as "queue". Its subject must cover the service's patterns.
queues:
  # Patterns such as "orders.find".
  orders:
    home: cloud
    foreign_in: [legacy]
    addresses: {cloud: {subject: "orders.>", core: true}}
    delivery: at-most-once   # NestJS reads plain subjects, which store nothing
    mapping: nestjs

  # Patterns with no dot, such as "sum" and {cmd: "sum"}.
  math:
    home: cloud
    foreign_in: [legacy]
    addresses: {cloud: {subject: "*", core: true}}
    delivery: at-most-once
    mapping: nestjs

mappings:
  nestjs:
    - {reject: it has no NestJS pattern, when: json.pattern == nil}
    - {copy: json.pattern, to: nats.subject}

tests:
  - queue: orders
    given: {body: '{"pattern": "orders.find", "data": 7, "id": "1"}'}
    want: {nats.subject: orders.find}
  - queue: math
    given: {body: '{"pattern": {"role": "math", "cmd": "sum"}, "data": [1, 2], "id": "2"}'}
    want: {nats.subject: '{"cmd":"sum","role":"math"}'}
  - queue: orders
    given: {body: '{"pattern": "billing.refund", "data": 7}'}
    want_error: outside
