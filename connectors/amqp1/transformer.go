package amqp1

import (
	"context"
	"slices"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/message"
)

const unconvertedWarning = "ActiveMQ Classic gives its own clients (OpenWire, STOMP) each message from the bridge as bytes in AMQP's encoding: " +
	"unless all readers use AMQP, add transport.transformer=jms to the URI of its amqp connector"

// transformerWarnings asks a Classic broker once for each connection. It has none where the login may not find out.
func (s *system) transformerWarnings(ctx context.Context, c *connection) []string {
	if c.product != activeMQClassic {
		return nil
	}
	c.transformer.Do(func() {
		ctx, cancel := context.WithTimeout(ctx, dialTimeout)
		defer cancel()
		if converts, err := s.converts(ctx); err == nil && !converts {
			c.warnings = []string{unconvertedWarning}
		}
	})
	return slices.Clone(c.warnings)
}

// converts sends a message through a temporary queue. One that has been converted comes back with that queue as "to".
func (s *system) converts(ctx context.Context) (bool, error) {
	source, name, err := s.OpenTemporary(ctx)
	if err != nil {
		return false, err
	}
	sink := s.newSink(connectors.SinkOptions{})
	defer func() { _, _ = sink.Close(ctx), source.Close(ctx) }() // the queue goes with its link
	if err := connectors.SendOne(ctx, sink, connectors.Outgoing{To: &address{Address: name}, Message: &message.Message{}}); err != nil {
		return false, err
	}
	back, err := source.Receive(ctx, connectors.Demand{Messages: 1, Window: 1})
	if err != nil {
		return false, err
	}
	return back[0].Message.Native.Text(fieldTo) != "", source.Settle(ctx, 1)
}
