package nats

import (
	"context"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"
)

// formerConsumers returns those that a subscription has left on a stream under other subjects, which are part of a consumer's name.
func (s *system) formerConsumers(ctx context.Context, stream *jetstream.StreamInfo, a *address) ([]*jetstream.ConsumerInfo, error) {
	if a.role != roleSubscription {
		return nil, nil
	}
	l, err := s.link(ctx, readConn)
	if err != nil {
		return nil, err
	}
	own := s.ownConsumer(a, false)
	all, err := l.consumersIn(ctx, stream)
	return slices.DeleteFunc(all, func(c *jetstream.ConsumerInfo) bool {
		return c.Name == own || len(c.Name) != len(own) || !strings.HasPrefix(c.Name, a.subscriber+"-")
	}), err
}

// resumeAfter has a new consumer begin with the first message that another has not settled.
func resumeAfter(former *jetstream.ConsumerInfo, config *jetstream.ConsumerConfig) {
	switch {
	case former.NumAckPending == 0:
		config.DeliverPolicy, config.OptStartSeq = jetstream.DeliverByStartSequencePolicy, former.Delivered.Stream+1
	case former.AckFloor.Consumer > 0:
		config.DeliverPolicy, config.OptStartSeq = jetstream.DeliverByStartSequencePolicy, former.AckFloor.Stream+1
	case former.Config.DeliverPolicy == jetstream.DeliverNewPolicy: // until its first acknowledgment, its floor may lie before its start
		config.DeliverPolicy, config.OptStartTime = jetstream.DeliverByStartTimePolicy, &former.Created
	default:
		config.DeliverPolicy, config.OptStartSeq, config.OptStartTime = former.Config.DeliverPolicy, former.Config.OptStartSeq, former.Config.OptStartTime
	}
}

// deleteFormerConsumers comes once the source's own consumer exists. They would keep an interest stream from ever emptying.
func (src *streamSource) deleteFormerConsumers(ctx context.Context, own *jetstream.ConsumerInfo) {
	if own.Config.DeliverPolicy == jetstream.DeliverNewPolicy { // it took over from none
		return
	}
	former, err := src.system.formerConsumers(ctx, src.stream, src.from)
	for i := 0; i < len(former) && err == nil; i++ {
		err = src.link.deleteConsumer(ctx, former[i].Stream, former[i].Name)
	}
	if err != nil {
		src.link.log.Warn("a topic's consumer for an earlier subject may be left", "stream", src.stream.Config.Name, "error", err)
	}
}
