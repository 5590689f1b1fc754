package integration

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

// The applications in this file use only the brokers' own clients. A message's body is its id.

// publishEvent and routingKey are the migration guide's.

func publishEvent(ctx context.Context, js jetstream.JetStream, exchange, key, id string, body []byte) error {
	_, err := js.Publish(ctx, exchange+"."+key, body, jetstream.WithMsgID(exchange+"/"+id)) // safe to repeat with the same id
	return err
}

func routingKey(m jetstream.Msg, exchange string) string {
	if key, publishedHere := strings.CutPrefix(m.Subject(), exchange+"."); publishedHere {
		return key
	}
	return m.Headers().Get("Qbridge-Routing-Key")
}

// ledger sets what consumers have handled against what producers have had confirmed.
type ledger struct {
	mu       sync.Mutex
	owed     map[entry]string   // the routing key
	handled  map[entry][]string // the key of each copy
	rejected map[entry]bool
}

type entry struct{ queue, id string }

func (l *ledger) owe(id, key string, queues ...string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, queue := range queues {
		l.owed[entry{queue, id}] = key
	}
}

// handle reports false for a message that is to be tried again. A flaky consumer fails one in ten, once.
func (l *ledger) handle(queue, id, key string, flaky bool) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	e := entry{queue, id}
	if flaky && crc32.ChecksumIEEE([]byte(id))%10 == 0 && !l.rejected[e] {
		l.rejected[e] = true
		return false
	}
	l.handled[e] = append(l.handled[e], key)
	return true
}

// balance fails unless each queue has had each of its messages once, with its key, and no other.
func (l *ledger) balance() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	var faults []string
	for e, key := range l.owed {
		// A retry chain on RabbitMQ replaces the key by itself.
		if keys := l.handled[e]; len(keys) != 1 || key != "" && keys[0] != key && !l.rejected[e] {
			faults = append(faults, fmt.Sprintf("%s had %s with the keys %q, want %q once", e.queue, e.id, keys, key))
		}
	}
	for e := range l.handled {
		if _, owed := l.owed[e]; !owed {
			faults = append(faults, fmt.Sprintf("%s had %s, which is not bound for it", e.queue, e.id))
		}
	}
	if slices.Sort(faults); len(faults) > 0 {
		return fmt.Errorf("%d faults in %d: %s", len(faults), len(l.owed), strings.Join(faults[:min(len(faults), 20)], "\n"))
	}
	return nil
}

// applications are the producers and consumers of some virtual hosts, each named by its collection.
type applications struct {
	*ledger
	t      *testing.T
	vhosts map[string]*testbroker.VHost
	js     jetstream.JetStream
	quiet  sync.RWMutex // held to keep the producers from sending

	// Connections that are no longer used. RabbitMQ may discard the last counts of one that closes, and verify needs them.
	unused chan *amqp.Connection
}

// disconnect closes the unused connections.
func (a *applications) disconnect() {
	for len(a.unused) > 0 {
		_ = (<-a.unused).Close()
	}
}

func (a *applications) failOn(err error, doing string) bool {
	if err != nil && a.t.Context().Err() == nil {
		a.t.Errorf("%s: %v", doing, err)
	}
	return err != nil
}

// producer sends to an exchange, or with none straight to queues. It is on RabbitMQ or on NATS at any one time.
type producer struct {
	collection, exchange string
	routes               map[string][]string // the queues that are bound for each key
	calls                bool                // it waits for an answer to each message

	onNATS atomic.Bool
	sent   atomic.Int64
	ch     *amqp.Channel
	conn   *amqp.Connection
	answer <-chan amqp.Delivery
}

// produce sends until stop is called.
func (a *applications) produce(p *producer) (stop func()) {
	ctx, cancel := context.WithCancel(a.t.Context())
	var sending sync.WaitGroup
	sending.Go(func() {
		defer a.leaveRabbit(p)
		for ctx.Err() == nil {
			for key, queues := range p.routes {
				time.Sleep(25 * time.Millisecond)
				if a.failOn(a.send(p, key, queues), "send to "+p.exchange+" with "+key) {
					return
				}
			}
		}
	})
	stop = func() { cancel(); sending.Wait() }
	a.t.Cleanup(stop)
	return stop
}

func (a *applications) send(p *producer, key string, queues []string) (err error) {
	a.quiet.RLock()
	defer a.quiet.RUnlock()
	ctx, cancel := context.WithTimeout(a.t.Context(), testbroker.Patience)
	defer cancel()
	id := fmt.Sprintf("%s-%s-%s-%d", p.collection, p.exchange, key, p.sent.Load())
	if p.onNATS.Load() {
		a.leaveRabbit(p)
		err = a.sendOnNATS(ctx, p, key, id)
	} else {
		err = a.sendOnRabbit(ctx, p, key, id)
	}
	if p.exchange == "" {
		key = "" // no consumer dispatches on it
	}
	for _, queue := range queues {
		a.owe(id, key, p.collection+"/"+queue)
	}
	p.sent.Add(1)
	return err
}

func (a *applications) sendOnNATS(ctx context.Context, p *producer, key, id string) error {
	switch {
	case p.calls:
		inbox, err := a.js.Conn().SubscribeSync(nats.NewInbox())
		if err != nil {
			return err
		}
		defer func() { _ = inbox.Unsubscribe() }()
		if _, err := a.js.PublishMsg(ctx, &nats.Msg{Subject: p.collection + "." + key, Header: nats.Header{"Reply-To": {inbox.Subject}}, Data: []byte(id)}); err != nil {
			return err
		}
		answer, err := inbox.NextMsgWithContext(ctx)
		if err == nil && string(answer.Data) != id {
			err = fmt.Errorf("%s got the answer to %s", id, answer.Data)
		}
		return err
	case p.exchange == "":
		_, err := a.js.Publish(ctx, p.collection+"."+key, []byte(id))
		return err
	case key == "":
		_, err := a.js.Publish(ctx, p.collection+"."+p.exchange, []byte(id))
		return err
	default:
		return publishEvent(ctx, a.js, p.collection+"."+p.exchange, key, id, []byte(id))
	}
}

const directReplyTo = "amq.rabbitmq.reply-to"

func (a *applications) sendOnRabbit(ctx context.Context, p *producer, key, id string) error {
	if err := p.dial(a.vhosts[p.collection]); err != nil {
		return err
	}
	m := amqp.Publishing{DeliveryMode: amqp.Persistent, MessageId: id, Priority: uint8(p.sent.Load() % 5), Body: []byte(id)}
	if p.calls {
		m.ReplyTo, m.CorrelationId = directReplyTo, id
	}
	confirmation, err := p.ch.PublishWithDeferredConfirm(p.exchange, key, false, false, m)
	if err != nil {
		return err
	}
	if stored, err := confirmation.WaitContext(ctx); !stored {
		return errors.Join(errors.New("it was not confirmed"), err)
	}
	if !p.calls {
		return nil
	}
	select {
	case answer := <-p.answer:
		if answer.CorrelationId != id || string(answer.Body) != id {
			return fmt.Errorf("%s got the answer to %s, as %s", id, answer.Body, answer.CorrelationId)
		}
		return nil
	case <-ctx.Done():
		return fmt.Errorf("%s got no answer", id)
	}
}

func (p *producer) dial(v *testbroker.VHost) (err error) {
	if p.conn != nil {
		return nil
	}
	if p.conn, err = amqp.Dial(v.URL); err != nil {
		return err
	}
	if p.ch, err = p.conn.Channel(); err != nil {
		return err
	}
	if p.calls {
		p.answer, err = p.ch.Consume(directReplyTo, "", true, false, false, false, nil)
	}
	return errors.Join(err, p.ch.Confirm(false))
}

func (a *applications) leaveRabbit(p *producer) {
	if p.conn != nil {
		a.unused <- p.conn
		p.conn = nil
	}
}

// service is the consumers of one queue.
type service struct {
	queue     string // collection/name
	exchange  string // whose keys it dispatches on
	instances int
	flaky     bool
	replays   bool // it reads a history, which it builds again from the start at its new home

	onNATS bool
	stop   func()
}

// consume starts the service's instances on one broker. Stop lets them finish what they hold.
func (a *applications) consume(s *service, onNATS bool) (stop func()) {
	var stops []func()
	for range max(s.instances, 1) {
		if onNATS {
			stops = append(stops, a.consumeOnNATS(s))
		} else {
			stops = append(stops, a.consumeOnRabbit(s))
		}
	}
	stop = sync.OnceFunc(func() {
		for _, stop := range stops {
			stop()
		}
	})
	a.t.Cleanup(stop)
	return stop
}

func (a *applications) consumeOnRabbit(s *service) (stop func()) {
	collection, queue, _ := strings.Cut(s.queue, "/")
	conn, err := amqp.Dial(a.vhosts[collection].URL)
	noError(a.t, err)
	ch, err := conn.Channel()
	noError(a.t, err)
	noError(a.t, ch.Qos(20, 0, false))
	deliveries, err := ch.Consume(queue, "service", false, false, false, false, nil)
	noError(a.t, err)
	var working sync.WaitGroup
	working.Go(func() {
		for d := range deliveries {
			if !s.replays && !a.handle(s.queue, string(d.Body), d.RoutingKey, s.flaky) {
				a.failOn(d.Reject(false), "reject")
				continue
			}
			if d.ReplyTo != "" {
				a.failOn(ch.Publish("", d.ReplyTo, false, false, amqp.Publishing{CorrelationId: d.CorrelationId, Body: d.Body}), "answer")
			}
			a.failOn(d.Ack(false), "acknowledge")
		}
	})
	return func() {
		a.failOn(ch.Cancel("service", false), "cancel")
		working.Wait()
		a.unused <- conn
	}
}

func (a *applications) consumeOnNATS(s *service) (stop func()) {
	ctx := a.t.Context()
	collection, _, _ := strings.Cut(s.queue, "/")
	stream, err := a.js.StreamNameBySubject(ctx, strings.ReplaceAll(s.queue, "/", "."))
	noError(a.t, err)
	workers, err := a.js.CreateOrUpdateConsumer(ctx, stream, jetstream.ConsumerConfig{Durable: "workers"})
	noError(a.t, err)
	consuming, err := workers.Consume(func(m jetstream.Msg) {
		if !a.handle(s.queue, string(m.Data()), routingKey(m, collection+"."+s.exchange), s.flaky) {
			a.failOn(m.NakWithDelay(200*time.Millisecond), "reject")
			return
		}
		if to := m.Headers().Get("Reply-To"); to != "" {
			a.failOn(a.js.Conn().Publish(to, m.Data()), "answer")
		}
		a.failOn(m.DoubleAck(ctx), "acknowledge")
	})
	noError(a.t, err)
	return func() {
		closed := consuming.Closed()
		consuming.Drain()
		<-closed
	}
}
