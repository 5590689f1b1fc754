package integration

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

func TestOnceWithOverlappingIDs(t *testing.T) {
	t.Parallel()
	v, server := testbroker.NewVHost(t), testbroker.StartNATS(t)
	_, js := server.Connect()
	createStream(t, js, "ALL", "orders", "invoices")
	s := newSite(t, `systems:
  legacy: {kind: rabbitmq, url: %q}
  cloud: {kind: nats, url: %q}
queues:
  orders: {home: cloud, foreign_in: [legacy], delivery: exactly-once}
  invoices: {home: cloud, foreign_in: [legacy], delivery: exactly-once}
`, v.URL, server.URL)
	s.start()
	s.awaitRunning()
	for _, queue := range []string{"orders", "invoices"} {
		var messages []amqp.Publishing
		for _, n := range slices.Concat(numbersFrom(1, 20), []int{20, 7}, numbersFrom(21, 30)) {
			messages = append(messages, amqp.Publishing{MessageId: strconv.Itoa(n), Body: []byte(strconv.Itoa(n))})
		}
		v.Publish(queue, messages...)
		wantNumbers(t, storedNumbers(t, js, queue, 30), 1, 30)
	}
}

func TestOnceDeliversAReplayedDeadLetter(t *testing.T) {
	t.Parallel()
	s := newTwoNATS(t, "queues:\n  orders: {home: far, foreign_in: [near], delivery: exactly-once}\n")
	home := jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"orders"}, MaxMsgSize: 1000}
	natsStream(t, s.far, home)
	s.provisionAndStart()
	_, err := s.near.Publish(t.Context(), "orders", []byte(strings.Repeat("0", 2000)+"2"))
	noError(t, err)
	sendNATSNumbers(t, s.near, "orders", 1, 1)
	s.awaitSettled("orders", 1, 1)
	home.MaxMsgSize = -1
	natsStream(t, s.far, home)
	s.mustRun("dead", "replay", "--all")
	wantNumbers(t, storedNumbers(t, s.far, "orders", 2), 1, 2)
	noError(t, s.haveDeadLetters(0))
}

func TestOnceAcrossRecreatedStreams(t *testing.T) {
	t.Parallel()
	s := newTwoNATS(t, "queues:\n  orders: {home: far, foreign_in: [near], delivery: exactly-once}\n")
	s.provisionAndStart()
	sendNATSNumbers(t, s.near, "orders", 1, 10)
	natsAwaitEmpty(t, s.near, "orders")

	// The new source numbers its messages from 1 again, and their bodies are the same.
	noError(t, s.near.DeleteStream(t.Context(), "orders"))
	s.mustRun("provision")
	sendNATSNumbers(t, s.near, "orders", 1, 10)
	if got := storedNumbers(t, s.far, "orders", 20); !slices.Equal(got, slices.Repeat(numbersFrom(1, 10), 2)) {
		t.Errorf("the home holds %v", got)
	}
	natsAwaitEmpty(t, s.near, "orders")

	// The new home has none of the old one's batch flags.
	noError(t, s.far.DeleteStream(t.Context(), "orders"))
	createStream(t, s.far, "orders", "orders")
	sendNATSNumbers(t, s.near, "orders", 1, 500)
	wantNumbers(t, storedNumbers(t, s.far, "orders", 500), 1, 500)
}

// firstAck is in the subject on which a stream acknowledges an exactly-once message, and in no answer to a probe.
const firstAck = ".ack."

func TestOnceAfterTheDuplicateWindow(t *testing.T) {
	t.Parallel()
	const window = 200 * time.Millisecond
	s := newTwoNATS(t, "")
	natsStream(t, s.far, jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"orders"}, Duplicates: window})
	proxy := testbroker.NewProxy(t, s.farServer.Addr)
	s.configure("confirm_timeout: 5m\nsystems:\n  near: {kind: nats, url: %q}\n  far: {kind: nats, url: %q}\n%s",
		s.nearServer.URL, proxy.URL(s.farServer.URL), ordersToFar)
	bridge := s.provisionAndStart()
	sendNATSNumbers(t, s.near, "orders", 1, 100)
	s.awaitSettled("orders", 100, 0)

	proxy.MuteFrom(firstAck) // the home stores, and the bridge never hears of it
	sendNATSNumbers(t, s.near, "orders", 101, 120)
	storedOn(t, s.far, "orders", 101)
	s.awaitPipe("orders", func(p pipeStatus) bool { return p.Delivered == 100 && p.InFlight > 0 })
	bridge.kill()
	proxy.Heal()
	time.Sleep(5 * window)

	s.start()
	natsAwaitEmpty(t, s.near, "orders")
	wantNumbers(t, storedNumbers(t, s.far, "orders", 120), 1, 120)
}

// Reading the keys back from this work queue takes many round trips, and longer than the bridge waits for a confirmation.
func TestOnceLooksBackForLongerThanTheConfirmTimeout(t *testing.T) {
	t.Parallel()
	const stored = 1000
	s := newTwoNATS(t, "")
	proxy := testbroker.NewProxy(t, s.farServer.Addr)
	s.configure("confirm_timeout: 1s\nsystems:\n  near: {kind: nats, url: %q}\n  far: {kind: nats, url: %q}\n%s",
		s.nearServer.URL, proxy.URL(s.farServer.URL), ordersToFar)
	s.mustRun("provision")
	sendNATSNumbers(t, s.far, "orders", 1, stored)
	sendNATSNumbers(t, s.near, "orders", stored+1, stored+1)
	proxy.Delay(30 * time.Millisecond)
	s.start()
	wantNumbers(t, storedNumbers(t, s.far, "orders", stored+1), 1, stored+1)
}

func TestOnceAfterConsumptionAndARestartOfNATS(t *testing.T) {
	t.Parallel()
	s := newTwoNATS(t, "")
	proxy := testbroker.NewProxy(t, s.farServer.Addr)
	s.configure("confirm_timeout: 5m\nsystems:\n  near: {kind: nats, url: %q}\n  far: {kind: nats, url: %q}\n%s",
		s.nearServer.URL, proxy.URL(s.farServer.URL), ordersToFar)
	bridge := s.provisionAndStart()
	sendNATSNumbers(t, s.near, "orders", 1, 100)
	s.awaitSettled("orders", 100, 0)

	proxy.MuteFrom(firstAck) // the home stores, and the bridge never hears of it
	sendNATSNumbers(t, s.near, "orders", 101, 300)
	storedOn(t, s.far, "orders", 101)
	s.awaitPipe("orders", func(p pipeStatus) bool { return p.Delivered == 100 && p.InFlight > 0 })
	bridge.kill()
	proxy.Heal()
	consumed := storedNumbers(t, s.far, "orders", 101)
	home, err := s.far.Stream(t.Context(), "orders")
	noError(t, err)
	noError(t, home.Purge(t.Context(), jetstream.WithPurgeSequence(uint64(len(consumed)+1))))
	s.farServer.Stop()
	s.farServer.Start()

	s.start()
	natsAwaitEmpty(t, s.near, "orders")
	wantNumbers(t, append(consumed, storedNumbers(t, s.far, "orders", 300-len(consumed))...), 1, 300)
}

func TestCheckNamesAPipeThatCannotKeepReceipts(t *testing.T) {
	t.Parallel()
	near, far := testbroker.StartNATS(t), testbroker.StartNATS(t, "no_auth_user: admin", `authorization { timeout: 30, users: [
  {user: admin, password: admin}, {user: bridge, password: bridge, permissions: {publish: {deny: ["$JS.API.STREAM.CREATE.*"]}}}]}`)
	_, js := far.Connect()
	createStream(t, js, "ORDERS", "orders")
	const configuration = "systems:\n  near: {kind: nats, url: %q}\n  far: {kind: nats, url: %q, user: %[3]s, password: %[3]s}\n" + ordersToFar
	const warning = "orders from near to far is not always exactly once"
	s := newSite(t, configuration, near.URL, far.URL, "bridge")
	s.run("check", "--connect").want(0, warning)

	s.configure(configuration, near.URL, far.URL, "admin")
	s.run("provision").want(0, "qbridge_receipts")
	s.configure(configuration, near.URL, far.URL, "bridge")
	if output := s.mustRun("check", "--connect").stdout; strings.Contains(output, warning) {
		t.Errorf("after provision, check says:\n%s", output)
	}
}
