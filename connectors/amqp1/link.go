package amqp1

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/Azure/go-amqp"
	"golang.org/x/sync/errgroup"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/wait"
)

// A silence is this many quiet periods in a row. Counting them keeps one pause of
// this process from passing for the broker's.
const (
	quietPeriods = 3
	quietPeriod  = 100 * time.Millisecond
)

// link is a sender or a receiver on a session of its own. Brokers answer some
// mistakes by ending the session, and that must harm no other pipe.
//
// The library's calls block while the socket does, whatever their context, so they go through package wait.
type link struct {
	pool     *pool
	conn     *connection
	session  *amqp.Session
	sealed   *sealedSession
	sender   *amqp.Sender
	receiver *amqp.Receiver

	confirmsSettlement bool // the broker answers each settlement
}

// attacher attaches a link on its new session.
type attacher func(context.Context, *link) error

func (p *pool) openSender(ctx context.Context, to *address) (*link, error) {
	l, err := p.openChecked(ctx, to, connectors.ErrNoQueue, func(ctx context.Context, l *link) (err error) {
		l.sender, err = l.newSender(ctx, to)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("sending to %s: %w", to, err)
	}
	return l, nil
}

func (l *link) newSender(ctx context.Context, to *address) (*amqp.Sender, error) {
	if to.callers && l.conn.product == activeMQClassic && strings.Contains(to.Address, ",") {
		return nil, connectors.Mark(connectors.ErrDenied, "a reply address may not be a list of queues")
	}
	return l.session.NewSender(ctx, to.on(l.conn), &amqp.SenderOptions{TargetCapabilities: to.capabilitiesOn(l.conn)})
}

// openReceiver gives no credit. With confirm, it asks the broker to answer each settlement.
func (p *pool) openReceiver(ctx context.Context, from *address, confirm bool) (*link, error) {
	l, err := negotiate(confirm, func(options amqp.ReceiverOptions) (*link, error) {
		return p.openChecked(ctx, from, connectors.ErrUnreadable, func(ctx context.Context, l *link) (err error) {
			options := options
			if l.conn.product != otherProduct { // none of those answers a settlement
				options.SettlementMode = nil
			}
			l.confirmsSettlement = options.SettlementMode != nil
			l.receiver, err = l.newReceiver(ctx, from, options)
			return err
		})
	})
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", from, err)
	}
	return l, nil
}

func (l *link) newReceiver(ctx context.Context, from *address, options amqp.ReceiverOptions) (*amqp.Receiver, error) {
	options.SourceCapabilities = from.capabilitiesOn(l.conn)
	return l.session.NewReceiver(ctx, from.on(l.conn), &options)
}

// negotiate asks for messages that stay the broker's until they are settled. A broker may
// refuse a mode, and the library refuses a broker that answers with another, so each is dropped in turn.
func negotiate(confirm bool, open func(amqp.ReceiverOptions) (*link, error)) (*link, error) {
	options := amqp.ReceiverOptions{Credit: -1, RequestedSenderSettleMode: amqp.SenderSettleModeUnsettled.Ptr()}
	if confirm {
		options.SettlementMode = amqp.ReceiverSettleModeSecond.Ptr()
	}
	for {
		l, err := open(options)
		switch {
		case err == nil:
			return l, nil
		case options.SettlementMode != nil && (connectors.Refused(err) || strings.Contains(err.Error(), `received "first"`)):
			options.SettlementMode = nil
		case options.RequestedSenderSettleMode != nil && strings.Contains(err.Error(), `received "mixed"`):
			options.RequestedSenderSettleMode = nil
		default:
			return nil, err
		}
	}
}

// openChecked keeps one address from breaking a shared connection twice. An address that
// may have done so must first attach on a connection that carries no messages.
func (p *pool) openChecked(ctx context.Context, a *address, invalid error, attach attacher) (*link, error) {
	if p.isSuspect(a) {
		l, err := p.trials.open(ctx, attach)
		if err != nil {
			return nil, attachError(err, invalid)
		}
		_ = l.close(ctx) // it has served its purpose
		p.setSuspect(a, false)
	}
	l, err := p.open(ctx, func(ctx context.Context, l *link) error {
		err := attach(ctx, l)
		if endsConnection(err) {
			p.setSuspect(a, true)
		}
		return err
	})
	if endsConnection(err) {
		return nil, classify(err, false) // any link may have caused it
	}
	return l, attachError(err, invalid)
}

func (p *pool) open(ctx context.Context, attach attacher) (*link, error) {
	conn, err := p.acquire(ctx)
	if err != nil {
		return nil, err
	}
	return wait.Result(ctx, func() (*link, error) {
		l := &link{pool: p, conn: conn}
		if err := l.begin(attach); err != nil {
			p.release(conn)
			return nil, err
		}
		return l, nil
	}, func(l *link) { _ = l.end() }) // nobody wants it any more
}

func (l *link) begin(attach attacher) error {
	l.conn.attaching.Lock()
	defer l.conn.attaching.Unlock()
	return l.conn.callOrAbort(func(ctx context.Context) (err error) {
		if l.session, err = l.conn.NewSession(ctx, nil); err != nil {
			return err
		}
		l.sealed = l.conn.sealing.begun.Load()
		if err = attach(ctx, l); err != nil {
			_ = l.session.Close(ctx) // the first error says more
		}
		return err
	})
}

// roundTrip attaches and detaches a second link on the session. A broker answers that only
// after all that was sent before. The library has no other request that Proton answers.
func (l *link) roundTrip(ctx context.Context, a *address) error {
	return wait.Call(ctx, func() error {
		return l.conn.callOrAbort(func(ctx context.Context) error {
			if l.sender != nil {
				second, err := l.newSender(ctx, a)
				if err != nil {
					return err
				}
				return second.Close(ctx)
			}
			second, err := l.newReceiver(ctx, a, amqp.ReceiverOptions{Credit: -1})
			if err == nil {
				err = second.Close(ctx)
			}
			if endsSession(err) {
				return err
			}
			return nil // a queue that takes only one consumer has answered too
		})
	})
}

func endsSession(err error) bool {
	_, session := errors.AsType[*amqp.SessionError](err)
	return session || endsConnection(err)
}

func endsConnection(err error) bool {
	_, ends := errors.AsType[*amqp.ConnError](err)
	return ends
}

// receiveUnlessEmpty returns no message, and no error, at the end of the queue. The protocol
// does not tell where that is, so it takes a silence that lasts beyond a round trip.
func (l *link) receiveUnlessEmpty(ctx context.Context, from *address) (*amqp.Message, error) {
	if m, err := l.receiveUnlessQuiet(ctx); m != nil || err != nil {
		return m, err
	}
	if err := l.roundTrip(ctx, from); err != nil {
		return nil, err
	}
	return l.receiveUnlessQuiet(ctx)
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
	if !l.confirmsSettlement {
		return settleEach(ctx, messages, l.receiver.AcceptMessage)
	}
	return wait.Call(ctx, func() error {
		var answers errgroup.Group // each call waits for its own answer
		for _, m := range messages {
			answers.Go(func() error { return l.receiver.AcceptMessage(context.Background(), m) })
		}
		return answers.Wait()
	})
}

func settleEach(ctx context.Context, messages []*amqp.Message, settle func(context.Context, *amqp.Message) error) error {
	return wait.Call(ctx, func() error {
		for _, m := range messages {
			if err := settle(context.Background(), m); err != nil {
				return err
			}
		}
		return nil
	})
}

// close goes on in the background if ctx ends first.
func (l *link) close(ctx context.Context) error { return wait.Call(ctx, l.end) }

// end detaches first: by the time a broker answers that, it has taken back what is unsettled.
func (l *link) end() error {
	defer l.pool.release(l.conn)
	return l.conn.callOrAbort(func(ctx context.Context) error {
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
