package connectortest

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/message"
)

// wantClass fails unless err is of that class. Nil means no class.
func (f *fixture) wantClass(what string, err, class error) {
	f.t.Helper()
	if err == nil {
		f.t.Fatalf("%s succeeded, want an error of the class %v", what, class)
	}
	for _, c := range []error{
		connectors.ErrRejected, connectors.ErrFull, connectors.ErrUnavailable, connectors.ErrPartial, connectors.ErrNoQueue,
		connectors.ErrDenied, connectors.ErrBusy, connectors.ErrUnreadable, connectors.ErrDuplicate, connectors.ErrBehind,
	} {
		if errors.Is(err, c) != errors.Is(class, c) {
			f.t.Fatalf("%s: the error %q should be of the class %v and no other", what, err, class)
		}
	}
}

func severalDestinations(f *fixture) {
	odd, even := f.queue(), f.queue()
	f.needStorage(odd)
	f.send(slices.Concat(outgoing(odd, "1"), outgoing(even, "2"), outgoing(odd, "3", "5"), outgoing(even, "4")))
	f.reader(odd).expectOnly("1", "3", "5")
	f.reader(even).expectOnly("2", "4")
}

// twins are messages that agree in everything, the producer's id included.
func twins(to connectors.Address, n int) []connectors.Outgoing {
	batch := outgoing(to, slices.Repeat([]string{"twin"}, n)...)
	for _, out := range batch {
		out.Message.ID = "twin"
	}
	return batch
}

func lookAlikes(f *fixture) {
	queue := f.queue()
	r := f.reader(queue)
	f.send(append(twins(queue, 3), outgoing(queue, "other")...))
	r.expect("twin", "twin", "twin", "other")
}

func cancelledSend(f *fixture) {
	queue := f.queue()
	r, s := f.reader(queue), f.sender()
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	results := s.Send(ctx, outgoing(queue, "in doubt")).Wait(ctx)
	s.close()
	confirmed := results == nil || results[0] == nil
	if !confirmed {
		f.wantClass("a cancelled Send", results[0], nil)
	}

	f.send(outgoing(queue, "next"))
	if confirmed {
		r.expect("in doubt", "next")
	} else if bodies(r.take(1))[0] != "next" {
		r.expect("next")
	}
}

func rejection(f *fixture) {
	queue := f.queue()
	r := f.reader(queue)
	tooDeep := message.Int32(1)
	for range message.MaxDepth + 1 {
		tooDeep = message.Array(tooDeep)
	}
	batch := outgoing(queue, "1", "too deep", "2", "astray", "3")
	batch[1].Message.Headers.Add("deep", tooDeep)
	batch[3].Message.Route = "outside.the.address"
	bad := []connectors.Outgoing{batch[1], batch[3]}
	for _, out := range bad {
		_, err := connectors.PreviewOf(f.Settings, out)
		f.wantClass(fmt.Sprintf("Preview of %q", out.Message.Body), err, connectors.ErrRejected)
	}
	if holdsSender(queue) {
		batch = bad // a good one would wait for the Source
	}

	s := f.sender()
	var stored []string
	for part := range slices.Chunk(batch, sendWindow(queue)) {
		for i, err := range s.try(part) {
			body := string(part[i].Message.Body)
			switch {
			case slices.Contains(bad, part[i]):
				f.wantClass(fmt.Sprintf("sending %q", body), err, connectors.ErrRejected)
			case err != nil:
				f.wantClass("the neighbour "+body, err, connectors.ErrBehind)
			default:
				stored = append(stored, body)
			}
		}
	}
	r.expectOnly(stored...)
}

func tooLarge(f *fixture) {
	const affordable = 32 << 20
	queue := f.queue()
	var limit connectors.SizeLimit
	f.must("SizeLimit", func(ctx context.Context) (err error) {
		limit, err = connectors.SizeLimitOf(ctx, f.system, queue)
		return err
	})
	f.skipIf(limit.Bytes == 0 || limit.Bytes > affordable, "a size limit", "it tells none, or a very high one")
	f.skipIf(holdsSender(queue), "room for a batch", "each message waits for the Source")
	r := f.reader(queue)
	batch := outgoing(queue, "1", "too large", "2")
	batch[1].Message.Body = make([]byte, limit.Bytes+1)
	f.wantClass("a message over the limit", f.sender().try(batch[1:2])[0], connectors.ErrTooLarge)

	batch[1].WaitIfTooLarge = true
	s := f.sender()
	results := append(s.try(batch), s.try(outgoing(queue, "3"))...)
	f.wantClass("a message that waits", results[1], connectors.ErrAwaitsLimit)
	if results[0] != nil || !connectors.Refused(results[2]) || !connectors.Refused(results[3]) {
		f.t.Errorf("the message before it got %v, and those behind it %v", results[0], results[2:])
	}
	r.expectOnly("1")
}

func missingDestination(f *fixture) {
	missing := f.Missing()
	f.skipIf(missing.Traits().Volatile, "queues that can be missing", "the address is Volatile")
	s := f.sender()
	if err := call(func(ctx context.Context) error { return connectors.Probe(ctx, s, missing) }); err != nil {
		f.wantClass("Probe", err, connectors.ErrNoQueue)
	}
	for i, err := range s.try(outgoing(missing, "astray", "astray")[:min(2, sendWindow(missing))]) {
		if missing.Traits().PushOnly && err != nil && !errors.Is(err, connectors.ErrRejected) {
			return // the far side need not say why it refused
		}
		if i == 0 || !errors.Is(err, connectors.ErrBehind) {
			f.wantClass("Send", err, connectors.ErrNoQueue)
		}
	}

	// The same Sink carries on: elsewhere, and at that address once it exists.
	queues := []connectors.Address{f.queue()}
	if f.Lacks.Creation == "" && !missing.Traits().PushOnly {
		queues = append(queues, f.provisioned(missing))
	}
	for _, queue := range queues {
		if holdsSender(queue) {
			continue
		}
		f.eventually("Probe", func(ctx context.Context) error { return connectors.Probe(ctx, s, queue) })
		s.store(outgoing(queue, "1"))
		f.reader(queue).expectOnly("1")
	}
}

func fullQueue(f *fixture) {
	f.skipIf(f.Bounded == nil, "a bounded queue", "the harness has no Bounded")
	queue := f.provisioned(f.Bounded(5))
	f.needStorage(queue)
	s := f.sender()
	var stored []string
	// offer probes and sends as the bridge does after a failure, and reports whether the queue was full.
	offer := func(bodies ...string) (full bool) {
		if err := call(func(ctx context.Context) error { return connectors.Probe(ctx, s, queue) }); err != nil {
			f.wantClass("Probe of a full queue", err, connectors.ErrFull)
			return true
		}
		behind := false
		for i, err := range s.try(outgoing(queue, bodies...)) {
			switch {
			case err == nil:
				stored = append(stored, bodies[i])
			case errors.Is(err, connectors.ErrBehind):
				f.wantClass("sending behind a refusal", err, connectors.ErrBehind)
				behind = true
			default:
				f.wantClass("sending to a full queue", err, connectors.ErrFull)
				full = true
			}
		}
		if behind && !full {
			f.t.Fatal("a message is behind a failure, but none has failed since Probe")
		}
		return full
	}
	offer(numbers(1, min(12, sendWindow(queue)))...)
	for n := 13; !offer(numbers(n, n)...); n++ {
		if n > 100 {
			f.t.Fatal("a queue for 5 messages took 100")
		}
	}
	if len(stored) == 0 {
		f.t.Fatal("an empty queue was called full")
	}

	// What was confirmed is there, what was refused is not, and the Sink carries on.
	r := f.reader(queue)
	r.expect(stored...)
	f.eventually("sending to the drained queue", func(context.Context) error {
		if offer("after") {
			return connectors.ErrFull
		}
		return nil
	})
	r.expect("after")
}

func deduplication(f *fixture) {
	queue := f.queue()
	f.skipIf(queue.Traits().Deduplication == connectors.DeduplicatesNever, "deduplication", "the address DeduplicatesNever")
	f.needStorage(queue)
	// sendKeyed sends numbered messages on a new Sink. Those up to stored are there already.
	sendKeyed := func(last, stored int) {
		s := f.sender()
		defer s.close()
		all := outgoing(queue, numbers(1, last)...)
		for i := range all {
			all[i].DedupKey, all[i].Message.ID = fmt.Sprintf("%s%032x", pipe, i+1), "twin"
		}
		var results []error
		for batch := range slices.Chunk(all, sendWindow(queue)) {
			results = append(results, s.try(batch)...)
		}
		for i, err := range results {
			if i < stored {
				f.wantClass(fmt.Sprintf("resending message %d", i+1), err, connectors.ErrDuplicate)
			} else if err != nil {
				f.t.Fatalf("sending the new message %d: %v", i+1, err)
			}
		}
	}
	sendKeyed(3, 0)
	sendKeyed(5, 3)
	f.stop()
	f.start()
	f.provisioned(queue)
	sendKeyed(6, 5)
	f.reader(queue).expectOnly(numbers(1, 6)...)
}

// A source with priorities may deliver any number of new messages before those that a crash left unsettled.
func deduplicationOfTheOvertaken(f *fixture) {
	const unsettled, total = 3, 7 * window
	queue := f.queue()
	f.skipIf(queue.Traits().Deduplication == connectors.DeduplicatesNever, "deduplication", "the address DeduplicatesNever")
	f.needStorage(queue)
	all := outgoing(queue, numbers(1, total)...)
	for i := range all {
		all[i].DedupKey = fmt.Sprintf("%s%032x", pipe, i+1)
	}
	first := f.sender()
	first.store(all[:unsettled])
	first.close()
	second := f.sender()
	for batch := range slices.Chunk(all[unsettled:], min(sendWindow(queue), 50)) {
		second.store(batch)
	}
	for i, err := range second.try(all[:unsettled]) {
		f.wantClass(fmt.Sprintf("resending message %d", i+1), err, connectors.ErrDuplicate)
	}
}
