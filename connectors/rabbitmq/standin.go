package rabbitmq

import (
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/qbridge/qbridge/connectors/rabbitmq/internal/wire"
)

// standIn is what this process knows of a queue that it reads, from one source to the next.
type standIn struct {
	queue      string
	opening    chan struct{} // held while a source opens, or the queue is kept from expiring
	hasHolding atomic.Bool
	renewed    atomic.Bool // a renewal has moved messages to the holding queue
	restored   atomic.Bool // its holding queue was emptied, and it has not been read since
	unhealthy  atomic.Bool // consuming from it has closed a connection

	exchangeLost atomic.Bool // its exchange has been missing
	bindDenied   atomic.Bool // the login may not bind it, and the broker logs each try

	busyKind string // its type, if another consumer kept the last source from opening; guarded by opening

	mu      sync.Mutex
	sources []*source
	dead    deadConsumers
}

func (s *system) standIn(queue string) *standIn {
	s.mu.Lock()
	defer s.mu.Unlock()
	q := s.standIns[queue]
	if q == nil {
		q = &standIn{queue: queue, opening: make(chan struct{}, 1)}
		s.standIns[queue] = q
	}
	return q
}

func (q *standIn) add(src *source) {
	q.restored.Store(false)
	q.mu.Lock()
	defer q.mu.Unlock()
	q.sources = append(q.sources, src)
}

func (q *standIn) remove(src *source) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.sources = slices.DeleteFunc(q.sources, func(other *source) bool { return other == src })
}

// each calls f, under its lock, for each source that has not failed.
func (q *standIn) each(f func(*source)) {
	q.mu.Lock()
	sources := slices.Clone(q.sources)
	q.mu.Unlock()
	for _, src := range sources {
		src.mu.Lock()
		if src.err == nil {
			f(src)
		}
		src.mu.Unlock()
	}
}

// connectionLost notes that so many of this process's consumers may have outlived their connection.
func (q *standIn) connectionLost(cause error, consumers int) {
	if closed, ok := errors.AsType[*wire.ConnectionError](cause); ok && strings.Contains(closed.Text, "queue '"+q.queue+"'") {
		q.unhealthy.Store(true)
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.dead.lost, q.dead.since = q.dead.lost+consumers, time.Now()
}

// ownReaders returns how many of a queue's consumers are this process's or are dead, and
// how many messages the process holds from it and from its holding queue.
func (s *system) ownReaders(queue string) (consumers int, held int64) {
	q := s.standIn(queue)
	q.each(func(src *source) {
		consumers += src.main.consumersSince(src.main.oldestConsumer())
		held += int64(len(src.main.unsettled))
		if src.holding != nil {
			held += int64(len(src.holding.unsettled))
		}
	})
	return consumers + q.deadConsumers(), held
}

func (q *standIn) deadConsumers() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.dead.known
}
