package amqp1

import (
	"context"
	"errors"
	"fmt"

	"github.com/Azure/go-amqp"

	"github.com/qbridge/qbridge/connectors"
)

// system keeps readers and writers apart, so that a broker which stops reading a
// sender's connection still hears settlements.
type system struct {
	readers, writers *pool
}

func (s *system) OpenSource(ctx context.Context, from connectors.Address, options connectors.SourceOptions) (connectors.Source, error) {
	l, err := s.readers.openReceiver(ctx, from.(*address))
	if err != nil {
		return nil, err
	}
	return &source{link: l, from: from.String(), onDemand: options.OnDemand}, nil
}

func (s *system) OpenSink(_ context.Context, options connectors.SinkOptions) (connectors.Sink, error) {
	return &sink{pool: s.writers, onBlocked: options.OnBlocked, targets: map[string]*target{}}, nil
}

func (s *system) OpenTemporary(ctx context.Context) (connectors.Source, string, error) {
	l, err := s.readers.openReceiverWith(ctx, nil, amqp.ReceiverOptions{
		DynamicAddress:     true,
		SourceCapabilities: []string{"temporary-queue"},
		SourceExpiryPolicy: amqp.ExpiryPolicyLinkDetach,
	})
	var refused *amqp.Error
	switch {
	case errors.As(err, &refused) && refused.Condition != amqp.ErrCondUnauthorizedAccess:
		return nil, "", connectors.Mark(errors.ErrUnsupported, "the broker makes no temporary queue: %w", plain(err))
	case err != nil:
		return nil, "", fmt.Errorf("making a temporary queue: %w", classify(err, false))
	case l.receiver.Address() == "":
		_ = l.close(ctx) // it is of no use
		return nil, "", connectors.Mark(errors.ErrUnsupported, "the broker makes no temporary queue: it gave no address")
	}
	return &source{link: l, from: l.receiver.Address()}, l.receiver.Address(), nil
}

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
	info := connectors.QueueInfo{Ready: connectors.Unknown, Unsettled: connectors.Unknown, Consumers: connectors.Unknown}
	try := func(open func(context.Context, *address) (*link, error)) error {
		l, err := open(ctx, a)
		if err != nil {
			return err
		}
		return describe(l.close(ctx), "checking", a) // some brokers refuse a link after attaching it
	}
	if a.read {
		if err := try(s.readers.openReceiver); err != nil {
			return info, err
		}
	}
	if a.written {
		return info, try(s.writers.openSender)
	}
	return info, nil
}

func (s *system) Close(ctx context.Context) error {
	s.writers.close(ctx)
	s.readers.close(ctx)
	return nil
}
