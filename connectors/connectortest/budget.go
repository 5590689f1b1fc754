package connectortest

import (
	"context"
	"strings"
	"sync/atomic"

	"github.com/qbridge/qbridge/connectors"
)

// tightBudget has room only now and then, except for a Source that waits.
type tightBudget struct{ held, tries, waits atomic.Int64 }

func (b *tightBudget) TryReserve(bytes int64) bool {
	if b.tries.Add(1)%3 != 1 || bytes > 100_000 {
		return false
	}
	b.held.Add(bytes)
	return true
}

func (b *tightBudget) Reserve(_ context.Context, bytes int64) error {
	b.waits.Add(1)
	b.held.Add(bytes)
	return nil
}

func (b *tightBudget) Release(bytes int64) { b.held.Add(-bytes) }
func (*tightBudget) Standing() int64       { return 4 << 10 }

func budget(f *fixture) {
	queue, room := f.queue(), new(tightBudget)
	var source connectors.Source
	f.eventually("OpenSource", func(ctx context.Context) (err error) {
		source, err = f.system.OpenSource(ctx, queue, connectors.SourceOptions{Budget: room})
		return err
	})
	r := f.reading(source, queue)
	want := numbers(1, 24)
	for i := range want {
		want[i] += strings.Repeat(want[i][:1], []int{0, 1000, 1000, 40_000, 200_000, 10}[i%6])
	}
	f.send(outgoing(queue, want...))

	var got []connectors.Delivery
	for len(got) < len(want) {
		batch := r.batch(2)
		for _, d := range batch {
			if room.held.Add(-d.Reserved) < 0 {
				f.t.Fatalf("message %d passes on %d bytes that were not reserved", len(got)+1, d.Reserved)
			}
		}
		r.settle(len(batch))
		got = append(got, batch...)
		if spiller, ok := source.(connectors.Spiller); ok && len(got)%3 == 0 {
			spiller.Spill()
		}
	}
	f.wantBodies("under a tight budget", got, want...)
	if f.Reserves && !queue.Traits().Volatile && room.waits.Load() == 0 {
		f.t.Error("the Source never waited for room")
	}
}
