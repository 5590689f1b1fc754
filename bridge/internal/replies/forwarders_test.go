package replies

import (
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/qbridge/qbridge/bridge/internal/client"
	"github.com/qbridge/qbridge/bridge/internal/convert"
	"github.com/qbridge/qbridge/connectors"
)

type namedQueue struct {
	connectors.Address
	name string
}

func (q namedQueue) String() string { return q.name }

type forwardingSettings struct{ connectors.Settings }

func (forwardingSettings) ForwardingQueue(f connectors.Forwarding) (connectors.Address, error) {
	return namedQueue{name: f.Token}, nil
}

// responderSide chooses forwarding queues for requests that are valid for an hour.
type responderSide struct {
	Forwarders
	system  *client.System
	replies *client.OwnQueue
}

// newBusySide has had so many callers that the next new one must share a queue.
func newBusySide() *responderSide {
	options := client.Options{Settings: forwardingSettings{}, Env: connectors.Env{Log: slog.New(slog.DiscardHandler)}}
	s := &responderSide{system: &client.System{Name: "legacy", Options: options}, replies: &client.OwnQueue{}}
	for n := range maxNewcomers {
		s.ask(fmt.Sprint("early-", n), "", goldenTime)
	}
	return s
}

func (s *responderSide) ask(replyTo, correlationID string, now time.Time) *forwarder {
	q := &request{
		Transfer: &convert.Transfer{TakenAt: now}, responder: s.system, replies: s.replies, ttl: time.Hour, sameKind: true,
		caller: &caller{system: "fresh", replyTo: replyTo, correlationID: correlationID, seenCorrelationID: correlationID, expires: now.Add(time.Hour)},
	}
	q.Target = &convert.Target{}
	s.choose(q, now)
	return q.via
}

func TestAddressesThatAreUsedOnceGetNoQueues(t *testing.T) {
	for name, ask := range map[string]func(s *responderSide, replyTo string){
		"each has the same id": func(s *responderSide, replyTo string) { s.ask(replyTo, "1", goldenTime) },
		"each is sent again, as to a full home": func(s *responderSide, replyTo string) {
			s.ask(replyTo, replyTo, goldenTime)
			s.ask(replyTo, replyTo, goldenTime.Add(time.Second))
		},
		"and has no id": func(s *responderSide, replyTo string) {
			s.ask(replyTo, "", goldenTime)
			s.ask(replyTo, "", goldenTime)
		},
	} {
		s := newBusySide()
		for n := range 100 {
			ask(s, fmt.Sprint("amq.gen-", n))
		}
		if n := len(s.all) - maxNewcomers; n > 1 {
			t.Errorf("%s: 100 requests have made %d queues", name, n)
		}
	}
}

func TestACallersSecondRequestGetsItAQueue(t *testing.T) {
	for _, ids := range [][2]string{{"1", "2"}, {"", ""}} {
		s := newBusySide()
		s.ask("ann", ids[0], goldenTime)
		if f := s.ask("ann", ids[1], goldenTime.Add(time.Second)); f == nil || f.kind != byAddress {
			t.Errorf("with the ids %q it has %+v", ids, f)
		}
	}
}

func TestALateReplyCannotReachTheNextCallerWithItsID(t *testing.T) {
	s := newBusySide()
	first := s.ask("ann", "1", goldenTime)
	if next := s.ask("bob", "1", goldenTime.Add(90*time.Minute)); first == nil || next == first {
		t.Errorf("ann has the queue %p, and bob %p", first, next)
	}
}

func TestSharedQueuesAreBounded(t *testing.T) {
	s := newBusySide()
	for n := range maxForwarders + 10 {
		s.ask(fmt.Sprint("amq.gen-", n), fmt.Sprint(n), goldenTime)
		clear(s.open) // as when the ids of a shared queue are forgotten
	}
	if n := len(s.all) - maxNewcomers; n > maxForwarders {
		t.Errorf("there are %d", n)
	}
}
