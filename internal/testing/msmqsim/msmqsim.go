// Package msmqsim is the Message Queuing service behind the simulated mqrt.dll in testdata. It runs in the
// test's process, so its queues outlive a killed bridge, and the test plays the applications and other computers.
//
// It follows Microsoft's reference for each call, and [MS-MQDMPR] and [MS-MQQB] for what becomes of a message.
// Where those allow either, it takes the harsher way: MQSendMessage succeeds for a message that its queue then drops.
//
// Queues are named by path, with "." for this computer: `.\private$\orders`, `.\orders`, `far\private$\orders`.
package msmqsim

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// Library is the source of mqrt.dll, from the repository's root. It links with -lws2_32.
const Library = "internal/testing/msmqsim/testdata/mqrt.c"

// Variable is the environment variable that gives the library a Service's Port.
const Variable = "QBRIDGE_MSMQSIM"

// Queue has a queue's properties.
type Queue struct {
	Transactional  bool
	QuotaKB        uint64 // 0 for none
	Label          string
	Type           [16]byte // in Windows' order
	NeedsSignature bool
	AnyoneSends    bool     // as the security descriptor had it
	Denied         []string // the access modes that the caller lacks: "MQ_SEND_ACCESS"
}

// An Interceptor stands around each call. It may wait, need not let the call take effect, and returns "" or
// the name of an error for the caller. A call that frees something takes effect in any case, and Commit then aborts.
type Interceptor func(call string, takeEffect func()) (failure string)

// A Service is one computer's queue manager, and the other computers that it can reach.
type Service struct {
	Port string

	mu        sync.Mutex
	changed   chan struct{} // closed when a message may have become available
	constants fields        // the header's; nil until a library has connected
	computer  string
	workgroup bool
	offline   map[string]bool
	intercept Interceptor

	queues    map[string]*queue // by lower-case path
	outgoing  []*Message
	handles   map[uint64]*handle
	processes map[uint64]*process
	serial    uint64
}

type process struct {
	ended       bool
	allocations uint64
}

// Start runs a service until the test ends.
func Start(t testing.TB) *Service {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	s := &Service{
		changed: make(chan struct{}), offline: map[string]bool{},
		queues: map[string]*queue{}, handles: map[uint64]*handle{}, processes: map[uint64]*process{},
	}
	_, s.Port, _ = net.SplitHostPort(listener.Addr().String())
	s.Create(systemDeadLetters, Queue{})
	ended := make(chan struct{})
	t.Cleanup(func() {
		close(ended)
		_ = listener.Close()
	})
	go s.accept(listener)
	go func() {
		for {
			select {
			case <-time.After(100 * time.Millisecond):
				s.with(s.expire)
			case <-ended:
				return
			}
		}
	}()
	return s
}

func (s *Service) with(do func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	do()
}

// Create makes a queue, or gives one other properties.
func (s *Service) Create(path string, properties Queue) {
	s.with(func() { s.create(path).Queue = properties })
}

// Delete removes a queue.
func (s *Service) Delete(path string) { s.with(func() { s.delete(s.queues[strings.ToLower(path)]) }) }

// Purge empties a queue.
func (s *Service) Purge(path string) {
	s.with(func() { s.discardAll(s.queues[strings.ToLower(path)], "MQMSG_CLASS_NACK_Q_PURGED") })
}

// Queues returns all queues by path.
func (s *Service) Queues() map[string]Queue {
	all := map[string]Queue{}
	s.with(func() {
		for _, q := range s.queues {
			all[q.path] = q.Queue
		}
	})
	return all
}

// Send sends as an application does, to a path or a format name, and returns the message's id.
func (s *Service) Send(to string, m Message) (id [20]byte) {
	m.Destination = to
	if !strings.Contains(to, "=") {
		m.Destination = "DIRECT=OS:" + to
	}
	s.with(func() {
		s.stamp(&m)
		id = m.ID
		s.route(&m)
	})
	return id
}

// Messages returns what a queue holds, or nil if it is missing.
func (s *Service) Messages(path string) (held []Message) {
	s.with(func() {
		if q := s.queues[strings.ToLower(path)]; q != nil {
			for _, m := range q.messages {
				held = append(held, *m)
			}
		}
	})
	return held
}

// Receive takes all that is available in a queue, as an application does.
func (s *Service) Receive(path string) (taken []Message) {
	s.with(func() {
		q := s.queues[strings.ToLower(path)]
		for _, m := range slices.Clone(q.messages) {
			if !m.locked {
				taken = append(taken, *m)
				s.consume(q, m)
			}
		}
	})
	return taken
}

// OpenForReceiving plays an application that has a queue open.
func (s *Service) OpenForReceiving(path string) (closeQueue func()) {
	var id uint64
	s.with(func() { id = s.register(&handle{queue: s.queues[strings.ToLower(path)], receives: true}) })
	return func() { s.with(func() { delete(s.handles, id) }) }
}

// SetOffline keeps messages for a computer in the outgoing queue, or lets them go.
func (s *Service) SetOffline(computer string, offline bool) {
	s.with(func() {
		s.offline[computer] = offline
		waiting := s.outgoing
		s.outgoing = nil
		for _, m := range waiting {
			s.route(m)
		}
	})
}

// LeaveDomain takes away the directory, and so the public queues.
func (s *Service) LeaveDomain() { s.with(func() { s.workgroup = true }) }

// Intercept replaces the Interceptor, which may be nil.
func (s *Service) Intercept(i Interceptor) { s.with(func() { s.intercept = i }) }

// Restart makes every handle stale, aborts every transaction, and loses the express messages.
func (s *Service) Restart() {
	s.with(func() {
		for _, h := range s.handles {
			h.abort()
			h.stale = true
		}
		for _, q := range s.queues {
			for _, m := range slices.Clone(q.messages) {
				if m.Delivery == 0 && !m.Transactional {
					q.remove(m)
				}
			}
		}
		s.announce()
	})
}

// Leaks names the handles that running programs have open, and the memory that they held at their last call.
func (s *Service) Leaks() (leaks []string) {
	s.with(func() {
		for _, h := range s.handles {
			leaks = append(leaks, fmt.Sprintf("%s %s", h.kind, h.name))
		}
		for _, p := range s.processes {
			if p.allocations > 0 {
				leaks = append(leaks, fmt.Sprintf("%d allocations", p.allocations))
			}
		}
	})
	return leaks
}

// constant returns the header's value for a name. Before any library has connected, no flag is set in anything.
func (s *Service) constant(name string) uint64 {
	if s.constants != nil && s.constants[name] == nil {
		panic("mqrt.c does not list " + name)
	}
	return s.constants.number(name)
}

func (s *Service) announce() {
	close(s.changed)
	s.changed = make(chan struct{})
}

func (s *Service) next() uint64 {
	s.serial++
	return s.serial
}
