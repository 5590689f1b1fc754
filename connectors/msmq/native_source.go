package msmq

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/msmq/internal/mqrt"
	"github.com/qbridge/qbridge/internal/wait"
	"github.com/qbridge/qbridge/internal/wire/srmp"
)

const (
	// longestWait bounds a call that waits for a message, and so the time that Close takes.
	longestWait = 250 * time.Millisecond

	// firstPoll is the pause before another look at a queue that is not empty, but has nothing new.
	firstPoll = 10 * time.Millisecond
)

// A nativeSource peeks at messages, and removes each by its lookup id when it is settled. So it keeps no transaction
// open through an outage, and a crash leaves the queue as it was. It has the queue to itself.
//
// Beside other consumers, a peek would give one message to both. There it receives each in a transaction of its own.
type nativeSource struct {
	system     *nativeSystem
	from       *address
	readers    []*reader
	tracker    *tracker // of the returned queue
	budget     connectors.Budget
	afterClose func()

	ctx    context.Context // ends with Close
	cancel context.CancelFunc
	busy   sync.WaitGroup
	wake   chan struct{}

	// These are Receive's. A fetch outlasts a Receive whose context ends.
	fetching chan fetched
	ready    []connectors.Delivery

	mu      sync.Mutex
	held    []heldMessage // oldest first
	removed []heldMessage // since the last fetch
}

type fetched struct {
	deliveries []connectors.Delivery
	err        error
}

type heldMessage struct {
	reader *reader
	id     mqrt.LookupID
	claim  *mqrt.Transaction // that has received it, or nil
}

// A reader is one of a source's queues.
type reader struct {
	name          queueName
	queue         *mqrt.Queue
	transactional bool
	claims        bool

	seen     map[mqrt.LookupID]bool // the messages that were peeked at, and may be in the queue still
	awaiting atomic.Bool
}

func (s *nativeSystem) OpenSource(ctx context.Context, from connectors.Address, options connectors.SourceOptions) (connectors.Source, error) {
	source, err := wait.Result(ctx, func() (*nativeSource, error) { return s.openSource(from.(*address), options) }, (*nativeSource).close)
	if err != nil {
		return nil, err
	}
	return source, nil
}

func (s *nativeSystem) openSource(from *address, options connectors.SourceOptions) (_ *nativeSource, err error) {
	source := &nativeSource{system: s, from: from, budget: connectors.BudgetOf(options), wake: make(chan struct{}, 1)}
	source.ctx, source.cancel = context.WithCancel(context.Background())
	parts := from.parts()
	if from.role == roleReturned {
		parts = parts[:1]
		source.tracker, err = s.openTracker()
	}
	for i := 0; i < len(parts) && err == nil; i++ {
		var r *reader
		r, err = openReader(parts[i].queueName, from.Shared, options.Application)
		if err == nil {
			source.readers = append(source.readers, r)
		}
	}
	if err != nil {
		source.close()
		return nil, err
	}
	if !options.Application {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.sources[from.Key()] = source
	}
	return source, nil
}

func openReader(name queueName, shared, application bool) (*reader, error) {
	properties, err := localProperties(name)
	if err != nil {
		return nil, err
	}
	if shared && !application && !properties.Transactional {
		return nil, connectors.Mark(connectors.ErrUnreadable,
			"%s is not transactional, so the bridge cannot share it without losing or repeating messages: remove shared: true, and stop its consumers", name)
	}
	access := mqrt.ForExclusiveReceive
	if shared || application {
		access = mqrt.ForReceive
	}
	r := &reader{name: name, transactional: properties.Transactional, claims: properties.Transactional && (shared || application), seen: map[mqrt.LookupID]bool{}}
	r.queue, err = openQueue(name, access, rightReceive)
	return r, err
}

// RedeliversFreely implements connectors.Redeliverer.
func (*nativeSource) RedeliversFreely() bool { return true }

func (s *nativeSource) Receive(ctx context.Context, demand connectors.Demand) ([]connectors.Delivery, error) {
	if len(s.ready) == 0 {
		if s.fetching == nil {
			s.startFetch(demand)
		}
		select {
		case f := <-s.fetching:
			s.fetching, s.ready = nil, f.deliveries
			if f.err != nil {
				return nil, f.err
			}
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	n := 0
	for bytes := int64(0); n < len(s.ready) && (n == 0 || n < demand.Messages && bytes < demand.Bytes); n++ {
		bytes += int64(s.ready[n].Message.Size())
	}
	batch := slices.Clone(s.ready[:n])
	s.ready = slices.Delete(s.ready, 0, n)
	return batch, nil
}

func (s *nativeSource) startFetch(demand connectors.Demand) {
	done := make(chan fetched, 1)
	s.fetching = done
	s.busy.Go(func() { done <- s.fetch(demand) })
}

// fetch returns at least one message, or an error.
func (s *nativeSource) fetch(demand connectors.Demand) (f fetched) {
	const mostMessages, mostBytes = 256, 1 << 20 // the pipe should not wait long for the first
	demand.Messages, demand.Bytes = min(max(demand.Messages, 1), mostMessages), min(max(demand.Bytes, 1), mostBytes)
	for pause := firstPoll; ; pause = min(2*pause, longestWait) {
		s.mu.Lock()
		for _, m := range s.removed {
			delete(m.reader.seen, m.id)
		}
		s.removed = s.removed[:0]
		s.mu.Unlock()
		if s.tracker != nil {
			f.err = s.tracker.pass(s.ctx)
		}
		s.readers = append(s.readers[1:len(s.readers):len(s.readers)], s.readers[0]) // they take turns to be first
		for i := 0; i < len(s.readers) && f.err == nil; i++ {
			f.err = s.fetchFrom(s.readers[i], &demand, &f)
		}
		if f.err == nil && len(f.deliveries) == 0 {
			f.err = s.await(pause)
		}
		if f.err != nil || len(f.deliveries) > 0 {
			return f
		}
	}
}

// fetchFrom goes on behind the messages that it has seen. One that turns up ahead of those, by its priority
// or from an aborted transaction, is found when it has become the first of the queue.
func (s *nativeSource) fetchFrom(r *reader, room *connectors.Demand, f *fetched) error {
	at, jumped := mqrt.First, false
	if len(r.seen) > 0 {
		first, err := r.queue.Peek(mqrt.First)
		if first.LookupID == 0 {
			return explain(err, r.name, rightReceive)
		}
		jumped = r.seen[first.LookupID]
		if jumped {
			at = r.behindSeen()
		}
	}
	var reserved int64 // for the message that is being read
	defer func() { s.budget.Release(reserved) }()
	reserve := func(bytes int64) bool {
		granted := s.budget.TryReserve(bytes) || len(f.deliveries) == 0 && s.budget.Reserve(s.ctx, bytes) == nil
		if granted {
			reserved += bytes
		}
		return granted
	}
	for room.Messages > 0 && room.Bytes > 0 && s.ctx.Err() == nil {
		s.budget.Release(reserved)
		reserved = 0
		stored, err := r.queue.ReadIf(at, reserve)
		if stored == nil {
			return explain(err, r.name, rightReceive)
		}
		if !r.claims {
			at = mqrt.After(stored.LookupID)
		}
		if r.seen[stored.LookupID] {
			if !jumped {
				at, jumped = r.behindSeen(), true
			}
			continue
		}
		stored.Transactional = r.transactional
		d, taken, err := s.take(r, stored)
		switch {
		case err != nil:
			return err
		case taken:
			d.Reserved, reserved = reserved, 0
			f.deliveries = append(f.deliveries, d)
			room.Messages, room.Bytes = room.Messages-1, room.Bytes-int64(d.Message.Size())
		default:
			at, jumped = mqrt.First, false
		}
	}
	return nil
}

func (r *reader) behindSeen() mqrt.Position {
	return mqrt.After(slices.Max(slices.Collect(maps.Keys(r.seen))))
}

// take reports false for a message that is not the pipe's to deal with, and has left the queue.
func (s *nativeSource) take(r *reader, stored *mqrt.Stored) (d connectors.Delivery, taken bool, err error) {
	if s.tracker != nil {
		if resent, err := s.system.resend(s.ctx, stored); err != nil {
			return d, false, err
		} else if resent {
			return d, false, removeAll(r.queue, r.name, r.transactional, []mqrt.LookupID{stored.LookupID})
		}
	}
	if d, err = s.system.read(s.ctx, stored, s.from); err != nil {
		return d, false, err
	}
	m := heldMessage{reader: r, id: stored.LookupID}
	if r.claims {
		m.claim, err = mqrt.Begin()
		if err == nil {
			taken, err = r.queue.Remove(m.id, m.claim)
		}
		if !taken {
			m.claim.Abort()
			return d, false, explain(err, r.name, rightReceive)
		}
	} else {
		r.seen[m.id] = true
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.held = append(s.held, m)
	return d, true, nil
}

// read gives a reply that names its request by MSMQ's id the token of that request.
func (s *nativeSystem) read(ctx context.Context, stored *mqrt.Stored, from *address) (connectors.Delivery, error) {
	if from.role == roleReturned {
		return s.readReturned(stored), nil
	}
	d := readNative(stored, from)
	if from.role != roleReplies || isTemporary(from.Queue) {
		return d, nil
	}
	id, notAnID := srmp.ParseID(d.Message.CorrelationID)
	if notAnID != nil {
		return d, nil //nolint:nilerr // it may be a token already
	}
	request, err := s.requests.find(ctx, id)
	if request.Token != "" {
		d.Message.CorrelationID = request.Token
	}
	return d, err
}

// await returns when there may be more to fetch. MSMQ can wait only for a queue's first message.
func (s *nativeSource) await(pause time.Duration) error {
	var poll <-chan time.Time
	watch := func(q *mqrt.Queue, awaiting *atomic.Bool, empty bool) {
		if !empty {
			poll = time.After(pause)
		} else if awaiting.CompareAndSwap(false, true) {
			s.busy.Go(func() {
				if q.Await(longestWait) != nil { // the next read is likely to meet the error too
					wait.Sleep(s.ctx, firstPoll)
				}
				awaiting.Store(false)
				wait.Signal(s.wake)
			})
		}
	}
	for _, r := range s.readers {
		watch(r.queue, &r.awaiting, len(r.seen) == 0)
	}
	if t := s.tracker; t != nil {
		watch(t.acknowledgments, &t.awaiting, t.waiting == 0)
	}
	select {
	case <-s.wake:
	case <-poll:
	case <-s.ctx.Done():
	}
	return s.ctx.Err()
}

func (s *nativeSource) Settle(ctx context.Context, n int) error {
	s.mu.Lock()
	leaving := slices.Clone(s.held[:n])
	s.mu.Unlock()
	s.busy.Add(1)
	return wait.Call(ctx, func() error {
		defer s.busy.Done()
		if err := remove(leaving); err != nil {
			return err
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.held, s.removed = s.held[n:], append(s.removed, leaving...)
		wait.Signal(s.wake)
		return nil
	})
}

func remove(leaving []heldMessage) error {
	peeked := map[*reader][]mqrt.LookupID{}
	for _, m := range leaving {
		if m.claim == nil {
			peeked[m.reader] = append(peeked[m.reader], m.id)
		} else if err := m.claim.Commit(); err != nil {
			return explainOutage(err, "commit a transaction")
		}
	}
	for r, ids := range peeked {
		if err := removeAll(r.queue, r.name, r.transactional, ids); err != nil {
			return err
		}
	}
	return nil
}

func (s *nativeSource) Close(ctx context.Context) error {
	return wait.Call(ctx, func() error {
		s.close()
		return nil
	})
}

func (s *nativeSource) close() {
	s.cancel()
	s.busy.Wait()
	s.system.mu.Lock()
	maps.DeleteFunc(s.system.sources, func(_ string, open *nativeSource) bool { return open == s })
	s.system.mu.Unlock()
	for _, m := range s.held {
		m.claim.Abort()
	}
	for _, r := range s.readers {
		r.queue.Close()
	}
	if s.tracker != nil {
		s.tracker.close()
	}
	if s.afterClose != nil {
		s.afterClose()
	}
}

// heldBy returns how many messages of a queue this process's pipe holds, and whether that pipe has it open.
func (s *nativeSystem) heldBy(a *address) (messages int64, open bool) {
	s.mu.Lock()
	source := s.sources[a.Key()]
	s.mu.Unlock()
	if source == nil {
		return 0, false
	}
	source.mu.Lock()
	defer source.mu.Unlock()
	return int64(len(source.held)), true
}
