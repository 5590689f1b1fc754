systems:
  edge: {kind: nats, url: "nats://edge", tls: {ca_file: ca.pem}}
queues:
  billing/invoices:
  billing/refunds: {journal: false, foreign_in: []}
tests:
  - {name: two, queue: billing/invoices}
