package msmq

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/testing/msmqpeer"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
	"github.com/qbridge/qbridge/internal/wire/srmp"
)

func TestAStreamArrivesOnceThroughLostReceiptsAndCrashes(t *testing.T) {
	s := newSite(t, msmqpeer.Options{})
	s.windows.IgnoreReceipts(3)
	bodies := numbered(60)
	for i, body := range bodies {
		s.windows.SendTransactional(s.order(body))
		if i%20 == 10 {
			testbroker.Eventually(t, func() error {
				if n := len(s.spooled(s.orders)); n < i-5 {
					return fmt.Errorf("%d are spooled", n)
				}
				return nil
			})
			s.crash()
			s.start()
		}
	}
	s.must(s.windows.Flush(s.ctx))
	s.wantSpooled(bodies...)
}

func TestStreamRules(t *testing.T) {
	s := newSite(t, msmqpeer.Options{})
	sender := uuid.New()
	post := func(number uint64, previous, current uint32, want int) {
		t.Helper()
		m := s.order(fmt.Sprintf("%d.%d", number, current))
		m.ID = srmp.ID{Source: sender, Number: 1} // a stream's messages may share an id
		m.Stream = &srmp.Stream{ID: srmp.StreamID{Source: sender, Number: number}, Current: current, Previous: previous}
		if previous == 0 {
			m.Stream.ReceiptsTo = s.windows.QueueURL(srmp.OrderQueue)
		}
		s.post(m, want)
	}
	post(5, 1, 2, 200) // before the start
	post(5, 0, 1, 200)
	post(5, 2, 3, 200) // after a hole
	post(5, 1, 4, 200) // after a gap that the sender declares
	post(5, 1, 2, 200) // late
	s.disk.with(func() { s.disk.putFails = true })
	post(5, 4, 5, 500) // spooled, as before a crash, but with the state unsaved
	s.disk.with(func() { s.disk.putFails = false })
	post(5, 4, 5, 200)
	post(4, 0, 1, 200) // the start of an older stream
	post(6, 0, 1, 200)
	post(5, 5, 6, 200) // of a stream that has ended
	post(7, 0, 3, 200) // whose first messages expired at the sender
	s.wantSpooled("5.1", "5.4", "5.5", "6.1", "7.3")
}

// To a sender, each URL is a queue with a stream of its own, and two may have the same number.
func TestStreamsOfOneSenderStayApart(t *testing.T) {
	s := newSite(t, msmqpeer.Options{})
	stream := srmp.StreamID{Source: uuid.New(), Number: 5}
	post := func(to string, current uint32, body string) {
		t.Helper()
		m := &srmp.Message{To: to, Body: []byte(body), Stream: &srmp.Stream{ID: stream, Current: current, Previous: current - 1}}
		if current == 1 {
			m.Stream.ReceiptsTo = s.windows.QueueURL(srmp.OrderQueue)
		}
		s.must(s.system.client.post(s.ctx, s.orders.url, m))
	}
	for _, token := range []string{"0a", "0b"} {
		replyTo, _ := connectors.ReturnAddress(s.settings, s.own().Replies, strings.Repeat(token, 24))
		post(replyTo, 1, "answer")
	}
	if got := s.spooled(s.own().Replies); len(got) != 2 {
		t.Errorf("%d of 2 replies are spooled", len(got))
	}
	post(s.orders.url, 1, "by address")
	stream.Number++
	post("http://bridge.example/msmq/private$/orders", 1, "by name")
	stream.Number--
	post(strings.ToUpper(s.orders.url), 2, "by address again")
	s.wantSpooled("by address", "by name", "by address again")
}

func TestTheFinalReceiptWaitsForSettlement(t *testing.T) {
	s := newSite(t, msmqpeer.Options{})
	m := s.order("kept by its sender")
	m.DeadLetter = true
	s.windows.SendTransactional(m)
	source, err := s.system.OpenSource(s.ctx, s.orders, connectors.SourceOptions{})
	s.must(err)
	_, err = source.Receive(s.ctx, connectors.Demand{Messages: 1, Bytes: 1})
	s.must(err)
	s.system.receipts.flush(s.ctx)
	if n := s.windows.Pending(); n != 1 {
		t.Fatalf("the sender holds %d messages before the settlement", n)
	}
	s.must(source.Settle(s.ctx, 1))
	s.must(s.windows.Flush(s.ctx))
	if deleted := s.windows.Deleted(); len(deleted) > 0 {
		t.Errorf("the sender dead-lettered %v", deleted)
	}
}

func TestReceiptsGoOnlyToConfiguredHosts(t *testing.T) {
	var reached atomic.Int32
	other := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { reached.Add(1) }))
	t.Cleanup(other.Close)
	redirector := httptest.NewServer(http.RedirectHandler(other.URL+"/msmq/private$/q", http.StatusTemporaryRedirect))
	t.Cleanup(redirector.Close)
	s := newSite(t, msmqpeer.Options{}, func(s *settings) { s.ReceiptHosts = []string{strings.TrimPrefix(redirector.URL, "http://")} })
	for host, logged := range map[string]string{other.URL: "nor among receipt_hosts", redirector.URL: "answered 307"} {
		m := s.order("1")
		m.Stream = &srmp.Stream{ID: srmp.StreamID{Source: uuid.New(), Number: 1}, Current: 1, ReceiptsTo: host + "/msmq/private$/order_queue$"}
		s.post(m, 200)
		s.awaitLog(logged)
	}
	if n := reached.Load(); n > 0 {
		t.Errorf("%d posts reached a host that only a message named", n)
	}
}

func TestRecordsOfReplyStreamsAreSweptAway(t *testing.T) {
	s := newSite(t, msmqpeer.Options{})
	token := strings.Repeat("0a", 24)
	replyTo, _ := connectors.ReturnAddress(s.settings, s.own().Replies, token)
	s.windows.SendTransactional(msmqpeer.Message{To: replyTo})
	s.windows.SendTransactional(s.order("1"))
	s.must(s.windows.Flush(s.ctx))
	if got := s.spooled(s.own().Replies); len(got) != 1 || got[0].Token != token {
		t.Fatalf("got %+v", got)
	}
	keys, _ := s.disk.Keys(s.ctx, keyIncoming)
	for _, key := range keys {
		var r incomingRecord
		s.must(loadRecord(s.ctx, s.disk, key, &r))
		r.Until = r.Until.Add(-48 * time.Hour)
		s.must(saveRecord(s.ctx, s.disk, key, &r))
		s.system.sweepRecord(key)
	}
	if left, _ := s.disk.Keys(s.ctx, keyIncoming); len(keys) != 2 || len(left) != 1 || !strings.HasSuffix(left[0], "/orders") {
		t.Errorf("two days later, %q are left of %q", left, keys)
	}
}

func TestAMessageForwardedBeforeItsStateWasSavedIsNotTakenAgain(t *testing.T) {
	s := newSite(t, msmqpeer.Options{})
	m := s.order("1")
	m.Stream = &srmp.Stream{ID: srmp.StreamID{Source: uuid.New(), Number: 1}, Current: 1, ReceiptsTo: s.windows.QueueURL(srmp.OrderQueue)}
	s.disk.with(func() { s.disk.putFails = true })
	s.post(m, 500)
	s.disk.with(func() { s.disk.putFails = false })
	s.crash()
	s.start()
	source, err := s.system.OpenSource(s.ctx, s.orders, connectors.SourceOptions{})
	s.must(err)
	_, err = source.Receive(s.ctx, connectors.Demand{Messages: 1, Bytes: 1})
	s.must(err)
	s.must(source.Settle(s.ctx, 1))
	s.forget()
	s.post(m, 200)
	s.wantSpooled()
}
