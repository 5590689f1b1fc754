package rabbitmq

import (
	"cmp"
	"context"
	"math"

	"github.com/qbridge/qbridge/connectors"
)

const (
	rotationBytes   = 32 << 20
	messageOverhead = 1 << 10
)

// rotation scans a quorum queue of dead letters. Giving a message back would count against a
// delivery limit, which a policy can impose on any such queue. So it publishes the messages that
// stay again, and acks the originals. It is fit only for messages that the bridge wrote.
type rotation struct {
	getter *getter
	sink   *sink
	queue  *address

	kept    []connectors.Outgoing
	lastTag uint64 // of the last of kept
}

func (s *system) rotate(ctx context.Context, on *pool, queue string, visit visitor) error {
	r := rotation{sink: s.newSink(nil), queue: &address{Queue: queue}}
	defer func() { _ = r.sink.Close(ctx) }()
	if err := r.sink.Probe(ctx, r.queue); err != nil {
		return err
	}
	var err error
	r.getter, err = openGetter(ctx, on, queue, math.MaxInt)
	if err != nil {
		return err
	}
	return cmp.Or(r.run(ctx, visit), r.getter.channel.Close(ctx))
}

// run empties the queue before it publishes, if memory allows, so that a letter which is parked
// meanwhile stays behind the older ones. It reads on after a Stop, which keeps the order too.
func (r *rotation) run(ctx context.Context, visit visitor) error {
	var visitErr error
	for stopped, bytes := false, 0; ; {
		d, tag, err := r.getter.next(ctx)
		if err != nil {
			return cmp.Or(visitErr, err)
		}
		if tag == 0 {
			return cmp.Or(visitErr, r.republish(ctx))
		}
		unchanged, verdict := d.Message.Clone(), connectors.Keep
		if !stopped {
			verdict, visitErr = visit(d)
			stopped = visitErr != nil || verdict&connectors.Stop != 0
		}
		if visitErr == nil && verdict&connectors.Remove != 0 {
			err = r.getter.channel.Ack(tag, false)
		} else {
			r.kept, r.lastTag = append(r.kept, connectors.Outgoing{To: r.queue, Message: &unchanged}), tag
		}
		bytes += unchanged.Size() + messageOverhead
		if err == nil && bytes > rotationBytes {
			r.getter.left, bytes = min(r.getter.left, r.getter.remaining), 0
			err = r.republish(ctx)
		}
		if err != nil {
			return err
		}
	}
}

func (r *rotation) republish(ctx context.Context) error {
	if len(r.kept) == 0 {
		return nil
	}
	if err := cmp.Or(r.sink.Send(ctx, r.kept).Wait(ctx)...); err != nil {
		return err
	}
	r.kept = nil
	return r.getter.channel.Ack(r.lastTag, true)
}
