// Package client sends, receives and browses messages as an application on one system would.
package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/ops"
	"github.com/qbridge/qbridge/message"
)

const (
	maxWindow      = 256     // the most messages in flight
	maxWindowBytes = 8 << 20 // and the most bytes, except for one larger message
)

// ErrInterrupted means that the context ended before the work was done.
var ErrInterrupted = errors.New("interrupted")

// Sender sends messages in batches. It never sends one twice: the user decides what to do after a failure.
type Sender struct {
	System  connectors.System
	To      connectors.Address
	Timeout time.Duration // for each batch

	sink      connectors.Sink
	batch     []connectors.Outgoing
	bytes     int
	confirmed int
}

// Confirmed returns how many messages the system has confirmed.
func (s *Sender) Confirmed() int { return s.confirmed }

// Add sends a message once its batch is full, or at the next Flush.
func (s *Sender) Add(ctx context.Context, m *message.Message) error {
	s.batch, s.bytes = append(s.batch, connectors.Outgoing{To: s.To, Message: m}), s.bytes+m.Size()
	window := min(maxWindow, cmp.Or(s.To.Traits().MaxWindow, maxWindow))
	if len(s.batch) < window && s.bytes < maxWindowBytes {
		return nil
	}
	return s.Flush(ctx)
}

// Flush returns once the system has confirmed all that was added.
func (s *Sender) Flush(ctx context.Context) (err error) {
	batch := s.batch
	s.batch, s.bytes = nil, 0
	if len(batch) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, s.Timeout)
	defer cancel()
	if s.sink == nil {
		sink, err := ops.OpenSink(ctx, s.System, maxWindow)
		if err != nil {
			return err
		}
		s.sink = sink
	}
	inDoubt := false
	s.confirmed += len(batch)
	for _, result := range s.sink.Send(ctx, batch).Wait(ctx) {
		if result != nil {
			s.confirmed--
			err = cmp.Or(err, result)
			inDoubt = inDoubt || connectors.InDoubt(result)
		}
	}
	if inDoubt {
		return fmt.Errorf("%w; what was not confirmed may still have arrived", err)
	}
	return err
}

func (s *Sender) sendOne(ctx context.Context, m *message.Message) error {
	if err := s.Add(ctx, m); err != nil {
		return err
	}
	return s.Flush(ctx)
}

// Close may be followed by more sending, on a new Sink.
func (s *Sender) Close() {
	if s.sink != nil {
		_ = ops.Close(s.sink) // every message has its result already
		s.sink = nil
	}
}
