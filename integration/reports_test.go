//go:build !noibmmq

package integration

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/qbridge/qbridge/internal/testing/mqsim"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
	"github.com/qbridge/qbridge/internal/wire/mqmd"
)

var allReports = []string{"arrival", "failure", "expiry", "received"}

// nativeFeedback is an MQ Feedback code, an MSMQ acknowledgment class, or the value of Qbridge-Feedback.
func nativeFeedback(kind, report string) string {
	codes, native := map[string]map[string]string{
		"ibmmq": {"arrival": "259", "received": "260", "expiry": "258", "failure": "65536"},
		"msmq":  {"arrival": "0x2", "received": "0x4000", "expiry": "0xc002", "failure": "0x8001"},
	}[kind]
	if native {
		return codes[report]
	}
	return report
}

// reportee is a sender that asks for reports.
type reportee struct {
	mailbox
	kind        string
	application native
}

func (e *estate) newReportee(t *testing.T, kind string) reportee {
	return reportee{e.mailbox(t, kind), kind, e.near[kind]}
}

func (r reportee) send(t *testing.T, queue string, n note) note {
	n.id, n.correlation, n.replyTo = "m1", "c1", r.address
	return r.application.send(t, queue, n)
}

// want demands that these come next, in any order: they cross by different pipes. A "reply" is no report.
func (r reportee) want(t *testing.T, sent note, reports ...string) {
	t.Helper()
	var got, want []string
	for _, report := range reports {
		if report == "reply" {
			want = append(want, "reply")
		} else {
			want = append(want, fmt.Sprintf("%s for %q", nativeFeedback(r.kind, report), sent.id))
		}
		if n := r.next(t); n.feedback == "" {
			got = append(got, "reply")
		} else {
			got = append(got, fmt.Sprintf("%s for %q", n.feedback, n.correlation))
		}
	}
	slices.Sort(got)
	slices.Sort(want)
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}

func TestReports(t *testing.T) {
	t.Parallel()
	e := newEstate(t, `
  local: {home: far-ibmmq, foreign_in: [near-ibmmq]}
  narrow: {home: far-nats, foreign_in: [near-rabbitmq]}
`)
	nativeAs[mqNative](e.near["ibmmq"]).qm.Define("local")
	e.homes["local"] = e.far["ibmmq"].durable(t, "local")
	_, err := nativeAs[natsNative](e.far["nats"]).js.CreateStream(t.Context(),
		jetstream.StreamConfig{Name: "narrow", Subjects: []string{"narrow"}, MaxMsgs: 1, Discard: jetstream.DiscardNew})
	noError(t, err)
	e.launch()

	t.Run("arrival and receipt for every sender and home", e.arrivalAndReceipt)
	t.Run("failure and expiry for every sender", e.failureAndExpiry)
	t.Run("arrival waits for the home", e.arrivalWaitsForTheHome)
	t.Run("a local MQ stand-in reports for itself", e.localStandInReports)
	t.Run("expiry at the home", e.expiryAtTheHome)
	t.Run("MQ reports with data", e.reportsWithData)
	t.Run("Qbridge-Report-To", e.reportsToAnotherQueue)
	t.Run("a report causes no other", e.reportsCauseNone)
	t.Run("an unknown feedback code", e.unknownFeedback)
	t.Run("a stream confirms its reports", e.streamConfirmsReports)
}

func responderOn(kind string) responderStyle {
	return responderStyles[slices.IndexFunc(responderStyles, func(r responderStyle) bool { return r.kind == kind })]
}

// Any report that the home made too many would come before its reply, and any of the bridge's before the next message's.
func (e *estate) arrivalAndReceipt(t *testing.T) {
	for _, from := range estateKinds {
		sender := e.newReportee(t, from)
		for _, home := range estateKinds {
			t.Run(from+" to "+home, func(t *testing.T) {
				sent := sender.send(t, "on."+home, note{reports: allReports})
				if home != "core" { // which confirms nothing
					sender.want(t, sent, "arrival")
				}
				request := e.homes[home].next(t)
				if asked := request.headers["Qbridge-Report"]; asked != "" {
					t.Errorf("the consumer's copy still asks for %s", asked)
				}
				responderOn(home).answer(t, e, request, "answer")
				if home == "ibmmq" || home == "msmq" {
					sender.want(t, sent, "received", "reply")
				} else {
					sender.want(t, sent, "reply")
				}
				sender.want(t, sender.send(t, "on."+home, note{label: "refuse", reports: allReports}), "failure")
			})
		}
	}
}

func (e *estate) failureAndExpiry(t *testing.T) {
	for _, kind := range estateKinds {
		t.Run(kind, func(t *testing.T) {
			sender := e.newReportee(t, kind)
			sender.want(t, sender.send(t, "on.rabbitmq", note{label: "late", reports: allReports}), "expiry")

			sender.send(t, "on.rabbitmq", note{label: "late", reports: []string{"arrival"}})
			sender.send(t, "on.rabbitmq", note{label: "refuse", reports: []string{"arrival"}})
			sender.send(t, "on.rabbitmq", note{reports: []string{"failure", "expiry"}})
			e.homes["rabbitmq"].next(t)

			sent := sender.send(t, "on.rabbitmq", note{label: "refuse", reports: []string{"failure"}, body: "order"})
			got := sender.next(t)
			if got.feedback != nativeFeedback(kind, "failure") || got.correlation != sent.id || got.body != "" {
				t.Errorf("after three messages that called for no report, got %+v", got)
			}
			if kind != "ibmmq" && kind != "msmq" && !strings.Contains(got.headers["Qbridge-Reason"], "refused by a rule") {
				t.Errorf("the report gives no reason: %v", got.headers)
			}
		})
	}
}

func (e *estate) arrivalWaitsForTheHome(t *testing.T) {
	sender := e.newReportee(t, "rabbitmq")
	sender.want(t, sender.send(t, "narrow", note{reports: allReports}), "arrival")
	sent := sender.send(t, "narrow", note{reports: allReports})
	e.awaitState("narrow", "waiting", "full")
	e.near["rabbitmq"].send(t, sender.address, note{body: "nothing came before this"})
	sender.want(t, sent, "reply")

	stream, err := nativeAs[natsNative](e.far["nats"]).js.Stream(t.Context(), "narrow")
	noError(t, err)
	noError(t, stream.Purge(t.Context()))
	sender.want(t, sent, "arrival")
}

func (e *estate) localStandInReports(t *testing.T) {
	sender := e.newReportee(t, "ibmmq")
	sent := sender.send(t, "local", note{reports: allReports})
	sender.want(t, sent, "arrival", "received")
	e.homes["local"].next(t).respond("answer")
	sender.want(t, sent, "reply")
}

// If the machine is slow the bridge finds the message expired, and the sender must see no difference.
func (e *estate) expiryAtTheHome(t *testing.T) {
	qm := nativeAs[mqNative](e.far["ibmmq"]).qm
	senders, sent := map[string]reportee{}, note{}
	deadline := time.Now().Add(time.Second)
	for _, home := range []string{"ibmmq", "msmq"} {
		senders[home] = e.newReportee(t, "nats")
		sent = senders[home].send(t, "on."+home, note{
			reports: []string{"expiry", "received"}, headers: map[string]string{"Expires-At": deadline.Format(time.RFC3339Nano)},
		})
	}
	senders["msmq"].want(t, sent, "expiry")
	e.awaitPipe("on.ibmmq", func(p pipeStatus) bool { return p.From == "near-nats" && p.InFlight == 0 })
	testbroker.Eventually(t, func() error { // MQ notices expiry only when it looks at a message
		if len(qm.Browse("on.ibmmq")) > 0 {
			return errors.New("the message has not expired")
		}
		return nil
	})
	senders["ibmmq"].want(t, sent, "expiry")
	for home, sender := range senders {
		sender.send(t, "on."+home, note{})
		e.homes[home].next(t).respond("answer")
		sender.want(t, sent, "reply")
	}
}

func (e *estate) reportsWithData(t *testing.T) {
	sender, body := e.newReportee(t, "ibmmq"), strings.Repeat("0123456789", 20)
	const withData, withFullData = 3, 7
	for _, c := range []struct {
		label   string
		options int32
		want    string
	}{
		{"", mqsim.ReportCOA * withFullData, body},
		{"refuse", mqsim.ReportException * withData, body[:100]},
		{"refuse", mqsim.ReportException * withFullData, body},
		{"late", mqsim.ReportExpiration * withData, body[:100]},
		{"late", mqsim.ReportExpiration, ""},
	} {
		sent := sender.send(t, "on.rabbitmq", note{label: c.label, body: body, mqOptions: c.options | mqsim.ReportPassCorrelID})
		if got := sender.next(t); got.body != c.want || got.correlation != sent.correlation {
			t.Errorf("Report %#x: got %+v", c.options, got)
		}
	}
	e.homes["rabbitmq"].next(t)
}

func (e *estate) reportsToAnotherQueue(t *testing.T) {
	for _, kind := range []string{"rabbitmq", "nats", "amqp1"} {
		sender, auditor := e.newReportee(t, kind), e.newReportee(t, kind)
		asks := note{id: "m1", reports: allReports, headers: map[string]string{"Qbridge-Report-To": auditor.address}}
		sent := sender.send(t, "on.ibmmq", asks)
		e.homes["ibmmq"].next(t).respond("answer")
		auditor.want(t, sent, "arrival", "received")
		sender.want(t, sent, "reply")

		sent = e.near[kind].send(t, "on.msmq", asks) // with no reply address
		if got := e.homes["msmq"].next(t); got.replyTo != "" {
			t.Errorf("%s: the consumer is asked to answer to %s", kind, got.replyTo)
		}
		auditor.want(t, sent, "arrival", "received")
	}
}

func (e *estate) reportsCauseNone(t *testing.T) {
	for _, kind := range []string{"rabbitmq", "nats", "amqp1"} {
		sender := e.newReportee(t, kind)
		for _, label := range []string{"refuse", "late", ""} {
			sender.send(t, "on.rabbitmq", note{label: label, reports: allReports, headers: map[string]string{"Qbridge-Feedback": "failure"}})
		}
		e.homes["rabbitmq"].next(t)
		sender.want(t, sender.send(t, "on.rabbitmq", note{reports: allReports, label: "late"}), "expiry")
	}

	sender, qm := e.newReportee(t, "ibmmq"), nativeAs[mqNative](e.near["ibmmq"]).qm
	report := mqsim.Text("")
	report.MsgType, report.Feedback, report.Report = mqmd.TypeReport, mqsim.FeedbackCOA, mqsim.ReportCOA
	report.ReplyToQ, report.ReplyToQMgr = mqmd.SplitName(sender.address)
	qm.Put("on.rabbitmq", report)
	e.homes["rabbitmq"].next(t)
	sender.want(t, sender.send(t, "on.rabbitmq", note{reports: allReports, label: "late"}), "expiry")

	// A report that goes to a stand-in crosses in its turn, and there the chain ends.
	wantFates := e.watchFates(t, "near-rabbitmq", "stand-in")
	e.near["rabbitmq"].send(t, "on.rabbitmq", note{replyTo: "on.rabbitmq", reports: allReports})
	if first, second := e.homes["rabbitmq"].next(t), e.homes["rabbitmq"].next(t); first.feedback != "" || second.feedback != "arrival" {
		t.Errorf("got %+v and %+v", first, second)
	}
	e.near["rabbitmq"].send(t, "on.rabbitmq", note{body: "last"})
	if got := e.homes["rabbitmq"].next(t); got.body != "last" {
		t.Errorf("got %+v", got)
	}
	wantFates(fates{Delivered: 3})
}

func (e *estate) unknownFeedback(t *testing.T) {
	qm := nativeAs[mqNative](e.far["ibmmq"]).qm
	for _, kind := range estateKinds {
		sender := e.newReportee(t, kind)
		sent := sender.send(t, "on.ibmmq", note{})
		request := e.homes["ibmmq"].next(t)
		report := mqsim.Text("by the application")
		report.MsgType, report.Feedback, report.CorrelID = mqmd.TypeReport, 777777, mqmd.ID([]byte(request.id))
		qm.Put(request.replyTo, report)

		want := "777777"
		if kind == "msmq" {
			want = "" // it has no class for that, so the code is in the extension
		}
		if got := sender.next(t); got.feedback != want || got.correlation != sent.id || got.body != "by the application" {
			t.Errorf("%s: got %+v", kind, got)
		}
		request.respond("answer")
		sender.want(t, sent, "reply")
	}
}

// Only a sender that waits for the stream's answer can know that it refused a report.
func (e *estate) streamConfirmsReports(t *testing.T) {
	js := nativeAs[natsNative](e.near["nats"]).js
	_, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "audit", Subjects: []string{"audit"}, MaxMsgs: 1, Discard: jetstream.DiscardNew})
	noError(t, err)
	wantFates := e.watchFates(t, "near-nats", "stand-in")
	for _, id := range []string{"fits", "does not fit"} {
		e.near["nats"].send(t, "on.rabbitmq", note{id: id, reports: allReports, headers: map[string]string{"Qbridge-Report-To": "audit"}})
		e.homes["rabbitmq"].next(t)
	}
	wantFates(fates{Delivered: 2, Unanswerable: 1})
	if got := storedOn(t, js, "audit", 1)[0].Header.Get("Correlation-Id"); got != "fits" {
		t.Errorf("the stream holds the report for %q", got)
	}
	dead := storedOn(t, js, "qbridge.dead", 1)
	if h := dead[len(dead)-1].Header; h.Get("Correlation-Id") != "does not fit" || !strings.Contains(h.Get("Qbridge-Dead-Reason"), "full") {
		t.Errorf("the last dead letter has %v", h)
	}
}
