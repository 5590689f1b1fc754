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
	"github.com/qbridge/qbridge/internal/text"
	"github.com/qbridge/qbridge/message"
)

const (
	maxWindow      = 256     // the most messages in flight
	maxWindowBytes = 8 << 20 // and the most bytes, except for one larger message
)

// ErrInterrupted means that the context ended before the work was done.
var ErrInterrupted = errors.New("interrupted")

// sender sends messages in batches. It never sends one twice: the user decides what to do after a failure.
type sender struct {
	system  connectors.System
	to      connectors.Address
	timeout time.Duration // for each batch

	sink      connectors.Sink
	batch     []connectors.Outgoing
	bytes     int
	confirmed int
}

func (e Endpoint) newSender(timeout time.Duration) *sender {
	return &sender{system: e.system(), to: e.Address, timeout: timeout}
}

// send returns how many of the messages that work adds the system has confirmed.
func (e Endpoint) send(timeout time.Duration, work func(*sender) error) (int, error) {
	s := e.newSender(timeout)
	defer s.close()
	err := work(s)
	if err != nil && s.confirmed > 0 {
		err = fmt.Errorf("%w (after %s)", err, text.Count(s.confirmed, "confirmed message"))
	}
	return s.confirmed, e.explain("send to", err)
}

// add sends a message once its batch is full, or at the next flush.
func (s *sender) add(ctx context.Context, m *message.Message) error {
	s.batch, s.bytes = append(s.batch, connectors.Outgoing{To: s.to, Message: m}), s.bytes+m.Size()
	window := min(maxWindow, cmp.Or(s.to.Traits().MaxWindow, maxWindow))
	if len(s.batch) < window && s.bytes < maxWindowBytes {
		return nil
	}
	return s.flush(ctx)
}

// flush returns once the system has confirmed all that was added.
func (s *sender) flush(ctx context.Context) (err error) {
	batch := s.batch
	s.batch, s.bytes = nil, 0
	if len(batch) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	if s.sink == nil {
		sink, err := ops.OpenSink(ctx, s.system, maxWindow)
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

func (s *sender) sendOne(ctx context.Context, m *message.Message) error {
	if err := s.add(ctx, m); err != nil {
		return err
	}
	return s.flush(ctx)
}

func (s *sender) close() {
	if s.sink != nil {
		_ = ops.Close(s.sink) // every message has its result already
	}
}
