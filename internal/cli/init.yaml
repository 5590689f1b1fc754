# "qbridge check --connect" reports what is wrong with this file, and "qbridge schema" describes it to an editor.
version: 1

systems:
  legacy:
    kind: rabbitmq
    url: amqp://${RABBIT_USER:-guest}:${RABBIT_PASSWORD:-guest}@localhost:5672/
  cloud:
    kind: nats
    url: nats://localhost:4222

queues:
  # Producers send to the queue "orders" on legacy, and consumers read the subject "orders" on cloud.
  orders:
    home: cloud
    foreign_in: [legacy]
    # addresses: {cloud: orders.new}   # the native name, where it is not the queue's
    # mapping: orders

# mappings:
#   orders:
#     - {copy: headers.tenant, to: label}
