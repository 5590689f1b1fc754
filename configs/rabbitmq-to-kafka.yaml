# A migration from RabbitMQ to Kafka, half done. Producers still send to RabbitMQ.
version: 1
http: ${QBRIDGE_HTTP:-127.0.0.1:8484}

systems:
  legacy:
    kind: rabbitmq
    url: ${RABBIT_URL:-amqp://guest:guest@localhost:5672/}
    management_url: ${RABBIT_MANAGEMENT_URL:-http://localhost:15672}   # for "qbridge verify"
  log:
    kind: kafka
    brokers: ["${KAFKA_BROKER:-localhost:9092}"]

queues:
  # Moved: its consumers read the topic in the group order-workers, and each customer's orders stay in order.
  orders:
    home: log
    foreign_in: [legacy]
    addresses:
      log: {topic: shop.orders, group: order-workers, partitions: 6}
    mapping: by-customer
    journal: true

  # Not moved yet, though new producers can send to it on Kafka.
  #   There:  qbridge move invoices --to log --wait
  #   Back:   qbridge move invoices --to legacy --wait
  #   Proof:  qbridge verify invoices
  invoices:
    home: legacy
    foreign_in: [log]
    addresses:
      log: {topic: shop.invoices, group: invoice-workers}

mappings:
  by-customer:
    - {copy: headers.customer, to: kafka.key}

tests:
  - name: the customer becomes the key
    queue: orders
    from: legacy
    given: {headers: {customer: acme}}
    want: {kafka.key: acme}
