package integration

import (
	"errors"
	"flag"
	"fmt"
	"strconv"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

var coreBurst = flag.Int("core-burst", 2000, "how many messages TestABurstOnACoreStandIn sends at once")

func TestABurstOnACoreStandIn(t *testing.T) {
	t.Parallel()
	s := newTwoNATS(t, "queues:\n  orders: {home: far, foreign_in: [near], addresses: {near: {core: true}}}\n")
	s.provisionAndStart()
	conn, _ := s.nearServer.Connect()
	body := make([]byte, 1024)
	for range *coreBurst {
		noError(t, conn.Publish("orders", body))
	}
	s.awaitSettled("orders", *coreBurst, 0)
}

// The home is full, so the pipe has no occasion to open its source again.
func TestACutFromACoreStandInIsNeverSilent(t *testing.T) {
	t.Parallel()
	s := newTwoNATS(t, "queues:\n  orders: {home: far, foreign_in: [near], journal: true, addresses: {near: {core: true}}}\n")
	home := jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"orders"}, MaxMsgs: 1, Discard: jetstream.DiscardNew}
	natsStream(t, s.far, home)
	bridge := s.provisionAndStart()
	conn, _ := s.nearServer.Connect()
	noError(t, errors.Join(conn.Publish("orders", []byte("1")), conn.Publish("orders", []byte("2"))))
	s.awaitState("orders", "waiting", "")

	s.awaitPipe("orders", func(p pipeStatus) bool { return p.Taken == 2 })
	s.nearServer.Stop()
	s.nearServer.Start()
	s.awaitPipe("orders", func(p pipeStatus) bool { return p.Gaps > 0 })
	bridge.awaitLog("messages may be lost", 1)
	s.run("status").want(0, "messages may be lost: orders from near")
	s.awaitMetric("qbridge_gaps_total", func(n float64) bool { return n > 0 }, `queue="orders"`)

	conn, _ = s.nearServer.Connect()
	answers, err := conn.SubscribeSync("answers")
	noError(t, err)
	testbroker.Eventually(t, func() error { // the server answers a request that nobody has subscribed to
		noError(t, errors.Join(conn.PublishRequest("orders", "answers", []byte("3")), conn.Flush()))
		if n, _, _ := answers.Pending(); n > 0 {
			_, err := answers.NextMsg(testbroker.Patience)
			return fmt.Errorf("the bridge has not subscribed again: %w", err)
		}
		return nil
	})
	home.MaxMsgs = -1
	natsStream(t, s.far, home)
	wantNumbers(t, firstArrivals(storedNumbers(t, s.far, "orders", 3)), 1, 3)
	s.awaitPipe("orders", func(p pipeStatus) bool { return p.State == "running" && p.InFlight == 0 })
	s.run("verify", "orders").want(1, "unproven", "stores nothing")
}

func TestAStopForwardsTheBacklogOfACoreStandIn(t *testing.T) {
	t.Parallel()
	const total = 2000
	s := newTwoNATS(t, "queues:\n  orders: {home: far, foreign_in: [near], window: 5, addresses: {near: {core: true}}}\n")
	s.mustRun("provision")
	bridge := s.start()
	s.awaitRunning()
	conn, _ := s.nearServer.Connect()
	for _, n := range numbersFrom(1, total) {
		noError(t, conn.Publish("orders", []byte(strconv.Itoa(n))))
	}
	noError(t, conn.Flush())
	s.awaitPipe("orders", func(p pipeStatus) bool { return p.Delivered >= 100 })
	bridge.stop()
	wantNumbers(t, storedNumbers(t, s.far, "orders", 0), 1, total)
}

func TestATopicsStreamIsMadeLater(t *testing.T) {
	t.Parallel()
	s := newTwoNATS(t, "topics:\n  events: {from: [near], addresses: {near: events, far: events}}\n")
	stream := func(js jetstream.JetStream) {
		_, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "EVENTS", Subjects: []string{"events"}})
		noError(t, err)
	}
	publish := func(n int) {
		_, err := s.near.Publish(t.Context(), "events", []byte(strconv.Itoa(n)))
		noError(t, err)
	}
	stream(s.far)
	bridge := s.start()
	s.awaitRunning()
	stream(s.near)
	publish(1)
	storedOn(t, s.far, "events", 1)
	bridge.stop()
	publish(2)
	s.start()
	publish(3)
	wantNumbers(t, storedNumbers(t, s.far, "events", 3), 1, 3)
}
