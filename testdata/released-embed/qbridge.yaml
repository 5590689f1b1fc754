version: 1
http: off

systems:
  shop:
    kind: nats
    embedded: {listen: "${SHOP_ADDR:-127.0.0.1:4333}", dir: qbridge-state/shop}
  here:
    kind: handler

queues:
  orders: {home: here, foreign_in: [shop], mapping: orders}

mappings:
  orders:
    - {copy: headers.Tenant, to: label}
