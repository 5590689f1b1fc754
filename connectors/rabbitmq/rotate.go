package rabbitmq

import (
	"cmp"
	"context"
	"math"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/message"
)

const (
	rotationBytes   = 32 << 20
	messageOverhead = 1 << 10

	// rotationBatch keeps the acks of a batch under the 32 commands that a channel has outstanding; see groupAcks.
	rotationBatch = 16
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

func (s *system) rotate(ctx context.Context, on *pool, queue string, visit connectors.BatchVisitor) error {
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
	return cmp.Or(r.run(ctx, visit), r.getter.close(ctx))
}

// run empties the queue before it publishes, if memory allows, so that a letter which is parked
// meanwhile stays behind the older ones. It reads on after a Stop, which keeps the order too.
func (r *rotation) run(ctx context.Context, visit connectors.BatchVisitor) error {
	var visitErr error
	for stopped, bytes := false, 0; ; {
		batch, tags, err := r.getter.nextBatch(ctx, rotationBatch)
		if err != nil {
			return cmp.Or(visitErr, err)
		}
		if len(batch) == 0 {
			return cmp.Or(visitErr, r.republish(ctx))
		}
		connectors.NoteProgress(ctx)
		unchanged, verdicts := make([]message.Message, len(batch)), make([]connectors.Verdict, len(batch))
		for i, d := range batch {
			unchanged[i] = d.Message.Clone()
			bytes += unchanged[i].Size() + messageOverhead
		}
		if !stopped {
			visitErr = visit(batch, verdicts)
			stopped = visitErr != nil || connectors.Stops(verdicts)
		}
		for i, verdict := range verdicts {
			if verdict&connectors.Remove != 0 {
				err = cmp.Or(err, r.getter.channel.Ack(tags[i], false))
			} else {
				r.kept, r.lastTag = append(r.kept, connectors.Outgoing{To: r.queue, Message: &unchanged[i]}), tags[i]
			}
		}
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
