package pipe

import (
	"cmp"
	"context"
	"time"

	"github.com/qbridge/qbridge/bridge/internal/convert"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/spill"
	"github.com/qbridge/qbridge/internal/wait"
)

// spilled is the bodies that a waiting pipe has moved to disk, to free memory for other pipes.
// Requeueing the messages instead would count against their delivery limit.
type spilled struct {
	store  spill.Store
	bodies map[*convert.Transfer]spilledBody
	warned bool
}

type spilledBody struct {
	*spill.Body
	size      int64
	converted bool
}

// pause spills the held messages if memory is short, and sleeps. It reports false if ctx ends first.
func (s *session) pause(ctx context.Context, d time.Duration) bool {
	account := s.window.account
	if account.shouldSpill() {
		s.spillHeld()
		if source, ok := s.source.(connectors.Spiller); ok {
			source.Spill()
		}
	}
	account.setPaused(true)
	defer account.setPaused(false)
	return wait.Sleep(ctx, d)
}

// spillHeld puts a copy with no body in each transfer's place, since a Sink that gave up on one may still be reading it.
func (s *session) spillHeld() {
	var freed int64
	for i, t := range s.held {
		body := t.In.Message.Body
		if !t.IsPending() || len(body) < spill.Smallest {
			continue
		}
		stored, err := s.spilled.store.Put(body)
		if err != nil {
			if !s.spilled.warned {
				spill.Warn(s.pipe.log, err)
			}
			s.spilled.warned = true
			break
		}
		bare, original := *t, *t.In.Message
		original.Body = nil
		bare.In.Message, bare.Message.Body, bare.Out = &original, nil, connectors.Outgoing{}
		if s.spilled.bodies == nil {
			s.spilled.bodies = map[*convert.Transfer]spilledBody{}
		}
		s.held[i], s.spilled.bodies[&bare] = &bare, spilledBody{stored, int64(len(body)), t.Message.Body != nil}
		freed += int64(len(body))
	}
	s.window.account.Release(freed)
}

// reloadFirst brings back the bodies of as many transfers as there is room for, and returns those. It waits for one.
func (s *session) reloadFirst(ctx context.Context, transfers []*convert.Transfer) ([]*convert.Transfer, error) {
	for i, t := range transfers {
		body, ok := s.spilled.bodies[t]
		switch {
		case !ok:
			continue
		case i == 0:
			if err := s.window.account.await(ctx, &request{bytes: body.size, forHeld: true}); err != nil {
				return nil, context.Cause(ctx)
			}
		case !s.window.account.TryReserve(body.size):
			return transfers[:i], nil
		}
		if err := s.load(t); err != nil {
			return nil, err
		}
	}
	return transfers, nil
}

// reloadParked brings back the bodies that dead letters need. Those cannot wait for room: their source is about to lose them.
func (s *session) reloadParked() (failure error) {
	for _, t := range s.held {
		if body, ok := s.spilled.bodies[t]; ok && !t.IsPending() {
			s.window.account.count(body.size)
			failure = cmp.Or(failure, s.load(t))
		}
	}
	return failure
}

// load ends the session if it fails, so that the source delivers the message again.
func (s *session) load(t *convert.Transfer) error {
	stored := s.spilled.bodies[t]
	delete(s.spilled.bodies, t)
	body, err := stored.Load(nil)
	if err != nil {
		t.Drop(err.Error()) // which counts only if the source cannot take it back
		if t.Settled || s.pipe.isVolatile() {
			s.pipe.log.Error("a message is lost", "error", err)
		}
		return s.abort(err)
	}
	t.In.Message.Body = body
	if stored.converted {
		t.Message.Body = body
	}
	return nil
}
