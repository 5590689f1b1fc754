package integration

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

// eventSite has the RabbitMQ "legacy", with the topic exchange "events", and the NATS system "cloud".
type eventSite struct {
	*site
	rabbit  *testbroker.VHost
	channel *amqp.Channel
	conn    *nats.Conn
	js      jetstream.JetStream
}

const orderEvents = `
topics:
  orders:
    addresses: {legacy: {exchange: events, keys: ["order.#"]}, cloud: "events.order.>"}
`

func newEventSite(t *testing.T, catalog string) *eventSite {
	t.Parallel()
	rabbit, cloud := testbroker.NewVHost(t), testbroker.StartNATS(t)
	s := &eventSite{rabbit: rabbit, channel: rabbit.Channel()}
	s.conn, s.js = cloud.Connect()
	noError(t, s.channel.ExchangeDeclare("events", "topic", true, false, false, false, nil))
	s.site = newSite(t, "systems:\n  legacy: {kind: rabbitmq, url: %q}\n  cloud: {kind: nats, url: %q}%s", rabbit.URL, cloud.URL, catalog)
	return s
}

func (s *eventSite) launch() *process {
	bridge := s.start()
	s.awaitRunning()
	return bridge
}

// subscriber returns its next n events, each as "KEY BODY".
type subscriber func(n int) []string

func (s *eventSite) onRabbit(queue, key string, arguments amqp.Table) subscriber {
	s.rabbit.Declare(queue, arguments)
	noError(s.t, s.channel.QueueBind(queue, key, "events", false, nil))
	return func(n int) (events []string) {
		for _, d := range s.rabbit.Take(queue, n) {
			events = append(events, d.RoutingKey+" "+string(d.Body))
		}
		return events
	}
}

func (s *eventSite) onNATS(subject string) subscriber {
	subscription, err := s.conn.SubscribeSync(subject)
	noError(s.t, err)
	noError(s.t, s.conn.Flush())
	return func(n int) (events []string) {
		for range n {
			m, err := subscription.NextMsg(testbroker.Patience)
			noError(s.t, err)
			events = append(events, m.Subject+" "+string(m.Data))
		}
		return events
	}
}

func (s *eventSite) publishOnRabbit(key, body string) {
	noError(s.t, s.channel.PublishWithContext(s.t.Context(), "events", key, false, false, amqp.Publishing{DeliveryMode: amqp.Persistent, Body: []byte(body)}))
}

func (s *eventSite) publishOnNATS(subject, body string) {
	noError(s.t, s.conn.Publish(subject, []byte(body)))
	noError(s.t, s.conn.Flush())
}

// wantEvents demands that these come next. Those of two publishers have no order between them.
func wantEvents(t *testing.T, from subscriber, want ...string) {
	t.Helper()
	if diff := cmp.Diff(slices.Sorted(slices.Values(want)), slices.Sorted(slices.Values(from(len(want))))); diff != "" {
		t.Fatalf("-want +got:\n%s", diff)
	}
}

// wantNoMore sends an event each way, which would come behind any echo or repeat.
func (s *eventSite) wantNoMore(t *testing.T, onRabbit, onNATS subscriber) {
	t.Helper()
	s.publishOnRabbit("order.last", "from legacy")
	s.publishOnNATS("events.order.last", "from cloud")
	wantEvents(t, onRabbit, "order.last from legacy", "order.last from cloud")
	wantEvents(t, onNATS, "events.order.last from legacy", "events.order.last from cloud")
}

func TestTopicEventsReachEachSubscriberOnce(t *testing.T) {
	for name, config := range map[string]*jetstream.StreamConfig{
		"plain subjects":     nil,
		"a stream":           {Name: "EVENTS", Subjects: []string{"events.>"}},
		"an interest stream": {Name: "EVENTS", Subjects: []string{"events.>"}, Retention: jetstream.InterestPolicy},
		"a work queue":       {Name: "EVENTS", Subjects: []string{"events.>"}, Retention: jetstream.WorkQueuePolicy},
	} {
		t.Run(name, func(t *testing.T) {
			s := newEventSite(t, orderEvents)
			var application jetstream.Consumer
			if config != nil {
				stream, err := s.js.CreateStream(t.Context(), *config)
				noError(t, err)
				application, err = stream.CreateConsumer(t.Context(), jetstream.ConsumerConfig{Durable: "app", FilterSubject: "events.order.>"})
				noError(t, err)
			}
			s.launch()
			onRabbit, onNATS := s.onRabbit("all", "#", nil), s.onNATS("events.>")

			s.publishOnRabbit("order.created", "same")
			s.publishOnRabbit("order.created", "same")
			s.publishOnRabbit("order.paid.eu", "1")
			s.publishOnRabbit("stock.low", "stays")
			s.publishOnNATS("events.order.created", "same")
			s.publishOnNATS("events.order.shipped.us.east", "2")
			s.publishOnNATS("events.user.new", "stays")
			shared := []string{"order.created same", "order.created same", "order.created same", "order.paid.eu 1", "order.shipped.us.east 2"}
			wantEvents(t, onRabbit, append(shared, "stock.low stays")...)
			for i := range shared {
				shared[i] = "events." + shared[i]
			}
			wantEvents(t, onNATS, append(shared, "events.user.new stays")...)
			s.wantNoMore(t, onRabbit, onNATS)

			if application != nil {
				testbroker.Eventually(t, func() error {
					info, err := application.Info(t.Context())
					if noError(t, err); int(info.NumPending) != len(shared)+2 {
						return fmt.Errorf("the application's consumer has %d events to read", info.NumPending)
					}
					return nil
				})
			}
			noError(t, s.haveDeadLetters(0))
		})
	}
}

func TestTopicWildcardsMapBothWays(t *testing.T) {
	s := newEventSite(t, `
topics:
  alerts:
    addresses: {legacy: {exchange: events, keys: ["*.alert.#"]}, cloud: "alerts.*.>"}
  orders:
    addresses: {legacy: {exchange: events, keys: ["order.#"]}, cloud: "events.order.>"}
  shadow:
    addresses: {legacy: {exchange: events, keys: ["price.*"]}, cloud: "shadow.*"}
    from: [legacy]
`)
	s.launch()
	onRabbit, alerts, shadow := s.onRabbit("all", "#", nil), s.onNATS("alerts.>"), s.onNATS("shadow.*")
	s.publishOnNATS("shadow.own", "stays")
	s.publishOnRabbit("price.lamp", "49")
	wantEvents(t, shadow, "shadow.own stays", "shadow.lamp 49")

	s.publishOnRabbit("eu.alert.disk.full", "1")
	s.publishOnNATS("alerts.us.cpu.hot", "2")
	wantEvents(t, alerts, "alerts.eu.disk.full 1", "alerts.us.cpu.hot 2")
	wantEvents(t, onRabbit, "price.lamp 49", "eu.alert.disk.full 1", "us.alert.cpu.hot 2")

	events := s.onNATS("events.>")
	s.publishOnRabbit("order", "bare")
	wantEvents(t, onRabbit, "order bare")
	wantEvents(t, events, "events.order._ bare")

	// These match "order.#", and have no subject under "events.order.>".
	for _, key := range []string{"order.two words", "order..empty"} {
		s.publishOnRabbit(key, "odd")
		wantEvents(t, onRabbit, key+" odd")
	}
	testbroker.Eventually(t, func() error { return s.haveDeadLetters(2) })
	s.wantNoMore(t, onRabbit, events)
}

func TestATopicEventWithCopiedHeadersStillCrosses(t *testing.T) {
	s := newEventSite(t, orderEvents)
	s.launch()
	s.onRabbit("relay", "order.created", nil)
	onNATS := s.onNATS("events.order.paid")
	s.publishOnNATS("events.order.created", "7")
	d := s.rabbit.Take("relay", 1)[0]
	s.rabbit.PublishTo("events", "order.paid", amqp.Publishing{Headers: d.Headers, Body: d.Body})
	wantEvents(t, onNATS, "events.order.paid 7")
}

func TestTopicEventsWaitForTheBridge(t *testing.T) {
	s := newEventSite(t, orderEvents)
	createStream(t, s.js, "EVENTS", "events.>")
	_, err := s.js.Publish(t.Context(), "events.order.old", []byte("before the topic"))
	noError(t, err)
	bridge := s.launch()
	onRabbit, onNATS := s.onRabbit("all", "#", nil), s.onNATS("events.>")
	var keys, subjects []string
	publish := func(first, last int) {
		for _, n := range numbersFrom(first, last) {
			body := strconv.Itoa(n)
			s.publishOnRabbit("order.a", body)
			s.publishOnNATS("events.order.b", body)
			keys, subjects = append(keys, "order.a "+body, "order.b "+body), append(subjects, "events.order.a "+body, "events.order.b "+body)
		}
	}
	publish(1, 100)
	bridge.stop() // with events, and their echoes, on the way
	publish(101, 200)
	bridge.restart()
	wantEvents(t, onRabbit, keys...)
	wantEvents(t, onNATS, subjects...)
	s.wantNoMore(t, onRabbit, onNATS)
}

func TestATopicWithNoSubscriberBlocksNothing(t *testing.T) {
	s := newEventSite(t, `
topics:
  up: {addresses: {legacy: {exchange: events, keys: ["up.#"]}, cloud: "up.>"}, from: [legacy]}
  down: {addresses: {legacy: {exchange: events, keys: ["down.#"]}, cloud: "down.>"}, from: [cloud]}
`)
	s.launch()
	for range 20 {
		s.publishOnRabbit("up.x", "unheard")
		s.publishOnNATS("down.x", "unheard")
	}
	s.awaitSettled("up", 20, 0)
	s.awaitSettled("down", 20, 0)
	onRabbit, onNATS := s.onRabbit("late", "down.#", nil), s.onNATS("up.>")
	s.publishOnRabbit("up.x", "heard")
	s.publishOnNATS("down.x", "heard")
	wantEvents(t, onRabbit, "down.x heard")
	wantEvents(t, onNATS, "up.x heard")
}

func numberedEvents(key string, last int) (events []string) {
	for _, n := range numbersFrom(1, last) {
		events = append(events, fmt.Sprint(key, " ", n))
	}
	return events
}

// takeUntil returns the numbers of a subscriber's events, up to the first that is last.
func takeUntil(t *testing.T, from subscriber, last int) (numbers []int) {
	for !slices.Contains(numbers, last) {
		_, body, _ := strings.Cut(from(1)[0], " ")
		numbers = append(numbers, numberIn(t, []byte(body)))
	}
	return numbers
}

func TestAFullQueueFloodsNoOtherSubscriber(t *testing.T) {
	s := newEventSite(t, orderEvents)
	s.launch()
	s.rabbit.API(http.MethodPut, "policies/{vhost}/small", `{"pattern": "^full$", "definition": {"max-length": 2, "overflow": "reject-publish"}}`, nil)
	full, healthy := s.onRabbit("full", "order.new", nil), s.onRabbit("all", "#", nil)
	const events = 40
	for _, n := range numbersFrom(1, events) {
		s.publishOnNATS("events.order.new", strconv.Itoa(n))
	}
	s.awaitState("orders", "waiting", "full")
	s.rabbit.API(http.MethodDelete, "policies/{vhost}/small", "", nil)

	s.awaitSettled("orders", events, 0)
	wantNumbers(t, slices.Sorted(slices.Values(firstArrivals(takeUntil(t, full, events)))), 1, events)
	// The first event goes alone, and at most the next eight are in flight at the refusal. Retries are rare.
	if copies := s.rabbit.Inspect("all").Messages - events; copies > events/2 {
		t.Errorf("the healthy subscriber got %d copies", copies)
	}
	wantNumbers(t, firstArrivals(takeUntil(t, healthy, events)), 1, events)
}

func TestAFullQueueThatIsKnownCostsOtherSubscribersNoCopy(t *testing.T) {
	s := newEventSite(t, orderEvents)
	s.writeFile("qbridge.yaml", strings.Replace(s.readFile("qbridge.yaml"), "rabbitmq,", fmt.Sprintf("rabbitmq, management_url: %q,", s.rabbit.ManagementURL), 1))
	full := s.onRabbit("full", "order.new", amqp.Table{"x-max-length": int32(10), "x-overflow": "reject-publish"})
	healthy := s.onRabbit("all", "#", nil)
	s.launch()
	for _, n := range numbersFrom(1, 30) {
		s.publishOnNATS("events.order.new", strconv.Itoa(n))
	}
	s.awaitState("orders", "waiting", `queue "full" is full`)
	wantEvents(t, full, numberedEvents("order.new", 30)...)
	wantEvents(t, healthy, numberedEvents("order.new", 30)...)
	s.wantNoMore(t, healthy, s.onNATS("events.>"))
}

func TestAFanoutTopicCrossesToAWildcardSubject(t *testing.T) {
	s := newEventSite(t, "\ntopics:\n  news: {addresses: {legacy: amq.fanout, cloud: \"x.>\"}}")
	s.launch()
	onNATS := s.onNATS("x.>")
	s.rabbit.PublishTo("amq.fanout", "", amqp.Publishing{Body: []byte("no key")})
	wantEvents(t, onNATS, "x._ no key")
}

func TestATopicThatCouldCarryNothingIsNamed(t *testing.T) {
	const catalog = "\ntopics:\n  news: {addresses: {legacy: amq.direct, cloud: \"x.>\"}}"
	s := newEventSite(t, catalog)
	s.run("check", "--connect").want(1, "direct exchange")
	s.writeFile("qbridge.yaml", strings.Replace(s.readFile("qbridge.yaml"), "amq.direct", "amq.default", 1))
	if r := s.run("check"); r.code == 0 || !strings.Contains(r.stdout+r.stderr, "nothing can be bound") {
		t.Errorf("check exited with %d and said:\n%s%s", r.code, r.stdout, r.stderr)
	}
}

func TestAFullStreamFloodsNoOtherSubscriber(t *testing.T) {
	s := newEventSite(t, orderEvents+"    from: [legacy]\n")
	stream, err := s.js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "EVENTS", Subjects: []string{"events.>"}, MaxMsgs: 2, Discard: jetstream.DiscardNew})
	noError(t, err)
	s.mustRun("provision")
	onNATS := s.onNATS("events.>")
	for _, n := range numbersFrom(1, 20) {
		s.publishOnRabbit("order.new", strconv.Itoa(n))
	}
	s.start()
	s.awaitState("orders", "waiting", "is full")
	wantEvents(t, onNATS, numberedEvents("events.order.new", 2)...)

	config := stream.CachedInfo().Config
	config.MaxMsgs = 100
	_, err = s.js.UpdateStream(t.Context(), config)
	noError(t, err)
	wantEvents(t, onNATS, numberedEvents("events.order.new", 20)[2:]...)
	s.awaitSettled("orders", 20, 0)
	s.publishOnRabbit("order.last", "")
	wantEvents(t, onNATS, "events.order.last ")
}

func TestATopicIsBoundAgainWhenItsExchangeComesBack(t *testing.T) {
	s := newEventSite(t, orderEvents+"    from: [legacy]\n")
	s.launch()
	onNATS := s.onNATS("events.>")
	noError(t, s.channel.ExchangeDelete("events", false, false))
	s.awaitState("orders", "waiting", "exchange")
	noError(t, s.channel.ExchangeDeclare("events", "topic", true, false, false, false, nil))
	s.awaitState("orders", "running", "")
	s.publishOnRabbit("order.new", "1")
	wantEvents(t, onNATS, "events.order.new 1")
}

func TestATopicWithNoStreamIsBestEffortAndKeepsWhatItHolds(t *testing.T) {
	s := newEventSite(t, orderEvents+"    from: [cloud]\ndrain_timeout: 2s\n")
	s.onRabbit("full", "#", rabbitHolding(0))
	s.launch()
	s.run("status", "--json").want(0, `"guarantee":"best-effort"`)
	s.publishOnNATS("events.order.paid", "1")
	s.awaitState("orders", "waiting", "full")
	s.mustRun("pause", "orders")
	noError(t, s.haveDeadLetters(1))
}
