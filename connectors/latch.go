package connectors

import (
	"context"
	"sync/atomic"
)

// Latch keeps a Sink's first arrivals in order: once a message must be sent again, all
// behind it fail with ErrBehind until the next Probe. The zero value is open, and it is
// safe for concurrent use.
type Latch struct{ behind atomic.Pointer[error] }

// Note closes the latch if result means that the message will be sent again. It returns result.
func (l *Latch) Note(result error) error {
	if class := Classify(result); class != ClassStored && class != ClassDuplicate && class != ClassRejected {
		behind := Mark(ErrBehind, "an earlier message failed: %s", result.Error())
		l.behind.CompareAndSwap(nil, &behind)
	}
	return result
}

// Err returns nil if the next message may be sent, and otherwise its result.
func (l *Latch) Err() error {
	if behind := l.behind.Load(); behind != nil {
		return *behind
	}
	return nil
}

// Reset opens the latch. A Sink calls it in Probe.
func (l *Latch) Reset() { l.behind.Store(nil) }

// SinkFunc returns a Sink for a system that confirms one message at a time: send
// returns a message's result.
func SinkFunc(send func(ctx context.Context, out Outgoing) error) Sink {
	return &funcSink{send: send}
}

type funcSink struct {
	send  func(context.Context, Outgoing) error
	latch Latch
}

func (s *funcSink) Probe(context.Context, Address) error {
	s.latch.Reset()
	return nil
}

func (s *funcSink) Send(ctx context.Context, batch []Outgoing) Receipt {
	results := make(Results, len(batch))
	for i, out := range batch {
		results[i] = s.latch.Err()
		if results[i] == nil {
			results[i] = s.latch.Note(s.send(ctx, out))
		}
	}
	return results
}

func (*funcSink) Close(context.Context) error { return nil }
