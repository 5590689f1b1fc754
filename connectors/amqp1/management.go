package amqp1

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/wait"
)

// queueFacts describe a queue. Only RabbitMQ tells them, over a pair of links to its
// node /management, which needs no plugin.
type queueFacts struct {
	known      bool
	queueType  string
	autoDelete bool
	ready      int64
	consumers  int
	arguments  map[string]any
}

// limit returns the queue's delivery limit. One that a policy sets cannot be seen.
func (f queueFacts) limit(p product) deliveryLimit {
	if f.known && f.queueType != "quorum" {
		return 0
	}
	if limit, set := integer(f.arguments["x-delivery-limit"]); set {
		return deliveryLimit(limit)
	}
	return p.defaultLimit()
}

func (f queueFacts) info(a *address) connectors.QueueInfo {
	info := connectors.QueueInfo{Ready: connectors.Unknown, Unsettled: connectors.Unknown, Consumers: connectors.Unknown, Shared: a.Shared}
	if !f.known || f.queueType == "stream" {
		info.Advice = "count its messages and consumers with the broker's own tools"
		return info
	}
	info.Limits, info.Advice = f.limits(), "use kind: rabbitmq, with management_url"
	if f.queueType == "quorum" && f.ready == 0 && f.consumers == 0 {
		return info // one with no leader answers just so
	}
	info.Ready = f.ready
	switch {
	case f.consumers == 0:
		info.Consumers, info.Unsettled = 0, 0
	case !a.read: // otherwise the count may include the bridge
		info.Consumers = f.consumers
	}
	return info
}

func (f queueFacts) limits() *connectors.Limits {
	number := func(name string) int64 {
		n, _ := integer(f.arguments[name])
		return n
	}
	overflow, _ := f.arguments["x-overflow"].(string)
	ttl, hasTTL := integer(f.arguments["x-message-ttl"])
	return &connectors.Limits{
		MaxMessages: number("x-max-length"), MaxBytes: number("x-max-length-bytes"), RefusesWhenFull: strings.HasPrefix(overflow, "reject-publish"),
		MaxAge: time.Duration(ttl) * time.Millisecond, KeepsNothing: hasTTL && ttl == 0,
		MaxDeliveries: max(int64(f.limit(rabbitMQ)), 0), MaxUnused: time.Duration(number("x-expires")) * time.Millisecond,
		AutoDelete: f.autoDelete, Priorities: number("x-max-priority") > 0 || f.queueType == "quorum", Unseen: "its policies",
	}
}

// unreadable returns why reading the queue would lose messages, if it would.
func (f queueFacts) unreadable(a *address) error {
	switch {
	case f.queueType == "stream":
		return connectors.Mark(connectors.ErrUnreadable,
			"%s is a RabbitMQ stream, and AMQP 1.0 keeps no position in one, so each restart would skip messages: use a queue, or kind: rabbitmq", a)
	case !a.replies && (f.autoDelete || f.arguments["x-expires"] != nil):
		return connectors.Mark(connectors.ErrUnreadable,
			"%s has auto-delete or x-expires, so RabbitMQ would delete it with its messages when the bridge stops reading: use a queue that stays, or kind: rabbitmq", a)
	default:
		return nil
	}
}

// facts knows nothing of another broker's queue, or of a missing one.
func (p *pool) facts(ctx context.Context, a *address) (queueFacts, error) {
	c, err := p.acquire(ctx)
	if err != nil {
		return queueFacts{}, err
	}
	defer p.release(c)
	return c.facts(ctx, a)
}

func (c *connection) facts(ctx context.Context, a *address) (queueFacts, error) {
	path := a.on(c)
	if c.product != rabbitMQ || !strings.HasPrefix(path, rabbitQueues) {
		return queueFacts{}, nil
	}
	select {
	case c.managementTurn <- struct{}{}:
	case <-ctx.Done():
		return queueFacts{}, ctx.Err()
	}
	answer, err := wait.Result(ctx, func() (*amqp.Message, error) {
		defer func() { <-c.managementTurn }()
		answer, err := c.get(path)
		for try := 0; try < 3 && lackedCredit(err); try++ {
			answer, err = c.get(path)
		}
		return answer, err
	}, nil)
	if err != nil {
		return queueFacts{}, err
	}
	return parseFacts(answer)
}

func lackedCredit(err error) bool {
	cause, ok := errors.AsType[*amqp.Error](err)
	return ok && cause.Condition == amqp.ErrCondPreconditionFailed
}

// get makes one request. The caller has the management turn.
func (c *connection) get(path string) (answer *amqp.Message, err error) {
	if c.management == nil {
		l := &link{conn: c}
		if err := l.begin(attachManagement); err != nil {
			return nil, err
		}
		c.management = l
	}
	l := c.management
	ctx, cancel := context.WithTimeout(context.Background(), silenceLimit)
	defer cancel()
	request := &amqp.Message{
		Properties: &amqp.MessageProperties{MessageID: uint64(0), To: &path, Subject: new("GET"), ReplyTo: new("$me")},
		Value:      amqp.Null{},
	}
	err = l.sender.Send(ctx, request, nil)
	if err == nil {
		answer, err = l.receiver.Receive(ctx, nil)
	}
	if err != nil {
		c.management = nil // a late answer would pass for that of the next request
		go func() { _ = l.session.Close(context.Background()) }()
	}
	return answer, err
}

// attachManagement attaches the receiver first. RabbitMQ refuses a request that finds no
// credit for its answer, and the library gives that credit in the background.
func attachManagement(ctx context.Context, l *link) (err error) {
	const node, name = "/management", "management"
	paired, settled := map[string]any{"paired": true}, amqp.SenderSettleModeSettled.Ptr()
	l.receiver, err = l.session.NewReceiver(ctx, node, &amqp.ReceiverOptions{
		Name: name, TargetAddress: node, Properties: paired, RequestedSenderSettleMode: settled, Credit: 1 << 20,
	})
	if err != nil {
		return err
	}
	l.sender, err = l.session.NewSender(ctx, node, &amqp.SenderOptions{
		Name: name, SourceAddress: node, Properties: paired, SettlementMode: settled,
	})
	return err
}

func parseFacts(sealed *amqp.Message) (queueFacts, error) {
	var answer amqp.Message
	if err := answer.UnmarshalBinary(bytes.Join(sealed.Data, nil)); err != nil {
		return queueFacts{}, fmt.Errorf("the broker's description of the queue: %w", err)
	}
	if answer.Properties == nil || answer.Properties.Subject == nil {
		return queueFacts{}, errors.New("the broker's description of the queue has no status")
	}
	status := *answer.Properties.Subject
	if status == "404" {
		return queueFacts{}, nil
	}
	queue, ok := answer.Value.(map[string]any)
	if status != "200" || !ok {
		return queueFacts{}, connectors.Mark(connectors.ErrUnavailable, "%.500v", answer.Value)
	}
	f := queueFacts{known: true}
	f.queueType, _ = queue["type"].(string)
	f.autoDelete, _ = queue["auto_delete"].(bool)
	f.arguments, _ = queue["arguments"].(map[string]any)
	f.ready, _ = integer(queue["message_count"])
	consumers, _ := integer(queue["consumer_count"])
	f.consumers = int(consumers)
	return f, nil
}

// integer takes a number of any width, as the library decodes it.
func integer(v any) (n int64, ok bool) {
	_, err := fmt.Sscan(fmt.Sprint(v), &n)
	return n, err == nil
}
