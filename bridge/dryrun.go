package bridge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/qbridge/qbridge/bridge/internal/convert"
	"github.com/qbridge/qbridge/bridge/internal/pipe"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/message"
)

// DryRun converts a delivery as the pipe of a queue or topic would, and returns what the sink would get. It touches
// no system and no state, so its ids and tokens are placeholders. If rules is not nil, it replaces the queue's own.
// The error says why the message would not be sent, and wraps message.ErrDiscarded if a rule would discard it.
func (b *Bridge) DryRun(way message.Crossing, d connectors.Delivery, rules foreignq.Rules) (connectors.Outgoing, error) {
	t := b.current.Load()
	found := cmp.Or(
		t.findSource(RoleStandIn, way.Queue, way.Source, way.Destination), t.findSource(RoleSubscription, way.Queue, way.Source, way.Destination))
	if found == nil {
		return connectors.Outgoing{}, fmt.Errorf("no pipe carries %q from %s to %s", way.Queue, way.Source, way.Destination)
	}
	source, target, policy := *found, *found.Target, *found.Target.Policy
	if rules != nil {
		policy.Rules = rules
	}
	source.Target, target.Policy = &target, &policy
	if source.Traits.Identifies {
		d.Identity = cmp.Or(d.Identity, "dry run")
	}

	env := pipe.Env{Topology: &b.current}
	if b.env.Returns != nil {
		env.Returns = discardLog{}
	}
	converter, translator := env.NewConverter(&source, "00000000")
	translator.DryRun = true
	transfer := convert.NewTransfer(d, time.Now())
	if err := converter.Convert(context.Background(), []*convert.Transfer{transfer}, transfer.TakenAt); err != nil {
		return connectors.Outgoing{}, err
	}
	switch transfer.Fate {
	case convert.Pending:
		return transfer.Out, nil
	case convert.Expired:
		return connectors.Outgoing{}, errors.New("it " + transfer.Reason)
	default:
		return connectors.Outgoing{}, transfer.Err()
	}
}

type discardLog struct{}

func (discardLog) Append(context.Context, []byte, time.Duration) (uint64, error) { return 0, nil }
func (discardLog) Read(context.Context, uint64) ([]byte, error)                  { return nil, nil }
