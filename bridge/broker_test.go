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
	"github.com/qbridge/qbridge/internal/wait"
	"github.com/qbridge/qbridge/message"
)

// broker is a system in memory that fails on cue. It is its own Settings.
type broker struct {
	uuids bool // see connectors.Traits.TokensAsUUIDs

	tokenInAddress   bool // like NATS; otherwise like RabbitMQ
	appendOnly       bool // like Kafka, for dead letters
	reserves         bool // its sources ask the budget before they deliver
	noDeliveryLimits bool // and they say so
	scansBatches     bool

	mu       sync.Mutex
	changed  chan struct{}
	queues   map[string]*queue
	down     bool
	latency  time.Duration
	onSend   func(connectors.Outgoing) error // nil, or a result that replaces storing
	onStored func() error                    // nil, or a result that replaces the confirmation
	onSettle func() error                    // nil, or the result of a settlement that took effect
	sinks    []*sink
	sequence int
}

type queue struct {
	held    []connectors.Delivery
	fetched int // how many of held are with the reader, which prefetches its whole window
	taken   int // how many of those it has received

	deliveryLimit int            // a message is discarded once it has gone back so often; 0 for never
	returns       map[string]int // by Identity
	intruder      bool           // another consumer has joined
	partitions    []string       // the names of the queues that it consists of

	reader   *source
	limit    int
	keys     map[string]bool
	opens    int
	rechecks int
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
	if name == "" {
		return []connectors.Problem{{Message: "the name is empty"}}
	}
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
			q.prefetch()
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
	b.do(b.queues[name].takeBack)
}

// takeBack counts a delivery for all that the reader had fetched, as a quorum queue does.
func (q *queue) takeBack() {
	if q.returns == nil {
		q.returns = map[string]int{}
	}
	for _, d := range q.held[:min(q.fetched, len(q.held))] {
		q.returns[d.Identity]++
	}
	q.held = slices.DeleteFunc(q.held, func(d connectors.Delivery) bool {
		return q.deliveryLimit > 0 && q.returns[d.Identity] >= q.deliveryLimit
	})
	q.reader, q.fetched, q.taken = nil, 0, 0
}

func (*broker) NewAddress(connectors.Use) connectors.Address { return &address{} }
func (b *broker) Open(connectors.Env) connectors.System      { return b }
func (*broker) Close(context.Context) error                  { return nil }

func (b *broker) BridgeQueues(names connectors.BridgeQueueNames) connectors.BridgeQueues {
	return connectors.BridgeQueues{
		Dead:            &address{names.Dead, connectors.Traits{AppendOnly: b.appendOnly}},
		Replies:         &address{names.Replies, connectors.Traits{TokensAsUUIDs: b.uuids}},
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

func (*broker) Preview(out connectors.Outgoing) (connectors.Preview, error) {
	if _, err := message.Pack(out.Message, &message.Shape{}); err != nil {
		return connectors.Preview{}, connectors.Mark(connectors.ErrRejected, "%w", err)
	}
	if out.Message.Route != "" && !out.To.Traits().RoutesPerMessage {
		return connectors.Preview{}, connectors.Mark(connectors.ErrRejected, "%s takes no routing key", out.To)
	}
	return connectors.Preview{Native: []connectors.NativeField{{Name: "label", Value: out.Message.Label}}, Back: out.Message.Clone()}, nil
}

func (b *broker) Partitions(_ context.Context, a connectors.Address) (partitions []connectors.Address, err error) {
	err = b.with(a, func(q *queue) error {
		for _, name := range q.partitions {
			partitions = append(partitions, &address{name, a.Traits()})
		}
		return nil
	})
	return partitions, err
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

func (b *broker) Provision(_ context.Context, a connectors.Address, options connectors.ProvisionOptions) (connectors.Change, error) {
	err := b.with(a, func(*queue) error { return nil })
	if !errors.Is(err, connectors.ErrNoQueue) || a.Traits().Optional {
		return connectors.Change{}, err
	}
	if !options.DryRun {
		b.do(func() { b.queues[a.String()] = &queue{patterns: a.Traits().Patterns} })
	}
	return connectors.Change{Description: "queue " + a.String()}, nil
}

func (b *broker) Inspect(_ context.Context, a connectors.Address) (info connectors.QueueInfo, err error) {
	err = b.with(a, func(q *queue) error {
		info.Ready, info.Unsettled = int64(len(q.held)-q.fetched), int64(q.fetched)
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
		if verdict&connectors.Remove != 0 && !a.Traits().AppendOnly {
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

// ScanBatches shows all at once, where the test asks for that.
func (b *broker) ScanBatches(ctx context.Context, a connectors.Address, visit connectors.BatchVisitor) error {
	if !b.scansBatches {
		return b.Scan(ctx, a, visit.One)
	}
	var held []connectors.Delivery
	if err := b.with(a, func(q *queue) error { held = slices.Clone(q.held); return nil }); err != nil {
		return err
	}
	verdicts := make([]connectors.Verdict, len(held))
	err := visit(held, verdicts)
	return errors.Join(err, b.Scan(ctx, a, func(connectors.Delivery) (verdict connectors.Verdict, _ error) {
		verdict, verdicts = verdicts[0], verdicts[1:]
		return verdict, nil
	}))
}

type source struct {
	broker  *broker
	address connectors.Address
	demand  connectors.Demand
	budget  connectors.Budget
	granted bool // room for the next message
}

func (b *broker) OpenSource(_ context.Context, a connectors.Address, options connectors.SourceOptions) (connectors.Source, error) {
	s := &source{broker: b, address: a, budget: connectors.BudgetOf(options)}
	return s, b.with(a, func(q *queue) error {
		if q.reader != nil || q.intruder {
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

// prefetch pushes messages to the reader, whether it is receiving or not, as far as its last demand allows.
func (q *queue) prefetch() {
	if q.reader != nil {
		q.fetched = max(q.fetched, min(len(q.held), q.reader.demand.Window))
	}
}

func (s *source) RedeliversFreely() bool { return s.broker.noDeliveryLimits }

func (s *source) Recheck(context.Context) error {
	return s.broker.with(s.address, func(q *queue) error {
		q.rechecks++
		if q.intruder {
			return connectors.Mark(connectors.ErrBusy, "%s has a consumer", s.address)
		}
		return nil
	})
}

func (s *source) Receive(ctx context.Context, demand connectors.Demand) (batch []connectors.Delivery, err error) {
	for {
		s.broker.mu.Lock()
		q, err := s.queue()
		if err == nil {
			s.demand = demand
			q.prefetch()
		}
		var lacking int64
		for bytes := int64(0); err == nil && q.taken < q.fetched && len(batch) < demand.Messages && bytes < demand.Bytes; q.taken++ {
			d := q.held[q.taken]
			if s.broker.reserves {
				d.Reserved = int64(d.Message.Size()) + 100 // as on a wire
				if !s.granted && !s.budget.TryReserve(d.Reserved) {
					lacking = d.Reserved
					break
				}
				s.granted = false
			}
			if d.Redeliveries = q.returns[d.Identity]; q.deliveryLimit > 0 && d.Redeliveries >= q.deliveryLimit*3/4 {
				d.NearLimit = fmt.Sprintf("it has used %d of its %d deliveries", d.Redeliveries, q.deliveryLimit)
			}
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
		if lacking > 0 {
			if err := s.budget.Reserve(ctx, lacking); err != nil {
				return nil, err
			}
			s.granted = true
			continue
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
			q.held, q.fetched, q.taken = q.held[n:], q.fetched-n, q.taken-n
			q.prefetch()
			q.settles++
			if s.broker.onSettle != nil {
				err = s.broker.onSettle()
			}
		}
	})
	return err
}

func (s *source) Close(context.Context) error {
	s.broker.do(func() {
		if q := s.broker.queues[s.address.String()]; q != nil && q.reader == s {
			q.takeBack()
		}
	})
	return nil
}

type sink struct {
	broker  *broker
	options connectors.SinkOptions
	latch   connectors.Latch
}

func (b *broker) OpenSink(_ context.Context, options connectors.SinkOptions) (connectors.Sink, error) {
	s := &sink{broker: b, options: options}
	b.do(func() { b.sinks = append(b.sinks, s) })
	return s, nil
}

func (s *sink) Probe(_ context.Context, to connectors.Address) error {
	s.latch.Reset()
	name, _, _ := strings.Cut(to.String(), "?")
	err := s.broker.with(&address{name: name}, func(*queue) error { return nil })
	if errors.Is(err, connectors.ErrNoQueue) && name == "topic" {
		return nil
	}
	return err
}

func (s *sink) Send(_ context.Context, batch []connectors.Outgoing) connectors.Receipt {
	r := receipt{results: make([]error, len(batch))}
	s.broker.do(func() {
		r.due = time.Now().Add(s.broker.latency)
		for i, out := range batch {
			r.results[i] = s.sendOne(out)
			if !errors.Is(r.results[i], connectors.ErrNoQueue) { // as on an exchange, where each key has its own fate
				_ = s.latch.Note(r.results[i])
			}
		}
	})
	return r
}

func (s *sink) sendOne(out connectors.Outgoing) error {
	b := s.broker
	if err := s.latch.Err(); err != nil {
		return err
	}
	if _, err := b.Preview(out); err != nil {
		return err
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
	if slices.Contains(r.results, errSilent) {
		<-ctx.Done()
	} else if wait.Sleep(ctx, time.Until(r.due)) {
		return r.results
	}
	return connectors.Failed(len(r.results), ctx.Err())
}
