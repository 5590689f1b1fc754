package nats

import (
	"context"
	"fmt"
	"maps"
	"strconv"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/qbridge/qbridge/connectors"
)

// While the bridge has a limit of an application's consumer switched off, the consumer's
// metadata holds the value under one of these keys, so that it survives a crash.
const (
	metadataMaxDeliver        = "qbridge.max_deliver"
	metadataInactiveThreshold = "qbridge.inactive_threshold"
)

// liftLimits switches off the limits that would make the bridge's own restarts cost messages:
// max_deliver, and inactive_threshold where the stream keeps only what a consumer wants.
// If the server refuses, the consumer is read as it is, and nearLimit warns of each message.
func (src *streamSource) liftLimits(ctx context.Context, c *jetstream.ConsumerInfo) *jetstream.ConsumerInfo {
	config, lifted := c.Config, map[string]string{}
	if config.MaxDeliver > 0 {
		lifted[metadataMaxDeliver] = strconv.Itoa(config.MaxDeliver)
		config.MaxDeliver = -1
	}
	stream := &src.stream.Config
	if config.InactiveThreshold > 0 && stream.Retention == jetstream.InterestPolicy && stream.ConsumerLimits.InactiveThreshold == 0 &&
		!src.system.owns(src.from, src.name) {
		lifted[metadataInactiveThreshold] = config.InactiveThreshold.String()
		config.InactiveThreshold = 0
	}
	if len(lifted) == 0 {
		return c
	}
	config.Metadata = map[string]string{}
	maps.Copy(config.Metadata, c.Config.Metadata)
	maps.Copy(config.Metadata, lifted)
	updated, err := src.link.createConsumer(ctx, c.Stream, config)
	if err != nil {
		src.link.log.Warn("cannot switch off a consumer's limits while the bridge reads through it", "consumer", c.Name, "error", err)
		return c
	}
	return updated
}

// recallExhausted has a work queue's consumer deliver again what it had given up on at max_deliver. Before
// release 2.14 it cannot, and those messages stay in the backlog.
func (src *streamSource) recallExhausted(ctx context.Context, c *jetstream.ConsumerInfo) *jetstream.ConsumerInfo {
	first := src.stream.State.FirstSeq
	if src.stream.Config.Retention != jetstream.WorkQueuePolicy || liftedMaxDeliver(&c.Config) == 0 || first == 0 || first > c.Delivered.Stream || !src.link.atLeast(14) {
		return c
	}
	reset, err := api(ctx, src.link, "CONSUMER.RESET."+c.Stream+"."+c.Name, func(ctx context.Context) (*jetstream.ConsumerResetResponse, error) {
		return src.link.js.ResetConsumerToSequence(ctx, c.Stream, c.Name, first)
	})
	if err != nil {
		src.link.log.Warn("messages that have used up a consumer's max_deliver do not cross", "consumer", c.Name, "error", err)
		return c
	}
	return reset.ConsumerInfo
}

// liftedMaxDeliver returns the max_deliver that is switched off, or 0.
func liftedMaxDeliver(config *jetstream.ConsumerConfig) int {
	limit, _ := strconv.Atoi(config.Metadata[metadataMaxDeliver])
	return limit
}

// restoreMaxDeliver puts the limit back, unless an unsettled message has used it up.
func (l *link) restoreMaxDeliver(ctx context.Context, c *jetstream.ConsumerInfo, mostDeliveries uint64) error {
	config := c.Config
	if limit := liftedMaxDeliver(&config); limit <= 0 || mostDeliveries >= uint64(limit) {
		return nil
	}
	config.MaxDeliver, config.Metadata = liftedMaxDeliver(&config), maps.Clone(config.Metadata)
	delete(config.Metadata, metadataMaxDeliver)
	_, err := l.createConsumer(ctx, c.Stream, config)
	return err
}

// restoreLimits gives the consumers of a queue that is at home again all their limits back.
func (l *link) restoreLimits(ctx context.Context, stream *jetstream.StreamInfo, a *address) {
	if a.role != roleQueue || a.use != connectors.UseHome {
		return
	}
	consumers, err := l.consumersOf(ctx, stream, a)
	for _, c := range consumers {
		if threshold, _ := time.ParseDuration(c.Config.Metadata[metadataInactiveThreshold]); threshold > 0 && err == nil {
			c.Config.InactiveThreshold = threshold
			delete(c.Config.Metadata, metadataInactiveThreshold)
			_, err = l.createConsumer(ctx, c.Stream, c.Config)
		}
		switch {
		case err != nil || liftedMaxDeliver(&c.Config) == 0:
		case c.NumAckPending > 0:
			l.log.Warn("a consumer's max_deliver stays off while it has unacknowledged messages: run 'qbridge provision' again later",
				"consumer", c.Name, "stream", c.Stream)
		default:
			err = l.restoreMaxDeliver(ctx, c, 0)
		}
	}
	if err != nil {
		l.log.Warn("a consumer's limits may still be switched off", "stream", stream.Config.Name, "error", err)
	}
}

// nearLimit is Delivery.NearLimit. It leaves one delivery for a crash before the message is parked.
func (src *streamSource) nearLimit(deliveries uint64) string {
	limit := uint64(max(src.config.MaxDeliver, 0))
	if limit == 0 || deliveries < max(limit-1, min(limit, 2)) {
		return ""
	}
	return fmt.Sprintf("it has used %d of the %d deliveries that consumer %s allows (max_deliver)", deliveries, limit, src.name)
}
