package amqp1

import (
	"context"
	"math"

	"github.com/qbridge/qbridge/connectors"
)

// SizeLimit knows no limit for a stand-in, since a broker tells only those that send.
func (s *system) SizeLimit(ctx context.Context, queue connectors.Address) (connectors.SizeLimit, error) {
	a := queue.(*address)
	if !a.written {
		return connectors.SizeLimit{}, nil
	}
	l, err := s.writers.openSender(ctx, a)
	if err != nil {
		return connectors.SizeLimit{}, err
	}
	limit := connectors.SizeLimit{Bytes: int64(min(l.sender.MaxMessageSize(), math.MaxInt64)), Setting: "the link's max-message-size"}
	return limit, l.close(ctx)
}
