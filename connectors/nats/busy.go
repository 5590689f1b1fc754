package nats

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/wait"
)

// isRecent goes by the server's clock.
func isRecent(c *jetstream.ConsumerInfo, at *time.Time) bool {
	return at != nil && c.TimeStamp.Sub(*at) <= 5*time.Second
}

func applicationIsReading(c *jetstream.ConsumerInfo) error {
	return connectors.Mark(connectors.ErrBusy, "an application is reading stream %s through consumer %s", c.Stream, c.Name)
}

// checkNoReader fails if an application reads through c. One that is busy with
// its messages has no request waiting, so a consumer used of late is watched for a while.
func (l *link) checkNoReader(ctx context.Context, c *jetstream.ConsumerInfo) (*jetstream.ConsumerInfo, error) {
	const watch = 400 * time.Millisecond
	busy := applicationIsReading(c)
	if hasActiveReader(c) {
		return nil, busy
	}
	if c.NumAckPending == 0 && !isRecent(c, c.Delivered.Last) {
		return c, nil
	}
	if !wait.Sleep(ctx, watch) {
		return nil, context.Cause(ctx)
	}
	switch later, err := l.consumer(ctx, c.Stream, c.Name); {
	case err != nil:
		return nil, err
	case later == nil:
		return nil, fmt.Errorf("consumer %s on stream %s was deleted", c.Name, c.Stream)
	case hasActiveReader(later) || later.Delivered.Consumer != c.Delivered.Consumer || later.NumAckPending != c.NumAckPending:
		return nil, busy
	default:
		return later, nil
	}
}

// countBusyApplications adds those that are working through a buffer, which Inspect cannot see. It
// watches each consumer that holds messages until that settles one, or has been silent for seconds.
func (s *system) countBusyApplications(ctx context.Context, l *link, a *address, info *connectors.QueueInfo) error {
	stream, err := l.streamOf(ctx, a)
	if err != nil {
		return err
	}
	consumers, err := l.consumersOf(ctx, stream, a)
	if err != nil {
		return err
	}
	for _, c := range consumers {
		name := c.Name
		if s.owns(a, name) || stream.Config.Retention != jetstream.WorkQueuePolicy && name != s.positionName(a) {
			continue
		}
		who, err := s.readerOf(ctx, l, c.Stream, name)
		for err == nil && who == noReader && c.NumAckPending > 0 && (isRecent(c, c.Delivered.Last) || isRecent(c, c.AckFloor.Last)) {
			c, err = l.checkNoReader(ctx, c)
		}
		if errors.Is(err, connectors.ErrBusy) {
			info.Consumers, info.ConsumerNames = info.Consumers+1, append(info.ConsumerNames, name)
		} else if err != nil {
			return err
		}
	}
	return nil
}
