package nats

import (
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/qbridge/qbridge/connectors"
)

// backlogLimits are in bytes, and count messageOverhead for each message.
type backlogLimits struct{ segment, memory, disk int }

var defaultBacklogLimits = backlogLimits{segment: 4 << 20, memory: 32 << 20, disk: 1 << 30}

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
	head      fifo[*nats.Msg] // the oldest messages
	middle    []segment
	tail      segment // the newest
	inMemory  int     // of middle
	onDisk    int
	length    int
	removed   int // returned or lost from the front, ever
}

// segment is a run of messages, in memory or in a file.
type segment struct {
	messages     []*nats.Msg
	file         *os.File
	count, bytes int
}

// savedMessage is a message in a segment's file, which only this process reads.
type savedMessage struct {
	Subject, Reply string
	Header         nats.Header
	Data           []byte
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

func (b *backlog) keep(s segment) error {
	switch {
	case b.inMemory+s.bytes <= b.limits.memory:
		b.inMemory += s.bytes
	case b.onDisk+s.bytes > b.limits.disk:
		return fmt.Errorf("%d MiB are waiting on disk already", b.onDisk>>20)
	default:
		if err := s.save(); err != nil {
			return err
		}
		b.onDisk += s.bytes
	}
	b.middle = append(b.middle, s)
	return nil
}

// pop appends to dst the oldest messages that the demand allows, if there are any.
func (b *backlog) pop(dst []*nats.Msg, demand connectors.Demand) []*nats.Msg {
	b.mu.Lock()
	defer b.mu.Unlock()
	for len(b.head.items) == 0 && b.length > 0 {
		b.advance()
	}
	n := allowed(b.head.items, demand)
	b.length -= n
	b.removed += n
	return b.head.popInto(dst, n)
}

// advance makes the next segment the head.
func (b *backlog) advance() {
	if len(b.middle) == 0 {
		b.head.items, b.tail = b.tail.messages, segment{}
		return
	}
	next := b.middle[0]
	b.middle[0] = segment{}
	b.middle = b.middle[1:]
	if next.file == nil {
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
		if s.file != nil {
			s.removeFile()
		}
	}
	if b.length > 0 && why != nil {
		b.lose(b.length, why)
	}
	b.head, b.middle, b.tail, b.inMemory, b.onDisk, b.length = fifo[*nats.Msg]{}, nil, segment{}, 0, 0, 0
}

func (s *segment) save() (err error) {
	s.file, err = os.CreateTemp("", "qbridge-backlog-")
	if err != nil {
		return err
	}
	_ = os.Remove(s.file.Name()) // so that a crash leaves nothing behind; Windows refuses
	saved := make([]savedMessage, len(s.messages))
	for i, m := range s.messages {
		saved[i] = savedMessage{m.Subject, m.Reply, m.Header, m.Data}
	}
	s.messages = nil
	if err := gob.NewEncoder(s.file).Encode(saved); err != nil {
		s.removeFile()
		return err
	}
	return nil
}

func (s *segment) load() error {
	defer s.removeFile()
	var saved []savedMessage
	_, err := s.file.Seek(0, io.SeekStart)
	if err := errors.Join(err, gob.NewDecoder(s.file).Decode(&saved)); err != nil {
		return err
	}
	for _, m := range saved {
		s.messages = append(s.messages, &nats.Msg{Subject: m.Subject, Reply: m.Reply, Header: m.Header, Data: m.Data})
	}
	return nil
}

func (s *segment) removeFile() {
	_ = s.file.Close() // nothing in it is needed any more
	_ = os.Remove(s.file.Name())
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
