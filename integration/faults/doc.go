// Package faults proves that the built binary loses nothing while it, its brokers and its connections fail.
//
// It runs between three RabbitMQ nodes, three NATS servers and a single one, each behind toxiproxy. The brokers
// have their default settings, so a quorum queue discards a message after 20 deliveries. The bridges have no
// management_url, and 2 s for confirm_timeout and drain_timeout. The routes named "shared" belong to two
// instances that keep their state on the NATS cluster. make test runs every kind of fault, with 20,000 messages.
//
//   - Producers send each number once, and count it only if their broker confirms it.
//   - Consumers drain the homes throughout, and share no code with the bridge. They tell their own
//     redeliveries from the bridge's duplicates by sequence numbers and the redelivered flag.
//   - Faults overlap, and each must be seen to happen. The last two kill a NATS server and a RabbitMQ node for good.
//   - A message that was parked near its delivery limit is replayed, and must arrive. So is one that an at-most-once
//     pipe had settled but not sent when it closed. Any other dead letter fails.
//   - Order must hold, except for messages that waited during a case that docs/guarantees.md excepts. A
//     change of leader lasts until the route has carried a message that was sent after it. Where
//     RabbitMQ keeps messages for a dead node's consumer, the test releases them as an operator would.
//   - verify must never say ok of a route that has lost a message, nor failed of one that has not. It may call a
//     whole route unproven only if the test has seen a broker lose its counts or miscount, or a message was cut off
//     before its one confirmation. It is asked before any RabbitMQ node dies, after two homes were purged, and at the end.
//   - One process lives through the second half, and may gain 12 goroutines, 3 descriptors and 8 MiB of heap.
//
// make soak-kafka runs other routes, to and from three Kafka nodes, some with three partitions and order for each key.
// It kills the leaders of stand-ins and homes, and the coordinators of groups and of transactions. Each stays dead
// until every route has carried new messages, and the last for good. Consumers read only committed records.
//
// A seed fixes the faults, their order and their length, but not how the processes interleave. With -artifacts, go
// test keeps the bridges' configurations, logs and local state.
package faults
