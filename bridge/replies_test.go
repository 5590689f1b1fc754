package bridge_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/message"
)

const repliesQueue = "qbridge.replies.one"

func request(id, correlationID, replyTo string) message.Message {
	m := text("question")
	m.ID, m.CorrelationID, m.ReplyTo = id, correlationID, replyTo
	return m
}

// ask returns the request as the responder gets it.
func (r *rig) ask(m message.Message) message.Message {
	r.Helper()
	r.a.put("orders", m)
	r.settle()
	return r.only(r.b, "orders")
}

func (r *rig) answer(to, correlationID string) {
	reply := text("answer")
	reply.CorrelationID = correlationID
	r.b.put(to, reply)
	r.settle()
}

func TestACallerGetsTheCorrelationIDThatItExpects(t *testing.T) {
	echo := func(m message.Message) string { return m.CorrelationID }
	byID := func(m message.Message) string { return m.ID }
	for _, c := range []struct {
		id, correlationID string
		respond           func(message.Message) string
		repliesByID       bool
		onlyInAddress     bool
		want              string
	}{
		{id: "i", correlationID: "c", respond: echo, want: "c"},
		{id: "i", correlationID: "c", respond: byID, want: "i"},
		{id: "i", correlationID: "c", respond: byID, repliesByID: true, want: "c"},
		{id: "i", respond: echo, want: "i"},
		{correlationID: "c", respond: byID, want: "c"},
		{id: "i", correlationID: "\x00\xff", respond: echo, want: "\x00\xff"},
		{id: "i", correlationID: "c", respond: func(message.Message) string { return "" }, onlyInAddress: true, want: "c"},
		{id: "i", correlationID: "c", respond: func(message.Message) string { return "own" }, onlyInAddress: true, want: "own"},
	} {
		for _, inAddress := range []bool{true, c.onlyInAddress} {
			withRig(t, func(r *rig) {
				r.a.queues["me"], r.b.tokenInAddress = &queue{}, inAddress
				r.setTraits("b", connectors.Traits{RepliesByID: c.repliesByID})
				r.start()
				asked := r.ask(request(c.id, c.correlationID, "me"))
				r.start()
				for range 2 {
					r.answer(asked.ReplyTo, c.respond(asked))
					if got := r.only(r.a, "me").CorrelationID; got != c.want {
						t.Errorf("%+v, token in address %v: got %q", c, inAddress, got)
					}
				}
			})
		}
	}
}

func TestAReplyWithAReplyAddressKeepsItsCorrelationID(t *testing.T) {
	withRig(t, func(r *rig) {
		r.a.queues["me"], r.b.queues["responder"] = &queue{}, &queue{}
		r.start()
		asked := r.ask(request("i", "c", "me"))
		r.b.put(asked.ReplyTo, request("r", asked.CorrelationID, "responder"))
		r.settle()
		reply := r.only(r.a, "me")
		if reply.CorrelationID != "c" {
			t.Errorf("the caller got the correlation id %q", reply.CorrelationID)
		}
		r.a.put(reply.ReplyTo, request("", reply.ID, ""))
		r.settle()
		if got := r.only(r.b, "responder").CorrelationID; got != "r" {
			t.Errorf("the responder got the correlation id %q", got)
		}
	})
}

func TestAnAlteredOrExpiredReturnAddressReachesNothing(t *testing.T) {
	withRig(t, func(r *rig) {
		r.a.queues["me"], r.orders.ReplyTTL = &queue{}, time.Hour
		r.start()
		token := r.ask(request("", "c", "me")).CorrelationID
		for i := range token {
			altered := []byte(token)
			if altered[i] = '1'; token[i] == '1' {
				altered[i] = '2'
			}
			r.answer(repliesQueue, string(altered))
		}
		r.pass(time.Hour)
		r.answer(repliesQueue, token)
		r.wantBodies(r.a, "me")
		if parked := len(r.deadLetters()); parked != len(token)+1 {
			t.Errorf("%d were parked, want %d", parked, len(token)+1)
		}
	})
}

// askByUUID returns the request as a responder on Artemis gets it.
func (r *rig) askByUUID(m message.Message) message.Message {
	r.Helper()
	asked := r.ask(m)
	if asked.ID = r.b.queues["orders"].last.TokenAsUUID; len(asked.ID) != 36 {
		r.Fatalf("the token's UUID is %q", asked.ID)
	}
	return asked
}

func TestATokenAsAUUIDFindsItsCaller(t *testing.T) {
	withRig(t, func(r *rig) {
		r.a.queues["me"], r.a.queues["back"], r.b.uuids = &queue{}, &queue{}, true
		r.addQueue("back", "a", "b")
		r.start()
		sent := request("i", "c", "me")
		asked := r.askByUUID(sent)
		r.start()
		for returned, want := range map[string]string{asked.ID: "i", asked.CorrelationID: "c"} {
			r.answer(asked.ReplyTo, returned)
			if got := r.only(r.a, "me").CorrelationID; got != want {
				t.Errorf("for %s the caller got %q, want %q", returned, got, want)
			}
		}
		for _, asked.CorrelationID = range []string{asked.CorrelationID, ""} {
			r.b.put("back", asked)
			r.settle()
			if got := r.only(r.a, "back"); got.ID != sent.ID || got.ReplyTo != sent.ReplyTo {
				t.Errorf("the request came back as %+v", got.Properties)
			}
		}
	})
}

func TestAnAlteredMisplacedOrExpiredUUIDReachesNothing(t *testing.T) {
	withRig(t, func(r *rig) {
		r.a.queues["me"], r.orders.ReplyTTL, r.b.uuids = &queue{}, time.Hour, true
		r.start()
		id := r.askByUUID(request("i", "c", "me")).ID
		for i := range id {
			altered := []byte(id)
			if altered[i] = '1'; id[i] == '1' {
				altered[i] = '2'
			}
			r.answer(repliesQueue, string(altered))
		}
		r.b.do(func() { r.b.uuids = false })
		r.start()
		r.answer(repliesQueue, id)
		r.b.do(func() { r.b.uuids = true })
		r.start()
		r.pass(time.Hour)
		r.answer(repliesQueue, id)
		r.wantBodies(r.a, "me")
		if parked := len(r.deadLetters()); parked != len(id)+2 {
			t.Errorf("%d were parked, want %d", parked, len(id)+2)
		}
	})
}

func TestAReplyWhoseCallerHasGoneBlocksNothing(t *testing.T) {
	withRig(t, func(r *rig) {
		r.a.queues["me"] = &queue{}
		r.start()
		for _, replyTo := range []string{"tmp.gone", "durable", "me"} {
			r.answer(repliesQueue, r.ask(request("", "c", replyTo)).CorrelationID)
		}
		if got, want := r.pipe(repliesQueue, "b").Counts, (bridge.Counts{Taken: 3, Delivered: 1, Parked: 1, Dropped: 1}); got != want {
			t.Errorf("counts are %+v, want %+v", got, want)
		}
		r.a.do(func() { r.a.queues["durable"] = &queue{} })
		if failures := r.replayAll(); failures != nil || r.only(r.a, "durable").CorrelationID != "c" {
			t.Errorf("the replay of a reply: %v", failures)
		}
	})
}

func TestARequestGoesOnWithoutAnAddressThatCannotBeTranslated(t *testing.T) {
	withRig(t, func(r *rig) {
		r.start()
		for _, replyTo := range []string{"not a name", "qbridge.connector"} {
			if got := r.ask(request("i", "c", replyTo)); got.ReplyTo != "" || got.ID != "i" || got.CorrelationID != "c" {
				t.Errorf("for %q the responder got %+v", replyTo, got.Properties)
			}
		}
		if n := r.pipe("orders", "a").Unanswerable; n != 2 {
			t.Errorf("%d were counted, want 2", n)
		}
	})
}

func TestRepliesCanBeTurnedOff(t *testing.T) {
	withRig(t, func(r *rig) {
		r.orders.NoReplies = true
		r.start()
		sent := request("i", "c", "me")
		if got := r.ask(sent); got.Properties != sent.Properties || len(r.returns.records) > 0 {
			t.Errorf("the responder got %+v", got.Properties)
		}
	})
}

func TestARequestWaitsForTheStateStore(t *testing.T) {
	withRig(t, func(r *rig) {
		r.returns.fail(errors.New("the disk is full"))
		r.a.put("orders", request("", "c", "me"), text("behind"))
		r.start()
		r.settle()
		r.wantState(bridge.Waiting, "state store: keep a return address: the disk is full")
		r.returns.fail(nil)
		r.settle()
		r.wantBodies(r.b, "orders", "question", "behind")
	})
}

func TestARequestThatComesBackIsAsItWas(t *testing.T) {
	for _, inAddress := range []bool{false, true} {
		withRig(t, func(r *rig) {
			r.a.queues["back"], r.b.tokenInAddress = &queue{}, inAddress
			r.addQueue("back", "a", "b")
			r.start()
			sent := request("i", "c", "me")
			r.b.put("back", r.ask(sent))
			r.settle()
			if got := r.only(r.a, "back"); got.Properties != sent.Properties {
				t.Errorf("token in address %v: got %+v", inAddress, got.Properties)
			}
		})
	}
}

func TestReports(t *testing.T) {
	withRig(t, func(r *rig) {
		r.a.queues["me"], r.b.latency, r.b.onSend = &queue{}, time.Second, rejectBody(message.FeedbackFailure)
		r.start()
		for _, feedback := range []string{message.FeedbackArrival, message.FeedbackFailure, message.FeedbackExpiry} {
			m := text(feedback, message.HeaderReport, "Arrival, failure,expiry,unknown", message.HeaderReportTo, "me")
			if m.ID = "id of " + feedback; feedback == message.FeedbackExpiry {
				m.ExpiresAt = time.Now()
			}
			r.a.put("orders", m)
			r.settle()
			if got := r.only(r.a, "me"); got.Headers.Text(message.HeaderFeedback) != feedback || got.CorrelationID != m.ID {
				t.Errorf("%s: got %+v", feedback, got)
			}
		}
		if asked := r.only(r.b, "orders").Headers.Text(message.HeaderReport); asked != "" {
			t.Errorf("a second bridge would report again: %q", asked)
		}

		r.a.put("orders", text("", message.HeaderReport, "arrival", message.HeaderReportTo, "me"))
		r.pass(900 * time.Millisecond)
		r.wantBodies(r.a, "me") // the home has not confirmed yet
		r.settle()
		r.only(r.a, "me")

		r.a.put("orders",
			text("", message.HeaderReport, "arrival", message.HeaderReportTo, "me", message.HeaderFeedback, "65537"),
			text("", message.HeaderReport, "arrival", message.HeaderReportTo, "tmp.gone"))
		r.settle()
		r.wantBodies(r.a, "me") // a report causes none
		r.wantBodies(r.a, "orders")
	})
}

func TestReceiptIsReportedOnlyByAHomeThatCan(t *testing.T) {
	for _, can := range []bool{false, true} {
		t.Run(fmt.Sprint(can), func(t *testing.T) {
			withRig(t, func(r *rig) {
				r.a.queues["me"] = &queue{}
				r.setTraits("b", connectors.Traits{ReportsReceipt: can})
				r.start()
				m := text("", message.HeaderReport, "received", message.HeaderReportTo, "me")
				m.ID = "i"
				arrived := r.ask(m)
				r.wantBodies(r.a, "me")
				asked := r.b.queues["orders"].last.Reports
				if (asked != nil) != can {
					t.Fatalf("the home was asked for %+v", asked)
				}
				if can {
					report := text("", message.HeaderFeedback, message.FeedbackReceived)
					report.CorrelationID = arrived.ID
					r.b.put(asked.To, report)
					r.settle()
					if got := r.only(r.a, "me"); got.CorrelationID != "i" {
						t.Errorf("got %+v", got)
					}
				}
			})
		})
	}
}
