package amqp1

import (
	"context"
	"sync"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/wait"
)

// recountDelay is the pause between two counts, in which a link that only checks the queue has detached.
const recountDelay = time.Second

// soleConsumer keeps a pipe from sharing a RabbitMQ queue with an application.
//
// A quorum queue goes on counting a consumer whose node has died, which may be the
// bridge's own. So there, only consumers that join while the bridge reads are noticed.
type soleConsumer struct {
	queue    *address
	counting sync.Mutex // keeps the second link of a round trip out of the count

	mu      sync.Mutex
	ignored int  // how many consumers a quorum queue counted before the bridge attached
	joined  bool // another has been seen since
}

// admit is called before the bridge attaches.
func (s *soleConsumer) admit(f queueFacts) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case f.queueType != "quorum":
		s.ignored = 0
	case !s.joined:
		s.ignored = f.consumers
	}
	if f.consumers > s.ignored {
		return s.busy()
	}
	s.ignored, s.joined = f.consumers, false
	return nil
}

func (s *soleConsumer) recheck(ctx context.Context, c *connection) error {
	if shared, err := s.isShared(ctx, c); !shared {
		return err
	}
	if !wait.Sleep(ctx, recountDelay) {
		return ctx.Err()
	}
	if shared, err := s.isShared(ctx, c); !shared {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.joined = true
	return s.busy()
}

// isShared passes over a refusal: the link outlasts a queue that is offline for a while.
func (s *soleConsumer) isShared(ctx context.Context, c *connection) (bool, error) {
	s.counting.Lock()
	f, err := c.facts(ctx, s.queue)
	s.counting.Unlock()
	if connectors.Refused(err) {
		return false, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if f.consumers > 0 { // a queue with no leader counts none
		s.ignored = min(s.ignored, f.consumers-1)
	}
	return f.consumers > s.ignored+1, err
}

func (s *soleConsumer) busy() error {
	return connectors.Mark(connectors.ErrBusy, "%s has another consumer: stop that, or set shared: true on the address", s.queue)
}
