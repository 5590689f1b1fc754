package daemon

import (
	"context"
	"log/slog"
	"testing"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/internal/state"
)

// onePipe is a bridge whose pipe was waiting when the round began.
type onePipe struct {
	catalog *foreignq.Catalog
	now     bridge.PipeStatus
	broker  oneMessage
}

func (b *onePipe) StatusOf(string) []bridge.PipeStatus { return []bridge.PipeStatus{b.now} }
func (b *onePipe) Catalog() *foreignq.Catalog          { return b.catalog }
func (b *onePipe) System(string) connectors.System     { return &b.broker }

func (b *onePipe) Stalled() []bridge.PipeStatus {
	then := b.now
	then.State = bridge.Waiting
	return []bridge.PipeStatus{then}
}

type oneMessage struct {
	connectors.System
	onLook func()
}

func (m *oneMessage) Inspect(context.Context, connectors.Address) (connectors.QueueInfo, error) {
	m.onLook()
	return connectors.QueueInfo{Ready: 1}, nil
}

type plainAddress struct{ connectors.Address }

func (plainAddress) Key() string               { return "orders" }
func (plainAddress) Traits() connectors.Traits { return connectors.Traits{} }

func TestOnlyWhatAPipeHasNotReadCountsAsWaiting(t *testing.T) {
	for name, c := range map[string]struct {
		state           bridge.State
		settles         int64 // during the look
		looks, backlogs int
	}{
		"it still waits":               {bridge.Waiting, 0, 1, 1},
		"it has begun to run":          {bridge.Running, 0, 0, 0},
		"it settles one just as asked": {bridge.Waiting, 1, 1, 0},
	} {
		q := &foreignq.Queue{Name: "orders", Home: "b", ForeignIn: []string{"a"}, Addresses: map[string]connectors.Address{"a": plainAddress{}, "b": plainAddress{}}}
		q.Journal = true
		b := &onePipe{catalog: new(foreignq.Catalog), now: bridge.PipeStatus{Queue: "orders", From: "a", Role: bridge.RoleStandIn, Source: plainAddress{}, State: c.state}}
		if err := b.catalog.Add(q); err != nil {
			t.Fatal(err)
		}
		looks := 0
		b.broker.onLook = func() { looks, b.now.Delivered = looks+1, c.settles }
		w := standInWatch{bridge: b, state: state.New(state.Options{Dir: t.TempDir()}), log: slog.New(slog.DiscardHandler)}
		w.round(t.Context())
		record, err := w.state.StandIn(t.Context(), "orders", "a")
		if w.state.Close(); err != nil || looks != c.looks || len(record.Backlogs) != c.backlogs {
			t.Errorf("%s: %d looks recorded %+v, %v", name, looks, record, err)
		}
	}
}
