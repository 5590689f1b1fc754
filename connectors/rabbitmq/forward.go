package rabbitmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/rabbitmq/internal/wire"
	"github.com/qbridge/qbridge/message"
)

// A forwarding queue has no consumer. Its messages expire at once, and RabbitMQ dead-letters them into
// the replies queue with its name in x-death. So one pipe reads them all, whichever run created them.

const (
	returnWord = ".return." // BRIDGE.return.TOKEN
	mirrorWord = ".mirror." // BRIDGE.mirror.EXCHANGE/KEY

	argumentTTL           = "x-message-ttl"
	argumentDeadLetterKey = "x-dead-letter-routing-key"

	headerDeaths = "x-death"
)

var _ connectors.Forwarder = (*settings)(nil)

// forwarding is what makes an address a forwarding queue.
type forwarding struct {
	to       string
	borrowed bool  // the name is a caller's, so an application's queue may have it too
	bound    route // for the mirror of an exchange and a key
}

func (*settings) ForwardingQueue(f connectors.Forwarding) (connectors.Address, error) {
	a := &address{Queue: f.Bridge + returnWord + f.Token, forwards: &forwarding{to: f.To.String()}}
	replyTo, isMirror := strings.CutPrefix(f.Token, connectors.MirrorToken)
	switch through, split := splitReplyAddress(replyTo); {
	case !isMirror:
	case split && isCeleryReplyExchange(through.exchange):
		a.Queue, a.forwards.bound = f.Bridge+mirrorWord+replyTo, through
	case split: // a binding of the caller's choice would show it what others publish
		return nil, fmt.Errorf("%q may name an exchange", replyTo)
	case strings.HasPrefix(replyTo, f.Bridge+"."):
		return nil, fmt.Errorf("%q begins with the bridge's name", replyTo)
	default:
		a.Queue, a.forwards.borrowed = replyTo, true
	}
	return a, checkQueueName(a.Queue)
}

// provisionForwarding refuses brokers other than RabbitMQ, which might discard a reply instead of forwarding it.
func (s *system) provisionForwarding(ctx context.Context, a *address, options connectors.ProvisionOptions) error {
	if release, err := s.release(ctx); release == 0 {
		return cmp.Or(err, connectors.Mark(errors.ErrUnsupported, "the broker is not RabbitMQ"))
	}
	if options.RenewOnly && s.outlastsPolicy(ctx, a.Queue) {
		return nil
	}
	_, err := s.lookUp(ctx, a.Queue)
	missing := errors.Is(err, connectors.ErrNoQueue)
	if err != nil && (!missing || options.RenewOnly) {
		return err
	}
	if through := a.forwards.bound; through.exchange != "" && !options.RenewOnly {
		if _, err := s.Provision(ctx, celeryReplyExchange(through.exchange), connectors.ProvisionOptions{}); err != nil {
			return err
		}
	}
	err = s.request(ctx, func(ch *amqp.Channel) (err error) {
		if missing || a.forwards.borrowed { // RabbitMQ refuses it if another queue has the name
			err = a.forwardingDeclaration(options).declare(ch)
		}
		if through := a.forwards.bound; err == nil && through.exchange != "" && !options.RenewOnly {
			err = ch.QueueBind(a.Queue, through.key, through.exchange, false, nil)
		}
		return err
	})
	closed, ok := errors.AsType[*wire.ConnectionError](err)
	if refusal(err) != 0 || ok && closed.Code != amqp.ConnectionForced {
		return connectors.Mark(connectors.ErrNoQueue, "cannot create queue %s: %s", a.Queue, err.Error())
	}
	if err != nil || missing {
		return err
	}
	return s.renewForwarding(ctx, a.Queue)
}

// renewForwarding consumes for a moment, which restarts a quorum queue's expiry. A reply that it gets is requeued.
// A basic.get would renew it too, but can leave a reply that expires just then in the queue until the next one comes.
func (s *system) renewForwarding(ctx context.Context, queue string) error {
	return s.call(ctx, func(ch *amqp.Channel) error {
		return consumer{owner: s.consumerPrefix() + "renewal", prefetch: 1}.start(ch, queue)
	})
}

// outlastsPolicy reports whether the management API shows that no policy makes a queue expire before its own time.
func (s *system) outlastsPolicy(ctx context.Context, queue string) bool {
	facts, known := s.managedQueue(ctx, queue)
	expires, _ := facts.limit("expires")
	return known && facts.Arguments[argumentExpires] == float64(expires)
}

// forwardingDeclaration is of a quorum queue, which alone keeps a message until the next queue has confirmed it.
func (a *address) forwardingDeclaration(options connectors.ProvisionOptions) declaration {
	return declaration{queue: a.Queue, arguments: amqp.Table{
		argumentType: quorum, argumentTTL: 0, argumentExpires: options.ExpireUnused.Milliseconds(),
		"x-dead-letter-exchange": "", argumentDeadLetterKey: a.forwards.to,
		"x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish",
	}}
}

// forwardsFor returns the name of the bridge whose forwarding queue this is, or "".
func (q *queueFacts) forwardsFor() string {
	to, _ := q.Arguments.text(argumentDeadLetterKey)
	bridge, rest, _ := strings.Cut(to, ".")
	word, _, _ := strings.Cut(rest, ".")
	if q.Arguments[argumentTTL] != 0.0 || word != "replies" && word != "local-replies" {
		return ""
	}
	return bridge
}

func (s *system) isOwn(q *queueFacts) bool {
	return connectors.IsBridgeQueueName(s.env.Bridge, q.Name) || q.forwardsFor() == s.env.Bridge
}

// unforward gives a reply the form in which its responder sent it, and returns its token. It leaves any other message alone.
func (n *native) unforward(bridge string) (token string) {
	header, _ := n.headers.Get(headerDeaths)
	deaths := header.Items()
	if len(deaths) == 0 {
		return ""
	}
	latest := deaths[0].Fields()
	queue := latest.Text("queue")
	if latest.Text("reason") != "expired" {
		return ""
	}
	n.expiration = latest.Text("original-expiration")
	if len(deaths) == 1 {
		n.headers.Delete(headerDeaths)
	} else {
		n.headers.Set(headerDeaths, message.Array(deaths[1:]...))
	}
	for _, prefix := range [...]string{"x-first-death-", "x-last-death-"} {
		if n.headers.Text(prefix+"queue") == queue {
			n.headers = slices.DeleteFunc(n.headers, func(f message.Field) bool { return strings.HasPrefix(f.Name, prefix) })
		}
	}
	if token, ok := strings.CutPrefix(queue, bridge+returnWord); ok {
		return token
	}
	return connectors.MirrorToken + strings.TrimPrefix(queue, bridge+mirrorWord)
}
