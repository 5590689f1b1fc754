package kafka

import (
	"context"
	"time"

	"github.com/qbridge/qbridge/connectors"
)

const (
	// defaultBatchBytes is within a topic's default max.message.bytes, which bounds a whole batch.
	defaultBatchBytes = 1_000_000

	// A broker at its defaults closes the connection on a request of 100 MiB, and gives no reason.
	maxRequestBytes = 100<<20 - 4*fetchBytes
)

// sizeLimits are what a sink has learned about a topic since its last Probe.
type sizeLimits struct {
	batch int // falls when the topic refuses a batch

	stated int64 // its max.message.bytes, or 0
	asked  time.Time
}

func (k *sink) limitsOf(topic string) *sizeLimits {
	if k.limits[topic] == nil {
		k.limits[topic] = &sizeLimits{batch: defaultBatchBytes}
	}
	return k.limits[topic]
}

// statedLimit returns 0 if the login may not know.
func (k *sink) statedLimit(ctx context.Context, topic string) int64 {
	limits := k.limitsOf(topic)
	if time.Since(limits.asked) > time.Second {
		config, _ := k.system.config(ctx, topic) // without it, the broker's answer to the record decides
		limits.stated, limits.asked = config.number("max.message.bytes"), time.Now()
	}
	return limits.stated
}

// checkSize saves a very large record the way to a broker that is known to refuse it.
func (k *sink) checkSize(ctx context.Context, it *item) error {
	size := int64(batchRecords + it.sizeAt(0))
	if size <= defaultBatchBytes {
		return nil
	}
	if limit := k.statedLimit(ctx, it.to.Topic); size > limit && (limit > 0 && k.compressor == nil || size > maxRequestBytes) {
		return k.tooLarge(ctx, it, it.to.Topic)
	}
	return nil
}

func (k *sink) tooLarge(ctx context.Context, it *item, topic string) error {
	size := batchRecords + it.sizeAt(0)
	err := connectors.Mark(connectors.ErrTooLarge, "the record has %d bytes, which is more than topic %s takes", size, topic)
	if limit := k.statedLimit(ctx, topic); limit > 0 {
		err = connectors.Mark(connectors.ErrTooLarge, "the record has %d bytes, and max.message.bytes of topic %s is %d", size, topic, limit)
	}
	return connectors.HoldTooLarge(it.waitIfTooLarge, err)
}
