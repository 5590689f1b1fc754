package integration

import (
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/internal/testing/msmqsim"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
	"github.com/qbridge/qbridge/internal/testing/testwine"
	"github.com/qbridge/qbridge/internal/wire/srmp"
)

// nativeSite runs the Windows program under Wine, with the simulated MSMQ as "windows" and RabbitMQ as "rabbit".
type nativeSite struct {
	*site
	computer *testwine.Computer
	msmq     *msmqsim.Service
	rabbit   *testbroker.VHost
}

// newNativeSite has no mqrt.dll yet, and no configuration.
func newNativeSite(t *testing.T) *nativeSite {
	t.Helper()
	testwine.Need(t)
	t.Parallel()
	s := &nativeSite{computer: testwine.Start(t), msmq: msmqsim.Start(t), rabbit: testbroker.NewVHost(t)}
	program := testwine.Build(t, "cmd/qbridge")
	s.site = &site{
		t: t, dir: t.TempDir(), http: testbroker.FreeAddr(t), env: []string{msmqsim.Variable + "=" + s.msmq.Port},
		command: func(args ...string) *exec.Cmd { return s.computer.Command(program, args...) },
	}
	return s
}

func (s *nativeSite) installMSMQ() *nativeSite {
	s.computer.InstallDLL("mqrt.dll", testwine.Source(s.t, msmqsim.Library), "-lws2_32")
	return s
}

// setUp takes more keys of the system "windows", and what follows the systems.
func (s *nativeSite) setUp(keys, rest string) {
	s.configure("instance: one\nstate: {dir: state}\nsystems:\n  windows: {kind: msmq, transport: native, %s}\n  rabbit: {kind: rabbitmq, url: %q, management_url: %q}%s",
		keys, s.rabbit.URL, s.rabbit.ManagementURL, rest)
}

func private(name string) string { return `.\private$\` + name }

func (s *nativeSite) sendNumbers(path string, transactional bool, first, last int) {
	for n := first; n <= last; n++ {
		s.msmq.Send(path, msmqsim.Message{Body: []byte(strconv.Itoa(n)), Label: fmt.Sprint("Order ", n), Transactional: transactional, Delivery: 1, Priority: 3})
	}
}

// awaitMessages waits until a queue holds just n messages, and leaves them there.
func (s *nativeSite) awaitMessages(path string, n int) (held []msmqsim.Message) {
	s.t.Helper()
	testbroker.Eventually(s.t, func() error {
		if held = s.msmq.Messages(path); len(held) != n {
			return fmt.Errorf("%s holds %d messages, want %d", path, len(held), n)
		}
		return nil
	})
	return held
}

func (s *nativeSite) numbersOf(messages []msmqsim.Message) (numbers []int) {
	for _, m := range messages {
		numbers = append(numbers, numberIn(s.t, m.Body))
	}
	return numbers
}

func TestTheNativeTransportNeedsWindows(t *testing.T) {
	t.Parallel()
	newSite(t, "systems:\n  windows: {kind: msmq, transport: native}").run("check").want(2, "qbridge.yaml:2:", "needs 64-bit Windows", "transport: http")
}

func TestWindowsDrainsAnExistingQueueAndMovesItBack(t *testing.T) {
	const backlog = 300
	s, orders := newNativeSite(t).installMSMQ(), private("Orders")
	guid := [16]byte{4, 3, 2, 1, 6, 5, 8, 7, 9, 10, 11, 12, 13, 14, 15, 16}
	s.msmq.Create(orders, msmqsim.Queue{Transactional: true, Type: guid, Label: "Orders of Zürich"})
	s.msmq.Create(`.\Prices`, msmqsim.Queue{Type: guid, Label: "Orders of Zürich"})
	s.msmq.Create(`far\Elsewhere`, msmqsim.Queue{})
	s.msmq.Create(private("order_queue$"), msmqsim.Queue{})
	s.sendNumbers(orders, true, 1, backlog)
	s.setUp("", "\ninclude: [queues/*.yaml]")

	found := s.mustRun("discover", "windows", "--foreign-in", "rabbit").
		want(0, "Found 2 queues", "01020304-0506-0708-090a-0b0c0d0e0f10", "Orders of Zürich", "transactional: true", "another queue has its type")
	s.writeFile("queues/windows.yaml", found.stdout)
	s.mustRun("provision").want(0, `transactional queue .\private$\qbridge.dead`)
	s.mustRun("check", "--connect")
	s.mustRun("browse", "Orders", "--count", "1").want(0, "Order 1")
	s.start()
	s.awaitRunning()

	closeQueue := s.msmq.OpenForReceiving(orders)
	s.run("move", "Orders", "--to", "rabbit").want(1, "still has consumers on windows")
	closeQueue()
	s.mustRun("move", "Orders", "--to", "rabbit").want(0, fmt.Sprint(backlog, " waiting"))
	s.awaitMessages(orders, 0)
	s.mustRun("verify", "Orders").want(0, "Orders: ok")

	s.run("browse", "Orders", "--on", "windows").want(1, "pause the queue first")
	s.mustRun("pause", "Orders")
	s.awaitState("Orders", "paused", "")
	s.sendNumbers(orders, true, backlog+1, backlog+10) // senders change nothing
	s.mustRun("browse", "Orders", "--on", "windows", "--count", "1").want(0, fmt.Sprint("Order ", backlog+1))
	s.mustRun("resume", "Orders")
	s.awaitSettled("Orders", backlog+10, 0)
	s.mustRun("move", "Orders", "--to", "windows").want(0, fmt.Sprint(backlog+10, " messages arrived"))
	back := s.awaitMessages(orders, backlog+10)
	wantNumbers(t, s.numbersOf(back), 1, backlog+10)
	if m := back[6]; m.Label != "Order 7" || !m.Transactional {
		t.Errorf("it came back as %+v", m)
	}
	s.mustRun("verify", "Orders").want(0, "Orders: ok")

	s.run("retire", "windows", "--quiet-for", "0", "--dry-run").want(1, "its home is on windows")
	s.mustRun("move", "Orders", "Prices", "--to", "rabbit", "--accept-changes")
	s.msmq.Create(private("forgotten"), msmqsim.Queue{})
	s.sendNumbers(private("forgotten"), false, 1, 1)
	s.msmq.SetOffline("far", true)
	s.sendNumbers(`far\Elsewhere`, false, 1, 1)
	s.msmq.Create(orders+";poison", msmqsim.Queue{})
	s.sendNumbers(orders+";poison", false, 1, 1)
	s.run("retire", "windows", "--quiet-for", "0").want(1, "forgotten", "outside the catalog", "outgoing queue", "is a subqueue")
	s.msmq.Purge(orders + ";poison")
	s.msmq.Delete(private("forgotten"))
	s.msmq.SetOffline("far", false)
	s.mustRun("retire", "windows", "--quiet-for", "0")
	for path := range s.msmq.Queues() {
		if strings.Contains(path, "qbridge") {
			t.Errorf("%s is left", path)
		}
	}
	wantNumbers(t, takeRabbitNumbers(t, s.rabbit, "Orders", backlog+10), 1, backlog+10)
}

func TestWindowsSaysWhatToDoWhileItWaits(t *testing.T) {
	s, in, out := newNativeSite(t), private("in"), private("out")
	s.msmq.Create(in, msmqsim.Queue{Denied: []string{"MQ_RECEIVE_ACCESS"}})
	s.msmq.Create(out, msmqsim.Queue{Denied: []string{"MQ_SEND_ACCESS"}})
	s.rabbit.Declare("in", nil)
	s.setUp("", `
queues:
  in: {home: rabbit, foreign_in: [windows]}
  out: {home: windows, foreign_in: [rabbit]}
  public: {home: rabbit, foreign_in: [windows], addresses: {windows: '.\public', rabbit: elsewhere}}`)
	s.rabbit.Declare("elsewhere", nil)
	s.msmq.LeaveDomain()
	s.start()
	s.awaitState("in", "waiting", "MSMQ is not installed on this computer: as an administrator, run Enable-WindowsOptionalFeature")

	s.msmq.Intercept(func(string, func()) string { return "MQ_ERROR_SERVICE_NOT_AVAILABLE" })
	s.installMSMQ()
	s.awaitState("out", "waiting", "Start-Service MSMQ")

	s.msmq.Intercept(nil)
	s.awaitState("in", "waiting", "Get-MsmqQueue -Name 'in' | Set-MsmqQueueAcl")
	s.awaitState("out", "waiting", "-Allow WriteMessage")
	s.awaitState("public", "waiting", "in no domain")

	closeQueue := s.msmq.OpenForReceiving(in)
	s.msmq.Create(in, msmqsim.Queue{})
	s.msmq.Create(out, msmqsim.Queue{NeedsSignature: true})
	s.awaitState("in", "waiting", "another program has")
	s.awaitState("out", "waiting", "only signed messages")

	closeQueue()
	s.msmq.Create(out, msmqsim.Queue{QuotaKB: 8})
	s.awaitState("out", "running", "")
	sendRabbitNumbers(s.rabbit, "out", 1, 30)
	s.awaitState("out", "waiting", "the quota of "+out+", 8 KB")
	var arrived []int
	testbroker.Eventually(t, func() error {
		if arrived = append(arrived, s.numbersOf(s.msmq.Receive(out))...); len(arrived) < 30 {
			return fmt.Errorf("%d have arrived", len(arrived))
		}
		return nil
	})
	wantNumbers(t, arrived, 1, 30)
	s.sendNumbers(in, false, 1, 3)
	wantNumbers(t, takeRabbitNumbers(t, s.rabbit, "in", 3), 1, 3)
	noError(t, s.haveDeadLetters(0))
}

func TestWindowsReturnsWhatItGivesUpOn(t *testing.T) {
	s := newNativeSite(t).installMSMQ()
	homes := map[string]string{"missing": `far\private$\missing`, "full": `far\private$\full`, "offline": `off\private$\a`, "ledger": `far\private$\ledger`}
	s.msmq.Create(homes["full"], msmqsim.Queue{QuotaKB: 1})
	s.msmq.Create(`far\private$\fine`, msmqsim.Queue{})
	s.msmq.Create(`far\private$\undeclared`, msmqsim.Queue{Transactional: true})
	s.msmq.SetOffline("off", true)
	s.setUp("time_to_reach_queue: 2s", `
queues:
  missing: {home: windows, foreign_in: [rabbit], addresses: {windows: 'far\private$\missing'}}
  full: {home: windows, foreign_in: [rabbit], addresses: {windows: 'FormatName:DIRECT=OS:far\private$\full'}}
  offline: {home: windows, foreign_in: [rabbit], addresses: {windows: 'off\private$\a'}}
  ledger: {home: windows, foreign_in: [rabbit], journal: true, addresses: {windows: {queue: 'far\private$\ledger', transactional: true}}}
  fine: {home: windows, foreign_in: [rabbit], addresses: {windows: 'DIRECT=TCP:far\private$\fine'}}
  undeclared: {home: windows, foreign_in: [rabbit], addresses: {windows: 'far\private$\undeclared'}}`)
	s.start()
	s.awaitRunning()
	sendRabbitNumbers(s.rabbit, "fine", 1, 20)
	sendRabbitNumbers(s.rabbit, "undeclared", 1, 3)
	body := strings.Repeat("x", 10_000)
	for queue := range homes {
		s.rabbit.Publish(queue, amqp.Publishing{Body: []byte(body), CorrelationId: "order-7", Type: "Order", Headers: amqp.Table{"tenant": "acme"}, DeliveryMode: amqp.Persistent})
	}
	s.awaitMessages(private("qbridge.dead"), len(homes))
	s.awaitMessages(private("qbridge.returned.copies"), 0)
	reasons := map[string]string{"missing": "never acknowledged", "full": "quota was full", "offline": "did not reach the queue in time", "ledger": "does not exist"}
	letters := s.deadLetters()
	for _, letter := range letters {
		if want := reasons[letter.Queue]; want == "" || !strings.Contains(letter.Reason, want) || len(letters) != len(reasons) {
			t.Errorf("among %d letters is %+v", len(letters), letter)
		}
	}
	s.run("verify", "ledger").want(1, "1 parked")
	wantNumbers(t, s.numbersOf(s.msmq.Messages(`far\private$\fine`)), 1, 20)
	wantNumbers(t, slices.Sorted(slices.Values(s.numbersOf(s.awaitMessages(`far\private$\undeclared`, 3)))), 1, 3)

	s.msmq.SetOffline("off", false)
	for queue, path := range homes {
		s.msmq.Create(path, msmqsim.Queue{Transactional: queue == "ledger"})
	}
	s.mustRun("dead", "replay", "--all")
	for _, path := range homes {
		if m := s.awaitMessages(path, 1)[0]; string(m.Body) != body || !strings.HasPrefix(string(m.Correlation[:]), "order-7\x00") || len(m.Extension) == 0 {
			t.Errorf("%s got %.100q, with the correlation id %q and the extension %q", path, m.Body, m.Correlation, m.Extension)
		}
	}
	s.awaitMessages(private("qbridge.returned.copies"), 0)
	noError(t, s.haveDeadLetters(0))
}

func TestWindowsCarriesRepliesAndAcknowledgments(t *testing.T) {
	s := newNativeSite(t).installMSMQ()
	s.setUp("", `
queues:
  ask-rabbit: {home: rabbit, foreign_in: [windows], addresses: {windows: {transactional: true}}}
  ask-plain: {home: windows, foreign_in: [rabbit]}
  ask-ledger: {home: windows, foreign_in: [rabbit], addresses: {windows: {transactional: true}}}
  refused: {home: rabbit, foreign_in: [windows], mapping: refused}
mappings:
  refused: [{discard: not wanted, when: label == "unwanted"}]`)
	s.mustRun("provision")
	s.start()
	s.awaitRunning()
	if queues := s.msmq.Queues(); !queues[private("ask-rabbit")].AnyoneSends || queues[private("qbridge.dead")].AnyoneSends {
		t.Errorf("the queues are %+v", queues)
	}

	// The bridge can ask about the first two response queues, guesses right about the third, and learns about the last.
	for _, answers := range []struct {
		path          string
		transactional bool
	}{{private("a"), true}, {private("b"), false}, {`far\private$\a`, true}, {`far\private$\b`, false}} {
		s.msmq.Create(answers.path, msmqsim.Queue{Transactional: answers.transactional})
		id := s.msmq.Send(private("ask-rabbit"), msmqsim.Message{Body: []byte("question"), Transactional: true, ResponseQueue: "DIRECT=OS:" + answers.path})
		request := s.rabbit.Take("ask-rabbit", 1)[0]
		s.rabbit.Publish(request.ReplyTo, amqp.Publishing{Body: []byte("answer"), CorrelationId: request.CorrelationId})
		if reply := s.awaitMessages(answers.path, 1)[0]; reply.Correlation != id || string(reply.Body) != "answer" {
			t.Errorf("%s got %+v", answers.path, reply)
		}
	}

	s.rabbit.Declare("answers", nil)
	for queue, transactional := range map[string]bool{"ask-plain": false, "ask-ledger": true} {
		s.rabbit.Publish(queue, amqp.Publishing{Body: []byte("question"), ReplyTo: "answers", CorrelationId: queue, Headers: amqp.Table{"Qbridge-Report": "received"}})
		s.awaitMessages(private(queue), 1)
		request := s.msmq.Receive(private(queue))[0]
		if report := s.rabbit.Take("answers", 1)[0]; report.Headers["Qbridge-Feedback"] != "received" || report.CorrelationId != queue {
			t.Errorf("the report from %s is %+v", queue, report)
		}
		s.msmq.Send(request.ResponseQueue, msmqsim.Message{Body: []byte("answer"), Correlation: request.ID, Transactional: transactional})
		if reply := s.rabbit.Take("answers", 1)[0]; string(reply.Body) != "answer" || reply.CorrelationId != queue {
			t.Errorf("the reply from %s is %+v", queue, reply)
		}
	}

	const negativeReceive = 0x0C
	s.msmq.Create(private("admin"), msmqsim.Queue{})
	id := s.msmq.Send(private("refused"), msmqsim.Message{Label: "unwanted", Acknowledge: negativeReceive, AdminQueue: "DIRECT=OS:" + private("admin"), Expires: time.Now().Add(time.Hour)})
	if ack := s.awaitMessages(private("admin"), 1)[0]; ack.Class != uint64(srmp.ClassDeleted) || ack.Correlation != id {
		t.Errorf("the acknowledgment is %+v", ack)
	}

	asking := s.background("request", "ask-rabbit", "--on", "windows", "question")
	request := s.rabbit.Take("ask-rabbit", 1)[0]
	s.rabbit.Publish(request.ReplyTo, amqp.Publishing{Body: []byte("the answer"), CorrelationId: request.CorrelationId})
	asking.wait().want(0, "the answer")
	noError(t, s.haveDeadLetters(0))
}
