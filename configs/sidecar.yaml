# Store and forward. The application publishes to a NATS server inside the bridge, which keeps each message on disk
# until RabbitMQ has confirmed it. So the application goes on while RabbitMQ is down.
version: 1
http: ${QBRIDGE_HTTP:-127.0.0.1:8484}
drain_timeout: 25s   # how long a stopping bridge goes on forwarding

systems:
  local:
    kind: nats
    embedded:
      listen: ${SIDECAR_LISTEN:-127.0.0.1:4333}
      dir: ${SIDECAR_SPOOL:-spool}
      max_bytes: 1GiB   # when it is full, publishing fails; nothing is discarded
  central:
    kind: rabbitmq
    url: ${RABBIT_URL:-amqp://guest:guest@localhost:5672/}

queues:
  orders:
    home: central
    foreign_in: [local]
