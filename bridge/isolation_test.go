package bridge_test

import (
	"errors"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/message"
)

func TestOneCallersOutageHoldsUpAndRepeatsNoOtherReply(t *testing.T) {
	for name, fail := range map[string]func(*broker, bool){
		"down": func(b *broker, failing bool) { b.down = failing },
		"silent": func(b *broker, failing bool) {
			b.onSend = nil
			if failing {
				b.onSend = func(connectors.Outgoing) error { return errSilent }
			}
		},
	} {
		for _, inAddress := range []bool{false, true} {
			t.Run(name, func(t *testing.T) {
				withRig(t, func(r *rig) {
					r.a.queues["me"], r.c.queues["me"], r.c.queues["orders"], r.b.tokenInAddress = &queue{}, &queue{}, &queue{}, inAddress
					r.orders.ForeignIn, r.orders.Addresses["c"] = []string{"a", "c"}, &address{name: "orders"}
					r.start()
					for _, n := range numbers(1, 100) {
						r.a.put("orders", request("", n, "me"))
						r.c.put("orders", request("", n, "me"))
						r.pass(time.Millisecond)
					}
					r.c.do(func() { fail(r.c, true) })
					for _, asked := range r.b.consume("orders") {
						r.b.put(asked.ReplyTo, request("", asked.CorrelationID, ""))
					}
					for range 3 {
						r.pass(30 * time.Second)
						r.start()
					}
					wantReplies(r, r.a)
					r.c.do(func() { fail(r.c, false) })
					r.pass(time.Minute)
					wantReplies(r, r.c)
					r.wantParked()
				})
			})
		}
	}
}

func wantReplies(r *rig, on *broker) {
	r.Helper()
	var got []string
	for _, m := range on.messages("me") {
		got = append(got, m.CorrelationID)
	}
	if !slices.Equal(got, numbers(1, 100)) {
		r.Errorf("%d replies arrived, want 1 to 100: %v", len(got), got)
	}
}

// refuseAddress fails every send to one address, with an error of no class.
func refuseAddress(name string) func(connectors.Outgoing) error {
	return func(out connectors.Outgoing) error {
		if out.To.String() == name {
			return errors.New("invalid field")
		}
		return nil
	}
}

func TestAnAddressThatFailsWithNoClassHoldsUpNothing(t *testing.T) {
	withRig(t, func(r *rig) {
		r.a.queues["me"], r.a.onSend = &queue{}, refuseAddress("typo")
		r.start()
		for _, to := range []string{"typo", "me"} {
			r.a.put("orders", text(to, message.HeaderReport, "arrival", message.HeaderReportTo, to))
		}
		r.settle()
		r.wantBodies(r.a, "orders")
		r.wantBodies(r.b, "orders", "typo", "me")
		r.only(r.a, "me")
		r.b.consume("orders")

		asked := []message.Message{r.ask(request("", "1", "typo")), r.ask(request("", "2", "me"))}
		for _, m := range asked {
			r.b.put(m.ReplyTo, request("", m.CorrelationID, ""))
		}
		r.pass(time.Second)
		r.only(r.a, "me")
		r.wantParked("invalid field", "invalid field")
	})
}

func (r *rig) addTopic() {
	topic := &foreignq.Topic{Name: "events", Addresses: map[string]connectors.Address{}}
	for system, b := range map[string]*broker{"a": r.a, "b": r.b} {
		topic.Addresses[system] = &address{"topic", connectors.Traits{RoutesPerMessage: true, Patterns: []string{"#"}}}
		b.queues["subscriber"] = &queue{patterns: []string{"#"}}
	}
	r.topics = append(r.topics, topic)
}

func event(body string) message.Message {
	m := text(body)
	m.Route = "key"
	return m
}

func TestANewEventWithCopiedHeadersIsNoEcho(t *testing.T) {
	for name, renew := range map[string]func(*message.Message){
		"id":   func(m *message.Message) { m.ID = "new" },
		"time": func(m *message.Message) { m.SentAt = m.SentAt.Add(time.Second) },
	} {
		withRig(t, func(r *rig) {
			r.addTopic()
			r.start()
			first := event("{}")
			first.SentAt = time.Now()
			r.a.put("topic", first)
			r.settle()
			r.only(r.a, "subscriber")
			next := r.only(r.b, "subscriber")
			renew(&next)
			r.b.put("topic", next)
			r.settle()
			if crossed := len(r.a.messages("subscriber")); crossed != 1 {
				t.Errorf("an event with a new %s crossed %d times", name, crossed)
			}
		})
	}
}

func TestAFullSubscriberParksNothingAndGivesTheOthersFewCopies(t *testing.T) {
	withRig(t, func(r *rig) {
		r.addTopic()
		r.b.onStored = func() error { return connectors.Mark(connectors.ErrPartial, "a subscriber is full") }
		r.start()
		for _, body := range numbers(1, 1000) {
			r.a.put("topic", event(body))
		}
		r.pass(10 * time.Minute)
		if s := r.pipe("events", "a"); s.State != bridge.Waiting || s.Parked > 0 {
			t.Errorf("the pipe is %s, and has parked %d", s.State, s.Parked)
		}
		r.b.do(func() { r.b.onStored = nil })
		r.pass(6 * time.Minute)
		got := bodies(r.b.messages("subscriber"))
		if copies := len(got) - 1000; copies > 10 || !slices.Equal(firstArrivals(got), numbers(1, 1000)) {
			t.Errorf("the healthy subscriber got %d events", len(got))
		}
	})
}

func TestHeadersCopiedOntoNewMessagesMakeNoLoop(t *testing.T) {
	withRig(t, func(r *rig) {
		r.start()
		var m message.Message
		for n := range 100 {
			m.ID = strconv.Itoa(n)
			r.a.put("orders", m)
			r.pass(time.Millisecond)
			m = r.only(r.b, "orders")
		}
	})
}

func TestPartitionsFlowIndependently(t *testing.T) {
	withRig(t, func(r *rig) {
		r.a.queues["orders"].partitions = []string{"p0", "p1"}
		r.a.queues["p0"], r.a.queues["p1"], r.a.queues["p2"] = &queue{}, &queue{}, &queue{}
		r.b.onSend = func(out connectors.Outgoing) error {
			if string(out.Message.Body) == "stuck" {
				return connectors.ErrFull
			}
			return nil
		}
		r.a.put("p0", text("stuck"), text("behind"))
		r.a.put("p1", numbered(1, 50)...)
		r.a.put("p2", text("late"))
		r.start()
		r.settle()
		r.wantBodies(r.b, "orders", numbers(1, 50)...)
		r.wantState(bridge.Waiting, "partition p0")

		r.a.do(func() { r.a.queues["orders"].partitions = []string{"p0", "p1", "p2"} })
		r.pass(11 * time.Second)
		r.b.do(func() { r.b.onSend = nil })
		r.pass(11 * time.Second)
		r.wantBodies(r.b, "orders", append(numbers(1, 50), "late", "stuck", "behind")...)
		r.wantCounts(bridge.Counts{Taken: 53, Delivered: 53})
		r.wantState(bridge.Running, "")
	})
}

func TestAQueueWhosePartitionsRunElsewhereStandsBy(t *testing.T) {
	withRig(t, func(r *rig) {
		r.a.queues["orders"].partitions = []string{"p0", "p1"}
		r.a.queues["p0"], r.a.queues["p1"] = &queue{}, &queue{}
		r.services.Leases = make(turns)
		r.start()
		r.settle()
		r.wantState(bridge.Standby, "owned by two")
	})
}

func TestCountsOutlastAReloadAndAPartitionThatIsGone(t *testing.T) {
	withRig(t, func(r *rig) {
		r.a.queues["orders"].partitions = []string{"p0", "p1"}
		r.a.queues["p0"], r.a.queues["p1"] = &queue{}, &queue{}
		r.a.put("p0", text("1"))
		r.a.put("p1", text("2"))
		r.start()
		r.settle()
		r.orders.Revision = "2"
		r.must(r.Update(r.Context(), r.configure()))
		r.a.put("p1", text("3"))
		r.settle()
		r.wantCounts(bridge.Counts{Taken: 3, Delivered: 3})

		r.a.do(func() {
			r.a.queues["orders"].partitions = []string{"p0"}
			delete(r.a.queues, "p1")
		})
		r.SetPaused(r.Context(), []string{"orders"})
		r.SetPaused(r.Context(), nil)
		r.pass(time.Minute)
		r.wantState(bridge.Running, "")
		r.wantCounts(bridge.Counts{Taken: 3, Delivered: 3})
	})
}
