package msmq

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/connectortest"
	"github.com/qbridge/qbridge/connectors/msmq/internal/mqmsg"
	"github.com/qbridge/qbridge/connectors/msmq/internal/mqrt"
	"github.com/qbridge/qbridge/internal/testing/msmqsim"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
	"github.com/qbridge/qbridge/internal/testing/testwine"
	"github.com/qbridge/qbridge/internal/wire/srmp"
	"github.com/qbridge/qbridge/message"
)

func TestWindowsConformsOnTheSimulator(t *testing.T) {
	c := testwine.Start(t)
	c.InstallDLL("mqrt.dll", testwine.Source(t, msmqsim.Library), "-lws2_32")
	t.Log(c.Test("connectors/msmq", "^TestOnMSMQ$", "QBRIDGE_TEST_MSMQ=simulated"))
}

// TestOnMSMQ uses this computer's MSMQ. It makes private queues whose names begin with "qbtest", and deletes them.
func TestOnMSMQ(t *testing.T) {
	var simulator *msmqsim.Service // nil on a real MSMQ
	switch os.Getenv("QBRIDGE_TEST_MSMQ") {
	case "":
		t.Skip("set QBRIDGE_TEST_MSMQ=1 on Windows with MSMQ, or run make test-windows")
	case "simulated":
		simulator = msmqsim.Start(t)
		t.Setenv(msmqsim.Variable, simulator.Port)
	}
	for name, keys := range map[string]address{"Conformance": {}, "ConformanceTransactional": {Transactional: true}, "ConformanceShared": {Transactional: true, Shared: true}} {
		t.Run(name, func(t *testing.T) {
			connectortest.Run(t, func(t *testing.T) connectortest.Harness { return newComputer(t, simulator).harness(keys) })
		})
	}
	for name, test := range map[string]func(*computer){
		"EachMessageKeepsItsOwnTimeLimit":        eachMessageKeepsItsOwnTimeLimit,
		"AMessageAheadOfThoseHeldIsFound":        aMessageAheadOfThoseHeldIsFound,
		"ASharedQueueGivesEachMessageOnce":       aSharedQueueGivesEachMessageOnce,
		"AQueueIsCountedBesideItsPipe":           aQueueIsCountedBesideItsPipe,
		"TheLedgerStaysSmall":                    theLedgerStaysSmall,
		"TheQueueDecidesWhatIsTransactional":     theQueueDecidesWhatIsTransactional,
		"AnExpiredTransactionalMessageComesBack": anExpiredTransactionalMessageComesBack,
		"AMessageOverTheQuotaComesBack":          aMessageOverTheQuotaComesBack,
		"AnswersFindTheirToken":                  answersFindTheirToken,
		"TypeAndLabelAreDiscovered":              typeAndLabelAreDiscovered,
	} {
		t.Run(name, func(t *testing.T) { test(newComputer(t, simulator)) })
	}
	if simulator != nil {
		testbroker.Eventually(t, func() error {
			_, _ = mqrt.FormatNameOf(`.\private$\any`) // which tells the simulator what memory is held now
			if leaks := simulator.Leaks(); len(leaks) > 0 {
				return fmt.Errorf("leaked: %q", leaks)
			}
			return nil
		})
	}
}

// A computer is one case's share of MSMQ. Its methods fail the test on any error.
type computer struct {
	*nativeSystem
	t         *testing.T
	ctx       context.Context
	simulator *msmqsim.Service
	queues    int
}

func newComputer(t *testing.T, simulator *msmqsim.Service) *computer {
	env := connectors.Env{Bridge: "qbtest" + strings.ToLower(rand.Text()[:8]), Store: new(connectortest.MemoryStore)}
	ctx, cancel := context.WithTimeout(context.Background(), testbroker.Patience)
	t.Cleanup(func() {
		cancel()
		queues, _, _ := localQueues()
		for _, own := range []bool{false, true} { // the bridge's own take what the deletions return
			for _, q := range queues {
				if strings.HasPrefix(q.bare(), env.Bridge) && strings.HasPrefix(q.bare(), env.Bridge+".") == own {
					_ = mqrt.Delete(q.formatName)
				}
			}
		}
	})
	return &computer{nativeSystem: nativeSettings(t, settings{}).openNative(env), t: t, ctx: ctx, simulator: simulator}
}

func (c *computer) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c *computer) missing(keys address) *address {
	c.queues++
	keys.settings, keys.role = c.settings, roleStandIn
	if found := keys.Resolve(fmt.Sprintf("%s Queue é%d", c.env.Bridge, c.queues)); len(found) > 0 {
		c.t.Fatal(found)
	}
	return &keys
}

func (c *computer) queue(keys address, quota int64) *address {
	a := c.missing(keys)
	c.must(mqrt.Create(mqrt.QueueProperties{PathName: a.String(), Transactional: a.Transactional, Quota: quota}, false))
	return a
}

func (c *computer) harness(keys address) connectortest.Harness {
	h := connectortest.Harness{
		Settings: c.settings, Env: c.env,
		Queue:   func() connectors.Address { return c.missing(keys) },
		Missing: func() connectors.Address { return c.missing(keys) },
		Bounded: func(capacity int) connectors.Address { return c.queue(keys, int64(capacity)*1024) },
	}
	h.Lacks.Transience = "the connector sends every message as recoverable"
	if keys.Shared {
		h.Lacks.Exclusion = "the address is shared"
	}
	if c.simulator != nil {
		h.Cut = c.simulator.Restart
		h.Stall = func() func() {
			resumed := make(chan struct{})
			c.simulator.Intercept(func(_ string, takeEffect func()) string {
				<-resumed
				takeEffect()
				return ""
			})
			return func() { close(resumed) }
		}
	}
	return h
}

func (c *computer) try(batch ...connectors.Outgoing) []error {
	k := c.newSink(connectors.SinkOptions{Pipe: "0badcafe"})
	defer k.close()
	return k.Send(c.ctx, batch).Wait(c.ctx)
}

func (c *computer) send(batch ...connectors.Outgoing) {
	c.t.Helper()
	c.must(errors.Join(c.try(batch...)...))
}

// sendAsApplication goes past the sink and its checks.
func (c *computer) sendAsApplication(formatName string, m *mqmsg.Message) {
	c.t.Helper()
	q, err := mqrt.Open(formatName, mqrt.ForSend)
	c.must(err)
	defer q.Close()
	if m.Transactional {
		c.must(transact(func(t *mqrt.Transaction) error { return q.Send(m, "", t) }))
	} else {
		c.must(q.Send(m, "", nil))
	}
}

func (c *computer) source(a *address, options connectors.SourceOptions) connectors.Source {
	c.t.Helper()
	_, err := provision(a, connectors.ProvisionOptions{})
	c.must(err)
	source, err := c.openSource(a, options)
	c.must(err)
	c.t.Cleanup(source.close)
	return source
}

func (c *computer) hold(source connectors.Source) connectors.Delivery {
	c.t.Helper()
	batch, err := source.Receive(c.ctx, connectors.Demand{Messages: 1, Bytes: 1})
	c.must(err)
	return batch[0]
}

func (c *computer) take(source connectors.Source) connectors.Delivery {
	c.t.Helper()
	d := c.hold(source)
	c.must(source.Settle(c.ctx, 1))
	return d
}

func (c *computer) wantBody(d connectors.Delivery, want string) {
	c.t.Helper()
	if string(d.Message.Body) != want {
		c.t.Fatalf("got %q, want %q", d.Message.Body, want)
	}
}

func eachMessageKeepsItsOwnTimeLimit(c *computer) {
	queue := c.queue(address{Transactional: true}, 0)
	batch := keyed(queue, "hour", "never", "day")
	limits := []time.Time{time.Now().Add(time.Hour), {}, time.Now().Add(24 * time.Hour)}
	for i := range batch {
		batch[i].Message.ExpiresAt = limits[i]
	}
	c.send(batch...)
	source := c.source(queue, connectors.SourceOptions{})
	for _, want := range limits {
		if m := c.take(source).Message; m.ExpiresAt.Sub(want).Abs() > time.Minute {
			c.t.Errorf("%q expires at %v, want %v", m.Body, m.ExpiresAt, want)
		}
	}
}

func aMessageAheadOfThoseHeldIsFound(c *computer) {
	queue := c.queue(address{}, 0)
	send := func(priority uint8, body string) {
		c.sendAsApplication(queue.name.formatName, &mqmsg.Message{Priority: priority, Body: []byte(body)})
	}
	source := c.source(queue, connectors.SourceOptions{})
	send(1, "low 1")
	c.wantBody(c.hold(source), "low 1")
	send(7, "high 1")
	c.wantBody(c.hold(source), "high 1")
	send(7, "high 2")
	send(1, "low 2")
	c.wantBody(c.hold(source), "low 2")
	c.must(source.Settle(c.ctx, 3))
	c.wantBody(c.take(source), "high 2")
	send(1, "last")
	c.wantBody(c.take(source), "last")
}

func aSharedQueueGivesEachMessageOnce(c *computer) {
	queue := c.queue(address{Transactional: true, Shared: true}, 0)
	c.send(keyed(queue, "1", "2")...)
	c.wantBody(c.hold(c.source(queue, connectors.SourceOptions{Application: true})), "1")
	c.wantBody(c.take(c.source(queue, connectors.SourceOptions{})), "2")
	if _, err := c.openSource(c.queue(address{Shared: true}, 0), connectors.SourceOptions{}); !errors.Is(err, connectors.ErrUnreadable) {
		c.t.Errorf("sharing a queue that is not transactional: %v", err)
	}
}

func aQueueIsCountedBesideItsPipe(c *computer) {
	queue := c.queue(address{Transactional: true}, 0)
	c.send(keyed(queue, "1", "2", "3")...)
	c.hold(c.source(queue, connectors.SourceOptions{}))
	command := c.settings.openNative(c.env)
	if info, err := command.inspect(queue); err != nil || info.Ready != 3 {
		c.t.Errorf("a command counts %d: %v", info.Ready, err)
	}
	if info, err := c.inspect(queue); err != nil || info.Ready != 2 || info.Unsettled != 1 {
		c.t.Errorf("the bridge counts %d and %d: %v", info.Ready, info.Unsettled, err)
	}
}

func theLedgerStaysSmall(c *computer) {
	queue := c.queue(address{Transactional: true}, 0)
	all := keyed(queue, numbered(2*ledgerRecords+5)...)
	k := c.newSink(connectors.SinkOptions{Pipe: "0badcafe"})
	defer k.close()
	for _, out := range all {
		c.must(connectors.SendOne(c.ctx, k, out))
	}
	if info, err := c.inspect(c.state); err != nil || info.Ready > ledgerRecords+1 {
		c.t.Errorf("the state queue holds %d records: %v", info.Ready, err)
	}
	results := c.try(all...)
	if len(results) != len(all) || slices.ContainsFunc(results, func(err error) bool { return !errors.Is(err, connectors.ErrDuplicate) }) {
		c.t.Errorf("sending them again: %v", results)
	}
}

func theQueueDecidesWhatIsTransactional(c *computer) {
	transactional, other := c.queue(address{Transactional: true}, 0), c.queue(address{}, 0)
	transactional.Transactional, other.Transactional = false, true
	c.send(connectors.Outgoing{To: transactional, Message: text("1")})
	c.wantBody(c.take(c.source(transactional, connectors.SourceOptions{})), "1")
	if err := errors.Join(c.try(keyed(other, "1")...)...); !connectors.Refused(err) || !strings.Contains(err.Error(), "remove transactional: true") {
		c.t.Errorf("an address that promises too much: %v", err)
	}
}

func (c *computer) wantReturned(queue *address, body, why string) *message.Message {
	c.t.Helper()
	d := c.take(c.source(c.returned, connectors.SourceOptions{}))
	if c.wantBody(d, body); !errors.Is(d.Fault, connectors.ErrReturned) || !strings.Contains(d.Fault.Error(), why) || !slices.Equal(d.AddressedTo, []string{queue.Key()}) {
		c.t.Errorf("it came back from %q with the fault %v", d.AddressedTo, d.Fault)
	}
	return d.Message
}

func anExpiredTransactionalMessageComesBack(c *computer) {
	queue := c.queue(address{Transactional: true}, 0)
	batch := keyed(queue, "late")
	batch[0].Message.ExpiresAt, batch[0].Message.CorrelationID = time.Now().Add(time.Second), "order-7"
	c.send(batch...)
	if m := c.wantReturned(queue, "late", "expired"); m.CorrelationID != "order-7" {
		c.t.Errorf("its correlation id is %q", m.CorrelationID)
	}
}

// aMessageOverTheQuotaComesBack plays a sink that another sender has beaten to the last room.
func aMessageOverTheQuotaComesBack(c *computer) {
	queue, body := c.queue(address{}, 1024), strings.Repeat("x", 5000)
	_, err := provision(c.returned, connectors.ProvisionOptions{})
	c.must(err)
	m := &mqmsg.Message{Body: []byte(body), Recoverable: true}
	c.askForAcknowledgments(m, &destination{local: true})
	c.sendAsApplication(queue.name.formatName, m)
	c.copyDelay = 0
	c.wantReturned(queue, body, "quota")
}

func answersFindTheirToken(c *computer) {
	own := c.settings.own(c.env.Bridge+".replies", roleReplies)
	replies := c.source(own, connectors.SourceOptions{})
	c.source(c.returned, connectors.SourceOptions{}).(*nativeSource).startFetch(connectors.Demand{})
	replyTo, _ := c.settings.ReturnAddress(own, "")
	for _, transactional := range []bool{false, true} {
		queue, token := c.queue(address{Transactional: transactional}, 0), uuid.NewString()
		request := text("question")
		request.ID, request.CorrelationID, request.ReplyTo = strings.Repeat("1", tokenDigits), strings.Repeat("2", tokenDigits), replyTo
		c.send(connectors.Outgoing{To: queue, Message: request, TokenAsUUID: token, Reports: &connectors.Reports{To: replyTo, Received: connectors.WithoutBody}})

		q, err := mqrt.Open(queue.name.formatName, mqrt.ForReceive)
		c.must(err)
		c.must(q.Await(testbroker.Patience))
		asked, err := q.Read(mqrt.First)
		c.must(err)
		c.must(removeAll(q, queue.name, transactional, []mqrt.LookupID{asked.LookupID}))
		q.Close()
		if len(asked.Extension) > 0 {
			c.t.Errorf("the request has the extension %q", asked.Extension)
		}
		if m := c.take(replies).Message; m.CorrelationID != token || m.Headers.Text(message.HeaderFeedback) != message.FeedbackReceived {
			c.t.Errorf("the report is %+v", m)
		}
		for _, echoed := range [][20]byte{asked.ID.Bytes(), asked.Correlation} {
			c.sendAsApplication(asked.ResponseQueue, &mqmsg.Message{Correlation: echoed, Transactional: transactional, Body: []byte("answer")})
			if m := c.take(replies).Message; m.CorrelationID != token {
				c.t.Errorf("a reply to %s has the correlation id %q", srmp.IDFromBytes(echoed), m.CorrelationID)
			}
		}
	}
}

func typeAndLabelAreDiscovered(c *computer) {
	const guid = "01020304-0506-0708-090a-0b0c0d0e0f10"
	queue := c.missing(address{Transactional: true})
	_, err := provision(queue, connectors.ProvisionOptions{Metadata: map[string]string{"qbridge.type": "{" + guid + "}", "qbridge.label": "Zürich"}})
	c.must(err)
	found, err := c.Discover(c.ctx, nil)
	c.must(err)
	if !slices.ContainsFunc(found, func(d connectors.Discovered) bool {
		return strings.EqualFold(d.Name, queue.Queue) && d.Type == guid && d.Label == "Zürich" && d.Address.Text("transactional") == "true"
	}) {
		c.t.Errorf("found %+v", found)
	}
}
