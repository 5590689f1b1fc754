package nats

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
	"github.com/qbridge/qbridge/message"
)

var batchFlags = map[string]jetstream.StreamConfig{
	"plain": {}, "fast": {AllowBatchPublish: true}, "atomic and fast": {AllowBatchPublish: true, AllowAtomicPublish: true},
}

// A consumer frees room all the while, which a later message could take.
func TestOrderHoldsWhenStreamRefuses(t *testing.T) {
	const total = 300
	for name, config := range batchFlags {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			config.Retention, config.Discard, config.MaxMsgs = jetstream.WorkQueuePolicy, jetstream.DiscardNew, 10
			app := b.consumer(b.stream(config), jetstream.ConsumerConfig{})
			arrived := make(chan int, 2*total)
			defer must(app.Consume(func(m jetstream.Msg) {
				arrived <- must(strconv.Atoi(string(m.Data())))
				_ = m.Ack()
			})).Stop()

			home, sink := b.home(address{Subject: "s"}), b.sink(b.system)
			for rest := numbered(home, span(1, total), false); len(rest) > 0; {
				if err := connectors.Probe(b.ctx, sink, home); err != nil {
					b.wantClass(err, connectors.ErrFull)
					continue
				}
				var receipts []connectors.Receipt
				for batch := range slices.Chunk(rest, 40) {
					receipts = append(receipts, sink.Send(b.ctx, batch))
				}
				var failed []connectors.Outgoing
				for i, receipt := range receipts {
					for j, err := range receipt.Wait(b.ctx) {
						if err != nil && !errors.Is(err, connectors.ErrFull) && !errors.Is(err, connectors.ErrBehind) {
							t.Fatal(err)
						} else if err != nil {
							failed = append(failed, rest[40*i+j])
						}
					}
				}
				rest = failed
			}
			for want := 1; want <= total; want++ {
				if got := <-arrived; got != want {
					t.Fatalf("%d arrived in place of %d", got, want)
				}
			}
		})
	}
}

func TestTooLargeOnlyWithHeaders(t *testing.T) {
	for name, config := range batchFlags {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			stream, home, sink := b.stream(config), b.home(address{Subject: "s"}), b.sink(b.system)
			b.check(connectors.Probe(b.ctx, sink, home))
			config = stream.CachedInfo().Config
			config.MaxMsgSize = 1000 // which the sink has yet to learn
			must(b.js.UpdateStream(b.ctx, config))
			for round := range 2 {
				batch := numbered(home, span(1, 5), false)
				batch[2].Message = persistent(strings.Repeat("0", 990), texts("some", "header"))
				for i, err := range b.send(sink, batch) {
					if i == 2 && !errors.Is(err, connectors.ErrRejected) || i != 2 && err != nil {
						t.Errorf("round %d, message %d: %v", round, i+1, err)
					}
				}
			}
			b.wantStored(home, []int{1, 2, 4, 5, 1, 2, 4, 5})
		})
	}
}

func TestLookBackOutlastsDuplicateWindow(t *testing.T) {
	const window = 100 * time.Millisecond
	for _, retention := range []jetstream.RetentionPolicy{jetstream.LimitsPolicy, jetstream.WorkQueuePolicy} {
		t.Run(retention.String(), func(t *testing.T) {
			b := newBench(t)
			b.stream(jetstream.StreamConfig{Retention: retention, Duplicates: window, AllowBatchPublish: true})
			home := b.home(address{Subject: "s"})
			b.check(errors.Join(b.send(b.sink(b.system), numbered(home, span(1, 200), true))...))
			others := span(10_001, 15_000) // more than the first stretch
			b.check(errors.Join(b.send(b.sink(b.system), numbered(home, others, false))...))
			time.Sleep(4 * window)

			for i, err := range b.send(b.sink(b.open(b.settings)), numbered(home, span(101, 300), true)) {
				if i < 100 && !errors.Is(err, connectors.ErrDuplicate) || i >= 100 && err != nil {
					t.Fatalf("message %d: %v", 101+i, err)
				}
			}
			b.awaitInfo(home, int64(300+len(others)), 0, 0)
		})
	}
}

func TestConsumedMessageIsStillADuplicate(t *testing.T) {
	b := newBench(t)
	queue := b.standIn(address{})
	b.provision(queue)
	b.check(errors.Join(b.send(b.sink(b.system), numbered(queue, span(1, 20), true))...))
	source := b.source(b.system, queue)
	b.wantTaken(source, span(1, 20))
	b.check(errors.Join(source.Settle(b.ctx, 20), source.Close(b.ctx)))
	for _, err := range b.send(b.sink(b.system), numbered(queue, span(1, 30), true))[:20] {
		b.wantClass(err, connectors.ErrDuplicate)
	}
	b.wantStored(queue, span(21, 30))
}

func TestPartlyCoveredWildcard(t *testing.T) {
	b := newBench(t)
	b.stream(jetstream.StreamConfig{Subjects: []string{"s.known"}, AllowBatchPublish: true})
	home := b.home(address{Subject: "s.*"})
	batch := numbered(home, span(1, 3), false)
	for i, route := range []string{"s.known", "s.unknown", "s.known"} {
		batch[i].Message.Route = route
	}
	b.wantClass(b.send(b.sink(b.system), batch)[1], connectors.ErrNoQueue)
	b.wantStored(home, []int{1, 3})
}

func newEmbeddedBench(t *testing.T, maxBytes connectors.ByteSize) *bench {
	t.Helper()
	t.Parallel()
	s := valid(t, &settings{Embedded: &embeddedSettings{Dir: connectors.Path(t.TempDir()), MaxBytes: maxBytes}})
	sys, _ := s.Open(connectors.Env{Bridge: "qbridge"}).(embeddedSystem)
	b := &bench{T: t, ctx: t.Context(), settings: s, system: sys.system}
	t.Cleanup(func() { b.check(sys.Close(context.Background())) })
	return b
}

func TestEmbeddedServerTakesAtomicBatches(t *testing.T) {
	b := newEmbeddedBench(t, 0)
	queue := b.standIn(address{Subject: "s"})
	b.provision(queue)
	b.check(errors.Join(b.send(b.sink(b.system), numbered(queue, span(1, 1500), true))...))
	native := must(must(must(b.system.JetStream(b.ctx)).Stream(b.ctx, "s")).GetMsg(b.ctx, 1200))
	if native.Header.Get("Nats-Batch-Id") == "" {
		t.Errorf("the message was not in a batch: %v", native.Header)
	}
	for i, d := range b.take(b.source(b.system, queue), 1500, 1500) {
		if string(d.Message.Body) != strconv.Itoa(i+1) || len(d.Message.Headers) > 0 {
			t.Fatalf("message %d is %+v", i+1, d.Message)
		}
	}
}

func TestFullEmbeddedServerStillParks(t *testing.T) {
	b := newEmbeddedBench(t, 4000)
	queue, dead := b.standIn(address{}), connectors.BridgeQueuesOf(b.settings, ownNames).Dead
	b.provision(queue)
	b.provision(dead)
	results := b.send(b.sink(b.system), numbered(queue, span(1, 200), false))
	fitted := slices.IndexFunc(results, func(err error) bool { return err != nil })
	b.wantClass(results[max(fitted, 0)], connectors.ErrFull)
	b.wantStored(queue, span(1, fitted))
	b.check(b.sendOne(dead, persistent(strings.Repeat("x", 500), nil)))
}

func TestModeChooserFindsTheFasterWay(t *testing.T) {
	const microsecond = time.Microsecond
	for name, c := range map[string]struct {
		single, atomic, roundTrip time.Duration
		wantAtomic                bool
	}{
		"syncs":           {300 * microsecond, 35 * microsecond, 300 * microsecond, true},
		"does not sync":   {10 * microsecond, 25 * microsecond, 100 * microsecond, false},
		"is far away":     {10 * microsecond, 25 * microsecond, 20 * time.Millisecond, false},
		"is merely slow":  {80 * microsecond, 160 * microsecond, time.Millisecond, false},
		"syncs, far away": {300 * microsecond, 35 * microsecond, 20 * time.Millisecond, true},
	} {
		p := modeChooser{roundTrip: c.roundTrip}
		var atomic bool
		var n int
		for range 5 {
			cost := c.single
			if atomic, n = p.choose(2000, false); atomic {
				cost = c.atomic
			}
			p.observe(atomic, n, c.roundTrip+time.Duration(n)*cost)
		}
		if atomic != c.wantAtomic {
			t.Errorf("where the server %s, atomic = %v", name, atomic)
		}
	}
}

func TestModeChooserIsNotMisledByABusyMoment(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const single, atomic, hiccup = 15 * time.Microsecond, 25 * time.Microsecond, 20 * time.Millisecond
		var p modeChooser
		atomically := 0
		for round := range 200 {
			isAtomic, n := p.choose(1000, false)
			took := time.Duration(n) * single
			if isAtomic {
				took, atomically = time.Duration(n)*atomic, atomically+1
			}
			if round%50 < 2 {
				took += hiccup + 4*took
			}
			time.Sleep(took)
			p.observe(isAtomic, n, took)
		}
		if atomically > 5 {
			t.Errorf("%d of 200 rounds went the slower way", atomically)
		}
	})
}

var ownNames = connectors.BridgeQueueNames{Dead: "qbridge.dead", Connector: "qbridge.connector", Replies: "qbridge.replies.test"}

func TestOversizedDeadLetterIsLeftToTheBridge(t *testing.T) {
	b := newBench(t, "max_payload: 4096")
	dead := connectors.BridgeQueuesOf(b.settings, ownNames).Dead
	b.provision(dead)
	b.wantClass(b.sendOne(dead, persistent(strings.Repeat("x", 4090), texts(message.HeaderDeadReason, "too large"))), connectors.ErrRejected)
}

func TestDeadLetterInPartsOpensWhole(t *testing.T) {
	b := newBench(t)
	stream := b.stream(jetstream.StreamConfig{Name: "qbridge_dead", Subjects: []string{"qbridge.dead", "qbridge.dead.parts"}})
	var golden []struct {
		Subject, Body string
		Header        nats.Header
	}
	b.check(json.Unmarshal(must(os.ReadFile("testdata/dead-letter-parts-v1.json")), &golden))
	for _, m := range golden {
		must(b.js.PublishMsg(b.ctx, &nats.Msg{Subject: m.Subject, Header: m.Header, Data: []byte(m.Body)}))
	}
	dead := connectors.BridgeQueuesOf(b.settings, ownNames).Dead
	m := persistent(strings.Repeat("0123456789", 102), texts(message.HeaderDeadReason, "too large", headerParts, "1 0 1"))
	b.awaitInfo(dead, 1, 0, 0)
	b.check(connectors.Scan(b.ctx, b.system, dead, func(d connectors.Delivery) (connectors.Verdict, error) {
		if !bytes.Equal(d.Message.Body, m.Body) || fmt.Sprint(d.Message.Headers.Sorted()) != fmt.Sprint(m.Headers.Sorted()) {
			t.Errorf("got %d bytes and %v", len(d.Message.Body), d.Message.Headers)
		}
		return connectors.Remove, nil
	}))
	if left := must(stream.Info(b.ctx)).State.Msgs; left != 0 {
		t.Errorf("%d parts are left", left)
	}
}

func TestResponderAnswersWhileBridgeIsDown(t *testing.T) {
	b := newBench(t)
	replies, token := connectors.BridgeQueuesOf(b.settings, ownNames).Replies, strings.Repeat("ab", 24)
	b.provision(replies)
	must(b.conn.Subscribe("service", func(m *nats.Msg) { _ = m.Respond([]byte("answer")) }))
	b.check(b.conn.Flush())
	request := persistent("question", nil)
	request.ReplyTo, _ = connectors.ReturnAddress(b.settings, replies, token)
	b.check(b.sendOne(b.home(address{Subject: "service", Core: true}), request))
	b.awaitInfo(replies, 1, 0, 0)
	if d := b.take(b.source(b.system, replies), 1, 1)[0]; d.Token != token || string(d.Message.Body) != "answer" {
		t.Errorf("got %+v", d)
	}
}

func TestStreamsAcknowledgmentIsNeverTheAnswer(t *testing.T) {
	b := newBench(t)
	stream := b.stream(jetstream.StreamConfig{})
	inbox := must(b.conn.SubscribeSync("caller"))
	b.check(b.conn.Flush())
	request := persistent("question", nil)
	request.ReplyTo = "caller"
	for i, core := range []bool{false, true} {
		b.check(b.sendOne(b.home(address{Subject: "s", Core: core}), request))
		if got := must(stream.GetMsg(b.ctx, uint64(i+1))).Header.Get("Reply-To"); got != "caller" {
			t.Errorf("Reply-To is %q", got)
		}
	}
	b.check(b.sendOne(must(connectors.ReplyAddress(b.settings, "caller")), persistent("answer", nil)))
	if got := must(inbox.NextMsgWithContext(b.ctx)); string(got.Data) != "answer" {
		t.Errorf("the caller got %s", got.Data)
	}
}

func TestReplyToCallerWhoHasGone(t *testing.T) {
	b := newBench(t)
	inbox := must(b.conn.SubscribeSync(nats.NewInbox()))
	b.check(b.conn.Flush())
	results := b.send(b.sink(b.system), slices.Concat(
		numbered(must(connectors.ReplyAddress(b.settings, nats.NewInbox())), []int{1}, false),
		numbered(must(connectors.ReplyAddress(b.settings, inbox.Subject)), []int{2}, false),
	))
	b.wantClass(results[0], connectors.ErrNoQueue)
	b.check(results[1])
	must(inbox.NextMsgWithContext(b.ctx))
	for _, forbidden := range []string{"$JS.API.STREAM.DELETE.S", "a.*", "a b"} {
		if _, err := connectors.ReplyAddress(b.settings, forbidden); err == nil {
			t.Errorf("%q passed for a reply address", forbidden)
		}
	}
}

func TestMissingRightsAreNamed(t *testing.T) {
	b := newBench(t, "no_auth_user: admin", `authorization { timeout: 30, users: [{user: admin, password: a},
		{user: told, password: b, permissions: {publish: {deny: [s, plain, "$JS.API.CONSUMER.>"]}}},
		{user: untold, password: b, permissions: {publish: {deny: [s, plain, "$SYS.>"]}, subscribe: {deny: [plain]}}}]}`)
	b.stream(jetstream.StreamConfig{AllowBatchPublish: true})
	as := func(user string) *system {
		s := at(b.server.URL)
		s.Login = connectors.Login{User: user, Password: "b"}
		return b.open(valid(t, s))
	}
	told, untold := as("told"), as("untold")
	home, plain := b.home(address{Subject: "s", Start: startAll}), b.home(address{Subject: "plain", Core: true})
	b.wantClass(connectors.Probe(b.ctx, b.sink(told), home), connectors.ErrDenied)
	_, err := told.OpenSource(b.ctx, home, connectors.SourceOptions{})
	b.wantClass(err, connectors.ErrDenied)
	_, err = untold.OpenSource(b.ctx, plain, connectors.SourceOptions{})
	b.wantClass(err, connectors.ErrDenied)
	for _, to := range []*address{home, plain} {
		b.wantClass(b.send(b.sink(untold), numbered(to, span(1, 3), false))[0], connectors.ErrDenied)
	}
}

func TestClusterKeepsOneReceiptForABatch(t *testing.T) {
	t.Parallel()
	const window, batch = 100 * time.Millisecond, 500
	s := valid(t, at(strings.Join(testbroker.StartNATSCluster(t).URLs, ",")))
	b := &bench{T: t, ctx: t.Context(), settings: s}
	b.system = b.open(s)
	js, home := must(b.system.JetStream(b.ctx)), b.home(address{Subject: "s"})
	var stream jetstream.Stream
	testbroker.Eventually(t, func() (err error) {
		stream, err = js.CreateStream(b.ctx, jetstream.StreamConfig{
			Name: "S", Subjects: []string{"s"}, Replicas: 3, Duplicates: window, AllowAtomicPublish: true, AllowBatchPublish: true,
		})
		if err == nil {
			_, err = b.system.PrepareDeduplication(b.ctx, home, false)
		}
		return err
	})
	first, _ := b.probed(s, home, connectors.SinkOptions{}).(*sink)
	first.targets.known["s"].streams[0].mode.roundTrip = 0 // however busy the machine is
	b.wantResent(first, home, span(1, 1+batch), 0)         // one goes alone
	testbroker.Eventually(t, func() error {
		receipts, err := js.Stream(b.ctx, "qbridge_receipts")
		if err != nil {
			return err
		}
		last, err := receipts.GetLastMsgForSubject(b.ctx, first.histories["S s"].receipts.prefix+"ack.>") // it may overtake the keys
		if err == nil && (!bytes.Contains(last.Data, fmt.Appendf(nil, `"count":%d`, batch)) || last.Sequence > sample) {
			return fmt.Errorf("receipt %d is %q", last.Sequence, last.Data)
		}
		return err
	})
	b.check(stream.Purge(b.ctx))
	time.Sleep(4 * window)
	b.wantResent(b.probed(s, home, connectors.SinkOptions{}), home, span(1, 10+batch), 1+batch)
}

func TestClusterKeepsOrderThroughLeaderKill(t *testing.T) {
	t.Parallel()
	cluster := testbroker.StartNATSCluster(t)
	s := valid(t, at(strings.Join(cluster.URLs, ",")))
	b := &bench{T: t, ctx: t.Context(), settings: s}
	b.system = b.open(s)
	queue := b.standIn(address{Subject: "s", Replicas: 3})
	testbroker.Eventually(t, func() error {
		_, err := connectors.Provision(b.ctx, b.system, queue, connectors.ProvisionOptions{})
		return err
	})
	deliver := func(numbers []int) {
		testbroker.Eventually(t, func() error {
			ctx, cancel := context.WithTimeout(b.ctx, 2*time.Second)
			defer cancel()
			sink, err := b.system.OpenSink(ctx, connectors.SinkOptions{Pipe: testPipe, Window: 1024})
			if err != nil {
				return err
			}
			defer func() { _ = sink.Close(ctx) }()
			return errors.Join(slices.DeleteFunc(sink.Send(ctx, numbered(queue, numbers, true)).Wait(ctx),
				func(err error) bool { return errors.Is(err, connectors.ErrDuplicate) })...)
		})
	}
	deliver(span(1, 200))
	source := b.source(b.system, queue)
	b.wantTaken(source, span(1, 50))
	b.check(source.Close(b.ctx))
	cluster.Leader("s").Kill()
	deliver(span(101, 300))
	// Some releases refuse a new stream while a server is down. None may get one replica for it.
	testbroker.Eventually(t, func() error {
		info, err := b.system.createStream(b.ctx, must(b.system.link(b.ctx, readConn)), b.standIn(address{}), connectors.ProvisionOptions{})
		if err == nil && info.Config.Replicas != 3 {
			t.Errorf("a stream that was made meanwhile has %d replicas", info.Config.Replicas)
		} else if err != nil && !strings.Contains(err.Error(), "while a server is down") {
			return err
		}
		return nil
	})
	b.wantTaken(b.source(b.system, queue), span(1, 300))
}
