package connectortest

import (
	"context"
	"slices"

	"github.com/qbridge/qbridge/connectors"
)

var ample = connectors.Demand{Messages: window, Bytes: 16 << 20, Window: window, WindowBytes: 16 << 20}

// reader is a Source that fails the case when it breaks the contract.
type reader struct {
	connectors.Source
	f      *fixture
	queue  connectors.Address
	demand connectors.Demand
	closed bool
}

// reader waits for the queue to be free: a broker may take a while to notice that
// the last reader has gone.
func (f *fixture) reader(queue connectors.Address) *reader {
	f.t.Helper()
	var source connectors.Source
	f.eventually("OpenSource", func(ctx context.Context) (err error) {
		source, err = f.system.OpenSource(ctx, queue, connectors.SourceOptions{})
		return err
	})
	return f.reading(source, queue)
}

func (f *fixture) reading(source connectors.Source, queue connectors.Address) *reader {
	r := &reader{Source: source, f: f, queue: queue, demand: ample}
	if limit := queue.Traits().MaxWindow; limit > 0 {
		r.demand.Messages, r.demand.Window = min(limit, window), min(limit, window)
	}
	f.t.Cleanup(func() { r.abandon(call) })
	return r
}

// abandon closes a Source that may be broken.
func (r *reader) abandon(run func(func(context.Context) error) error) {
	if !r.closed {
		r.closed = true
		_ = run(r.Close) // a broken Source may say so
	}
}

func (r *reader) close() {
	r.f.t.Helper()
	r.closed = true
	r.f.must("closing the Source", r.Close)
}

// batch makes one Receive of at most limit messages.
func (r *reader) batch(limit int) []connectors.Delivery {
	r.f.t.Helper()
	demand := r.demand
	demand.Messages = min(demand.Messages, limit)
	var batch []connectors.Delivery
	r.f.must("Receive", func(ctx context.Context) (err error) {
		batch, err = r.Receive(ctx, demand)
		return err
	})
	if len(batch) == 0 || len(batch) > demand.Messages {
		r.f.t.Fatalf("Receive returned %d messages, want 1 to %d", len(batch), demand.Messages)
	}
	for _, d := range batch {
		if d.Fault != nil || d.Message == nil {
			r.f.t.Fatalf("Receive returned message %v with the fault %v", d.Message, d.Fault)
		}
	}
	return slices.Clone(batch)
}

func (r *reader) settle(n int) {
	r.f.t.Helper()
	r.f.must("Settle", func(ctx context.Context) error { return r.Settle(ctx, n) })
}

// take receives and settles n messages.
func (r *reader) take(n int) []connectors.Delivery {
	r.f.t.Helper()
	var taken []connectors.Delivery
	for len(taken) < n {
		batch := r.batch(n - len(taken))
		r.settle(len(batch))
		taken = append(taken, batch...)
	}
	return taken
}

// hold receives n messages and settles none, or as many of them as the system
// delivers without a settlement.
func (r *reader) hold(n int) []connectors.Delivery {
	r.f.t.Helper()
	held := r.batch(n)
	if r.f.Lacks.PartialSettlement != "" || r.queue.Traits().PushOnly {
		return held
	}
	for n = min(n, r.demand.Window); len(held) < n; {
		held = append(held, r.batch(n-len(held))...)
	}
	return held
}

// expect takes the next messages, which must have these bodies.
func (r *reader) expect(want ...string) {
	r.f.t.Helper()
	for rest := want; len(rest) > 0; {
		batch := r.batch(len(rest))
		if got := bodies(batch); !slices.Equal(got, rest[:len(got)]) {
			r.f.t.Fatalf("after %d messages, received %.20q, want %.20q", len(want)-len(rest), got, rest[:len(got)])
		}
		r.settle(len(batch))
		rest = rest[len(batch):]
	}
}

// expectOnly also proves that no other message follows, without waiting for one:
// the next must be one that is sent now.
func (r *reader) expectOnly(want ...string) {
	r.f.t.Helper()
	r.expect(want...)
	r.f.send(outgoing(r.queue, "the end"))
	r.expect("the end")
}

func bodies(deliveries []connectors.Delivery) []string {
	texts := make([]string, len(deliveries))
	for i, d := range deliveries {
		texts[i] = string(d.Message.Body)
	}
	return texts
}

func (f *fixture) wantBodies(what string, got []connectors.Delivery, want ...string) {
	f.t.Helper()
	if !slices.Equal(bodies(got), want) {
		f.t.Fatalf("%s: got %.20q, want %.20q", what, bodies(got), want)
	}
}
