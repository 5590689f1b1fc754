package main

import (
	"fmt"
	"strings"
)

// These are the best settings found for Bento. They carry the id and the usual headers, and nothing else.
const bentoQuiet = `
http: {enabled: false}
metrics: {none: {}}
logger: {level: WARN}
shutdown_timeout: 1s`

// bentoInputs take the broker's address and the queue.
var bentoInputs = map[string]string{
	"RabbitMQ":  `amqp_0_9: {urls: [%q], queue: %s, prefetch_count: 1024}`,
	"JetStream": `nats_jetstream: {urls: [%q], subject: %s, durable: bento, max_ack_pending: 1024}`,
	"Kafka": `kafka_franz: {seed_brokers: [%q], topics: [%s], consumer_group: %[2]s, transaction_isolation_level: read_committed,
    checkpoint_limit: 4096, commit_period: 100ms}`,
}

// bentoOutputs take the same, by route.
var bentoOutputs = map[string]string{
	"RabbitMQ to JetStream": `nats_jetstream: {urls: [%q], subject: %s, max_in_flight: 64, headers: {Message-Id: '${! @amqp_message_id }'},
    metadata: {include_prefixes: [tenant, region, tier, schema, trace]}}`,
	"Kafka to JetStream": `nats_jetstream: {urls: [%q], subject: %s, max_in_flight: 64, headers: {Nats-Msg-Id: '${! @kafka_offset }'},
    metadata: {include_prefixes: [Message-Id, tenant, region, tier, schema, trace]}}`,
	"JetStream to RabbitMQ": bentoToRabbitMQ,
	"Kafka to RabbitMQ":     bentoToRabbitMQ,
	"RabbitMQ to Kafka":     bentoToKafka + "\n  processors: [{mutation: 'meta \"Message-Id\" = @amqp_message_id'}]",
	"JetStream to Kafka":    bentoToKafka,
}

const (
	bentoToRabbitMQ = `amqp_0_9: {urls: [%q], exchange: "", key: %s, max_in_flight: 256, persistent: true,
    message_id: '${! metadata("Message-Id") }', metadata: {exclude_prefixes: [nats_, kafka_, Message-Id]}}`
	bentoToKafka = `kafka_franz: {seed_brokers: [%q], topic: %s, compression: none, max_in_flight: 16, batching: {count: 128, period: 2ms},
    metadata: {include_prefixes: [Message-Id, tenant, region, tier, schema, trace]}}`
)

func (r *rig) tunedBento(l lane) (*process, func()) {
	section := func(form string, b broker, queue string) string {
		return fmt.Sprintf(form, strings.TrimPrefix(b.url(), "kafka://"), queue)
	}
	config := r.writeFile("input:\n  " + section(bentoInputs[l.from.title()], l.from, l.source) +
		"\noutput:\n  " + section(bentoOutputs[l.String()], l.to, l.destination) + bentoQuiet)
	p := r.start([]string{"GOGC=400"}, r.bento, "-c", config)
	return p, p.stop
}
