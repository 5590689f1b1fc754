package integration

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	goamqp "github.com/Azure/go-amqp"

	"github.com/qbridge/qbridge/internal/testing/testapps"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

func TestAppFaultsOnArtemis(t *testing.T) {
	testapps.Need(t)
	testActiveMQFaults(t, testbroker.StartArtemis(t), true)
}

func TestAppFaultsOnClassic(t *testing.T) {
	testapps.Need(t)
	testActiveMQFaults(t, testbroker.StartClassic(t), false) // it puts what a crash returns behind what an earlier one did
}

func testActiveMQFaults(t *testing.T, broker *testbroker.ActiveMQ, redeliversInOrder bool) {
	t.Helper()
	t.Run("a crash loop", func(t *testing.T) {
		restartAtAFullHome(t, broker.URL, func(first, last int) { sendActiveMQNumbers(t, broker, "orders", first, last) })
	})
	t.Run("kills and cuts", func(t *testing.T) { killsAndCuts(t, broker, redeliversInOrder) })
}

// killsAndCuts strikes while messages cross both ways, and counts them at their homes with clients of its own.
func killsAndCuts(t *testing.T, broker *testbroker.ActiveMQ, redeliversInOrder bool) {
	t.Helper()
	const perFault = 400
	cloud, proxy := testbroker.StartNATS(t), testbroker.NewProxy(t, broker.Addr)
	_, js := cloud.Connect()
	createStream(t, js, "out", "out")
	s := newSite(t, `
systems:
  bus: {kind: amqp1, url: %q}
  cloud: {kind: nats, url: %q}
queues:
  out: {home: cloud, foreign_in: [bus], window: 64}
  in: {home: bus, foreign_in: [cloud], window: 64}
`, proxy.URL(broker.URL), cloud.URL)
	s.mustRun("provision")
	proxy.Delay(20 * time.Millisecond) // so that each round lasts long enough to be struck
	bridge := s.start()

	killBridge := func() { bridge.kill(); bridge.restart() }
	killBroker := func() { broker.Kill(); broker.Start() }
	faults := slices.Repeat([]func(){killBridge, proxy.Cut, killBroker, proxy.Cut, killBridge, bridge.restart}, 2)
	total := 0
	for _, strike := range faults {
		proxy.Down()
		sendActiveMQNumbers(t, broker, "out", total+1, total+perFault)
		sendNATSNumbers(t, js, "in", total+1, total+perFault)
		total += perFault
		proxy.Up()
		bridge.restart() // sooner than its next attempt to connect
		s.awaitPipe("out", func(p pipeStatus) bool { return p.Delivered > perFault/8 })
		s.awaitPipe("in", func(p pipeStatus) bool { return p.Delivered > perFault/8 })
		strike()
		s.awaitRunning()
	}

	in := takeActiveMQNumbers(t, broker, "in", total)
	var out []int
	testbroker.Eventually(t, func() error {
		if out = storedNumbers(t, js, "out", total); len(firstArrivals(out)) < total {
			return fmt.Errorf("%d of %d messages have arrived: %+v", len(firstArrivals(out)), total, s.pipes())
		}
		return nil
	})
	t.Logf("%d messages each way, %d faults: %d duplicates in, %d out", total, len(faults), len(in)-total, len(out)-total)
	wantNumbers(t, firstArrivals(in), 1, total)
	if !redeliversInOrder {
		slices.Sort(out)
	}
	wantNumbers(t, firstArrivals(out), 1, total)
	noError(t, s.haveDeadLetters(0))
}

func activeMQSession(t *testing.T, broker *testbroker.ActiveMQ) (_ context.Context, _ *goamqp.Session, end func()) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), testbroker.Patience)
	conn, err := goamqp.Dial(ctx, broker.URL, &goamqp.ConnOptions{SASLType: goamqp.SASLTypeAnonymous()})
	noError(t, err)
	session, err := conn.NewSession(ctx, nil)
	noError(t, err)
	return ctx, session, func() {
		_ = conn.Close()
		cancel()
	}
}

func sendActiveMQNumbers(t *testing.T, broker *testbroker.ActiveMQ, queue string, first, last int) {
	t.Helper()
	ctx, session, end := activeMQSession(t, broker)
	defer end()
	sender, err := session.NewSender(ctx, queue, &goamqp.SenderOptions{TargetCapabilities: []string{"queue"}})
	noError(t, err)
	var receipts []goamqp.SendReceipt
	for _, n := range numbersFrom(first, last) {
		receipt, err := sender.SendWithReceipt(ctx, &goamqp.Message{
			Header: &goamqp.MessageHeader{Durable: true, Priority: 4}, Data: [][]byte{[]byte(strconv.Itoa(n))},
		}, nil)
		noError(t, err)
		receipts = append(receipts, receipt)
	}
	for _, receipt := range receipts {
		outcome, err := receipt.Wait(ctx)
		if _, accepted := outcome.(*goamqp.StateAccepted); !accepted {
			t.Fatalf("the broker answered %v, %v", outcome, err)
		}
	}
}

// takeActiveMQNumbers reads until n different numbers have come.
func takeActiveMQNumbers(t *testing.T, broker *testbroker.ActiveMQ, queue string, n int) (numbers []int) {
	t.Helper()
	ctx, session, end := activeMQSession(t, broker)
	defer end()
	receiver, err := session.NewReceiver(ctx, queue, &goamqp.ReceiverOptions{Credit: 500, SourceCapabilities: []string{"queue"}})
	noError(t, err)
	for seen := map[int]bool{}; len(seen) < n; {
		m, err := receiver.Receive(ctx, nil)
		if err != nil {
			t.Fatalf("%d of %d messages have arrived: %v", len(seen), n, err)
		}
		noError(t, receiver.AcceptMessage(ctx, m))
		numbers = append(numbers, numberIn(t, m.GetData()))
		seen[numbers[len(numbers)-1]] = true
	}
	return numbers
}
