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
	Queue *Queue
	Log   *slog.Logger

	unfinished string // the id of a letter of which only some parts may be stored
}

// Item is a transfer that needs parking, and its letter.
type Item struct {
	*convert.Transfer
	Letter *Letter
}

// Park stores the letters, and clears NeedsPark on each transfer whose letter is confirmed.
func (p *Parker) Park(ctx context.Context, sender *client.Sender, items []Item) error {
	if len(items) == 0 {
		return nil
	}
	system := p.Queue.system
	err := system.Dead.Ensure(ctx)
	if err == nil {
		err = p.store(ctx, sender, items)
	}
	if err != nil {
		system.Dead.Invalidate()
		return system.Explain(err).While("cannot park a message (" + items[0].Reason + ")")
	}
	return nil
}

func (p *Parker) store(ctx context.Context, sender *client.Sender, items []Item) error {
	sends := make([]*convert.Transfer, len(items))
	for i, item := range items {
		item.Letter.bridge = p.Queue.system.Env.Bridge
		sends[i] = p.Queue.outgoing(item.Letter.encode())
		sends[i].Message.Arrival = item.In.Message.Arrival // a system's own dead-letter header may say where it was
	}
	err := sender.Deliver(sends...)
	for i, item := range items {
		if !sends[i].IsPending() {
			p.noteParked(item)
		}
	}
	if !errors.Is(err, connectors.ErrRejected) {
		return err
	}
	for _, item := range items {
		switch {
		case !item.NeedsPark:
			continue
		case len(items) > 1: // a Sink may tell which message it rejects only if that is sent alone
			err = p.store(ctx, sender, []Item{item})
		default:
			err = p.storeInParts(ctx, sender, item)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// storeInParts doubles the number of parts until the system takes them.
func (p *Parker) storeInParts(ctx context.Context, sender *client.Sender, item Item) error {
	l := item.Letter
	for count := 2; ; count *= 2 {
		if err := p.removeUnfinished(ctx); err != nil {
			return err
		}
		l.ID = newID()
		flat, err := l.flatten()
		if err != nil {
			return connectors.Mark(connectors.ErrRejected, "%w", err)
		}
		err = p.storeAll(sender, l.ID, l.split(flat, count))
		if err == nil {
			p.noteParked(item)
		}
		if !errors.Is(err, connectors.ErrRejected) || len(flat)/count < smallestPart {
			return err
		}
	}
}

func (p *Parker) storeAll(sender *client.Sender, id string, parts []message.Message) error {
	for i, part := range parts {
		if err := sender.Deliver(p.Queue.outgoing(part)); err != nil {
			if i > 0 || connectors.InDoubt(err) {
				p.unfinished = id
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

func (p *Parker) noteParked(item Item) {
	item.NeedsPark = false
	p.Log.Warn("message parked", "id", item.Letter.ID, "reason", item.Reason)
}
