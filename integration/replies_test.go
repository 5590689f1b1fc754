//go:build !noibmmq

package integration

import (
	"fmt"
	"maps"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/qbridge/qbridge/internal/testing/mqsim"
	"github.com/qbridge/qbridge/internal/testing/msmqpeer"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

// callerStyle is one way to ask and to wait for the answer.
type callerStyle struct {
	kind, name string
	open       func(*testing.T, *estate) (native, mailbox) // nil: a durable queue
	mqOptions  int32
	temporary  bool
	spring     bool // its correlation id is part of its reply address
}

var callerStyles = []callerStyle{
	{kind: "rabbitmq", name: "named queue"},
	{kind: "rabbitmq", name: "exclusive queue", temporary: true, open: func(t *testing.T, e *estate) (native, mailbox) {
		return e.near["rabbitmq"], nativeAs[rabbitNative](e.near["rabbitmq"]).exclusive(t)
	}},
	{kind: "rabbitmq", name: "direct reply-to", temporary: true, open: func(t *testing.T, e *estate) (native, mailbox) {
		application := rabbitNative{e.vhosts["near-rabbitmq"].Channel()}
		return application, application.direct(t)
	}},
	{kind: "nats", name: "Reply-To in a stream"},
	{kind: "nats", name: "Reply-To an inbox", temporary: true, open: func(t *testing.T, e *estate) (native, mailbox) {
		return e.near["nats"], nativeAs[natsNative](e.near["nats"]).inbox(t)
	}},
	{kind: "core", name: "reply subject", temporary: true, open: func(t *testing.T, e *estate) (native, mailbox) {
		return e.near["core"], nativeAs[natsNative](e.near["core"]).inbox(t)
	}},
	{kind: "ibmmq", name: "ReplyToQ and ReplyToQMgr"},
	{kind: "ibmmq", name: "pass both ids", mqOptions: mqsim.ReportPassMsgID | mqsim.ReportPassCorrelID},
	{kind: "ibmmq", name: "dynamic queue", temporary: true, open: func(t *testing.T, e *estate) (native, mailbox) {
		return e.near["ibmmq"], nativeAs[mqNative](e.near["ibmmq"]).dynamic(t)
	}},
	{kind: "amqp1", name: "named queue"},
	{kind: "amqp1", name: "dynamic queue", temporary: true, open: func(t *testing.T, e *estate) (native, mailbox) {
		return e.near["amqp1"], nativeAs[amqp1Native](e.near["amqp1"]).dynamic(t)
	}},
	{kind: "msmq", name: "response queue"},
	{kind: "kafka", name: "Reply-To"},
	{kind: "kafka", name: "Spring's headers", spring: true, open: func(t *testing.T, e *estate) (native, mailbox) {
		application := kafkaNative{nativeAs[kafkaNative](e.near["kafka"]).Kafka, true}
		return application, application.durable(t, fmt.Sprint("answers", e.names.Add(1)))
	}},
}

// responderStyle is one way to answer.
type responderStyle struct {
	kind, name string
	gives      string // as the correlation id: the request's "id", its "correlation", "nothing", or what the "client" chooses
}

var responderStyles = []responderStyle{
	{"rabbitmq", "echoes correlation_id", "correlation"},
	{"rabbitmq", "returns message_id", "id"},
	{"nats", "echoes Correlation-Id", "correlation"},
	{"nats", "echoes nothing", "nothing"},
	{"core", "Respond", "client"},
	{"ibmmq", "follows Report", "client"},
	{"ibmmq", "echoes CorrelId", "correlation"},
	{"amqp1", "echoes correlation-id", "correlation"},
	{"amqp1", "returns message-id", "id"},
	{"msmq", "returns the id", "client"},
	{"msmq", "echoes the correlation", "correlation"},
	{"kafka", "echoes kafka_correlationId", "client"},
}

func (r responderStyle) answer(t *testing.T, e *estate, request note, body string) {
	if r.gives == "client" {
		request.respond(body)
		return
	}
	correlation := map[string]string{"id": request.id, "correlation": request.correlation}[r.gives]
	e.far[r.kind].send(t, request.replyTo, note{correlation: correlation, body: body, persistent: true})
}

// caller is an application that waits for answers.
type caller struct {
	callerStyle
	mailbox
	application native
}

func (e *estate) newCaller(t *testing.T, style callerStyle) caller {
	if style.open == nil {
		return caller{style, e.mailbox(t, style.kind), e.near[style.kind]}
	}
	application, box := style.open(t, e)
	return caller{style, box, application}
}

// ask sends a request. All callers use the same ids, which must confuse nobody.
func (c caller) ask(t *testing.T, queue, body string) note {
	return c.application.send(t, queue, note{id: "m1", correlation: "1", replyTo: c.address, body: body, mqOptions: c.mqOptions})
}

// want demands the next answer, with the ids that the caller would get from that responder on its own system.
func (c caller) want(t *testing.T, sent note, from responderStyle, body string) {
	t.Helper()
	want := sent.correlation
	if c.mqOptions&mqsim.ReportPassCorrelID == 0 && !c.spring && (c.kind == "ibmmq" || c.kind == "msmq" || from.gives == "id") {
		want = sent.id
	}
	got := c.next(t)
	if got.body != body || got.correlation != want || got.feedback != "" {
		t.Errorf("got %q with the correlation id %q and the feedback %q, want %q with %q", got.body, got.correlation, got.feedback, body, want)
	}
	if c.mqOptions&mqsim.ReportPassMsgID != 0 && got.id != sent.id {
		t.Errorf("the reply's MsgId is %x, want %x", got.id, sent.id)
	}
	if got.label != "" {
		t.Errorf("the reply has the label %q, so its request's mapping was applied", got.label)
	}
}

var echoingRabbit = responderStyles[0]

func TestReplies(t *testing.T) {
	t.Parallel()
	e := newEstate(t, `
  untranslated: {home: far-rabbitmq, foreign_in: [near-rabbitmq], replies: false}
  brief: {home: far-rabbitmq, foreign_in: [near-rabbitmq], reply_ttl: 1ns}
  commands: {home: far-nats, foreign_in: [near-rabbitmq, near-nats, near-ibmmq, near-amqp1, near-msmq, near-kafka]}
  ask.ibmmq: {home: far-ibmmq, foreign_in: [near-rabbitmq]}
  ask.amqp1: {home: far-amqp1, foreign_in: [near-rabbitmq]}
`, "kafka")
	nativeAs[mqNative](e.far["ibmmq"]).qm.Define("ask.ibmmq")
	e.vhosts["far-amqp1"].Declare("ask.amqp1", nil)
	for _, queue := range []string{"untranslated", "brief"} {
		e.homes[queue] = e.far["rabbitmq"].durable(t, queue)
		e.vhosts["near-rabbitmq"].Declare(queue, nil)
	}
	e.vhosts["near-amqp1"].Declare("commands", nil)
	nativeAs[mqNative](e.near["ibmmq"]).qm.Define("commands")
	_, err := nativeAs[natsNative](e.far["nats"]).js.CreateStream(t.Context(),
		jetstream.StreamConfig{Name: "commands", Subjects: []string{"commands"}, Retention: jetstream.WorkQueuePolicy})
	noError(t, err)
	e.launch()

	t.Run("every caller and responder", e.everyCallerAndResponder)
	t.Run("a plain Request", e.plainRequests)
	t.Run("a reply with a reply address of its own", e.repliesThatAskInTurn)
	t.Run("replies: false", e.untranslatedReplies)
	t.Run("reply_ttl", e.expiredReturnAddress)
	t.Run("an address that cannot be translated", e.untranslatableAddress)
	t.Run("the caller has gone", e.goneCallers)
	t.Run("forged and altered return addresses", e.forgedReturnAddresses)
	t.Run("a stream confirms its replies", e.streamConfirmsReplies)
	t.Run("request and receive --reply", e.requestCommand)
	t.Run("50 callers at once", e.concurrentCallers)
	t.Run("the bridge is down", e.repliesWhileDown)
}

func (e *estate) everyCallerAndResponder(t *testing.T) {
	for _, style := range callerStyles {
		c := e.newCaller(t, style)
		for _, r := range responderStyles {
			t.Run(fmt.Sprintf("%s %s/%s %s", c.kind, c.name, r.kind, r.name), func(t *testing.T) {
				sent := c.ask(t, "on."+r.kind, "question")
				request := e.homes[r.kind].next(t)
				if request.body != "question" || request.label != "mapped" {
					t.Fatalf("the request is %+v", request)
				}
				if asText := c.kind != "ibmmq" && c.kind != "msmq" && !c.spring; r.kind == "rabbitmq" && asText && (request.id != sent.id || request.correlation != sent.correlation) {
					t.Errorf("the responder sees the ids %q and %q", request.id, request.correlation)
				}
				for _, body := range []string{"first", "second"} {
					r.answer(t, e, request, body)
					c.want(t, sent, r, body)
				}
			})
		}
	}
}

// A request into a stream must get the service's answer, never the stream's acknowledgment.
func (e *estate) plainRequests(t *testing.T) {
	conn := nativeAs[natsNative](e.near["core"]).js.Conn()
	for _, r := range responderStyles {
		answers := make(chan string, 1)
		go func() {
			if answer, err := conn.Request("on."+r.kind, []byte("question"), testbroker.Patience); err != nil {
				answers <- err.Error()
			} else {
				answers <- string(answer.Data)
			}
		}()
		r.answer(t, e, e.homes[r.kind].next(t), r.name)
		if got := nextFrom(t, answers); got != r.name {
			t.Errorf("%s %s: got %q", r.kind, r.name, got)
		}
	}
}

// Some frameworks put a reply address on everything, replies included.
func (e *estate) repliesThatAskInTurn(t *testing.T) {
	responder := e.far["rabbitmq"]
	own := responder.durable(t, "responder")
	for _, style := range callerStyles {
		t.Run(style.kind+" "+style.name, func(t *testing.T) {
			c := e.newCaller(t, style)
			sent := c.ask(t, "on.rabbitmq", "question")
			request := e.homes["rabbitmq"].next(t)
			responder.send(t, request.replyTo, note{id: "r1", correlation: request.correlation, replyTo: own.address, body: "answer"})
			c.want(t, sent, echoingRabbit, "answer")
			if c.mqOptions != 0 || c.spring {
				return // the ids are the caller's, which leaves no room for a token
			}
			responder.send(t, request.replyTo, note{id: "r2", correlation: request.correlation, replyTo: own.address, body: "which?"})
			question := c.next(t)
			if c.kind == "kafka" {
				question.respond("that one")
			} else {
				c.application.send(t, question.replyTo, note{correlation: question.id, body: "that one"})
			}
			if got := own.next(t); got.body != "that one" {
				t.Errorf("the responder got %+v", got)
			}
		})
	}
}

func (e *estate) untranslatedReplies(t *testing.T) {
	sent := e.newCaller(t, callerStyles[0]).ask(t, "untranslated", "question")
	if got := e.homes["untranslated"].next(t); got.replyTo != sent.replyTo || got.id != sent.id || got.correlation != sent.correlation {
		t.Errorf("sent %+v, got %+v", sent, got)
	}
}

func (e *estate) expiredReturnAddress(t *testing.T) {
	c, wantFates := e.newCaller(t, callerStyles[0]), e.watchFates(t, "far-rabbitmq", "replies")
	c.ask(t, "brief", "question")
	echoingRabbit.answer(t, e, e.homes["brief"].next(t), "too late")
	e.wantAnswered(t, c, echoingRabbit)
	wantFates(fates{Delivered: 1, Parked: 1})
	if parked := e.vhosts["far-rabbitmq"].Take("qbridge.dead", 1)[0]; string(parked.Body) != "too late" ||
		!strings.Contains(fmt.Sprint(parked.Headers["Qbridge-Dead-Reason"]), "expired") {
		t.Errorf("parked %q with %v", parked.Body, parked.Headers)
	}
}

// wantAnswered shows that nothing is blocked, and that nothing else has come to the caller.
func (e *estate) wantAnswered(t *testing.T, c caller, r responderStyle) {
	t.Helper()
	sent := c.ask(t, "on."+r.kind, "anyone?")
	r.answer(t, e, e.homes[r.kind].next(t), "yes")
	c.want(t, sent, r, "yes")
}

func (e *estate) untranslatableAddress(t *testing.T) {
	for _, c := range []struct{ kind, replyTo string }{
		{"rabbitmq", "qbridge.dead"}, {"rabbitmq", "qbridge.connector"}, {"nats", "answers.*"}, {"msmq", "MSMQ:PUBLIC=7c9e6679-7425-40de-944b-e07fc1f90ae7"},
	} {
		wantFates := e.watchFates(t, "near-"+c.kind, "stand-in")
		e.near[c.kind].send(t, "on.rabbitmq", note{replyTo: c.replyTo, body: "question"})
		if got := e.homes["rabbitmq"].next(t); got.body != "question" || got.replyTo != "" {
			t.Errorf("%+v: got %+v", c, got)
		}
		wantFates(fates{Delivered: 1, Unanswerable: 1})
	}
}

func (e *estate) goneCallers(t *testing.T) {
	for _, style := range callerStyles {
		t.Run(style.kind+" "+style.name, func(t *testing.T) {
			c, wantFates := e.newCaller(t, style), e.watchFates(t, "far-rabbitmq", "replies")
			c.ask(t, "on.rabbitmq", "question")
			request := e.homes["rabbitmq"].next(t)
			c.remove()
			for _, persistent := range []bool{false, true} {
				e.far["rabbitmq"].send(t, request.replyTo, note{correlation: request.correlation, persistent: persistent})
			}
			e.wantAnswered(t, e.newCaller(t, style), echoingRabbit)
			if style.temporary {
				wantFates(fates{Delivered: 1, Dropped: 2})
			} else {
				wantFates(fates{Delivered: 1, Dropped: 1, Parked: 1})
			}
		})
	}
}

// altered changes the last byte of a token, and keeps hexadecimal text so.
func altered(token string) string {
	if strings.HasSuffix(token, "0") {
		return token[:len(token)-1] + "1"
	}
	return token[:len(token)-1] + "0"
}

func (e *estate) forgedReturnAddresses(t *testing.T) {
	victim := e.newCaller(t, callerStyles[0])
	steering := map[string]string{"Qbridge-Queue": "on.rabbitmq", "Qbridge-Report-To": victim.address, "Qbridge-Dead-To": victim.address}
	for _, kind := range e.kinds {
		t.Run(kind, func(t *testing.T) {
			c, wantFates := e.newCaller(t, callerStyles[0]), e.watchFates(t, "far-"+kind, "replies")
			sent := c.ask(t, "on."+kind, "question")
			request, responder := e.homes[kind].next(t), e.far[kind]
			forged := "1" + strings.Repeat("0", 11) + "01" + strings.Repeat("0", 34) // the first caller of the first record
			if base := len(request.replyTo) - len(forged); kind == "nats" || kind == "core" || kind == "msmq" {
				responder.send(t, altered(request.replyTo), note{correlation: request.correlation, body: "altered"})
				responder.send(t, request.replyTo[:base]+forged, note{correlation: request.correlation, body: "forged"})
			} else if kind == "rabbitmq" { // where an altered address is no queue, and only a forged x-death could claim it
				for _, queue := range []string{altered(request.replyTo), victim.address} {
					e.vhosts["far-rabbitmq"].Publish(repliesQueueOn(e.vhosts["far-rabbitmq"]), claimingToComeFrom(queue, forged))
				}
			} else if kind == "kafka" {
				for _, token := range []string{altered(request.headers["kafka_correlationId"]), forged} {
					responder.send(t, request.replyTo, note{headers: map[string]string{"kafka_correlationId": token}, body: "forged"})
				}
			} else {
				responder.send(t, request.replyTo, note{correlation: altered(request.correlation), body: "altered"})
				responder.send(t, request.replyTo, note{correlation: forged, id: victim.address, body: "forged"})
			}
			wantFates(fates{Parked: 2})

			reply := note{correlation: request.correlation, body: "genuine"}
			if kind != "ibmmq" { // whose properties cannot have such names
				reply.headers = maps.Clone(steering)
			}
			if kind == "kafka" {
				reply.headers["kafka_correlationId"] = request.headers["kafka_correlationId"]
			}
			responder.send(t, request.replyTo, reply)
			c.want(t, sent, echoingRabbit, "genuine")
			wantFates(fates{Delivered: 1})
		})
	}
	c := e.newCaller(t, callerStyles[0])
	sent := c.ask(t, "on.nats", "question")
	e.far["nats"].send(t, e.homes["nats"].next(t).replyTo, note{headers: map[string]string{"CC": victim.address, "BCC": victim.address}, body: "copy?"})
	c.want(t, sent, echoingRabbit, "copy?")
	e.wantAnswered(t, victim, echoingRabbit)
}

// Only a sender that waits for the stream's answer can know that it refused a reply.
func (e *estate) streamConfirmsReplies(t *testing.T) {
	application := nativeAs[natsNative](e.near["nats"])
	wantFates := e.watchFates(t, "far-rabbitmq", "replies")
	c := caller{callerStyles[3], application.subscribe(t, "narrow"), application}
	e.wantAnswered(t, c, echoingRabbit) // the bridge has now seen the subject without a stream
	wantFates(fates{Delivered: 1})

	_, err := application.js.CreateStream(t.Context(),
		jetstream.StreamConfig{Name: "narrow", Subjects: []string{"narrow"}, MaxMsgs: 1, Discard: jetstream.DiscardNew})
	noError(t, err)
	c.ask(t, "on.rabbitmq", "question")
	request := e.homes["rabbitmq"].next(t)
	echoingRabbit.answer(t, e, request, "fits")
	echoingRabbit.answer(t, e, request, "does not fit")
	wantFates(fates{Delivered: 1, Parked: 1})
	if stored := storedOn(t, application.js, "narrow", 1); string(stored[0].Data) != "fits" {
		t.Errorf("the stream holds %q", stored[0].Data)
	}
}

func (e *estate) requestCommand(t *testing.T) {
	s := *e.site
	s.t = t
	responder := s.background("receive", "commands", "--reply", "9.99", "-n", "0", "--json")
	kinds := []string{"rabbitmq", "nats", "ibmmq", "amqp1", "msmq", "kafka"}
	before := e.brokerObjects(t)
	for _, kind := range kinds {
		s.run("request", "commands", "--on", "near-"+kind, "--timeout", "2m", kind).want(0, "9.99")
	}
	responder.signal(os.Interrupt)
	wantBodies(t, responder.wait().want(0), kinds...)
	e.wantNoMoreObjects(t, before, "near-")

	for _, kind := range []string{"ibmmq", "amqp1"} {
		c := e.newCaller(t, callerStyles[0])
		sent := c.ask(t, "ask."+kind, "question")
		s.run("receive", "ask."+kind, "--reply", "12").want(0, "question")
		c.want(t, sent, echoingRabbit, "12")
	}
}

const forwardingQueues = " forwarding queues"

// brokerObjects counts what requests might leave behind.
func (e *estate) brokerObjects(t *testing.T) map[string]int {
	counts := map[string]int{}
	for system, vhost := range e.vhosts {
		forwarding := len(queuesOn(vhost, forwardingPrefix))
		counts[system+" queues"], counts[system+forwardingQueues] = len(queuesOn(vhost, ""))-forwarding, forwarding
	}
	for side, applications := range map[string]map[string]native{"near-": e.near, "far-": e.far} {
		for _, kind := range []string{"nats", "core"} {
			account, err := nativeAs[natsNative](applications[kind]).js.AccountInfo(t.Context())
			noError(t, err)
			counts[side+kind+" streams"], counts[side+kind+" consumers"] = account.Streams, account.Consumers
		}
		counts[side+"ibmmq queues"] = nativeAs[mqNative](applications["ibmmq"]).qm.Queues()
		topics, err := nativeAs[kafkaNative](applications["kafka"]).Admin.ListTopics(t.Context())
		noError(t, err)
		counts[side+"kafka topics"] = len(topics)
	}
	return counts
}

func (e *estate) wantNoMoreObjects(t *testing.T, before map[string]int, side string) {
	t.Helper()
	testbroker.Eventually(t, func() error {
		for what, n := range e.brokerObjects(t) {
			if strings.HasPrefix(what, side) && n > before[what] {
				return fmt.Errorf("there are %d %s, and there were %d", n, what, before[what])
			}
		}
		return nil
	})
}

func (e *estate) concurrentCallers(t *testing.T) {
	const callerCount, requestsEach = 50, 12
	responders := []responderStyle{responderStyles[0], responderStyles[3], responderStyles[4], responderStyles[5], responderStyles[8], responderStyles[9]}
	var callers []caller
	for i := range callerCount {
		callers = append(callers, e.newCaller(t, callerStyles[i%len(callerStyles)]))
	}
	before := e.brokerObjects(t)

	var running sync.WaitGroup
	for _, r := range responders {
		running.Go(func() {
			t.Run("responder", func(t *testing.T) {
				for range callerCount * requestsEach / len(responders) {
					request := e.homes[r.kind].next(t)
					r.answer(t, e, request, "re: "+request.body)
				}
			})
		})
	}
	for i, c := range callers {
		running.Go(func() {
			t.Run("caller", func(t *testing.T) {
				for n := range requestsEach {
					r, body := responders[(i+n)%len(responders)], fmt.Sprint(i, ".", n)
					c.want(t, c.ask(t, "on."+r.kind, body), r, "re: "+body)
				}
			})
		})
	}
	running.Wait()
	before["far-rabbitmq"+forwardingQueues] += 2 * callerCount // each asks there twice, with the same ids
	e.wantNoMoreObjects(t, before, "")
}

func (e *estate) repliesWhileDown(t *testing.T) {
	type call struct {
		caller
		responder     responderStyle
		sent, request note
	}
	var calls []call
	for i := range 2 * len(callerStyles) {
		c, r := e.newCaller(t, callerStyles[i%len(callerStyles)]), responderStyles[i%len(responderStyles)]
		sent := c.ask(t, "on."+r.kind, "question")
		calls = append(calls, call{c, r, sent, e.homes[r.kind].next(t)})
		if i == len(callerStyles)-1 {
			e.bridge.restart() // between two callers of each style, who all use the same ids
			e.awaitRunning()
		}
	}
	e.bridge.kill()
	for i, c := range calls {
		c.responder.answer(t, e, c.request, fmt.Sprint("answer ", i))
	}
	e.bridge.restart()
	for i, c := range calls {
		c.want(t, c.sent, c.responder, fmt.Sprint("answer ", i))
	}
}

func TestAnMSMQCallerWhoseComputerIsOffBlocksNothing(t *testing.T) {
	t.Parallel()
	_, windows := msmqPeer(t)
	cloud, listen, off := testbroker.StartNATS(t), testbroker.FreeAddr(t), testbroker.FreeAddr(t)
	_, js := cloud.Connect()
	onWindows, onNATS := msmqNative{windows, listen}, natsNative{js: js}
	prices := onNATS.durable(t, "prices")
	s := newSite(t, `
systems:
  windows: {kind: msmq, listen: %q, url: %q, receipt_hosts: [%q]}
  cloud: {kind: nats, url: %q}
queues:
  prices: {home: cloud, foreign_in: [windows]}
`, listen, windows.URL(), off, cloud.URL)
	s.start()
	onWindows.send(t, "prices", note{replyTo: msmqpeer.QueueURL(off, "answers"), reports: []string{"arrival"}})
	request := prices.next(t)
	for range 3 {
		onNATS.send(t, request.replyTo, note{body: "for nobody"})
	}

	c := caller{callerStyle{kind: "msmq"}, onWindows.durable(t, "answers"), onWindows}
	sent := c.ask(t, "prices", "question")
	onNATS.send(t, prices.next(t).replyTo, note{body: "answer"})
	c.want(t, sent, echoingRabbit, "answer")
	testbroker.Eventually(t, func() error { return s.haveDeadLetters(4) })
}
