package integration

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

// twoRabbits is a site whose queues live on "far", which lies behind a proxy, and are foreign in "near".
type twoRabbits struct {
	*site
	near, far *testbroker.VHost
	proxy     *testbroker.Proxy
}

const ordersOnFar = `
queues:
  orders: {home: far, foreign_in: [near]}
`

func newTwoRabbits(t *testing.T, rest string) twoRabbits {
	t.Helper()
	return twoRabbitsOn(t, testbroker.NewVHost(t), testbroker.NewVHost(t), rest)
}

func twoRabbitsOn(t *testing.T, near, far *testbroker.VHost, rest string) twoRabbits {
	t.Helper()
	proxy := testbroker.NewProxy(t, far.Addr)
	return twoRabbits{newSite(t, `
systems:
  near: {kind: rabbitmq, url: %q}
  far: {kind: rabbitmq, url: %q}
%s`, near.URL, proxy.URL(far.URL), rest), near, far, proxy}
}

// awaitRabbitDepth waits until a queue has just n messages ready.
func awaitRabbitDepth(t *testing.T, v *testbroker.VHost, queue string, n int) {
	t.Helper()
	testbroker.Eventually(t, func() error {
		if ready := v.Inspect(queue).Messages; ready != n {
			return fmt.Errorf("%s has %d messages ready, want %d", queue, ready, n)
		}
		return nil
	})
}

// takeRabbitThrough takes messages until every number from 1 to last has come.
func takeRabbitThrough(t *testing.T, v *testbroker.VHost, queue string, last int) (numbers []int) {
	t.Helper()
	for missing := last; missing > 0; missing = last - len(firstArrivals(numbers)) {
		numbers = append(numbers, takeRabbitNumbers(t, v, queue, missing)...)
	}
	return numbers
}

func rabbitHolding(capacity int) amqp.Table {
	return amqp.Table{"x-max-length": capacity, "x-overflow": "reject-publish"}
}

func TestAMissingDestinationPausesThePipe(t *testing.T) {
	t.Parallel()
	r := newTwoRabbits(t, ordersOnFar+`
  invoices: {home: far, foreign_in: [near], addresses: {far: {exchange: amq.direct, routing_key: invoice}}}`)
	r.start()
	r.awaitState("orders", "waiting", "no queue")
	r.awaitState("invoices", "running", "")
	sendRabbitNumbers(r.near, "orders", 1, 20)
	sendRabbitNumbers(r.near, "invoices", 1, 20)
	r.awaitState("invoices", "waiting", "no queue is bound")

	r.far.Declare("orders", nil)
	r.far.Declare("invoices", nil)
	noError(t, r.far.Channel().QueueBind("invoices", "invoice", "amq.direct", false, nil))
	for _, queue := range []string{"orders", "invoices"} {
		wantNumbers(t, takeRabbitNumbers(t, r.far, queue, 20), 1, 20)
		r.awaitSettled(queue, 20, 0)
	}
}

func TestOnlyMessagesWithNoBindingAreParked(t *testing.T) {
	t.Parallel()
	r := newTwoRabbits(t, `
queues:
  orders: {home: far, foreign_in: [near], mapping: keys, addresses: {far: {exchange: amq.topic, routing_key: "order.*"}}}
mappings:
  keys: [{copy: headers.key, to: rabbitmq.routing_key}]`)
	r.near.Declare("orders", nil)
	r.far.Declare("orders", nil)
	bind := func(key string) { noError(t, r.far.Channel().QueueBind("orders", key, "amq.topic", false, nil)) }
	bind("order.known")
	var messages []amqp.Publishing
	var known, unknown []int
	for _, n := range numbersFrom(1, 100) {
		key, list := "order.known", &known
		if n%10 == 0 {
			key, list = "order.unknown", &unknown
		}
		*list = append(*list, n)
		messages = append(messages, amqp.Publishing{Headers: amqp.Table{"key": key}, Body: []byte(strconv.Itoa(n))})
	}
	r.near.Publish("orders", messages...)
	r.start()
	r.awaitSettled("orders", 90, 10)
	if got := takeRabbitNumbers(t, r.far, "orders", 90); !slices.Equal(got, known) {
		t.Errorf("arrived: %v", got)
	}

	bind("order.unknown")
	r.mustRun("dead", "replay", "--all")
	if got := takeRabbitNumbers(t, r.far, "orders", 10); !slices.Equal(got, unknown) {
		t.Errorf("parked: %v", got)
	}
}

func TestAFullDestinationParksNothing(t *testing.T) {
	t.Parallel()
	r := newTwoRabbits(t, ordersOnFar)
	r.near.Declare("orders", nil)
	r.far.Declare("orders", rabbitHolding(10))
	sendRabbitNumbers(r.near, "orders", 1, 100)
	r.start()
	r.awaitState("orders", "waiting", "full")
	awaitRabbitDepth(t, r.far, "orders", 10)

	got := takeRabbitNumbers(t, r.far, "orders", 100)
	slices.Sort(got) // a refusal in mid-window lets later messages overtake
	wantNumbers(t, got, 1, 100)
	r.awaitSettled("orders", 100, 0)
}

func TestNATSOutagesHoldUpOnlyTheirOwnPipes(t *testing.T) {
	t.Parallel()
	cloud := testbroker.StartNATS(t)
	conn, js := cloud.Connect()
	createStream(t, js, "EVENTS", "events")
	conn.Close()
	cloud.Stop()
	r := newTwoRabbits(t, fmt.Sprintf("  cloud: {kind: nats, url: %q}%s  events: {home: cloud, foreign_in: [near]}", cloud.URL, ordersOnFar))
	r.far.Declare("orders", nil)
	r.start()

	for _, last := range []int{20, 40} { // down from the start, and then down while running
		r.awaitState("orders", "running", "")
		testbroker.Eventually(t, func() error {
			_, err := r.near.Channel().QueueDeclarePassive("events", true, false, false, false, nil)
			return err
		})
		sendRabbitNumbers(r.near, "events", last-19, last)
		r.awaitState("events", "waiting", "cloud")
		sendRabbitNumbers(r.near, "orders", 1, 5)
		wantNumbers(t, takeRabbitNumbers(t, r.far, "orders", 5), 1, 5)

		cloud.Start()
		r.awaitSettled("events", last, 0)
		conn, js = cloud.Connect()
		wantNumbers(t, storedNumbers(t, js, "events", last), 1, last)
		conn.Close()
		cloud.Stop()
	}
}

func TestADeletedSourceResumesUnaided(t *testing.T) {
	t.Parallel()
	r := newTwoRabbits(t, ordersOnFar)
	r.far.Declare("orders", nil)
	r.start()
	r.awaitRunning()
	r.near.Delete("orders")
	r.awaitState("orders", "waiting", "orders")
	r.near.Declare("orders", nil)
	sendRabbitNumbers(r.near, "orders", 1, 20)
	wantNumbers(t, takeRabbitNumbers(t, r.far, "orders", 20), 1, 20)
	r.awaitState("orders", "running", "")
}

func TestSilentConfirmationsTimeOut(t *testing.T) {
	t.Parallel()
	r := newTwoRabbits(t, ordersOnFar+"confirm_timeout: 1s\ndrain_timeout: 1s")
	r.far.Declare("orders", nil)
	bridge := r.start()
	r.awaitRunning()
	sendRabbitNumbers(r.near, "orders", 1, 5)
	r.awaitSettled("orders", 5, 0)

	r.proxy.Mute()
	sendRabbitNumbers(r.near, "orders", 6, 20)
	r.awaitState("orders", "waiting", "far")
	r.proxy.Heal()
	r.awaitSettled("orders", 20, 0)

	r.proxy.Mute()
	sendRabbitNumbers(r.near, "orders", 21, 30)
	r.awaitPipe("orders", func(p pipeStatus) bool { return p.InFlight > 0 })
	bridge.stop()
	awaitRabbitDepth(t, r.near, "orders", 10) // nothing unconfirmed was settled
	r.proxy.Heal()
	bridge.restart()
	wantNumbers(t, firstArrivals(takeRabbitThrough(t, r.far, "orders", 30)), 1, 30)
}

func TestAnUnconvertibleMessageIsParkedBetweenGoodOnes(t *testing.T) {
	t.Parallel()
	r := newTwoRabbits(t, `
queues:
  orders: {home: far, foreign_in: [near], mapping: typed}
mappings:
  typed: [{copy: headers.count, to: headers.n, as: int32}]`)
	r.far.Declare("orders", nil)
	r.start()
	r.awaitRunning()
	counted := func(body, count string) amqp.Publishing {
		return amqp.Publishing{Headers: amqp.Table{"count": count}, Body: []byte(body)}
	}
	r.near.Publish("orders", counted("1", "7"), counted("bad", "seven"), counted("2", "8"))
	wantNumbers(t, takeRabbitNumbers(t, r.far, "orders", 2), 1, 2)
	r.awaitSettled("orders", 2, 1)
	if d := r.near.Take("qbridge.dead", 1)[0]; string(d.Body) != "bad" || d.Headers["count"] != "seven" {
		t.Errorf("the dead letter has the body %q and the headers %v", d.Body, d.Headers)
	}
}

func TestRestartsUseUpNoDeliveryLimit(t *testing.T) {
	t.Parallel()
	r := newTwoRabbits(t, ordersOnFar)
	r.near.Declare("orders", amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": 2})
	r.far.Declare("orders", nil)
	bridge := r.start()
	r.awaitRunning()
	r.proxy.Down()
	sendRabbitNumbers(r.near, "orders", 1, 20)
	for range 25 {
		r.awaitState("orders", "waiting", "far")
		bridge.restart()
	}
	r.proxy.Up()
	awaitRabbitDepth(t, r.far, "orders", 20)
	wantNumbers(t, takeRabbitNumbers(t, r.far, "orders", 20), 1, 20)
}

// amqp091-go would drop its whole connection over either header.
func TestAnUndecodableMessageHoldsUpNothing(t *testing.T) {
	t.Parallel()
	r := newTwoRabbits(t, ordersOnFar+"  odd: {home: far, foreign_in: [near]}")
	r.mustRun("provision")
	r.start()
	r.awaitRunning()
	deep := []any{}
	for range 40 {
		deep = []any{deep}
	}
	r.near.Publish("odd", amqp.Publishing{Headers: amqp.Table{"deep": deep}}, amqp.Publishing{Headers: amqp.Table{"long": make([]any, 9000)}})
	sendRabbitNumbers(r.near, "orders", 1, 20)
	wantNumbers(t, takeRabbitNumbers(t, r.far, "orders", 20), 1, 20)
	r.awaitSettled("odd", 1, 1)
	if letters := r.deadLetters(); len(letters) != 1 || letters[0].Queue != "odd" || !strings.Contains(letters[0].Reason, "nests") {
		t.Errorf("the dead letters are %+v", letters)
	}
}

func TestABodyThatFitsOnlyWithoutHeadersIsParked(t *testing.T) {
	t.Parallel()
	cloud := testbroker.StartNATS(t)
	_, js := cloud.Connect()
	createStream(t, js, "ORDERS", "orders")
	r := newTwoRabbits(t, fmt.Sprintf("  cloud: {kind: nats, url: %q}\nqueues:\n  orders: {home: cloud, foreign_in: [near]}", cloud.URL))
	r.start()
	r.awaitRunning()
	tight := amqp.Publishing{Body: make([]byte, 1<<20), MessageId: "tight"}
	r.near.Publish("orders", amqp.Publishing{Body: []byte("1")}, tight, amqp.Publishing{Body: []byte("2")})
	r.awaitSettled("orders", 2, 1)
	wantNumbers(t, storedNumbers(t, js, "orders", 2), 1, 2)
	if d := r.near.Take("qbridge.dead", 1)[0]; d.MessageId != "tight" || !bytes.Equal(d.Body, tight.Body) {
		t.Errorf("the dead letter is %q, with %d bytes", d.MessageId, len(d.Body))
	}
}

// These need a broker to themselves. They share one, and the alarm comes last.
func TestAStrictRabbitMQ(t *testing.T) {
	t.Parallel()
	node := testbroker.StartRabbitMQ(t, testbroker.RabbitOptions{Config: []string{"max_message_size = 1048576", "consumer_timeout = 300"}})
	node.Ctl("eval", "application:set_env(rabbit, channel_tick_interval, 100).")
	t.Run("size limit", func(t *testing.T) { oversizedMessagesAreParkedWhole(t, node.NewVHost(t)) })
	t.Run("consumer timeout", func(t *testing.T) { consumerTimeoutsCostOneDelivery(t, node) })
	t.Run("alarm", func(t *testing.T) { anAlarmBlocksThePipe(t, node) })
}

func oversizedMessagesAreParkedWhole(t *testing.T, strict *testbroker.VHost) {
	r := twoRabbitsOn(t, testbroker.NewVHost(t), strict, ordersOnFar)
	r.mustRun("provision")
	big := bytes.Repeat([]byte("0123456789abcdef"), 2<<20/16)
	r.near.Publish("orders", amqp.Publishing{Body: []byte("1")}, amqp.Publishing{Body: big}, amqp.Publishing{Body: []byte("2")})
	bridge := r.start()
	r.awaitSettled("orders", 2, 1)
	awaitRabbitDepth(t, r.far, "orders", 2)
	noError(t, r.haveDeadLetters(1))
	bridge.stop()

	roomy := testbroker.NewVHost(t)
	r = twoRabbitsOn(t, r.near, roomy, ordersOnFar)
	r.mustRun("provision")
	r.mustRun("dead", "replay", "--all")
	r.start()
	if got := roomy.Take("orders", 1)[0].Body; !bytes.Equal(got, big) {
		t.Errorf("the replayed body has %d bytes, want the same %d", len(got), len(big))
	}
}

func consumerTimeoutsCostOneDelivery(t *testing.T, node *testbroker.RabbitNode) {
	r := twoRabbitsOn(t, node.NewVHost(t), testbroker.NewVHost(t), ordersOnFar+"  plain: {home: far, foreign_in: [near]}")
	r.near.Declare("orders", amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": 2})
	r.far.Declare("orders", rabbitHolding(0))
	r.far.Declare("plain", nil)
	sendRabbitNumbers(r.near, "orders", 1, 20)
	r.start()
	r.awaitState("orders", "waiting", "full")

	// A consumer that never acknowledges is the clock.
	r.near.Declare("clock", nil)
	sendRabbitNumbers(r.near, "clock", 1, 1)
	for range 5 {
		deliveries, err := r.near.Channel().Consume("clock", "", false, false, false, false, nil)
		noError(t, err)
		testbroker.Eventually(t, func() error {
			select {
			case _, open := <-deliveries:
				if !open {
					return nil
				}
			default:
			}
			return errors.New("the consumer has not timed out")
		})
	}
	awaitRabbitDepth(t, r.near, "orders", 20) // only the channel was closed, and once
	sendRabbitNumbers(r.near, "plain", 1, 1)
	r.far.Take("plain", 1)

	// On the pipe's next channel, a home that is merely slow must not cost the deliveries that are left.
	node.Eval("application:unset_env(rabbit, consumer_timeout)")
	r.far.Delete("orders")
	r.far.Declare("orders", nil)
	wantNumbers(t, firstArrivals(takeRabbitThrough(t, r.far, "orders", 20)), 1, 20)
	r.awaitState("orders", "running", "")
}

func anAlarmBlocksThePipe(t *testing.T, node *testbroker.RabbitNode) {
	const window, sent = 100, 1000
	r := twoRabbitsOn(t, testbroker.NewVHost(t), node.NewVHost(t),
		fmt.Sprintf("queues:\n  orders: {home: far, foreign_in: [near], window: %d}", window))
	r.far.Declare("orders", nil)
	r.start()
	r.awaitRunning()
	node.RaiseAlarm()
	sendRabbitNumbers(r.near, "orders", 1, sent)
	r.awaitState("orders", "waiting", "blocked")
	if ready := r.near.Inspect("orders").Messages; ready < sent-2*window {
		t.Errorf("only %d of %d messages are left at the source, with a window of %d", ready, sent, window)
	}

	node.ClearAlarm()
	r.awaitSettled("orders", sent, 0)
	awaitRabbitDepth(t, r.far, "orders", sent)
}
