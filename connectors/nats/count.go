package nats

import (
	"context"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/qbridge/qbridge/connectors"
)

// workingTime is how long a consumer counts as in use after its last delivery. JetStream shows
// nothing of an application between two fetches.
const workingTime = 30 * time.Second

// Count gives the backlog of the applications on a home. For any other address it is Inspect.
func (s *system) Count(ctx context.Context, at connectors.Address) (info connectors.QueueInfo, err error) {
	a := addressOf(at)
	if a.use != connectors.UseHome || a.role == roleDead {
		return s.Inspect(ctx, at)
	}
	if a.Core || a.mayBePlain() {
		return connectors.QueueInfo{Ready: connectors.Unknown, Unsettled: connectors.Unknown, Consumers: connectors.Unknown}, nil
	}
	l, err := s.link(ctx, readConn)
	if err != nil {
		return info, err
	}
	stream, err := l.streamOf(ctx, a)
	if err != nil {
		return info, err
	}
	consumers, err := l.consumersOf(ctx, stream, a)
	if err != nil {
		return info, err
	}
	positioned := false
	for _, c := range consumers {
		if a.Consumer != "" && c.Name != a.Consumer {
			continue
		}
		own := c.Name == s.ownConsumer(a, false)
		if hasActiveReader(c) || !own && c.Delivered.Last != nil && c.TimeStamp.Sub(*c.Delivered.Last) < workingTime {
			info.Consumers++
		}
		if !own && stream.Config.Retention == jetstream.LimitsPolicy { // the one that is furthest behind counts
			positioned, info.Ready = true, max(info.Ready, unsettledBy(c))
		}
	}
	if !positioned {
		info.Ready, err = l.count(ctx, stream, a)
	}
	return info, err
}
