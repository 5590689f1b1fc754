package nats

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

// probed returns a sink of a new process, as the bridge has it before it takes a message.
func (b *bench) probed(s *settings, to *address, options connectors.SinkOptions) connectors.Sink {
	b.Helper()
	options.Pipe, options.Deduplicate = testPipe, true
	if options.Window == 0 {
		options.Window = 1024
	}
	sink := must(b.open(s).OpenSink(b.ctx, options))
	b.Cleanup(func() { _ = sink.Close(b.ctx) })
	b.check(connectors.Probe(b.ctx, sink, to))
	return sink
}

// wantResent sends numbers, of which those up to stored must be duplicates and the rest new.
func (b *bench) wantResent(sink connectors.Sink, to *address, numbers []int, stored int) {
	b.Helper()
	for i, err := range b.send(sink, numbered(to, numbers, true)) {
		if numbers[i] <= stored && !errors.Is(err, connectors.ErrDuplicate) || numbers[i] > stored && err != nil {
			b.Fatalf("message %d, with %d stored before: %v", numbers[i], stored, err)
		}
	}
}

func (b *bench) state(stream string) (state jetstream.StreamState) {
	b.Helper()
	testbroker.Eventually(b, func() error {
		s, err := b.js.Stream(b.ctx, stream)
		if err == nil {
			state = s.CachedInfo().State
		}
		return err
	})
	return state
}

// forget empties stream S and restarts the server, which then knows none of its ids.
func (b *bench) forget() {
	b.check(must(b.js.Stream(b.ctx, "S")).Purge(b.ctx))
	b.server.Stop()
	b.server.Start()
}

// awaitSettledState returns a stream's state once it has stopped growing.
func (b *bench) awaitSettledState(stream string) jetstream.StreamState {
	for {
		before := b.state(stream)
		time.Sleep(200 * time.Millisecond)
		if after := b.state(stream); after.LastSeq == before.LastSeq {
			return after
		}
	}
}

// Each subject's connection ends at another place in a batch, and others write afterwards.
func TestOnceHoldsWhereverABatchIsCut(t *testing.T) {
	const total = smallRound + 8
	for name, config := range batchFlags {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			config.Retention, config.Subjects = jetstream.WorkQueuePolicy, []string{"s.*"}
			b.stream(config)
			homes := map[int]*address{}
			numbers := func(home, first, last int) []int { return span(100*home+first, 100*home+last) }
			for _, cutAfter := range []int{1, 2, 3, smallRound, smallRound + 1, smallRound + 2, total - 1} {
				home, writes := b.home(address{Subject: "s." + strconv.Itoa(cutAfter)}), 0
				options := connectors.SinkOptions{Owned: func() bool { writes++; return writes <= cutAfter }}
				b.send(b.probed(b.settings, home, options), numbered(home, numbers(cutAfter, 1, total), true))
				homes[cutAfter] = home
			}
			b.awaitSettledState("S")
			b.awaitSettledState("qbridge_receipts")
			for cutAfter, home := range homes {
				b.wantStored(home, numbers(cutAfter, 1, cutAfter))
				b.publish(home.Subject, span(1, 2))
			}
			b.forget()

			for cutAfter, home := range homes {
				b.wantResent(b.probed(b.settings, home, connectors.SinkOptions{}), home, numbers(cutAfter, 1, total), 100*cutAfter+cutAfter)
				b.wantStored(home, numbers(cutAfter, cutAfter+1, total))
			}
		})
	}
}

func TestReceiptsStayFewAndKeepTheLastKeys(t *testing.T) {
	const window, total = 200, 3000
	b := newBench(t, "max_payload: 4096") // so that a list of keys takes several records
	b.stream(jetstream.StreamConfig{Retention: jetstream.WorkQueuePolicy, AllowBatchPublish: true})
	home := b.home(address{Subject: "s"})
	sink := b.probed(b.settings, home, connectors.SinkOptions{Window: window})
	for batch := range slices.Chunk(span(1, total), 250) {
		b.wantResent(sink, home, batch, 0)
	}
	testbroker.Eventually(t, func() error {
		if held := b.state("qbridge_receipts").Msgs; held > 600 {
			return fmt.Errorf("%d receipts are held", held)
		}
		return nil
	})
	b.awaitSettledState("qbridge_receipts")
	b.forget()
	b.wantResent(b.probed(b.settings, home, connectors.SinkOptions{Window: window}), home, span(total-2*window+1, total+5), total)
}

func TestKeysFromBeforeARestartOutlastThoseThatOvertakeThem(t *testing.T) {
	options := connectors.SinkOptions{Window: 200}
	b := newBench(t)
	b.stream(jetstream.StreamConfig{Retention: jetstream.WorkQueuePolicy, AllowBatchPublish: true})
	home := b.home(address{Subject: "s"})
	b.wantResent(b.probed(b.settings, home, options), home, span(1, 20), 0)
	b.awaitSettledState("qbridge_receipts")
	b.forget()
	sink := b.probed(b.settings, home, options)
	for batch := range slices.Chunk(span(101, 2000), 200) {
		b.wantResent(sink, home, batch, 0)
	}
	b.wantResent(sink, home, span(1, 25), 20)
}

func TestReceiptsOfADeletedStreamProveNothing(t *testing.T) {
	b := newBench(t)
	home := b.home(address{Subject: "s"})
	for range 2 {
		b.stream(jetstream.StreamConfig{})
		b.publish("s", span(101, 120))
		b.wantResent(b.probed(b.settings, home, connectors.SinkOptions{}), home, span(1, 10), 0)
		b.check(b.js.DeleteStream(b.ctx, "S"))
	}
}

func TestRefusedMessagesHaveNoReceipt(t *testing.T) {
	for name, config := range batchFlags {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			config.Discard, config.MaxMsgs = jetstream.DiscardNew, 40
			b.stream(config)
			home := b.home(address{Subject: "s"})
			b.wantClass(b.send(b.probed(b.settings, home, connectors.SinkOptions{}), numbered(home, span(1, 70), true))[40], connectors.ErrFull)
			b.awaitSettledState("qbridge_receipts")
			b.forget()
			b.wantResent(b.probed(b.settings, home, connectors.SinkOptions{}), home, span(1, 70), 40)
		})
	}
}

// A killed server loses the receipts that it has not written yet, with the list of their keys.
func TestMessagesAfterTheLastReceiptAreLookedFor(t *testing.T) {
	const window = 100 * time.Millisecond
	b := newBench(t)
	b.stream(jetstream.StreamConfig{Retention: jetstream.WorkQueuePolicy, Duplicates: window})
	home := b.home(address{Subject: "s"})
	b.wantResent(b.probed(b.settings, home, connectors.SinkOptions{}), home, span(1, 10), 0)
	for _, out := range numbered(home, span(11, 20), true) {
		must(b.js.Publish(b.ctx, "s", out.Message.Body, jetstream.WithMsgID(keyPrefix+out.DedupKey)))
	}
	time.Sleep(4 * window)
	b.wantResent(b.probed(b.settings, home, connectors.SinkOptions{}), home, span(1, 30), 20)
}

// With persist_mode async, a server that is killed loses the receipts of messages that a consumer has taken already.
func TestReceiptsAreWrittenAtOnce(t *testing.T) {
	b := newBench(t)
	queue := b.standIn(address{Subject: "s", Stream: "S"})
	b.provision(queue)
	b.wantResent(b.sink(b.system), queue, span(1, 3), 0)
	for _, name := range []string{"S", "qbridge_receipts"} {
		if got := must(b.js.Stream(b.ctx, name)).CachedInfo().Config.PersistMode; got != jetstream.DefaultPersistMode {
			t.Errorf("the persist_mode of stream %s is %v", name, got)
		}
	}
}

func TestProbeReadsNoMessageOfAHomeThatHasReceipts(t *testing.T) {
	b := newBench(t)
	b.stream(jetstream.StreamConfig{Retention: jetstream.WorkQueuePolicy, AllowBatchPublish: true})
	home := b.home(address{Subject: "s"})
	b.wantResent(b.probed(b.settings, home, connectors.SinkOptions{}), home, span(1, 500), 0)
	b.awaitSettledState("qbridge_receipts")
	requests := must(b.conn.SubscribeSync("$JS.API.>"))
	operations := func() (all []string) {
		b.check(b.conn.Flush())
		for n, _, _ := requests.Pending(); n > 0; n-- {
			all = append(all, must(requests.NextMsgWithContext(b.ctx)).Subject)
		}
		return all
	}
	operations()

	sink := b.probed(b.settings, home, connectors.SinkOptions{})
	if got := operations(); slices.Contains(got, "$JS.API.STREAM.MSG.GET.S") || len(got) == 0 {
		t.Errorf("the first Probe asked for %v", got)
	}
	b.wantResent(sink, home, span(400, 510), 500)
	if got := operations(); slices.ContainsFunc(got, func(op string) bool { return strings.Contains(op, "CONSUMER") }) {
		t.Errorf("sending asked for %v", got)
	}
	b.check(connectors.Probe(b.ctx, sink, home))
	if got := slices.DeleteFunc(operations(), func(op string) bool { return strings.HasSuffix(op, "receipts") }); len(got) != 1 {
		t.Errorf("a later Probe asked for %v", got)
	}
}

func TestFirstStartFindsTheKeysOfAnEarlierRelease(t *testing.T) {
	b := newBench(t)
	b.stream(jetstream.StreamConfig{Retention: jetstream.WorkQueuePolicy})
	home := b.home(address{Subject: "s"})
	for _, out := range numbered(home, span(1, 50), true) {
		must(b.js.Publish(b.ctx, "s", out.Message.Body, jetstream.WithMsgID(keyPrefix+out.DedupKey)))
	}
	b.probed(b.settings, home, connectors.SinkOptions{})
	b.forget()
	b.wantResent(b.probed(b.settings, home, connectors.SinkOptions{}), home, span(1, 60), 50)
}

func TestWithoutTheRightToReceiptsTheStreamIsSearched(t *testing.T) {
	const window = 100 * time.Millisecond
	for _, retention := range []jetstream.RetentionPolicy{jetstream.LimitsPolicy, jetstream.WorkQueuePolicy} {
		t.Run(retention.String(), func(t *testing.T) {
			b := newBench(t, "no_auth_user: admin", `authorization { timeout: 30, users: [{user: admin, password: a},
				{user: bridge, password: b, permissions: {publish: {deny: ["$JS.API.STREAM.PURGE.*"]}}}]}`)
			s := at(b.server.URL)
			s.Login = connectors.Login{User: "bridge", Password: "b"}
			valid(t, s)
			b.stream(jetstream.StreamConfig{Retention: retention, Duplicates: window, AllowBatchPublish: true})
			home := b.home(address{Subject: "s"})
			_, err := b.open(s).PrepareDeduplication(b.ctx, home, true)
			b.wantClass(err, connectors.ErrDenied)

			sink := b.probed(s, home, connectors.SinkOptions{Window: 256})
			b.wantResent(sink, home, span(1, 200), 0)
			b.check(errors.Join(b.send(sink, numbered(home, span(10_001, 11_200), false))...)) // more than the first range
			time.Sleep(4 * window)
			b.wantResent(b.probed(s, home, connectors.SinkOptions{Window: 256}), home, span(101, 300), 200)
		})
	}
}

func TestKeyRecordFormat(t *testing.T) {
	golden := must(os.ReadFile("testdata/key-record-v1.bin"))
	want := keyRecord{keyRecordHead{1, 1_700_000_000_000_000_000, 7, 2}, []digest{{1, 19: 2}, {3, 19: 4}}}
	if got, ok := decodeKeyRecord(golden); !ok || got.keyRecordHead != want.keyRecordHead || !slices.Equal(got.keys, want.keys) {
		t.Errorf("decoded %+v", got)
	}
	if got := want.encode(); !bytes.Equal(got, golden) {
		t.Errorf("encoded %x", got)
	}
}

// The file has a checkpoint of keys 1 and 2, a lone 3, a batch of 4 to 6, and a batch of 7 to 10 that was cut after 8.
func TestReceiptsFormat(t *testing.T) {
	var golden struct {
		Stream   string
		Created  time.Time
		Receipts []struct {
			Subject string
			Data    []byte
		}
	}
	if err := json.Unmarshal(must(os.ReadFile("testdata/receipts-v1.json")), &golden); err != nil {
		t.Fatal(err)
	}
	home := &stream{config: jetstream.StreamConfig{Name: "S"}, ackPrefix: ackPrefixOf("S", ""), created: golden.Created}
	a := (&system{env: connectors.Env{Bridge: "qbridge"}}).receiptsAddress("")
	r := newReplay(home, 8)
	for _, m := range golden.Receipts {
		r.add(strings.TrimPrefix(m.Subject, logPrefix(a, testPipe, home, &address{Subject: "s"})), m.Data)
	}
	var want []digest
	for _, out := range numbered(nil, span(1, 8), true) {
		d, _ := digestOf(out.DedupKey)
		want = append(want, d)
	}
	if got := r.evidence(); a.Stream != golden.Stream || !slices.Equal(got.keys, want) || got.searchFrom != 7 {
		t.Errorf("stream %s proves %x, and leaves open what follows %d", a.Stream, got.keys, got.searchFrom-1)
	}
}

func testStream() *stream {
	return &stream{config: jetstream.StreamConfig{Name: "S"}, domain: "hub", ackPrefix: ackPrefixOf("S", "hub"), created: time.Unix(1, 0)}
}

func TestOnlyTheHomesAnswersAreReceipts(t *testing.T) {
	const start, two = `{"type":"ack","seq":0,"msgs":1}`, `{"type":"ack","seq":2,"msgs":1}`
	for name, c := range map[string]struct {
		answers []string // to the second of three messages
		last    uint64
		want    int
	}{
		"plain":                  {[]string{`{"stream":"S","domain":"hub","seq":12}`}, 12, 1},
		"duplicate":              {[]string{`{"stream":"S","domain":"hub","seq":3,"duplicate": true}`}, 12, 1},
		"running":                {[]string{start, two}, 12, 2},
		"closed":                 {[]string{`{"stream":"S","domain":"hub","seq":13,"batch":"b","count":3}`}, 13, 3},
		"another domain":         {[]string{`{"stream":"S","domain":"edge","seq":12}`}, 12, 0},
		"another stream's batch": {[]string{start, two, `{"stream":"T","domain":"hub","seq":13,"batch":"b","count":3}`}, 13, 0},
		"two streams' batches":   {[]string{start, start, two}, 12, 0},
		"reserved id":            {[]string{`{"stream":"S","domain":"hub","seq":0,"duplicate": true}`}, 12, 0},
		"lost by the stream":     {[]string{start, two, `{"stream":"S","domain":"hub","seq":12}`}, 10, 0},
		"a subscriber's answer":  {[]string{"thanks"}, 12, 0},
	} {
		home := testStream()
		r := newReplay(home, c.last)
		for _, answer := range c.answers {
			r.add("ack.link.1.2", []byte(answer))
		}
		record := keyRecord{keyRecordHead{receiptsVersion, home.created.UnixNano(), 10, 0}, []digest{{1}, {2}, {3}}}
		r.add("sent.link.1", record.encode())
		if got := r.evidence().keys; len(got) != c.want {
			t.Errorf("%s: %d keys count as stored, want %d", name, len(got), c.want)
		}
	}
}

func FuzzReceipts(f *testing.F) {
	f.Add("sent.link.1", must(os.ReadFile("testdata/key-record-v1.bin")))
	f.Add("ack.link.1.b.1.fail.2.1.$FI", []byte(`{"type":"ack","seq":2,"msgs":1}`))
	f.Fuzz(func(t *testing.T, subject string, data []byte) {
		r := newReplay(testStream(), 10)
		r.add(subject, data)
		if keys := r.evidence().keys; len(keys) > 0 && !strings.HasPrefix(subject, "stored") {
			t.Errorf("one receipt proves %d keys", len(keys))
		}
	})
}

// The answers are those of a replicated stream on releases 2.10 and 2.11.
func TestRefusedMessageWhoseIDStaysReservedGetsAnother(t *testing.T) {
	const full = `{"error":{"code":503,"err_code":10077,"description":"maximum messages exceeded"},"stream":"S","seq":0}`
	for _, reserved := range []string{
		`{"stream":"S","domain":"hub","seq":0,"duplicate": true}`,
		`{"error":{"code":409,"err_code":10158,"description":"duplicate message id is in process"},"stream":"S","seq":0}`,
	} {
		it := &item{wire: wire{pairs: []string{headerMsgID, "first"}}, stream: testStream(), digest: digest{1}}
		h := new(keyHistory)
		attempt := func(answer string) error {
			c := newConfirmations([]*item{it}, false)
			c.answer(&nats.Msg{Data: []byte(answer)}, "1")
			h.record(c.round, c.results)
			return c.results[0]
		}
		if err := attempt(reserved); !connectors.InDoubt(err) || errors.Is(err, errNotSent) || it.pairs[1] != "first" {
			t.Errorf("a message that may be on its way got %v, and the id %s", err, it.pairs[1])
		}
		if err := attempt(full); !errors.Is(err, connectors.ErrFull) {
			t.Errorf("got %v", err)
		}
		if err := attempt(reserved); !errors.Is(err, errNotSent) || it.pairs[1] == "first" {
			t.Errorf("a refused message got %v, and the id %s", err, it.pairs[1])
		}
	}
}
