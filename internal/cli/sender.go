package cli

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/message"
)

// sender sends a command's messages in batches. It never sends one twice: the user decides what to do after a failure.
type sender struct {
	system  connectors.System
	to      connectors.Address
	timeout time.Duration

	sink      connectors.Sink
	batch     []connectors.Outgoing
	bytes     int
	confirmed int
}

func (s *sender) add(ctx context.Context, m *message.Message) error {
	s.batch, s.bytes = append(s.batch, connectors.Outgoing{To: s.to, Message: m}), s.bytes+m.Size()
	if len(s.batch) < s.window() && s.bytes < commandWindowBytes {
		return nil
	}
	return s.flush(ctx)
}

func (s *sender) window() int {
	return min(commandWindow, cmp.Or(s.to.Traits().MaxWindow, commandWindow))
}

// flush returns once the system has confirmed all that was added.
func (s *sender) flush(ctx context.Context) (err error) {
	batch := s.batch
	if s.batch, s.bytes = nil, 0; len(batch) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	if s.sink == nil {
		if s.sink, err = s.system.OpenSink(ctx, connectors.SinkOptions{Pipe: randomPipeName(), Window: commandWindow}); err != nil {
			s.sink = nil
			return err
		}
	}
	s.confirmed += len(batch)
	for _, result := range s.sink.Send(ctx, batch).Wait(ctx) {
		if result != nil {
			s.confirmed--
			err = cmp.Or(err, result)
		}
	}
	return err
}

func (s *sender) sendOne(ctx context.Context, m *message.Message) error {
	if err := s.add(ctx, m); err != nil {
		return err
	}
	return s.flush(ctx)
}

// close may be followed by more sending, on a new Sink.
func (s *sender) close() {
	if s.sink != nil {
		_ = closeSoon(s.sink) // every message has its result already
		s.sink = nil
	}
}

// randomPipeName keeps a command apart from the bridge's pipes, and from other commands.
func randomPipeName() string {
	var name [4]byte
	_, _ = rand.Read(name[:]) // never fails
	return hex.EncodeToString(name[:])
}
