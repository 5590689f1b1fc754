package connectortest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/qbridge/qbridge/connectors"
)

// order runs all four goroutines of a pipe at once: Send, Wait, Receive and Settle.
func order(f *fixture) {
	queue := f.queue()
	want := numbers(1, 300)
	r, s := f.reader(queue), f.sender()
	outcomes := make(chan error, 2)
	f.background(func(ctx context.Context) { outcomes <- pipeline(ctx, s, outgoing(queue, want...)) })
	received := make(chan int, len(want))
	f.background(func(ctx context.Context) { outcomes <- settleEach(ctx, r, received, len(want)) })

	var got []connectors.Delivery
	for len(got) < len(want) {
		batch := r.batch(len(want) - len(got))
		got = append(got, batch...)
		received <- len(batch)
	}
	f.wantBodies("pipelined messages", got, want...)
	for range cap(outcomes) {
		f.must("sending and settling", func(ctx context.Context) error {
			select {
			case err := <-outcomes:
				return err
			case <-ctx.Done():
				return ctx.Err()
			}
		})
	}
	r.expectOnly()
}

func settleEach(ctx context.Context, source connectors.Source, received <-chan int, total int) error {
	for total > 0 {
		select {
		case n := <-received:
			if err := source.Settle(ctx, n); err != nil {
				return fmt.Errorf("settling: %w", err)
			}
			total -= n
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

func backlog(f *fixture) {
	queue := f.queue()
	f.needStorage(queue)
	f.send(outgoing(queue, numbers(1, 20)...))
	f.reader(queue).expectOnly(numbers(1, 20)...)
}

func settledStayGone(f *fixture) {
	queue := f.queue()
	f.needRedelivery(queue)
	r := f.reader(queue)
	f.send(outgoing(queue, numbers(1, 12)...))
	for first := 1; first <= 12; first += 4 {
		r.expect(numbers(first, first+3)...)
		r.close()
		r = f.reader(queue)
	}
	r.expectOnly()
}

func cumulativeSettlement(f *fixture) {
	queue := f.queue()
	f.needRedelivery(queue)
	f.skipIf(f.Lacks.PartialSettlement != "", "partial settlement", f.Lacks.PartialSettlement)
	r := f.reader(queue)
	f.send(outgoing(queue, numbers(1, 12)...))
	held := r.hold(10)
	f.wantBodies("held", held, numbers(1, len(held))...)
	settled := (len(held) + 1) / 2
	r.settle(1)
	if settled > 1 {
		r.settle(settled - 1)
	}
	r.close()
	f.reader(queue).expectOnly(numbers(settled+1, 12)...)
}

func redelivery(f *fixture) {
	queue := f.queue()
	f.needRedelivery(queue)
	r := f.reader(queue)
	f.send(outgoing(queue, numbers(1, 30)...))
	r.expect("1", "2")
	for range 3 {
		held := r.hold(5)
		f.wantBodies("unsettled messages", held, numbers(3, 2+len(held))...)
		r.close()
		r = f.reader(queue)
		r.demand.Window = min(r.demand.Window, 8) // so that some of the queue is never fetched
		r.demand.Messages = r.demand.Window
	}
	r.expectOnly(numbers(3, 30)...)
}

// confirmedSettlement loses the connection right after a settlement, as a crash would.
func confirmedSettlement(f *fixture) {
	queue := f.queue()
	f.needStorage(queue)
	f.send(outgoing(queue, numbers(1, 6)...))
	var source connectors.Source
	f.eventually("OpenSource", func(ctx context.Context) (err error) {
		source, err = f.system.OpenSource(ctx, queue, connectors.SourceOptions{ConfirmSettle: true})
		return err
	})
	r := f.reading(source, queue)
	r.expect("1", "2", "3")
	if f.Cut != nil {
		f.Cut()
	}
	r.abandon(call)
	f.reader(queue).expect("4", "5", "6")
}

// recheck makes sure that a Source does not take itself, or its own unsettled messages, for a fault.
func recheck(f *fixture) {
	queue := f.queue()
	f.needStorage(queue)
	r := f.reader(queue)
	rechecker, ok := r.Source.(connectors.Rechecker)
	f.skipIf(!ok, "rechecks", "the Source is no Rechecker")
	f.must("Recheck of an empty queue", rechecker.Recheck)
	f.send(outgoing(queue, numbers(1, 6)...))
	held := r.hold(3)
	f.must("Recheck with unsettled messages", rechecker.Recheck)
	r.settle(len(held))
	r.expectOnly(numbers(len(held)+1, 6)...)
}

func identity(f *fixture) {
	queue := f.queue()
	f.skipIf(!queue.Traits().Identifies, "identities", "the address's Traits lack Identifies")
	f.needRedelivery(queue)
	r := f.reader(queue)
	f.send(twins(queue, 4))
	before := r.hold(4)
	r.close()

	seen := map[string]bool{}
	for i, d := range f.reader(queue).take(4) {
		if d.Identity == "" || seen[d.Identity] {
			f.t.Errorf("message %d has the identity %q, which is empty or another's", i+1, d.Identity)
		}
		if i < len(before) && d.Identity != before[i].Identity {
			f.t.Errorf("message %d had the identity %q, and came back with %q", i+1, before[i].Identity, d.Identity)
		}
		seen[d.Identity] = true
	}
}

func demandMessages(f *fixture) {
	queue := f.queue()
	r := f.reader(queue)
	f.send(outgoing(queue, numbers(1, 20)...))
	r.demand.Messages = min(r.demand.Messages, 3)
	r.expect(numbers(1, 10)...)
	r.demand.Messages = 1
	r.expectOnly(numbers(11, 20)...)
}

func demandBytes(f *fixture) {
	const size = 10_000
	queue := f.queue()
	r := f.reader(queue)
	want := numbers(1, 12)
	for i := range want {
		want[i] += strings.Repeat(".", size-len(want[i]))
	}
	f.send(outgoing(queue, want...))

	var got []connectors.Delivery
	for len(got) < len(want) {
		most := 3 // the third reaches the limit
		r.demand.Bytes = size * 5 / 2
		if len(got) >= len(want)/2 {
			most = 1
			r.demand.Bytes, r.demand.WindowBytes = 1, 1
		}
		batch := r.batch(len(want))
		if len(batch) > most {
			f.t.Fatalf("a demand for %d bytes got %d messages of %d bytes", r.demand.Bytes, len(batch), size)
		}
		r.settle(len(batch))
		got = append(got, batch...)
	}
	f.wantBodies("under a limit in bytes", got, want...)
}

func demandWindow(f *fixture) {
	queue := f.queue()
	f.needStorage(queue)
	f.send(outgoing(queue, numbers(1, 40)...))
	r := f.reader(queue)
	r.demand.Window = min(r.demand.Window, 4)
	r.demand.Messages = r.demand.Window
	held := r.hold(r.demand.Window)
	f.wantBodies("the first window", held, numbers(1, len(held))...)
	if info, err := f.inspect(queue); err == nil && info.Unsettled > int64(r.demand.Window) {
		f.t.Errorf("the Source holds %d messages with a window of %d", info.Unsettled, r.demand.Window)
	}
	r.settle(len(held))
	r.expect(numbers(len(held)+1, 20)...)

	if queue.Traits().MaxWindow == 0 {
		r.demand = ample
	}
	r.expectOnly(numbers(21, 40)...)
}

func cancelledReceive(f *fixture) {
	queue := f.queue()
	r := f.reader(queue)
	receiveWithin := func(limit time.Duration) (batch []connectors.Delivery) {
		err := callWithin(limit, func(ctx context.Context) (err error) {
			batch, err = r.Receive(ctx, r.demand)
			return err
		})
		if (err == nil) == (len(batch) == 0) || err != nil && !errors.Is(err, context.DeadlineExceeded) {
			f.t.Fatalf("Receive returned %d messages and the error %v, want messages or the context's error", len(batch), err)
		}
		return slices.Clone(batch)
	}
	f.wantBodies("from an empty queue", receiveWithin(moment))

	// The limits sweep from none at all to plenty, so that some end just as a message arrives.
	want := numbers(1, 30)
	s := f.sender()
	f.background(func(ctx context.Context) { _ = pipeline(ctx, s, outgoing(queue, want...)) }) // a failure shows as a loss
	var got []connectors.Delivery
	for limit := time.Duration(0); len(got) < len(want); limit = limit*5/4 + 10*time.Microsecond {
		if limit > waitLimit/4 {
			f.t.Fatalf("cancelled calls lost messages: received only %q", bodies(got))
		}
		if batch := receiveWithin(limit); len(batch) > 0 {
			r.settle(len(batch))
			got, limit = append(got, batch...), 0
		}
	}
	f.wantBodies("between cancelled calls", got, want...)
}

func missingSource(f *fixture) {
	missing := f.Missing()
	f.skipIf(missing.Traits().Volatile, "queues that can be missing", "the address is Volatile")
	f.skipIf(missing.Traits().PushOnly, "queues that can be missing", "the address is PushOnly")
	for range 2 { // the first attempt must not create it
		f.wantClass("OpenSource", f.tryOpen(f.system, missing), connectors.ErrNoQueue)
		_, err := f.inspect(missing)
		f.wantClass("Inspect", err, connectors.ErrNoQueue)
	}
	f.reader(f.queue()).expectOnly()
}

func busy(f *fixture) {
	queue := f.queue()
	f.skipIf(f.Lacks.Exclusion != "", "exclusion", f.Lacks.Exclusion)
	f.skipIf(queue.Traits().PushOnly, "other consumers", "the address is PushOnly")
	f.skipIf(queue.Traits().Volatile, "competing consumers", "the address is Volatile")

	env := f.Env
	env.Instance, env.Store = "application", &MemoryStore{}
	other := f.Settings.Open(env)
	f.closeLater(other.Close)
	var source connectors.Source
	f.must("OpenSource as an application", func(ctx context.Context) (err error) {
		source, err = other.OpenSource(ctx, queue, connectors.SourceOptions{Application: true})
		return err
	})
	application := f.reading(source, queue)
	f.send(outgoing(queue, "theirs"))
	application.expect("theirs")
	stop := f.background(func(ctx context.Context) { _, _ = application.Receive(ctx, application.demand) })

	f.eventually("OpenSource beside an application", func(context.Context) error {
		if err := f.tryOpen(f.system, queue); !errors.Is(err, connectors.ErrBusy) {
			return errors.Join(errors.New("want ErrBusy"), err)
		}
		return nil
	})
	stop()
	application.close()
	f.reader(queue).expectOnly()
}

// tryOpen returns the error of opening a Source.
func (f *fixture) tryOpen(system connectors.System, queue connectors.Address) error {
	return call(func(ctx context.Context) error {
		source, err := system.OpenSource(ctx, queue, connectors.SourceOptions{})
		if err == nil {
			f.must("closing the Source", source.Close)
		}
		return err
	})
}
