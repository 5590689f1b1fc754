//go:build !noibmmq

package integration

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/internal/testing/mqsim"
	"github.com/qbridge/qbridge/internal/testing/msmqpeer"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
	"github.com/qbridge/qbridge/internal/wire/mqmd"
)

// mqSite has the simulated queue manager "host", which reads XMITQ, and the NATS system "cloud". Its queues are
// defined by the MQSC that "provision" prints, so a stand-in is a remote queue unless the test makes it local.
type mqSite struct {
	*site
	qm *mqsim.QueueManager
	js jetstream.JetStream
}

func newMQSite(t *testing.T, options mqsim.Options, localStandIns []string, rest string, args ...any) *mqSite {
	t.Helper()
	qm, cloud := mqsim.Start(t, options), testbroker.StartNATS(t)
	_, js := cloud.Connect()
	s := &mqSite{qm: qm, js: js, site: newSite(t, "instance: web-0\nsystems:\n  host: %s\n  cloud: {kind: nats, url: %q}%s",
		qm.YAML("transmission_queue: XMITQ"), cloud.URL, fmt.Sprintf(rest, args...))}
	qm.Define(localStandIns...)
	qm.MQSC(s.mustRun("provision", "--dry-run").stdout)
	s.mustRun("provision")
	return s
}

func (s *mqSite) putNumbers(queue string, first, last int) {
	for n := first; n <= last; n++ {
		s.qm.Put(queue, mqsim.Text(strconv.Itoa(n)))
	}
}

// numbersOn waits until last has come to the queue, and leaves all there.
func (s *mqSite) numbersOn(queue string, last int) (numbers []int) {
	testbroker.Eventually(s.t, func() error {
		if depth := s.qm.Depth(queue); depth < last {
			return fmt.Errorf("%s holds %d messages", queue, depth)
		}
		numbers = nil
		for _, m := range s.qm.Browse(queue) {
			numbers = append(numbers, numberIn(s.t, m.Body))
		}
		if !slices.Contains(numbers, last) {
			return fmt.Errorf("%d has not come to %s", last, queue)
		}
		return nil
	})
	return numbers
}

func (s *mqSite) awaitEmpty(queues ...string) {
	s.t.Helper()
	testbroker.Eventually(s.t, func() error {
		for _, queue := range queues {
			if depth := s.qm.Depth(queue); depth > 0 {
				return fmt.Errorf("%s holds %d messages", queue, depth)
			}
		}
		return nil
	})
}

func mqInvoice() mqsim.Message {
	return mqsim.Message{Body: []byte{0xC1, 0xC2, 0xC3}, Descriptor: mqmd.Descriptor{
		MsgType: 70000, Expiry: mqmd.Unlimited, Feedback: 70001, Content: mqmd.Content{Encoding: 785, CCSID: 37, Format: "MQSTR"},
		Priority: 7, Persistence: 1, CorrelID: mqmd.ID{0, 0xFF, 0x80},
		UserIdentifier: "alice", AccountingToken: [32]byte{1, 31: 2}, ApplIdentityData: "Invoice 7",
		PutApplType: 2, PutApplName: "PAYROLL", PutDate: "20191017", PutTime: "16024736", ApplOriginData: "ORIG",
		Group: mqmd.Group{GroupID: mqmd.ID{9}, MsgSeqNumber: 2, MsgFlags: 8, OriginalLength: -1},
	}}
}

func TestIBMMQToRabbitMQAndNATSAndBack(t *testing.T) {
	t.Parallel()
	rabbit := testbroker.NewVHost(t)
	s := newMQSite(t, mqsim.Options{Mainframe: true}, []string{"TO.LEGACY", "TO.CLOUD"}, `
  legacy: {kind: rabbitmq, url: %q}
queues:
  to-legacy: {home: legacy, foreign_in: [host], addresses: {host: TO.LEGACY}}
  to-cloud: {home: cloud, foreign_in: [host], addresses: {host: TO.CLOUD}}
  back: {home: host, foreign_in: [legacy, cloud], trust_user: true, addresses: {host: {queue: BACK, context: all}}}
  plain: {home: host, foreign_in: [legacy]}
`, rabbit.URL)
	s.mustRun("check", "--connect")
	bridge := s.start()

	wantBack := func(via string, sent mqsim.Message) {
		t.Helper()
		if diff := cmp.Diff(sent, s.qm.Get("BACK")); diff != "" {
			t.Errorf("through %s: %s", via, diff)
		}
	}
	// The first is the local queue. The second is the same name on the remote queue manager that the bridge plays.
	for i, route := range []string{"", "@QBRIDGE"} {
		sent := s.qm.Put("TO.CLOUD"+route, mqInvoice())
		there := storedOn(t, s.js, "to-cloud", i+1)[i]
		if h := there.Header; h.Get("Label") != "Invoice 7" || h.Get("Content-Type") != "text/plain; charset=ibm037" ||
			h.Get("Correlation-Id") != "00ff80"+strings.Repeat("0", 42) || !bytes.Equal(there.Data, sent.Body) {
			t.Errorf("on NATS: %q with %v", there.Data, h)
		}
		_, err := s.js.PublishMsg(t.Context(), &nats.Msg{Subject: "back", Header: there.Header, Data: there.Data})
		noError(t, err)
		wantBack("NATS"+route, sent)

		sent = s.qm.Put("TO.LEGACY"+route, mqInvoice())
		d := rabbit.Take("to-legacy", 1)[0]
		if d.Type != "Invoice 7" || d.Priority != 7 || d.AppId != "PAYROLL" || d.Headers["User-Id"] != "alice" {
			t.Errorf("on RabbitMQ: %+v", d)
		}
		rabbit.Publish("back", amqp.Publishing{
			Headers: d.Headers, ContentType: d.ContentType, DeliveryMode: d.DeliveryMode, Priority: d.Priority, CorrelationId: d.CorrelationId,
			MessageId: d.MessageId, Timestamp: d.Timestamp, Type: "Paid", AppId: d.AppId, Body: d.Body,
		})
		// The label follows the application's change. A user in a header is never an identity.
		sent.ApplIdentityData, sent.UserIdentifier, sent.AccountingToken = "Paid", mqsim.User, [32]byte{}
		wantBack("RabbitMQ"+route, sent)
	}

	rabbit.Publish("plain", amqp.Publishing{Type: "Order", MessageId: "0f8fad5b-d9cb-469f-a165-70867728950e", Timestamp: time.Now(), Body: []byte("bare")})
	if got := s.qm.Get("plain"); got.ApplIdentityData != "Order" || got.UserIdentifier != mqsim.User || len(got.Folders) > 0 {
		t.Errorf("with the default context: %+v", got)
	}
	bridge.stop()
	s.awaitEmpty("XMITQ", "TO.LEGACY", "TO.CLOUD", "qbridge.dead")
}

func TestIBMMQGetsABareBodyFromMSMQ(t *testing.T) {
	t.Parallel()
	_, windows := msmqPeer(t)
	listen := testbroker.FreeAddr(t)
	s := newMQSite(t, mqsim.Options{}, nil, `
  windows: {kind: msmq, listen: %q, url: %q}
queues:
  orders: {home: host, foreign_in: [windows]}
`, listen, windows.URL())
	bridge := s.start()
	id := windows.Send(msmqpeer.Message{To: msmqpeer.QueueURL(listen, "orders"), Label: "Order", Durable: true, Body: []byte("bare")})
	if got := s.qm.Get("orders"); len(got.Folders) > 0 || string(got.Body) != "bare" || got.MsgID.String() != id.String() {
		t.Errorf("%+v", got)
	}
	bridge.stop()
}

const mqBothWays = `
queues:
  local: {home: cloud, foreign_in: [host]}
  remote: {home: cloud, foreign_in: [host]}
  into: {home: host, foreign_in: [cloud], delivery: exactly-once}
`

func (s *mqSite) sendBothWays(first, last int) {
	s.putNumbers("local", first, last)
	s.putNumbers("remote", first, last)
	sendNATSNumbers(s.t, s.js, "into", first, last)
}

func (s *mqSite) wantBothWays(last int) {
	s.t.Helper()
	wantNumbers(s.t, s.numbersOn("into", last), 1, last)
	s.awaitEmpty("local", "XMITQ")
	for _, subject := range []string{"local", "remote"} {
		wantNumbers(s.t, firstArrivals(storedNumbers(s.t, s.js, subject, last)), 1, last)
	}
}

func TestIBMMQLosesNothingWhenAnyCallFails(t *testing.T) {
	t.Parallel()
	const unexpectedError = 2195
	for name, fault := range map[string]mqsim.Fault{
		"it fails":           {Reason: unexpectedError},
		"it rolls back":      {Reason: mqsim.BackedOut},
		"its answer is lost": {Reason: mqsim.ConnectionBroken, Performed: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newMQSite(t, mqsim.Options{}, []string{"local"}, mqBothWays)
			bridge := s.start()
			const each = 5
			sent, unknown := 0, 0
			for _, fault.Call = range mqsim.Calls {
				// Traffic goes on until the call has been made. Some calls are made only on the way out of another failure.
				for fired := s.qm.Fail(fault); !mqFired(fired); sent += each {
					switch fault.Call {
					case "MQPUT1":
						unknown++
						s.qm.Put("UNKNOWN@QBRIDGE", mqsim.Text(strconv.Itoa(unknown)))
					case "MQINQ", "MQCLOSE":
						s.run("check", "--connect")
					case "MQCONNX", "MQDISC", "MQOPEN", "MQBACK":
						s.qm.Fail(mqsim.Fault{Call: "MQGET", Skip: 2, Reason: unexpectedError})
					}
					s.sendBothWays(sent+1, sent+each)
					s.wantBothWays(sent + each)
				}
			}
			bridge.stop()
			s.wantBothWays(sent)
			wantNumbers(t, firstArrivals(s.numbersOn("qbridge.dead", unknown)), 1, unknown)
		})
	}
}

func mqFired(fired <-chan struct{}) bool {
	select {
	case <-fired:
		return true
	default:
		return false
	}
}

func TestIBMMQThroughKills(t *testing.T) {
	t.Parallel()
	s := newMQSite(t, mqsim.Options{}, []string{"local"}, mqBothWays)
	const rounds, each = 4, 300
	bridge := s.start()
	for round := range rounds {
		resume := s.qm.Stall()
		s.sendBothWays(round*each+1, (round+1)*each)
		resume()
		// The kill comes in the middle of a backlog, at another place each time.
		bridge.await(func() error {
			if depth := s.qm.Depth("into"); depth <= round*each+round*each/rounds {
				return fmt.Errorf("%d have been put", depth)
			}
			return nil
		})
		bridge.kill()
		bridge.restart()
	}
	s.wantBothWays(rounds * each)
	bridge.stop()
	s.wantBothWays(rounds * each)
}

func TestIBMMQWaitsAndParks(t *testing.T) {
	t.Parallel()
	const queues = `
queues:
  into: {home: host, foreign_in: [cloud], addresses: {host: {context: identity}}}
  known: {home: cloud, foreign_in: [host]}
`
	s := newMQSite(t, mqsim.Options{}, nil, queues)
	s.qm.DefineQueue(mqsim.Queue{Name: "into", MaxDepth: 10, MaxLength: 1000})
	s.qm.Deny("into", mqsim.AuthoritySetID)
	s.run("check", "--connect").want(1, "MQRC_NOT_AUTHORIZED (2035)", "+setid")
	bridge := s.start()
	sendNATSNumbers(t, s.js, "into", 1, 15)
	_, err := s.js.Publish(t.Context(), "into", make([]byte, 1001))
	noError(t, err)
	sendNATSNumbers(t, s.js, "into", 16, 20)
	s.awaitState("into", "waiting", "+setid")
	s.qm.Deny("into", 0)
	s.awaitState("into", "waiting", "MQRC_Q_FULL (2053)")
	var numbers []int
	for range 20 {
		numbers = append(numbers, numberIn(t, s.qm.Get("into").Body))
	}
	wantNumbers(t, numbers, 1, 20)

	s.awaitRunning() // though "known" has no local queue
	s.qm.Put("later@QBRIDGE", mqInvoice())
	s.qm.Put("known", mqsim.Text("behind it"))
	storedOn(t, s.js, "known", 1)
	s.awaitEmpty("XMITQ")
	if parked := s.qm.Browse("qbridge.dead"); len(parked) != 1 || parked[0].DeadLetter.DestQName != "later" || parked[0].UserIdentifier != "alice" {
		t.Fatalf("on MQ's dead-letter queue: %+v", parked)
	}
	bridge.stop()
	s.mustRun("dead", "list").want(0, "later@QBRIDGE", "MQRC_MSG_TOO_BIG_FOR_Q (2030)")

	s.qm.Define("into", "later")
	s.configure("%s", strings.Replace(s.readFile("qbridge.yaml"), "queues:\n", "queues:\n  later: {home: cloud, foreign_in: [host]}\n", 1))
	s.mustRun("provision")
	s.mustRun("dead", "replay", "--all")
	if got := storedOn(t, s.js, "later", 1)[0]; got.Header.Get("Label") != "Invoice 7" || len(s.qm.Get("into").Body) != 1001 || s.qm.Depth("qbridge.dead") != 0 {
		t.Errorf("replayed with %v", got.Header)
	}
}

func TestIBMMQTextAndTime(t *testing.T) {
	t.Parallel()
	s := newMQSite(t, mqsim.Options{}, nil, `
queues:
  text: {home: cloud, foreign_in: [host], charset: utf-8}
  mainframe: {home: host, foreign_in: [cloud], charset: ibm037}
`)
	bridge := s.start()
	for i, c := range []struct {
		content    mqmd.Content
		body, want string
	}{
		{mqmd.Content{Encoding: 546, CCSID: 1208, Format: "MQSTR"}, "ё", "ё"},
		{mqmd.Content{Encoding: 546, CCSID: 819, Format: "MQSTR"}, "\xE9", "é"},
		{mqmd.Content{Encoding: 785, CCSID: 37, Format: "MQSTR"}, "\xC1\xC2\xC3", "ABC"},
		{mqmd.Content{Encoding: 546, CCSID: 1200, Format: "MQSTR"}, "\x51\x04", "ё"},
		{mqmd.Content{Encoding: 785, CCSID: 37}, "\xC1\x00\xFF", "\xC1\x00\xFF"},
	} {
		m := mqsim.Text(c.body)
		m.Content = c.content
		s.qm.Put("text", m)
		if got := storedOn(t, s.js, "text", i+1)[i]; string(got.Data) != c.want {
			t.Errorf("%v arrived as %q with %v", c.content, got.Data, got.Header)
		}
	}

	deadline := time.Now().Add(time.Hour)
	for _, body := range []string{"ё", "ABC"} {
		header := nats.Header{"Content-Type": {"text/plain; charset=utf-8"}, "Expires-At": {deadline.Format(time.RFC3339Nano)}}
		_, err := s.js.PublishMsg(t.Context(), &nats.Msg{Subject: "mainframe", Header: header, Data: []byte(body)})
		noError(t, err)
	}
	got := s.qm.Get("mainframe")
	left := time.Duration(got.Expiry) * 100 * time.Millisecond
	if string(got.Body) != "\xC1\xC2\xC3" || got.CCSID != 37 || got.Format != "MQSTR" || len(got.Folders) > 0 ||
		left > time.Hour || left < time.Until(deadline)-time.Second {
		t.Errorf("%+v", got)
	}
	s.awaitSettled("mainframe", 1, 1) // no "?" stands in for the letter that EBCDIC lacks
	bridge.stop()
}

func TestIBMMQRepliesAndReports(t *testing.T) {
	t.Parallel()
	rabbit := testbroker.NewVHost(t)
	s := newMQSite(t, mqsim.Options{}, []string{"ANSWERS"}, `
  legacy: {kind: rabbitmq, url: %q}
queues:
  service: {home: legacy, foreign_in: [host]}
  strict: {home: legacy, foreign_in: [host], mapping: strict}
  mqservice: {home: host, foreign_in: [legacy]}
mappings:
  strict: [{reject: no tenant, when: 'label == ""'}]
`, rabbit.URL)
	bridge := s.start()
	request := func(queue, replyTo string, report int32) mqsim.Message {
		m := mqsim.Text("question")
		m.MsgType, m.Report, m.CorrelID = mqmd.TypeRequest, report, mqmd.ID{0, 0xFF, 0x80}
		m.ReplyToQ, m.ReplyToQMgr = mqmd.SplitName(replyTo)
		return s.qm.Put(queue, m)
	}
	respond := func() {
		d := rabbit.Take("service", 1)[0]
		rabbit.Publish(d.ReplyTo, amqp.Publishing{CorrelationId: d.CorrelationId, DeliveryMode: amqp.Persistent, Body: []byte("answer")})
	}
	want := func(queue string, msgType, feedback int32, correlation mqmd.ID, body string) {
		t.Helper()
		got := s.qm.Get(queue)
		if got.MsgType != msgType || got.Feedback != feedback || got.CorrelID != correlation || string(got.Body) != body || len(got.Folders) > 0 {
			t.Errorf("want type %d, feedback %d and CorrelId %s, got %+v", msgType, feedback, correlation, got)
		}
	}

	gone := s.qm.Temporary()
	request("service", gone, 0)
	s.qm.Delete(gone)
	respond()
	temporary := s.qm.Temporary()
	sent := request("service", temporary, mqsim.ReportPassCorrelID)
	respond()
	want(temporary, mqmd.TypeReply, 0, sent.CorrelID, "answer")

	sent = request("service", "ANSWERS", mqsim.ReportCOAWithData)
	want("ANSWERS", mqmd.TypeReport, mqsim.FeedbackCOA, sent.MsgID, "question")
	respond()
	want("ANSWERS", mqmd.TypeReply, 0, sent.MsgID, "answer")
	sent = request("strict", "ANSWERS", mqsim.ReportCOA|mqsim.ReportException)
	want("ANSWERS", mqmd.TypeReport, 65536, sent.MsgID, "")

	jms := mqsim.Text("question")
	jms.Report, jms.CorrelID, jms.ReplyToQ, jms.Persistence = mqsim.ReportPassCorrelID, mqmd.JMSID("ORDER-17"), "ANSWERS", 0
	jms.Folders = []string{"<mcd><Msd>jms_text</Msd></mcd>", "<jms><Cid>ORDER-17</Cid></jms>"}
	s.qm.Put("service", jms)
	respond()
	if got := s.qm.Get("ANSWERS"); got.Persistence != 0 || !strings.Contains(strings.Join(got.Folders, ""), "<Cid>ORDER-17</Cid>") {
		t.Errorf("the reply to a JMS request that was not persistent: %+v", got)
	}

	s.qm.DefineQueue(mqsim.Queue{Name: "QM2", Transmission: true})
	sent = request("service", "THEIRS@QM2", 0)
	respond()
	if onward := s.qm.Get("QM2").Body; !bytes.HasPrefix(onward[8:], []byte("THEIRS ")) || mqmd.ID(onward[176:200]) != sent.MsgID {
		t.Errorf("the reply for another queue manager: %q", onward)
	}

	rabbit.Declare("callers", nil)
	rabbit.Publish("mqservice", amqp.Publishing{
		MessageId: "m1", CorrelationId: "c1", ReplyTo: "callers", Headers: amqp.Table{"Qbridge-Report": "received"}, Body: []byte("question"),
	})
	asked := s.qm.Get("mqservice")
	noError(t, s.qm.Reply(asked, "answer"))
	unheardOf := mqsim.Text("")
	unheardOf.MsgType, unheardOf.Feedback, unheardOf.CorrelID = mqmd.TypeReport, 777777, asked.MsgID
	s.qm.Put(asked.ReplyToQ, unheardOf)
	var got []string
	for _, d := range rabbit.Take("callers", 3) {
		got = append(got, fmt.Sprintf("%s %v %s", d.CorrelationId, d.Headers["Qbridge-Feedback"], d.Body))
	}
	if diff := cmp.Diff([]string{"m1 received ", "c1 <nil> answer", "m1 777777 "}, got); diff != "" {
		t.Error(diff)
	}
	bridge.stop()
	if parked := s.deadLetters(); len(parked) != 1 || !strings.Contains(parked[0].Reason, "no tenant") {
		t.Errorf("only the rejected request should be parked: %+v", parked)
	}
}

func TestIBMMQCommands(t *testing.T) {
	t.Parallel()
	s := newMQSite(t, mqsim.Options{}, nil, "\nqueues:\n  orders: {home: host, foreign_in: [cloud]}\n")
	s.runWithInput("hello", "send", "orders").want(0)
	s.mustRun("browse", "orders").want(0, "hello")
	if waiting := s.qm.Browse("orders"); len(waiting) != 1 || waiting[0].BackoutCount != 0 {
		t.Errorf("after browse: %+v", waiting)
	}
	s.mustRun("receive", "orders").want(0, "hello")
	s.awaitEmpty("orders")

	caller := s.background("request", "orders", "question")
	asked := s.qm.Get("orders")
	asked.Persistence = 0 // the caller's queue is temporary
	noError(t, s.qm.Reply(asked, "answer"))
	caller.wait().want(0, "answer")
	if _, err := s.qm.TryPut(asked.ReplyToQ, asked); err == nil {
		t.Error("the temporary queue outlives the command")
	}
}

func TestIBMMQWithoutItsLibraryStopsNoOtherPipe(t *testing.T) {
	t.Parallel()
	cloud, edge := testbroker.StartNATS(t), testbroker.StartNATS(t)
	_, cloudJS := cloud.Connect()
	_, edgeJS := edge.Connect()
	createStream(t, cloudJS, "orders", "orders", "payments")
	s := newSite(t, `
systems:
  host: {kind: ibmmq, queue_manager: QM1, bindings: true, library: absent/libmqm_r.so}
  cloud: {kind: nats, url: %q}
  edge: {kind: nats, url: %q}
queues:
  payments: {home: cloud, foreign_in: [host]}
  orders: {home: cloud, foreign_in: [edge]}
`, cloud.URL, edge.URL)
	s.mustRun("provision", "--dry-run").want(0, "DEFINE QLOCAL('payments')")
	bridge := s.start()
	s.awaitState("payments", "waiting", "install the IBM MQ client")
	s.awaitState("orders", "running", "")
	sendNATSNumbers(t, edgeJS, "orders", 1, 3)
	wantNumbers(t, storedNumbers(t, cloudJS, "orders", 3), 1, 3)
	bridge.stop()
}
