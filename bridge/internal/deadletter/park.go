package deadletter

import (
	"context"
	"errors"
	"log/slog"

	"github.com/qbridge/qbridge/bridge/internal/client"
	"github.com/qbridge/qbridge/bridge/internal/convert"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/message"
)

// smallestPart is the size below which splitting further is of no use.
const smallestPart = 256

// Parker parks the messages of one source, for one goroutine at a time.
type Parker struct {
	Source *convert.Source
	Queue  *Queue
	Log    *slog.Logger

	unfinished string // the key of a letter of which only some parts may be stored
}

// Park stores a letter for each transfer that NeedsPark, and clears that once the letter is confirmed.
func (p *Parker) Park(ctx context.Context, sender *client.Sender, transfers []*convert.Transfer) error {
	transfers = convert.Filter(transfers, func(t *convert.Transfer) bool { return t.NeedsPark })
	if len(transfers) == 0 {
		return nil
	}
	system := p.Queue.system
	err := system.Dead.Ensure(ctx)
	if err == nil {
		err = p.store(ctx, sender, transfers)
	}
	if err != nil {
		system.Dead.Invalidate()
		return system.Explain(err).While("cannot park a message (" + transfers[0].Reason + ")")
	}
	return nil
}

func (p *Parker) store(ctx context.Context, sender *client.Sender, transfers []*convert.Transfer) error {
	letters, sends := make([]*Letter, len(transfers)), make([]*convert.Transfer, len(transfers))
	for i, t := range transfers {
		letters[i] = p.letterFor(t)
		sends[i] = p.Queue.outgoing(letters[i].encode())
		sends[i].Message.Arrival = t.In.Message.Arrival // a system's own dead-letter header may say where it was
	}
	err := sender.Deliver(sends...)
	for i, t := range transfers {
		if !sends[i].IsPending() {
			p.noteParked(t, letters[i])
		}
	}
	if !errors.Is(err, connectors.ErrRejected) {
		return err
	}
	if len(transfers) == 1 {
		return p.storeInParts(ctx, sender, transfers[0])
	}
	for i, t := range transfers { // a Sink may tell which message it rejects only if that is sent alone
		if !t.NeedsPark {
			continue
		}
		if err := p.store(ctx, sender, transfers[i:i+1]); err != nil {
			return err
		}
	}
	return nil
}

// storeInParts doubles the number of parts until the system takes them.
func (p *Parker) storeInParts(ctx context.Context, sender *client.Sender, t *convert.Transfer) error {
	for count := 2; ; count *= 2 {
		if err := p.removeUnfinished(ctx); err != nil {
			return err
		}
		l := p.letterFor(t)
		flat, err := l.flatten()
		if err != nil {
			return connectors.Mark(connectors.ErrRejected, "%w", err)
		}
		err = p.storeAll(sender, l.key(), l.split(flat, count))
		if err == nil {
			p.noteParked(t, l)
		}
		if !errors.Is(err, connectors.ErrRejected) || len(flat)/count < smallestPart {
			return err
		}
	}
}

func (p *Parker) storeAll(sender *client.Sender, key string, parts []message.Message) error {
	for i, part := range parts {
		if err := sender.Deliver(p.Queue.outgoing(part)); err != nil {
			if i > 0 || connectors.InDoubt(err) {
				p.unfinished = key
			}
			return err
		}
	}
	return nil
}

// removeUnfinished keeps failed attempts from filling the queue with parts.
func (p *Parker) removeUnfinished(ctx context.Context) error {
	if p.unfinished == "" {
		return nil
	}
	if err := p.Queue.remove(ctx, p.unfinished); err != nil {
		return err
	}
	p.unfinished = ""
	return nil
}

func (p *Parker) noteParked(t *convert.Transfer, l *Letter) {
	t.NeedsPark = false
	p.Log.Warn("message parked", "id", l.ID, "reason", l.Reason)
}
