package msmq

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/testing/msmqpeer"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

// A site is a listening system with the stand-in "Orders", and the Windows computer at its url.
type site struct {
	t        *testing.T
	ctx      context.Context
	windows  *msmqpeer.Peer
	settings *settings
	disk     *disk
	system   *system
	orders   *address
	log      sharedLog
}

func newSite(t *testing.T, peer msmqpeer.Options, adjust ...func(*settings)) *site {
	t.Helper()
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), testbroker.Patience)
	t.Cleanup(cancel)
	s := &site{t: t, ctx: ctx, windows: startPeer(t, peer), disk: newDisk()}
	s.settings = &settings{Listen: testbroker.FreeAddr(t), URL: connectors.URL(s.windows.URL()), ResendAfter: 40 * time.Millisecond}
	for _, f := range adjust {
		f(s.settings)
	}
	s.orders = resolved(t, valid(t, s.settings), connectors.UseStandIn, address{Queue: "Orders"})
	s.start()
	return s
}

func startPeer(t *testing.T, options msmqpeer.Options) *msmqpeer.Peer {
	t.Helper()
	options.RetryAfter, options.ResendAfter = 5*time.Millisecond, 50*time.Millisecond
	peer, err := msmqpeer.Start(options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(peer.Close)
	return peer
}

// open returns a system that does not listen, as a command has.
func (s *site) open() *system {
	log := slog.New(slog.NewTextHandler(&s.log, nil))
	opened := s.settings.Open(connectors.Env{System: "windows", Log: log, Store: s.disk, Spool: s.disk.spool}).(*system)
	s.t.Cleanup(func() { _ = opened.Close(s.ctx) })
	return opened
}

func (s *site) start() {
	s.t.Helper()
	s.system = s.open()
	s.system.Admit([]connectors.Address{s.orders, s.own().Replies})
	s.must(s.system.Listen(s.ctx))
}

// crash ends the system with nothing flushed.
func (s *site) crash() {
	s.system.cancel()
	s.must(s.system.server.Close())
}

// forget empties the spool's own memory of what it has stored, as time does.
func (s *site) forget() {
	s.disk.with(func() { clear(s.disk.queues[spoolName(s.orders)].keys) })
}

func (s *site) own() connectors.BridgeQueues {
	return connectors.BridgeQueuesOf(s.settings, connectors.BridgeQueueNames{Dead: "qbridge.dead", Connector: "qbridge.connector", Replies: "qbridge.replies"})
}

func (s *site) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *site) order(body string) msmqpeer.Message {
	return msmqpeer.Message{To: s.orders.url, Body: []byte(body)}
}

func (s *site) post(m msmqpeer.Message, want int) {
	s.t.Helper()
	if status, err := s.windows.Post(s.ctx, m); status != want {
		s.t.Fatalf("got %d, %v; want %d", status, err, want)
	}
}

func (s *site) spooled(queue connectors.Address) (all []connectors.Delivery) {
	s.t.Helper()
	s.must(connectors.Scan(s.ctx, s.system, queue, func(d connectors.Delivery) (connectors.Verdict, error) {
		all = append(all, d)
		return connectors.Keep, nil
	}))
	return all
}

func (s *site) wantSpooled(want ...string) {
	s.t.Helper()
	var got []string
	for _, d := range s.spooled(s.orders) {
		got = append(got, string(d.Message.Body))
	}
	if !slices.Equal(got, want) {
		s.t.Fatalf("the spool holds %q, want %q", got, want)
	}
}

func (s *site) wantOnWindows(queue string, want ...string) {
	s.t.Helper()
	var got []string
	for _, m := range s.windows.Peek(queue) {
		got = append(got, string(m.Body))
	}
	if !slices.Equal(got, want) {
		s.t.Fatalf("%s holds %q, want %q", queue, got, want)
	}
}

func (s *site) awaitLog(fragment string) {
	s.t.Helper()
	testbroker.Eventually(s.t, func() error {
		if log := s.log.String(); !strings.Contains(log, fragment) {
			return fmt.Errorf("the log lacks %q:\n%s", fragment, log)
		}
		return nil
	})
}

func (s *site) home(queue string, transactional bool) *address {
	return resolved(s.t, s.settings, connectors.UseHome, address{Queue: queue, Transactional: transactional})
}

func (s *site) sink(onBlocked func(string)) connectors.Sink {
	s.t.Helper()
	sink, err := s.system.OpenSink(s.ctx, connectors.SinkOptions{Pipe: "0badcafe", Window: 8, OnBlocked: onBlocked})
	s.must(err)
	return sink
}

// keyed returns messages whose keys are made from their bodies.
func keyed(to connectors.Address, bodies ...string) (batch []connectors.Outgoing) {
	for _, body := range bodies {
		batch = append(batch, connectors.Outgoing{To: to, Message: text(body), DedupKey: "0badcafe" + digest(body, 16)})
	}
	return batch
}

func numbered(n int) (bodies []string) {
	for i := range n {
		bodies = append(bodies, fmt.Sprint(i+1))
	}
	return bodies
}

type sharedLog struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *sharedLog) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *sharedLog) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}
