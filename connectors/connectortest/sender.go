package connectortest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/message"
)

var sinkOptions = connectors.SinkOptions{Pipe: pipe, Window: window}

// numbers returns the bodies from first to last.
func numbers(first, last int) []string {
	var bodies []string
	for n := first; n <= last; n++ {
		bodies = append(bodies, strconv.Itoa(n))
	}
	return bodies
}

func plain(body string) *message.Message {
	return &message.Message{Properties: message.Properties{Persistent: true}, Body: []byte(body)}
}

func outgoing(to connectors.Address, bodies ...string) []connectors.Outgoing {
	batch := make([]connectors.Outgoing, len(bodies))
	for i, body := range bodies {
		batch[i] = connectors.Outgoing{To: to, Message: plain(body)}
	}
	return batch
}

// sender is a Sink that fails the case when it breaks the contract.
type sender struct {
	connectors.Sink
	f      *fixture
	closed bool
}

func (f *fixture) sender() *sender {
	f.t.Helper()
	s := &sender{f: f}
	f.must("OpenSink", func(ctx context.Context) (err error) {
		s.Sink, err = f.system.OpenSink(ctx, sinkOptions)
		return err
	})
	f.t.Cleanup(s.close)
	return s
}

// Probe passes the call on, which embedding the Sink does not.
func (s *sender) Probe(ctx context.Context, to connectors.Address) error {
	return connectors.Probe(ctx, s.Sink, to)
}

func (s *sender) close() {
	if !s.closed {
		s.closed = true
		_ = call(s.Close) // every outcome is known already
	}
}

// try returns one result for each message.
func (s *sender) try(batch []connectors.Outgoing) []error {
	s.f.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), waitLimit)
	defer cancel()
	results := s.Send(ctx, batch).Wait(ctx)
	if results == nil {
		return make([]error, len(batch))
	}
	if len(results) != len(batch) {
		s.f.t.Fatalf("%d results for a batch of %d: %v", len(results), len(batch), results)
	}
	return results
}

func (s *sender) store(batch []connectors.Outgoing) {
	s.f.t.Helper()
	for i, err := range s.try(batch) {
		if err != nil {
			s.f.t.Fatalf("sending message %d of %d: %v", i+1, len(batch), err)
		}
	}
}

// send puts messages in their queue. Where a send lasts until the Source settles,
// it goes on in the background, and resends as such a system's senders do.
func (f *fixture) send(batch []connectors.Outgoing) {
	f.t.Helper()
	if holdsSender(batch[0].To) {
		f.background(func(ctx context.Context) { f.insist(ctx, batch) })
		return
	}
	s := f.sender()
	defer s.close()
	f.must("Probe", func(ctx context.Context) error { return connectors.Probe(ctx, s, batch[0].To) })
	for part := range slices.Chunk(batch, sendWindow(batch[0].To)) {
		s.store(part)
	}
}

func sendWindow(to connectors.Address) int {
	if limit := to.Traits().MaxWindow; limit > 0 {
		return min(limit, window)
	}
	return window
}

// insist sends each message, on as many new sinks as it takes, until ctx ends.
func (f *fixture) insist(ctx context.Context, batch []connectors.Outgoing) {
	for _, out := range batch {
		_ = retry(ctx, func(ctx context.Context) error { // the reader notices what never arrives
			err := sendOnNewSink(ctx, f.system, out)
			if errors.Is(err, connectors.ErrRejected) {
				f.t.Errorf("a good message was rejected: %v", err)
				return nil
			}
			return err
		})
	}
}

func sendOnNewSink(ctx context.Context, system connectors.System, out connectors.Outgoing) error {
	sink, err := system.OpenSink(ctx, sinkOptions)
	if err != nil {
		return err
	}
	err = connectors.SendOne(ctx, sink, out)
	_ = call(sink.Close) // the message's outcome is known already
	return err
}

// pipeline sends batches as the bridge does: ahead of the receipts, on which
// another goroutine waits.
func pipeline(ctx context.Context, sink connectors.Sink, all []connectors.Outgoing) error {
	limit := sendWindow(all[0].To)
	size := min(limit, 7)
	inFlight := make(chan struct{}, limit/size)
	receipts := make(chan connectors.Receipt, limit)
	go func() {
		defer close(receipts)
		for batch := range slices.Chunk(all, size) {
			inFlight <- struct{}{}
			receipts <- sink.Send(ctx, batch)
		}
	}()
	var failure error
	for receipt := range receipts {
		if err := errors.Join(receipt.Wait(ctx)...); err != nil && failure == nil {
			failure = fmt.Errorf("a pipelined batch failed: %w", err)
		}
		<-inFlight
	}
	return failure
}
