package bridge_test

import (
	"context"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/message"
)

// rig is a bridge between the brokers a and b, on a clock that runs only when all
// else waits. Its queue, orders, is at home on b.
type rig struct {
	*testing.T
	*bridge.Bridge
	a, b, c  *broker
	queues   []*foreignq.Queue
	orders   *foreignq.Queue
	topics   []*foreignq.Topic
	config   bridge.Config
	services bridge.Services
	log      lockedText
	returns  memoryLog
	warmed   int64 // messages that wantCounts leaves out
}

func withRig(t *testing.T, test func(*rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, a: newBroker("orders"), b: newBroker("orders"), c: newBroker()}
		r.config = bridge.Config{Instance: "one", Systems: map[string]bridge.System{
			"a": {Settings: r.a, Revision: "1"}, "b": {Settings: r.b, Revision: "1"}, "c": {Settings: r.c, Revision: "1"},
		}}
		r.services = bridge.Services{Log: slog.New(slog.NewTextHandler(&r.log, nil)), Returns: &r.returns}
		r.orders = r.addQueue("orders", "b", "a")
		defer func() {
			if r.Bridge != nil {
				r.Stop()
			}
		}()
		test(r)
	})
}

func (r *rig) addQueue(name, home string, foreignIn ...string) *foreignq.Queue {
	q := &foreignq.Queue{Name: name, Home: home, ForeignIn: foreignIn, Addresses: map[string]connectors.Address{}}
	q.Revision = "1"
	for _, system := range q.Systems() {
		q.Addresses[system] = &address{name: name}
	}
	r.queues = append(r.queues, q)
	return q
}

func (r *rig) setTraits(system string, traits connectors.Traits) {
	r.orders.Addresses[system] = &address{"orders", traits}
}

func (r *rig) configure() bridge.Config {
	r.Helper()
	r.config.Catalog = &foreignq.Catalog{}
	for _, q := range r.queues {
		frozen := *q
		r.must(r.config.Catalog.Add(&frozen))
	}
	for _, topic := range r.topics {
		r.must(r.config.Catalog.AddTopic(topic))
	}
	return r.config
}

func (r *rig) start() {
	r.Helper()
	if r.Bridge != nil {
		r.Stop()
	}
	var err error
	r.Bridge, err = bridge.New(r.configure(), r.services)
	r.must(err)
	r.must(r.Start(r.Context()))
	r.pass(time.Millisecond)
}

// warmUp opens the window of orders fully, with messages that leave no trace on the brokers.
func (r *rig) warmUp() {
	r.Helper()
	var latency time.Duration
	var onSend func(connectors.Outgoing) error
	var limit int
	swap := func() {
		q := r.b.queues["orders"]
		latency, r.b.latency, onSend, r.b.onSend, limit, q.limit = r.b.latency, latency, r.b.onSend, onSend, q.limit, limit
	}
	r.b.do(swap)
	r.a.put("orders", numbered(1, warmUpMessages)...)
	r.pass(11 * time.Second) // until the pipe asks its source anew, with nothing in flight
	r.wantBodies(r.b, "orders", numbers(1, warmUpMessages)...)
	r.b.consume("orders")
	r.b.do(swap)
	r.warmed = warmUpMessages
}

const warmUpMessages = 1280

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (*rig) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// settle lets the longest back-off go by.
func (r *rig) settle() { r.pass(6 * time.Second) }

func (r *rig) pipe(queue, from string) bridge.PipeStatus {
	r.Helper()
	for _, s := range r.Status() {
		if s.Queue == queue && s.From == from {
			return s
		}
	}
	r.Fatalf("no pipe for %s from %s", queue, from)
	return bridge.PipeStatus{}
}

func (r *rig) wantState(state bridge.State, reason string) {
	r.Helper()
	if s := r.pipe("orders", "a"); s.State != state || !strings.Contains(s.Reason, reason) {
		r.Fatalf("the pipe is %s (%s), want %s (%s)", s.State, s.Reason, state, reason)
	}
}

func (r *rig) wantCounts(want bridge.Counts) {
	r.Helper()
	want.Taken, want.Delivered = want.Taken+r.warmed, want.Delivered+r.warmed
	if got := r.pipe("orders", "a").Counts; got != want {
		r.Errorf("counts are %+v, want %+v", got, want)
	}
}

func (r *rig) wantBodies(on *broker, queue string, want ...string) {
	r.Helper()
	if got := bodies(on.messages(queue)); !slices.Equal(got, want) {
		r.Fatalf("%s holds %d: %.200q, want %d: %.200q", queue, len(got), strings.Join(got, " "), len(want), strings.Join(want, " "))
	}
}

func (r *rig) only(on *broker, queue string) message.Message {
	r.Helper()
	all := on.consume(queue)
	if len(all) != 1 {
		r.Fatalf("%s held %d messages, want 1\n%s", queue, len(all), &r.log)
	}
	return all[0]
}

func (r *rig) deadLetters() (all []bridge.DeadLetter) {
	r.Helper()
	r.must(r.DeadLetters(r.Context(), func(l bridge.DeadLetter) bridge.DeadAction {
		all = append(all, l)
		return bridge.DeadKeep
	}))
	return all
}

func (r *rig) wantParked(reasons ...string) {
	r.Helper()
	letters := r.deadLetters()
	if !slices.EqualFunc(letters, reasons, func(l bridge.DeadLetter, reason string) bool { return strings.Contains(l.Reason, reason) }) {
		r.Fatalf("parked: %+v, want the reasons %q", letters, reasons)
	}
}

func (r *rig) replayAll() (failures []error) {
	r.Helper()
	r.must(r.Replay(r.Context(), func(bridge.DeadLetter) bool { return true }, func(_ bridge.DeadLetter, err error) {
		if err != nil {
			failures = append(failures, err)
		}
	}))
	return failures
}

func text(body string, headers ...string) message.Message {
	m := message.Message{Body: []byte(body), Properties: message.Properties{Persistent: true}}
	for pair := range slices.Chunk(headers, 2) {
		m.Headers.Add(pair[0], message.String(pair[1]))
	}
	return m
}

func numbered(from, to int) (all []message.Message) {
	for n := from; n <= to; n++ {
		all = append(all, text(strconv.Itoa(n)))
	}
	return all
}

func numbers(from, to int) []string { return bodies(numbered(from, to)) }

func bodies(messages []message.Message) (all []string) {
	for _, m := range messages {
		all = append(all, string(m.Body))
	}
	return all
}

func firstArrivals(all []string) []string {
	seen := map[string]bool{}
	return slices.DeleteFunc(all, func(body string) bool {
		defer func() { seen[body] = true }()
		return seen[body]
	})
}

// rejectBody refuses for good each message with the body.
func rejectBody(body string) func(connectors.Outgoing) error {
	return func(out connectors.Outgoing) error {
		if string(out.Message.Body) == body {
			return connectors.Mark(connectors.ErrRejected, "too large")
		}
		return nil
	}
}

type ruleFunc func(*message.Message) error

func (f ruleFunc) Apply(m *message.Message, _ message.Crossing) error { return f(m) }
func (ruleFunc) String() string                                       { return "a test's rule" }

type lockedText struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *lockedText) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *lockedText) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

type memoryLog struct {
	mu      sync.Mutex
	records [][]byte
	err     error
}

func (l *memoryLog) fail(err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.err = err
}

func (l *memoryLog) Append(_ context.Context, record []byte, _ time.Duration) (uint64, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err == nil {
		l.records = append(l.records, record)
	}
	return uint64(len(l.records)), l.err
}

func (l *memoryLog) Read(_ context.Context, position uint64) ([]byte, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if position == 0 || position > uint64(len(l.records)) || l.err != nil {
		return nil, l.err
	}
	return l.records[position-1], nil
}
