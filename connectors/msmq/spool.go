package msmq

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/text/clip"
	"github.com/qbridge/qbridge/message"
)

// A spool is the durable local queue behind one address. Writers that arrive while
// a batch is being stored share the next one, and so its sync to disk.
type spool struct {
	system  connectors.System
	address connectors.Address
	pipe    string
	life    context.Context

	turn chan struct{} // held by whoever uses sink
	sink connectors.Sink

	mu      sync.Mutex
	waiting []*spoolWrite
}

type spoolWrite struct {
	out    connectors.Outgoing
	result error
	done   chan struct{}
}

func digest(text string, bytes int) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:bytes])
}

// spoolName is readable, legal anywhere, and distinct for each queue.
func spoolName(a *address) string {
	readable := strings.Map(func(r rune) rune {
		if r >= 'a' && r <= 'z' || r >= '0' && r <= '9' {
			return r
		}
		return '_'
	}, a.Key())
	return clip.Text(readable, 48) + "-" + digest(a.Key(), 8)
}

func (s *system) spool(ctx context.Context, a *address) (*spool, error) {
	if s.env.Spool == nil {
		return nil, errNoState
	}
	s.mu.Lock()
	sp := s.spools[a.Key()]
	s.mu.Unlock()
	if sp != nil {
		return sp, nil
	}
	name := spoolName(a)
	lent, queue, err := s.env.Spool(ctx, name)
	if err != nil {
		return nil, fmt.Errorf("open the spool of %s: %w", a.Queue, err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.spools[a.Key()] == nil {
		s.spools[a.Key()] = &spool{system: lent, address: queue, pipe: digest(s.env.System+"/"+name, 4), life: s.ctx, turn: make(chan struct{}, 1)}
	}
	return s.spools[a.Key()], nil
}

// forgetSpool has the next use ask for the spool again, which makes it anew if it is gone.
func (s *system) forgetSpool(ctx context.Context, a *address, cause error) {
	if !errors.Is(cause, connectors.ErrNoQueue) {
		return
	}
	s.mu.Lock()
	sp := s.spools[a.Key()]
	delete(s.spools, a.Key())
	s.mu.Unlock()
	if sp != nil {
		_ = sp.close(ctx) // it is broken already
	}
}

// add queues a message for the next batch. One with an identity is stored only once.
func (sp *spool) add(m *message.Message, identity string) *spoolWrite {
	write := &spoolWrite{out: connectors.Outgoing{To: sp.address, Message: m}, done: make(chan struct{})}
	if identity != "" {
		write.out.DedupKey = sp.pipe + digest(identity, 16)
	}
	sp.mu.Lock()
	defer sp.mu.Unlock()
	sp.waiting = append(sp.waiting, write)
	if len(sp.waiting) == 1 {
		go sp.flush()
	}
	return write
}

// wait returns nil once the message is on disk, now or from an earlier time.
func (w *spoolWrite) wait(ctx context.Context) error {
	select {
	case <-w.done:
		return w.result
	case <-ctx.Done():
		return fmt.Errorf("write to the spool: %w", ctx.Err())
	}
}

func (sp *spool) flush() {
	sp.turn <- struct{}{}
	defer func() { <-sp.turn }()
	sp.mu.Lock()
	writes := sp.waiting
	sp.waiting = nil
	sp.mu.Unlock()

	batch := make([]connectors.Outgoing, len(writes))
	for i, w := range writes {
		batch[i] = w.out
	}
	ctx, cancel := context.WithTimeout(sp.life, workLimit)
	defer cancel()
	failed := false
	for i, err := range sp.store(ctx, batch) {
		if err != nil && !errors.Is(err, connectors.ErrDuplicate) {
			writes[i].result, failed = fmt.Errorf("write to the spool: %w", err), true
		}
	}
	for _, w := range writes {
		close(w.done)
	}
	if failed {
		_ = sp.closeSink(ctx) // the next batch gets a new one
	}
}

func (sp *spool) store(ctx context.Context, batch []connectors.Outgoing) []error {
	if sp.sink == nil {
		sink, err := sp.system.OpenSink(ctx, connectors.SinkOptions{Pipe: sp.pipe, Window: rememberedIDs / 2, Deduplicate: true})
		if err != nil {
			return connectors.Failed(len(batch), err)
		}
		sp.sink = sink
	}
	return sp.sink.Send(ctx, batch).Wait(ctx)
}

func (sp *spool) closeSink(ctx context.Context) error {
	sink := sp.sink
	sp.sink = nil
	if sink == nil {
		return nil
	}
	return sink.Close(ctx)
}

func (sp *spool) close(ctx context.Context) error {
	select {
	case sp.turn <- struct{}{}:
		defer func() { <-sp.turn }()
		return sp.closeSink(ctx)
	case <-ctx.Done():
		return ctx.Err()
	}
}
