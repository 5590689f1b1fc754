package amqp1

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/Azure/go-amqp"
)

// A silence is this many quiet periods in a row. Counting them keeps one pause of
// this process from passing for the broker's.
const (
	quietPeriods = 3
	quietPeriod  = 100 * time.Millisecond
)

// link is a sender or a receiver on a session of its own. Brokers answer some
// mistakes by ending the session, and that must harm no other pipe.
type link struct {
	pool     *pool
	conn     *connection
	session  *amqp.Session
	sender   *amqp.Sender
	receiver *amqp.Receiver
}

func (p *pool) openSender(ctx context.Context, to *address) (*link, error) {
	l, err := p.open(ctx, func(ctx context.Context, l *link) (err error) {
		l.sender, err = l.session.NewSender(ctx, to.on(l.conn), &amqp.SenderOptions{TargetCapabilities: to.Capabilities})
		return err
	})
	return l, describe(err, "sending to", to)
}

// openReceiver gives no credit.
func (p *pool) openReceiver(ctx context.Context, from *address) (*link, error) {
	l, err := p.openReceiverWith(ctx, from, amqp.ReceiverOptions{SourceCapabilities: from.Capabilities})
	return l, describe(err, "reading", from)
}

// openReceiverWith asks for messages that stay the broker's until they are settled.
// The library refuses a peer that answers with the default mode, which also allows that.
func (p *pool) openReceiverWith(ctx context.Context, from *address, options amqp.ReceiverOptions) (*link, error) {
	attach := func(mode *amqp.SenderSettleMode) (*link, error) {
		options := options
		options.Credit, options.RequestedSenderSettleMode = -1, mode
		return p.open(ctx, func(ctx context.Context, l *link) (err error) {
			name := ""
			if !options.DynamicAddress {
				name = from.on(l.conn)
			}
			l.receiver, err = l.session.NewReceiver(ctx, name, &options)
			return err
		})
	}
	l, err := attach(amqp.SenderSettleModeUnsettled.Ptr())
	if err != nil && strings.Contains(err.Error(), `received "mixed"`) {
		return attach(nil)
	}
	return l, err
}

func (p *pool) open(ctx context.Context, attach func(context.Context, *link) error) (*link, error) {
	conn, err := p.acquire(ctx)
	if err != nil {
		return nil, err
	}
	l := &link{pool: p, conn: conn}
	opened := make(chan error)
	go func() {
		err := l.begin(attach)
		select {
		case opened <- err:
		case <-ctx.Done():
			if err == nil {
				_ = l.end() // nobody wants it any more
			}
		}
	}()
	select {
	case err = <-opened:
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		return nil, err
	}
	return l, nil
}

func (l *link) begin(attach func(context.Context, *link) error) error {
	l.conn.attaching.Lock()
	defer l.conn.attaching.Unlock()
	err := l.conn.insist(func(ctx context.Context) (err error) {
		if l.session, err = l.conn.NewSession(ctx, nil); err != nil {
			return err
		}
		if err = attach(ctx, l); err != nil {
			_ = l.session.Close(ctx) // the first error says more
		}
		return err
	})
	if err != nil {
		l.pool.release(l.conn)
	}
	return err
}

// receiveUnlessQuiet returns no message, and no error, after a silence.
func (l *link) receiveUnlessQuiet(ctx context.Context) (*amqp.Message, error) {
	for range quietPeriods {
		period, cancel := context.WithTimeout(ctx, quietPeriod)
		m, err := l.receiver.Receive(period, nil)
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil {
			return m, err
		}
	}
	return nil, nil
}

func (l *link) accept(ctx context.Context, messages ...*amqp.Message) error {
	return await(ctx, func() error {
		for _, m := range messages {
			if err := l.receiver.AcceptMessage(context.Background(), m); err != nil {
				return err
			}
		}
		return nil
	})
}

// close goes on in the background if ctx ends first.
func (l *link) close(ctx context.Context) error { return await(ctx, l.end) }

// end detaches first: by the time a broker answers that, it has taken back what is unsettled.
func (l *link) end() error {
	defer l.pool.release(l.conn)
	return l.conn.insist(func(ctx context.Context) error {
		var detached error
		if l.receiver != nil {
			detached = l.receiver.Close(ctx)
		} else {
			detached = l.sender.Close(ctx)
		}
		return cmp.Or(detached, l.session.Close(ctx))
	})
}

// describe says what was being done, and sorts an error after which nothing was stored.
func describe(err error, doing string, a *address) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s %s: %w", doing, a, classify(err, false))
}
