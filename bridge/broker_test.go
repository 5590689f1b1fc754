package bridge_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/routing"
	"github.com/qbridge/qbridge/message"
)

// broker is a system in memory that fails on cue. It is its own Settings.
type broker struct {
	tokenInAddress bool // like NATS; otherwise like RabbitMQ

	mu       sync.Mutex
	changed  chan struct{}
	queues   map[string]*queue
	down     bool
	latency  time.Duration
	onSend   func(connectors.Outgoing) error // nil, or a result that replaces storing
	onStored func() error                    // nil, or a result that replaces the confirmation
	sinks    []*sink
	sequence int
}

type queue struct {
	held     []connectors.Delivery
	taken    int // how many of held the reader has
	reader   *source
	limit    int
	keys     map[string]bool
	opens    int
	settles  int
	peak     int
	patterns []string // if it is a subscription
	last     connectors.Outgoing
}

type address struct {
	name   string
	traits connectors.Traits
}

func (a *address) String() string            { return a.name }
func (a *address) Key() string               { return a.name }
func (a *address) Traits() connectors.Traits { return a.traits }
func (a *address) Resolve(name string) []connectors.Problem {
	a.name = name
	return nil
}

var (
	errDown   = errors.New("connection refused")
	errSilent = errors.New("no confirmation ever comes")
)

func newBroker(queues ...string) *broker {
	b := &broker{changed: make(chan struct{}), queues: map[string]*queue{}}
	for _, name := range queues {
		b.queues[name] = &queue{}
	}
	return b
}

// do changes or reads the broker.
func (b *broker) do(f func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	f()
	close(b.changed)
	b.changed = make(chan struct{})
}

func (b *broker) put(name string, messages ...message.Message) {
	b.do(func() {
		for _, m := range messages {
			b.store(name, m)
		}
	})
}

func (b *broker) store(to string, m message.Message) bool {
	name, token, _ := strings.Cut(to, "?")
	stored := false
	for queueName, q := range b.queues {
		if queueName == name || q.patterns != nil && name == "topic" && routing.Covers(q.patterns, m.Route) {
			copied := m.Clone()
			copied.Route = ""
			b.sequence++
			q.held = append(q.held, connectors.Delivery{Message: &copied, Token: token, Route: m.Route, Identity: fmt.Sprint(b.sequence)})
			stored = true
		}
	}
	return stored
}

func (b *broker) messages(name string) (all []message.Message) {
	b.do(func() {
		if q := b.queues[name]; q != nil {
			for _, d := range q.held {
				m := *d.Message
				m.Route = d.Route
				all = append(all, m)
			}
		}
	})
	return all
}

func (b *broker) consume(name string) []message.Message {
	all := b.messages(name)
	b.do(func() { b.queues[name].held = b.queues[name].held[len(all):] })
	return all
}

// disconnect takes back what the queue's reader holds.
func (b *broker) disconnect(name string) {
	b.do(func() { b.queues[name].reader, b.queues[name].taken = nil, 0 })
}

func (*broker) Kind() string                                 { return "fake" }
func (*broker) Validate() []connectors.Problem               { return nil }
func (*broker) NewAddress(connectors.Use) connectors.Address { return &address{} }
func (b *broker) Open(connectors.Env) connectors.System      { return b }
func (*broker) Close(context.Context) error                  { return nil }

func (*broker) BridgeQueues(names connectors.BridgeQueueNames) connectors.BridgeQueues {
	return connectors.BridgeQueues{
		Dead: &address{name: names.Dead}, Replies: &address{name: names.Replies},
		ConnectorQueues: []connectors.Address{&address{name: names.Connector}},
	}
}

func (*broker) ReplyAddress(replyTo string) (connectors.Address, error) {
	if strings.Contains(replyTo, " ") {
		return nil, errors.New("a name has no spaces")
	}
	return &address{replyTo, connectors.Traits{Temporary: strings.HasPrefix(replyTo, "tmp")}}, nil
}

func (b *broker) ReturnAddress(replies connectors.Address, token string) (string, bool) {
	if b.tokenInAddress {
		return replies.String() + "?" + token, true
	}
	return replies.String(), false
}

func (*broker) Preview(connectors.Outgoing) (connectors.Preview, error) {
	return connectors.Preview{}, errors.ErrUnsupported
}

func (*broker) Subscription(topic connectors.Address, name string) connectors.Address {
	return &address{name, connectors.Traits{Patterns: topic.Traits().Patterns}}
}

// with runs f on a queue, unless the broker is down or lacks it.
func (b *broker) with(a connectors.Address, f func(*queue) error) (err error) {
	b.do(func() {
		switch q := b.queues[a.String()]; {
		case b.down:
			err = errDown
		case q == nil:
			err = connectors.Mark(connectors.ErrNoQueue, "no queue %s", a)
		default:
			err = f(q)
		}
	})
	return err
}

func (b *broker) Provision(_ context.Context, a connectors.Address, _ connectors.ProvisionOptions) (connectors.Change, error) {
	err := b.with(a, func(*queue) error { return nil })
	if errors.Is(err, connectors.ErrNoQueue) && !a.Traits().Optional {
		b.do(func() { b.queues[a.String()] = &queue{patterns: a.Traits().Patterns} })
		return connectors.Change{}, nil
	}
	return connectors.Change{}, err
}

func (b *broker) Inspect(_ context.Context, a connectors.Address) (info connectors.QueueInfo, err error) {
	err = b.with(a, func(q *queue) error {
		info.Ready, info.Unsettled = int64(len(q.held)-q.taken), int64(q.taken)
		return nil
	})
	return info, err
}

func (b *broker) Scan(_ context.Context, a connectors.Address, visit func(connectors.Delivery) (connectors.Verdict, error)) error {
	var held []connectors.Delivery
	if err := b.with(a, func(q *queue) error { held = slices.Clone(q.held); return nil }); err != nil {
		return err
	}
	for _, d := range held {
		verdict, err := visit(d)
		if verdict&connectors.Remove != 0 {
			err = b.with(a, func(q *queue) error {
				q.held = slices.DeleteFunc(q.held, func(other connectors.Delivery) bool { return other.Identity == d.Identity })
				return nil
			})
		}
		if err != nil || verdict&connectors.Stop != 0 {
			return err
		}
	}
	return nil
}

type source struct {
	broker  *broker
	address connectors.Address
}

func (b *broker) OpenSource(_ context.Context, a connectors.Address, _ connectors.SourceOptions) (connectors.Source, error) {
	s := &source{b, a}
	return s, b.with(a, func(q *queue) error {
		if q.reader != nil {
			return connectors.Mark(connectors.ErrBusy, "%s has a consumer", a)
		}
		q.reader = s
		q.opens++
		return nil
	})
}

// queue is called with the lock held.
func (s *source) queue() (*queue, error) {
	if q := s.broker.queues[s.address.String()]; q != nil && q.reader == s && !s.broker.down {
		return q, nil
	}
	return nil, errors.New("the channel was closed")
}

func (s *source) Receive(ctx context.Context, demand connectors.Demand) (batch []connectors.Delivery, err error) {
	for {
		s.broker.mu.Lock()
		q, err := s.queue()
		for bytes := int64(0); err == nil && q.taken < len(q.held) && len(batch) < demand.Messages && bytes < demand.Bytes; q.taken++ {
			d := q.held[q.taken]
			if !s.address.Traits().Identifies {
				d.Identity = ""
			}
			batch, bytes, q.peak = append(batch, d), bytes+int64(d.Message.Size()), max(q.peak, q.taken+1)
		}
		changed := s.broker.changed
		s.broker.mu.Unlock()
		if err != nil || batch != nil {
			return batch, err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (s *source) Settle(_ context.Context, n int) (err error) {
	s.broker.do(func() {
		var q *queue
		if q, err = s.queue(); err == nil {
			q.held, q.taken = q.held[n:], q.taken-n
			q.settles++
		}
	})
	return err
}

func (s *source) Close(context.Context) error {
	s.broker.do(func() {
		if q := s.broker.queues[s.address.String()]; q != nil && q.reader == s {
			q.reader, q.taken = nil, 0
		}
	})
	return nil
}

// sink keeps order: once a message fails, so do all behind it until the next Probe.
type sink struct {
	broker  *broker
	options connectors.SinkOptions
	failed  bool
}

func (b *broker) OpenSink(_ context.Context, options connectors.SinkOptions) (connectors.Sink, error) {
	s := &sink{broker: b, options: options}
	b.do(func() { b.sinks = append(b.sinks, s) })
	return s, nil
}

func (s *sink) Probe(_ context.Context, to connectors.Address) error {
	s.failed = false
	err := s.broker.with(to, func(*queue) error { return nil })
	if errors.Is(err, connectors.ErrNoQueue) && to.String() == "topic" {
		return nil
	}
	return err
}

func (s *sink) Send(_ context.Context, batch []connectors.Outgoing) connectors.Receipt {
	r := receipt{results: make([]error, len(batch))}
	s.broker.do(func() {
		r.due = time.Now().Add(s.broker.latency)
		for i, out := range batch {
			err := s.sendOne(out)
			r.results[i] = err
			s.failed = s.failed || err != nil && !errors.Is(err, connectors.ErrRejected) &&
				!errors.Is(err, connectors.ErrDuplicate) && !errors.Is(err, connectors.ErrNoQueue)
		}
	})
	return r
}

func (s *sink) sendOne(out connectors.Outgoing) error {
	b := s.broker
	if s.failed {
		return connectors.ErrBehind
	}
	if b.down {
		return errDown
	}
	if b.onSend != nil {
		if err := b.onSend(out); err != nil {
			return err
		}
	}
	if q := b.queues[out.To.String()]; q != nil {
		switch {
		case q.keys[out.DedupKey]:
			return connectors.ErrDuplicate
		case q.limit > 0 && len(q.held) >= q.limit:
			return connectors.Mark(connectors.ErrFull, "%s is full", out.To)
		case out.DedupKey != "" && q.keys == nil:
			q.keys = map[string]bool{out.DedupKey: true}
		case out.DedupKey != "":
			q.keys[out.DedupKey] = true
		}
		q.last = out
	}
	if !b.store(out.To.String(), *out.Message) {
		return connectors.Mark(connectors.ErrNoQueue, "no queue %s", out.To)
	}
	if b.onStored != nil {
		return b.onStored()
	}
	return nil
}

func (*sink) Close(context.Context) error { return nil }

type receipt struct {
	results []error
	due     time.Time
}

func (r receipt) Wait(ctx context.Context) []error {
	var due <-chan time.Time
	if !slices.Contains(r.results, errSilent) {
		due = time.After(time.Until(r.due))
	}
	select {
	case <-due:
		return r.results
	case <-ctx.Done():
		return connectors.Failed(len(r.results), ctx.Err())
	}
}
