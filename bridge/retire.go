package bridge

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/qbridge/qbridge/bridge/internal/client"
	"github.com/qbridge/qbridge/bridge/internal/convert"
	"github.com/qbridge/qbridge/bridge/internal/pipe"
	"github.com/qbridge/qbridge/bridge/internal/replies"
	"github.com/qbridge/qbridge/connectors"
)

// WaitingCaller is a reply address with requests that are not answered yet.
type WaitingCaller = replies.Waiting

// WaitingCallers returns the addresses on a system whose requests have crossed, and have had no answer.
func (b *Bridge) WaitingCallers(ctx context.Context, system string) ([]WaitingCaller, error) {
	if b.env.Returns == nil {
		return nil, nil
	}
	return replies.WaitingOn(ctx, b.env.Returns, system, time.Now())
}

// RetryQueuesFor lists the queues on other systems where this instance keeps replies for a system that is down.
func (b *Bridge) RetryQueuesFor(callers string) (places []Place) {
	for _, p := range b.current.Load().pipes {
		if p.Replies != nil && p.System != callers {
			places = append(places, Place{Role: RoleReplies, System: p.System, Address: p.Replies.RetryQueue(callers).Address})
		}
	}
	return places
}

// DiscardEchoes removes from a system's subscriptions the events that the bridge itself published, up to the
// first other event. Call it on a bridge that is not started, when no other bridge reads those subscriptions.
func (b *Bridge) DiscardEchoes(ctx context.Context, system string) error {
	var failures []error
	for _, p := range b.current.Load().pipes {
		if p.Role == RoleSubscription && p.System == system {
			if err := b.discardEchoes(ctx, p); err != nil {
				failures = append(failures, fmt.Errorf("%s: %w", p.Address, err))
			}
		}
	}
	return errors.Join(failures...)
}

func (b *Bridge) discardEchoes(ctx context.Context, p *pipe.Pipe) (err error) {
	left, err := p.From.Depth(ctx, p.Address)
	if err != nil || left <= 0 {
		return err
	}
	source, err := p.From.Connector.OpenSource(ctx, p.Address, connectors.SourceOptions{ConfirmSettle: true})
	if err != nil {
		return err
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), client.CloseGrace)
		defer cancel()
		err = errors.Join(err, source.Close(ctx))
	}()
	converter, _ := (&pipe.Env{Topology: &b.current}).NewConverter(&p.Source, "")
	for ; left > 0; left-- {
		deliveries, err := source.Receive(ctx, connectors.Demand{Messages: 1, Window: 1})
		if err != nil {
			return err
		}
		t := convert.NewTransfer(deliveries[0], time.Now())
		if err := converter.Convert(ctx, []*convert.Transfer{t}, t.TakenAt); err != nil || t.Fate != Duplicate {
			return err
		}
		if err := source.Settle(ctx, 1); err != nil {
			return err
		}
	}
	return nil
}
