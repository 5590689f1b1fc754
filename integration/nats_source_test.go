package integration

import (
	"flag"
	"strconv"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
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
