package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/qbridge/qbridge/bridge/internal/convert"
	"github.com/qbridge/qbridge/connectors"
)

// Sender sends transfers to their targets, over one Sink for each system. One goroutine
// at a time uses it, though another may await what it sent.
type Sender struct {
	ctx       context.Context
	systems   Systems
	options   connectors.SinkOptions
	onBlocked func(s *System, reason string)
	sinks     map[string]*watchedSink
	slowness  int // for the next watchedSink
}

// NewSender returns a Sender whose sends end with ctx.
func NewSender(ctx context.Context, systems Systems, options connectors.SinkOptions, onBlocked func(s *System, reason string)) *Sender {
	return &Sender{ctx: ctx, systems: systems, options: options, onBlocked: onBlocked, sinks: map[string]*watchedSink{}}
}

// NewOneOffSender returns a Sender for a few messages that belong to no pipe.
func NewOneOffSender(ctx context.Context, systems Systems) *Sender {
	return NewSender(ctx, systems, connectors.SinkOptions{Pipe: "00000000", Window: 1}, func(*System, string) {})
}

func (s *Sender) sinkTo(ctx context.Context, name string) (*watchedSink, error) {
	if w := s.sinks[name]; w != nil {
		return w, nil
	}
	system := s.systems(name)
	if system == nil {
		return nil, fmt.Errorf("system %q is no longer configured", name)
	}
	w := &watchedSink{system: system, slowness: s.slowness}
	w.ctx, w.cancel = context.WithCancelCause(s.ctx)
	options := s.options
	options.OnProgress = w.noteProgress
	options.OnBlocked = func(reason string) {
		if w.ctx.Err() == nil {
			w.setBlocked(reason != "")
			s.onBlocked(system, reason)
		}
	}
	err := system.Call(ctx, func(ctx context.Context) (err error) {
		w.Sink, err = system.Connector.OpenSink(ctx, options)
		return err
	})
	if err != nil {
		w.cancel(err)
		return nil, system.Explain(err)
	}
	s.sinks[name] = w
	return w, nil
}

// DropBroken closes the sinks that are of no more use, and reports whether there were any. No receipt may be open.
func (s *Sender) DropBroken() (dropped bool) {
	const maxSlowness = 6
	for name, w := range s.sinks {
		if !w.broken.Load() && w.ctx.Err() == nil {
			continue
		}
		if TimedOut(context.Cause(w.ctx)) {
			s.slowness = min(s.slowness+1, maxSlowness)
		}
		wasBlocked := w.close(s.ctx)
		if wasBlocked {
			s.onBlocked(w.system, "") // the next Sink announces only a block of its own
		}
		delete(s.sinks, name)
		dropped = true
	}
	return dropped
}

// Probe returns the error that sending to a target is known to cause. No receipt may be open.
func (s *Sender) Probe(ctx context.Context, to *convert.Target) error {
	w, err := s.sinkTo(ctx, to.System)
	if err != nil {
		return err
	}
	err = w.probe(ctx, to.Address)
	inDoubt := connectors.InDoubt(err)
	if ctx.Err() == nil {
		w.system.Suspect.Store(inDoubt)
	}
	switch {
	case err == nil, errors.Is(err, connectors.ErrNoQueue) && !to.MustExist(), to.IsAnswer() && !inDoubt:
		return nil // sending decides each message's outcome
	case inDoubt:
		w.broken.Store(true)
	}
	return w.system.Explain(err)
}

// ProbeIfCold is Probe, unless the sink is in use or was a moment ago.
func (s *Sender) ProbeIfCold(to *convert.Target) error {
	if w := s.sinks[to.System]; w != nil && !w.isCold() {
		return nil
	}
	return s.Probe(s.ctx, to)
}

// Sent is a batch that awaits confirmation, with a part for each system that it went to.
type Sent []sinkBatch

type sinkBatch struct {
	sink      *watchedSink
	transfers []*convert.Transfer
	bytes     int64
	receipt   connectors.Receipt
}

// Send starts to send the transfers that are pending. With an error, it sends none.
func (s *Sender) Send(transfers []*convert.Transfer) (Sent, error) {
	var sent Sent
	for _, t := range transfers {
		if !t.IsPending() {
			continue
		}
		i := slices.IndexFunc(sent, func(b sinkBatch) bool { return b.sink.system.Name == t.Target.System })
		if i < 0 {
			w, err := s.sinkTo(s.ctx, t.Target.System)
			if err != nil {
				t.NoteFailure(err)
				return nil, err
			}
			i, sent = len(sent), append(sent, sinkBatch{sink: w, transfers: make([]*convert.Transfer, 0, len(transfers))})
		}
		sent[i].transfers = append(sent[i].transfers, t)
		sent[i].bytes += t.Size
	}
	for i := range sent {
		sent[i].send()
	}
	return sent, nil
}

func (b *sinkBatch) send() {
	batch := make([]connectors.Outgoing, len(b.transfers))
	for i, t := range b.transfers {
		batch[i] = t.Out
	}
	b.sink.trackPending(1, b.bytes)
	b.receipt = b.sink.Send(b.sink.ctx, batch)
}

// Await decides the outcome of every transfer, and returns the first error that must stop the pipe.
// A limit other than 0 bounds the wait for each system, even for one that has announced a block.
func (sent Sent) Await(limit time.Duration) (first error) {
	for i := range sent {
		first = FirstError(first, sent[i].await(limit))
	}
	return first
}

func (b *sinkBatch) await(limit time.Duration) (first error) {
	w := b.sink
	if limit > 0 {
		defer time.AfterFunc(limit, func() { w.cancel(timeoutError(limit)) }).Stop()
	}
	results := b.receipt.Wait(w.ctx)
	w.trackPending(-1, -b.bytes)
	for i, t := range b.transfers {
		var result error
		if results != nil {
			result = w.explain(results[i])
		}
		if !t.Decide(result) {
			first = FirstError(first, result)
		}
	}
	if first != nil {
		return w.system.Explain(first)
	}
	return nil
}

// Prepare readies the sinks for the pending transfers after a failure: it drops the broken ones, and probes.
func (s *Sender) Prepare(transfers []*convert.Transfer) error {
	s.DropBroken()
	var probed []string
	for _, t := range transfers {
		if !t.IsPending() || slices.Contains(probed, t.Target.System) {
			continue
		}
		if err := s.Probe(s.ctx, t.Target); err != nil {
			t.NoteFailure(err)
			return err
		}
		probed = append(probed, t.Target.System)
	}
	return nil
}

// Deliver makes one whole attempt: it prepares, sends and waits.
func (s *Sender) Deliver(transfers ...*convert.Transfer) error {
	if err := s.Prepare(transfers); err != nil {
		return err
	}
	sent, err := s.Send(transfers)
	return FirstError(sent.Await(0), err)
}

// Reachable reports whether a system answers at all, within a few seconds.
func (s *Sender) Reachable(system *System) bool {
	const limit = 3 * time.Second
	ctx, cancel := context.WithTimeout(s.ctx, limit)
	defer cancel()
	s.DropBroken()
	return !connectors.InDoubt(s.Probe(ctx, system.Target(convert.RoleDead, "", system.Dead.Address)))
}

// Close closes every sink.
func (s *Sender) Close(ctx context.Context) {
	for _, w := range s.sinks {
		w.close(ctx)
	}
	clear(s.sinks)
}
