package rabbitmq

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/rabbitmq/internal/wire"
)

// channelLimit copes with a user's max-channels and a node's channel_max_per_node. RabbitMQ
// announces neither, and closes the connection that opens one channel too many. Once that has
// happened, channels are opened one at a time, each after a trial on a connection with nothing to lose.
type channelLimit struct {
	reached atomic.Bool
	turn    chan struct{}
	trials  pool
}

func overChannelLimit(err error) bool {
	closed, ok := errors.AsType[*wire.ConnectionError](err)
	return ok && strings.Contains(closed.Text, "number of channels opened")
}

// note returns the error of opening a channel, with a class if the limit caused it.
func (l *channelLimit) note(err error) error {
	if !overChannelLimit(err) {
		return err
	}
	l.reached.Store(true)
	return connectors.Mark(connectors.ErrUnavailable, "%w: raise that limit to two channels for each pipe", err)
}

// channel opens a channel without putting the others on its connection at risk.
func (p *pool) channel(ctx context.Context, handler wire.Handler) (*wire.Channel, error) {
	l := &p.system.channelLimit
	if l.reached.Load() {
		release, err := acquire(ctx, l.turn)
		if err != nil {
			return nil, err
		}
		defer release()
		if err := l.try(ctx); err != nil {
			return nil, l.note(err)
		}
	}
	ch, err := p.openChannel(ctx, handler)
	return ch, l.note(err)
}

// try opens two channels and closes them. The second leaves room for synchronous calls.
func (l *channelLimit) try(ctx context.Context) error {
	for range 2 {
		ch, err := l.trials.openChannel(ctx, wire.Handler{})
		if err != nil {
			return err
		}
		defer func() { _ = ch.Close(ctx) }()
	}
	return nil
}
