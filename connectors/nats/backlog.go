package nats

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/spill"
)

// backlogLimits are in bytes, and count messageOverhead for each message.
type backlogLimits struct{ segment, memory, disk int }

var defaultBacklogLimits = backlogLimits{segment: 256 << 10, memory: 32 << 20, disk: 1 << 30}

const messageOverhead = 256

// backlog holds what a plain subscription has received and Receive has not yet returned.
// Nothing can slow the senders, so it overflows to temporary files, and then drops messages.
// It outlives a Source, so that a reload or a lost connection does not empty it.
type backlog struct {
	limits  backlogLimits
	log     *slog.Logger
	arrived signal

	mu        sync.Mutex
	onDropped func(messages int64)
	budget    connectors.Budget // the latest Source's
	store     spill.Store
	reserved  int64           // for head, and not yet passed on
	head      fifo[*nats.Msg] // the oldest messages
	middle    []segment
	tail      segment // the newest
	inMemory  int     // of middle
	onDisk    int
	length    int
	removed   int // returned or lost from the front, ever
}

// segment is a run of messages, in memory or on disk.
type segment struct {
	messages     []*nats.Msg
	reservedIn   connectors.Budget // nil unless it has room there
	saved        *spill.Body
	count, bytes int
}

// savedMessage is a message in a saved segment, which only this process reads.
type savedMessage struct {
	Subject, Reply string
	Header         nats.Header
	Size           int // of its body, which follows the list of all
}

func (b *backlog) push(m *nats.Msg) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.tail.messages = append(b.tail.messages, m)
	b.tail.count++
	b.tail.bytes += m.Size() + messageOverhead
	b.length++
	b.arrived.raise()
	if b.tail.bytes < b.limits.segment {
		return
	}
	full := b.tail
	b.tail = segment{}
	if err := b.keep(full); err != nil {
		b.lose(full.count, err)
	}
}

// keep stores a segment in memory, or else on disk. If the disk fails it exceeds the budget, up to limits.memory.
func (b *backlog) keep(s segment) error {
	fits := b.inMemory+s.bytes <= b.limits.memory
	if fits && b.budget.TryReserve(int64(s.bytes)) {
		s.reservedIn = b.budget
	} else if err := b.save(&s); err != nil && !fits {
		return err
	}
	if s.saved == nil {
		b.inMemory += s.bytes
	}
	b.middle = append(b.middle, s)
	return nil
}

// attach hands the backlog to a Source.
func (b *backlog) attach(options connectors.SourceOptions) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.onDropped, b.budget, b.reserved = options.OnDropped, connectors.BudgetOf(options), 0
}

// spill moves what it can to disk.
func (b *backlog) spill() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for i := range b.middle {
		if s := &b.middle[i]; s.saved == nil && b.save(s) == nil {
			b.inMemory -= s.bytes
			s.release()
		}
	}
}

// pop appends to dst the oldest messages that the demand allows, if there are any.
func (b *backlog) pop(dst []*nats.Msg, demand connectors.Demand) []*nats.Msg {
	b.mu.Lock()
	defer b.mu.Unlock()
	for len(b.head.items) == 0 && b.length > 0 && b.lacking() == 0 {
		b.advance()
	}
	n := allowed(b.head.items, demand)
	b.length -= n
	b.removed += n
	return b.head.popInto(dst, n)
}

// lacking tries to reserve memory for the next segment. It returns the bytes needed if that fails, and otherwise 0.
func (b *backlog) lacking() int64 {
	if len(b.head.items) > 0 || len(b.middle) == 0 || b.middle[0].reservedIn == b.budget {
		return 0
	}
	if bytes := int64(b.middle[0].bytes); !b.budget.TryReserve(bytes) {
		return bytes
	}
	b.middle[0].reservedIn = b.budget
	return 0
}

// awaitRoom returns once pop can go on, or ctx ends.
func (b *backlog) awaitRoom(ctx context.Context) {
	b.mu.Lock()
	bytes, budget := b.lacking(), b.budget
	b.mu.Unlock()
	if bytes == 0 || budget.Reserve(ctx, bytes) != nil {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.middle) > 0 {
		b.middle[0].reservedIn = budget
	}
}

// passOn returns the bytes reserved for the head, which then become the caller's.
func (b *backlog) passOn() (reserved int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	reserved, b.reserved = b.reserved, 0
	return reserved
}

// advance makes the next segment the head.
func (b *backlog) advance() {
	if len(b.middle) == 0 {
		b.head.items, b.tail = b.tail.messages, segment{}
		return
	}
	next := b.middle[0]
	b.middle[0] = segment{}
	b.middle, b.reserved = b.middle[1:], b.reserved+int64(next.bytes)
	if next.saved == nil {
		b.inMemory -= next.bytes
	} else {
		b.onDisk -= next.bytes
		if err := next.load(); err != nil {
			b.removed += next.count
			b.lose(next.count, err)
		}
	}
	b.head.items = next.messages
}

// progress returns how many messages have left the front, and how many are waiting.
func (b *backlog) progress() (removed, waiting int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.removed, b.length
}

func (b *backlog) lose(messages int, why error) {
	b.length -= messages
	b.log.Warn("messages from a plain subject were dropped", "lost", messages, "reason", why.Error())
	if b.onDropped != nil {
		b.onDropped(int64(messages))
	}
}

// discard empties the backlog. With a reason, its messages count as dropped.
func (b *backlog) discard(why error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, s := range b.middle {
		s.release()
		if s.saved != nil {
			s.saved.Free()
		}
	}
	if b.length > 0 && why != nil {
		b.lose(b.length, why)
	}
	b.head, b.middle, b.tail, b.inMemory, b.onDisk, b.length = fifo[*nats.Msg]{}, nil, segment{}, 0, 0, 0
}

func (b *backlog) save(s *segment) (err error) {
	if b.onDisk+s.bytes > b.limits.disk {
		return fmt.Errorf("%d MiB are waiting on disk already", b.onDisk>>20)
	}
	saved := make([]savedMessage, len(s.messages))
	for i, m := range s.messages {
		saved[i] = savedMessage{m.Subject, m.Reply, m.Header, len(m.Data)}
	}
	var list bytes.Buffer
	if err := gob.NewEncoder(&list).Encode(saved); err != nil {
		return err
	}
	size := list.Len()
	for _, m := range s.messages {
		size += len(m.Data)
	}
	body, err := b.store.Create(size)
	if err != nil {
		return err
	}
	last := len(s.messages) - 1 // only that one can be large
	for _, m := range s.messages[:last] {
		list.Write(m.Data)
	}
	if err := errors.Join(body.Append(list.Bytes()), body.Append(s.messages[last].Data)); err != nil {
		body.Free()
		return err
	}
	s.messages, s.saved = nil, body
	b.onDisk += s.bytes
	return nil
}

func (s *segment) load() error {
	data, err := s.saved.Load(nil)
	if err != nil {
		return err
	}
	var saved []savedMessage
	rest := bytes.NewBuffer(data)
	if err := gob.NewDecoder(rest).Decode(&saved); err != nil {
		return err
	}
	for _, m := range saved {
		s.messages = append(s.messages, &nats.Msg{Subject: m.Subject, Reply: m.Reply, Header: m.Header, Data: slices.Clip(rest.Next(m.Size))})
	}
	return nil
}

func (s *segment) release() {
	if s.reservedIn != nil {
		s.reservedIn.Release(int64(s.bytes))
		s.reservedIn = nil
	}
}

// backlogFor returns what an earlier Source of the address left, or else an empty backlog.
func (s *system) backlogFor(a *address) *backlog {
	s.mu.Lock()
	defer s.mu.Unlock()
	b := s.backlogs[a.Key()]
	if b == nil {
		b = &backlog{limits: defaultBacklogLimits, log: s.env.Log.With("subject", a.Subject), arrived: newSignal()}
	}
	delete(s.backlogs, a.Key())
	s.filling[a.Key()] = b
	return b
}

// waitingAt counts the messages of a plain subject that wait in this process.
func (s *system) waitingAt(a *address) (waiting int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if b := s.filling[a.Key()]; b != nil {
		_, waiting = b.progress()
	}
	return waiting
}

// keepBacklog holds a backlog for the address's next Source.
func (s *system) keepBacklog(a *address, b *backlog) {
	_, waiting := b.progress()
	s.mu.Lock()
	defer s.mu.Unlock()
	if waiting > 0 && s.life.Err() == nil && s.backlogs[a.Key()] == nil {
		s.backlogs[a.Key()] = b
		return
	}
	b.discard(errSourceClosed)
}
