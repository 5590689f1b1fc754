# A migration from RabbitMQ to NATS JetStream, half done. Producers still send to RabbitMQ.
version: 1
http: ${QBRIDGE_HTTP:-127.0.0.1:8484}

systems:
  legacy:
    kind: rabbitmq
    url: ${RABBIT_URL:-amqp://guest:guest@localhost:5672/}
    management_url: ${RABBIT_MANAGEMENT_URL:-http://localhost:15672}   # for "qbridge discover"
  cloud:
    kind: nats
    url: ${NATS_URL:-nats://localhost:4222}

queues:
  # Moved: its consumers read the subject orders.new.
  orders:
    home: cloud
    foreign_in: [legacy]
    addresses: {cloud: orders.new}
    mapping: orders
    journal: true   # for "qbridge verify orders"

  # Not moved yet, though new producers can send to it on NATS. To move it: qbridge move invoices --to cloud
  invoices:
    home: legacy
    foreign_in: [cloud]

mappings:
  orders:
    - {copy: headers.tenant, to: label}
    - {drop: "headers.debug-*"}

tests:
  - name: the tenant becomes the label
    queue: orders
    from: legacy
    given: {headers: {tenant: acme}}
    want: {label: acme}
