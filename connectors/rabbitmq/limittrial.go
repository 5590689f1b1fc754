package rabbitmq

import (
	"cmp"
	"context"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/rabbitmq/internal/wire"
	"github.com/qbridge/qbridge/message"
)

const (
	trialRequeues = 101
	trialTimeout  = 20 * time.Second
)

// policyLimitsDeliveries requeues a message many times on a scratch queue of nearly the
// given name, to see if it is dead-lettered. A policy's limit overrides x-delivery-limit: -1,
// and AMQP does not show policies.
func (s *system) policyLimitsDeliveries(ctx context.Context, queue string) bool {
	ctx, cancel := context.WithTimeout(ctx, trialTimeout)
	defer cancel()
	scratch, discarded := s.settings.LegalName(queue+".trial"), s.settings.LegalName(queue+".trial-end")
	d := declaration{queue: scratch, own: true, unlimited: true, arguments: amqp.Table{
		argumentType: quorum, argumentExpires: time.Minute.Milliseconds(),
		"x-dead-letter-exchange": "", "x-dead-letter-routing-key": discarded,
	}}
	if err := s.declareDurable(ctx, d); err != nil {
		return false
	}
	defer func() {
		_ = s.call(ctx, func(ch *amqp.Channel) error { // or else it expires
			_, err := ch.QueueDelete(scratch, false, false, false)
			return err
		})
	}()

	deliveries := make(chan wire.Content, 2) // one for each consumer
	channel, err := s.control.channel(ctx, wire.Handler{Delivered: func(c wire.Content) { deliveries <- c }})
	if err != nil {
		return false
	}
	defer func() { _ = channel.Close(ctx) }()
	err = channel.Call(ctx, func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclare(discarded, false, true, true, false, amqp.Table{argumentType: classic})
		return cmp.Or(err,
			consumer{owner: discarded, generation: 1, prefetch: 1}.start(ch, discarded),
			consumer{owner: scratch, prefetch: 1}.start(ch, scratch))
	})
	if err == nil {
		sink := s.newSink(nil)
		defer func() { _ = sink.Close(ctx) }()
		err = connectors.SendOne(ctx, sink, connectors.Outgoing{To: &address{Queue: scratch}, Message: &message.Message{}})
	}
	for n := 0; err == nil && n <= trialRequeues; n++ {
		select {
		case c := <-deliveries:
			if c.Key == discarded {
				return true
			}
			err = channel.Call(ctx, func(ch *amqp.Channel) error { return ch.Reject(c.Tag, true) })
		case <-ctx.Done():
			return false
		}
	}
	return false
}
