package bridge

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/qbridge/qbridge/connectors"
)

const (
	// closeTimeout bounds the wait for a source to take its last settlements.
	closeTimeout = 10 * time.Second

	// steadyAfter is how long a reopened source must hold to count as running.
	steadyAfter = time.Second
)

// session is a pipe's work on one open Source. It streams while all goes well, and
// after any trouble at the destination it retries in place, holding its messages:
// giving them back would use up their source's delivery limit.
type session struct {
	*pipe
	*scope
	owned func() bool

	source    connectors.Source
	window    *window
	converter *converter
	main      courier // carries the messages
	aside     courier // carries dead letters and reports, while main is busy
	journal   *journalWriter

	progressed bool

	mood     sync.Mutex // orders the changes of state that other goroutines make
	blocked  map[*system]string
	troubled bool
	closed   bool
}

// sourceError ends a session: the source takes back all that was not settled.
type sourceError struct{ error }

func (f sourceError) Unwrap() error { return f.error }

func endsSession(err error) bool {
	_, ok := errors.AsType[sourceError](err)
	return ok
}

func (p *pipe) newSession(in *scope, owned func() bool) *session {
	s := &session{pipe: p, scope: in, owned: owned, window: p.newWindow(), converter: p.bridge.newConverter(&p.plan, p.tag)}
	options := connectors.SinkOptions{Pipe: p.tag, Window: s.window.ceiling, Owned: owned}
	s.main = courier{ctx: in.working, options: options, onBlocked: s.noteBlocked}
	s.aside = courier{ctx: in.working, options: options, onBlocked: s.noteBlocked}
	s.journal = p.newJournalWriter()
	return s
}

// open takes nothing from the source until the destination looks ready, unless the
// source would lose what nobody takes.
func (s *session) open() error {
	if err := s.provisionSource(s.taking); err != nil {
		return err
	}
	if s.target != nil && !s.traits.Volatile {
		// Opening a link heeds only the working context, and nothing is in flight yet.
		impatient := context.AfterFunc(s.taking, s.abandon)
		err := s.main.probe(s.taking, s.target)
		impatient()
		if err != nil {
			return err
		}
	}
	err := s.from.call(s.taking, func(ctx context.Context) error {
		source, err := s.from.OpenSource(ctx, s.plan.source, connectors.SourceOptions{})
		if err == nil {
			s.source = source
		}
		return err
	})
	if errors.Is(err, connectors.ErrNoQueue) {
		s.provisionSoon()
	}
	return err
}

// run returns when the source fails or the scope winds down.
func (s *session) run() error {
	for {
		held, trouble := s.stream()
		if trouble == nil || endsSession(trouble) {
			return trouble
		}
		if err := s.retry(held); err != nil {
			return err
		}
	}
}

func (s *session) close() {
	s.mood.Lock()
	s.closed = true
	s.stalled.Store(false)
	s.mood.Unlock()

	ctx, cancel := context.WithTimeout(s.closing, closeTimeout)
	defer cancel()
	if s.source != nil {
		s.provisioned = time.Now()
		if err := s.source.Close(ctx); err != nil {
			s.log.Debug("the source did not close cleanly, so it may repeat messages", "error", err)
		}
	}
	s.main.close(ctx)
	s.aside.close(ctx)
	s.window.freeAll()
	s.meter.gaveBack()
}

// showHealth says that the pipe runs, unless something is known to be in the way.
func (s *session) showHealth() {
	s.mood.Lock()
	defer s.mood.Unlock()
	if s.closed {
		return
	}
	s.stalled.Store(s.troubled || len(s.blocked) > 0)
	for system, reason := range s.blocked {
		s.meter.enter(Waiting, blockedBy(system, reason))
		return
	}
	if !s.troubled {
		s.meter.enter(Running, nil)
	}
}

// showTrouble says why the pipe waits, or with nil that it no longer does.
func (s *session) showTrouble(trouble error) {
	s.mood.Lock()
	if s.troubled = trouble != nil; s.troubled && len(s.blocked) == 0 {
		s.meter.enter(Waiting, at(s.from, trouble))
	}
	s.mood.Unlock()
	s.showHealth()
}

func (s *session) noteBlocked(by *system, reason string) {
	s.mood.Lock()
	if reason == "" {
		delete(s.blocked, by)
	} else {
		if s.blocked == nil {
			s.blocked = map[*system]string{}
		}
		s.blocked[by] = reason
	}
	s.mood.Unlock()
	s.showHealth()
}
