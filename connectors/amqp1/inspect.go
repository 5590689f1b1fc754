package amqp1

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/qbridge/qbridge/connectors"
)

func (s *system) Provision(ctx context.Context, a connectors.Address, _ connectors.ProvisionOptions) (connectors.Change, error) {
	_, err := s.Inspect(ctx, a)
	if errors.Is(err, connectors.ErrNoQueue) {
		err = fmt.Errorf("%w; AMQP 1.0 cannot create a queue, so create it with the broker's own tools", err)
	}
	return connectors.Change{}, err
}

// Inspect attaches the links that the address's use needs, and moves no message.
func (s *system) Inspect(ctx context.Context, queue connectors.Address) (connectors.QueueInfo, error) {
	a := queue.(*address)
	facts, err := s.poolFor(a).facts(ctx, a)
	info := facts.info(a)
	check := func(l *link, err error) error {
		if err != nil {
			return err
		}
		return describe(l.close(ctx), "checking", a) // some brokers refuse a link after attaching it
	}
	if a.read { // a login that only sends may have no right to the facts
		if err := cmp.Or(describe(err, "reading", a), facts.unreadable(a)); err != nil {
			return info, err
		}
		if err := check(s.readers.openReceiver(ctx, a, false)); err != nil {
			return info, err
		}
	}
	if !a.written {
		return info, nil
	}
	l, err := s.writers.openSender(ctx, a)
	if err == nil && !a.read {
		info.Warnings = s.transformerWarnings(ctx, l.conn)
	}
	return info, check(l, err)
}

// Count attaches no link to the queue. A broker would take one for a consumer, or create the queue for it.
func (s *system) Count(ctx context.Context, queue connectors.Address) (connectors.QueueInfo, error) {
	a := queue.(*address)
	facts, err := s.poolFor(a).facts(ctx, a)
	return facts.info(a), describe(err, "counting", a)
}

func (s *system) poolFor(a *address) *pool {
	if a.read {
		return s.readers
	}
	return s.writers
}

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
