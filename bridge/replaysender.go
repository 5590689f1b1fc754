package bridge

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"

	"github.com/qbridge/qbridge/bridge/internal/client"
	"github.com/qbridge/qbridge/bridge/internal/convert"
	"github.com/qbridge/qbridge/bridge/internal/sent"
	"github.com/qbridge/qbridge/connectors"
)

// replaySender sends the letters of one source. Its name is the same in every replay, so that a replay finds the deduplication
// keys and sent.Record of one that was killed. It differs from every pipe's, since a destination may allow one writer per name.
type replaySender struct {
	*client.Sender
	keyPrefix string
	sent      *sent.Record
}

// newReplaySender takes a nil target where each letter names its own.
func (b *Bridge) newReplaySender(ctx context.Context, key sourceKey, to *convert.Target) *replaySender {
	from := b.current.System(key.system)
	name := strings.Join([]string{from.Env.Bridge, "replay", string(key.via), key.system, key.queue, key.to}, "\x00")
	sum := sha256.Sum256([]byte(name))
	options := connectors.SinkOptions{Pipe: hex.EncodeToString(sum[:4]), Window: unremovedLetters, Deduplicate: to != nil && to.Deduplicates()}
	return &replaySender{
		Sender:    client.NewSender(ctx, b.current.System, options, func(*client.System, string) {}),
		keyPrefix: options.Pipe, sent: sent.NewRecord(from.Env.SharedStore, name, from.Timeout),
	}
}

// deliver makes one attempt. At-most-once letters must come one at a time.
func (s *replaySender) deliver(ctx context.Context, transfers []*convert.Transfer) error {
	t := transfers[0]
	if !t.Target.AtMostOnce() {
		return s.Deliver(transfers...)
	}
	if err := s.Prepare(transfers); err != nil {
		return err
	}
	if err := s.sent.Load(ctx); err != nil {
		return err
	}
	if !s.sent.Admit(&t.In) {
		t.Drop("at most once: an earlier replay may have delivered it")
		return fmt.Errorf("%w: an earlier replay has sent it", ErrMayHaveArrived)
	}
	err := s.sent.Save(ctx)
	if err == nil {
		var receipt client.Sent
		receipt, err = s.Send(transfers)
		err = client.FirstError(receipt.Await(0), err)
	}
	switch {
	case t.Fate == Delivered, t.Fate == Duplicate:
		return nil
	case t.MayHaveArrived, errors.Is(err, connectors.ErrPartial):
		return fmt.Errorf("%w: %w", ErrMayHaveArrived, err)
	}
	s.sent.Forget(&t.In)
	return client.FirstError(err, s.sent.Save(context.WithoutCancel(ctx)))
}
