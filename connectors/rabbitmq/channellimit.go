package rabbitmq

import (
	"context"
	"errors"
	"regexp"
	"strconv"
	"sync/atomic"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/rabbitmq/internal/wire"
)

// channelLimit copes with a user's max-channels and a node's channel_max_per_node. RabbitMQ
// announces neither, and closes the connection that opens one channel too many. Its count lags, so no
// trial shows that there is room. After a refusal, each new channel therefore has a connection to itself.
type channelLimit struct {
	limit atomic.Int64 // as the last refusal gave it, or 0
	turn  chan struct{}
}

var channelLimitText = regexp.MustCompile(`number of channels opened .* \((\d+)\)`)

// refusedAt returns the limit for which the broker closed a connection, or 0.
func refusedAt(err error) int64 {
	closed, ok := errors.AsType[*wire.ConnectionError](err)
	if !ok {
		return 0
	}
	match := channelLimitText.FindStringSubmatch(closed.Text)
	if match == nil {
		return 0
	}
	limit, _ := strconv.ParseInt(match[1], 10, 32)
	return max(limit, 1)
}

func (l *channelLimit) reached() bool { return l.limit.Load() > 0 }

// note returns the error of opening a channel, with a class if the limit caused it.
func (l *channelLimit) note(err error) error {
	limit := refusedAt(err)
	if limit == 0 {
		return err
	}
	l.limit.Store(limit)
	return connectors.Mark(connectors.ErrUnavailable, "%w: raise that limit to two channels for each pipe", err)
}

// channel opens a channel. At the limit, it puts no other at risk and leaves one for synchronous calls.
func (p *pool) channel(ctx context.Context, handler wire.Handler) (*wire.Channel, error) {
	l := &p.system.channelLimit
	var except []*wire.Conn
	if l.reached() {
		release, err := acquire(ctx, l.turn)
		if err != nil {
			return nil, err
		}
		defer release()
		if err := p.system.control.reserve(ctx); err != nil {
			return nil, l.note(err)
		}
		except = p.inUse()
		if int64(len(except)) > 2*l.limit.Load() { // it has been raised
			l.limit.Store(0)
			except = nil
		}
	}
	ch, err := p.openChannel(ctx, handler, except)
	return ch, l.note(err)
}
