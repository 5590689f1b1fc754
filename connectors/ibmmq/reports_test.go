package ibmmq

import (
	"errors"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/testing/mqsim"
	"github.com/qbridge/qbridge/internal/wire/mqmd"
	"github.com/qbridge/qbridge/message"
)

func TestBridgeOwesOnlyTheReportsThatMQDoesNotIssue(t *testing.T) {
	r := newRig(t, mqsim.Options{})
	m := mqsim.Text("body")
	m.ReplyToQ, m.Report = "OUT", mqsim.ReportCOAWithData|mqsim.ReportCOD|mqsim.ReportExceptionInFull|mqsim.ReportExpiration
	want := connectors.Reports{To: "OUT", Failure: connectors.WithBody, Expiry: connectors.WithoutBody}
	r.Put("IN", m)
	if got := r.take(r.standIn("IN")).Reports; *got != want || r.Depth("OUT") != 2 {
		t.Errorf("from a local queue: %+v, after %d reports by MQ", got, r.Depth("OUT"))
	}
	want.Arrival, want.Received = connectors.WithBodyStart, connectors.WithoutBody
	r.Put("FAR.ORDERS", m)
	if got := r.take(r.transmissionQueue()).Reports; *got != want || r.Depth("OUT") != 2 {
		t.Errorf("from a transmission queue: %+v, after %d reports by MQ", got, r.Depth("OUT"))
	}
}

func TestAnswerFollowsThePassOptions(t *testing.T) {
	r := newRig(t, mqsim.Options{})
	reply := message.Fields{{Name: mqmd.FieldMsgType, Value: message.Int32(mqmd.TypeReply)}, {Name: fieldReplyPersistent, Value: message.Bool(true)}}
	for report, want := range map[int32]connectors.Answer{
		0: {CorrelationID: "m", Native: reply},
		mqsim.ReportPassCorrelID | mqsim.ReportPassMsgID: {CorrelationID: "c", ID: "m", Native: reply},
	} {
		m := mqsim.Text("body")
		m.MsgID, m.CorrelID, m.ReplyToQ, m.Report = mqmd.MsgID("m"), mqmd.CorrelID("c"), "OUT", report
		r.Put("IN", m)
		if diff := cmp.Diff(&want, r.take(r.standIn("IN")).Answer); diff != "" {
			t.Error(diff)
		}
	}
}

func TestSinkAsksOnlyForTheReportsItIsTold(t *testing.T) {
	r := newRig(t, mqsim.Options{})
	m := withProperties(message.Properties{ID: "token"})
	m.Native.Add(mqmd.FieldReport, message.Int32(mqsim.ReportCOA|mqsim.ReportException))
	reports := &connectors.Reports{To: "IN", Received: connectors.WithBody}
	must(t, r.send(connectors.Outgoing{To: r.home(address{Queue: "OUT"}), Message: m, Reports: reports})[0])
	if early := r.Depth("IN"); r.Get("OUT").MsgType != mqmd.TypeDatagram || early != 0 {
		t.Errorf("not a datagram, or %d reports came before it was read", early)
	}
	report := r.take(r.standIn("IN")).Message
	if report.Headers.Text(message.HeaderFeedback) != message.FeedbackReceived || report.CorrelationID != "token" || string(report.Body) != "body" {
		t.Errorf("%+v", report)
	}
}

func TestFeedbackCrossesBothWays(t *testing.T) {
	r := newRig(t, mqsim.Options{})
	for _, c := range []struct {
		feedback, reason string
		code             int32
		rfh2             bool
	}{
		{"arrival", "", 259, false}, {"received", "", 260, false}, {"expiry", "too late", 258, false}, {"276", "", 276, false},
		{"failure", "no tenant", 65536, false}, {"failure", "MQPUT: MQRC_MSG_TOO_BIG_FOR_Q (2030)", 2030, false},
		{"another system's", "", 65536, true},
	} {
		m := withHeader(message.HeaderFeedback, message.String(c.feedback))
		m.Headers.Add(message.HeaderReason, message.String(c.reason))
		must(t, r.send(connectors.Outgoing{To: r.standIn("IN"), Message: m, ReportOf: withProperties(message.Properties{Label: "Order"})})[0])
		if got := r.Browse("IN")[0]; got.MsgType != mqmd.TypeReport || got.Feedback != c.code || len(got.Folders) > 0 != c.rfh2 || got.ApplIdentityData != "Order" {
			t.Errorf("%s: %+v", c.feedback, got)
		}
		if back := r.take(r.standIn("IN")).Message.Headers.Text(message.HeaderFeedback); back != c.feedback {
			t.Errorf("%s came back as %s", c.feedback, back)
		}
	}
}

func TestRepliesMakeDoAndBlockNothing(t *testing.T) {
	r := newRig(t, mqsim.Options{})
	temporary := r.Temporary()
	r.Deny(temporary, mqsim.AuthoritySetID)
	var batch []connectors.Outgoing
	for _, replyTo := range []string{"AMQ.GONE", "qbridge.state", temporary + "@QM1"} {
		to, err := connectors.ReplyAddress(r.settings, replyTo)
		must(t, err)
		batch = append(batch, connectors.Outgoing{To: to, Message: withProperties(message.Properties{Persistent: true})})
	}
	results := r.send(batch...)
	if !errors.Is(results[0], connectors.ErrNoQueue) || !errors.Is(results[1], connectors.ErrRejected) || results[2] != nil ||
		r.Depth(temporary) != 1 || !batch[0].To.Traits().Temporary {
		t.Error(results)
	}
	for _, bad := range []string{"SYSTEM.ADMIN.COMMAND.QUEUE", "amq.rabbitmq.reply-to", ""} {
		if _, err := connectors.ReplyAddress(r.settings, bad); err == nil {
			t.Errorf("%q is taken for a reply address", bad)
		}
	}
}
