package ibmmq

import (
	"context"
	"errors"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/ibmmq/internal/mqi"
)

// SizeLimit knows the limit of a local queue on which the login has +inq.
func (s *system) SizeLimit(ctx context.Context, queue connectors.Address) (connectors.SizeLimit, error) {
	a := queue.(*address)
	if a.QueueManager != "" {
		return connectors.SizeLimit{}, nil
	}
	return query(ctx, s.pool, func(c *connection) (connectors.SizeLimit, error) {
		q, err := c.Open(a.name(), mqi.Inquire)
		if err != nil {
			return connectors.SizeLimit{}, queueError(a, "+inq on it", err)
		}
		values, err := q.Inquire(mqi.MaxLength)
		if err = errors.Join(err, q.Close()); err != nil || values[0] <= 0 {
			return connectors.SizeLimit{}, queueError(a, "+inq on it", err)
		}
		return connectors.SizeLimit{Bytes: int64(values[0]), Setting: "the queue's MAXMSGL"}, nil
	})
}

// errChannelLimit has no class, so that the pool drops its connections: each keeps the MAXMSGL that its channel had when it started.
var errChannelLimit = errors.New("a message waits for the channel's MAXMSGL to be raised")
