package msmq

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/testing/msmqpeer"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
	"github.com/qbridge/qbridge/internal/wire/srmp"
	"github.com/qbridge/qbridge/message"
)

var errNoClass = errors.New("an error of no class")

func classOfError(err error) error {
	for _, class := range []error{
		connectors.ErrRejected, connectors.ErrFull, connectors.ErrNoQueue, connectors.ErrDenied, connectors.ErrBehind, connectors.ErrDuplicate,
	} {
		if errors.Is(err, class) {
			return class
		}
	}
	if err != nil {
		return errNoClass
	}
	return nil
}

func (s *site) wantResults(ctx context.Context, sink connectors.Sink, batch []connectors.Outgoing, want ...error) {
	s.t.Helper()
	results := sink.Send(ctx, batch).Wait(ctx)
	if results == nil {
		results = make([]error, len(batch))
	}
	for i, err := range results {
		if !errors.Is(classOfError(err), want[i]) {
			s.t.Fatalf("message %d: got %v, want %v", i+1, err, want[i])
		}
	}
}

// sendInDoubt posts a batch and stops waiting before any receipt comes.
func (s *site) sendInDoubt(batch []connectors.Outgoing) {
	s.t.Helper()
	s.windows.LoseReceipts(math.MaxInt)
	receipt := s.sink(nil).Send(s.ctx, batch)
	ended, cancel := context.WithCancel(s.ctx)
	cancel()
	if results := receipt.Wait(ended); results == nil || !errors.Is(classOfError(results[0]), errNoClass) {
		s.t.Fatalf("a 200 with no receipt gave %v", results)
	}
}

func TestRefusalsAreSortedAndKeepTheOrder(t *testing.T) {
	for _, transactional := range []bool{false, true} {
		t.Run(fmt.Sprint("transactional=", transactional), func(t *testing.T) {
			s := newSite(t, msmqpeer.Options{})
			home, sink := s.home("q", transactional), s.sink(nil)
			for status, class := range map[int]error{
				0: connectors.ErrNoQueue, 404: connectors.ErrNoQueue, 403: connectors.ErrDenied, 500: connectors.ErrFull, 502: errNoClass,
			} {
				s.windows.Refuse(status)
				s.wantResults(s.ctx, sink, keyed(home, "1", "2"), class, connectors.ErrBehind)
				s.wantResults(s.ctx, sink, keyed(home, "3"), connectors.ErrBehind)
				s.must(connectors.Probe(s.ctx, sink, home))
			}
			if transactional {
				s.windows.CreateTransactionalQueue("q")
			} else {
				s.windows.CreateQueue("q")
			}
			s.windows.Refuse(http.StatusRequestEntityTooLarge)
			s.wantResults(s.ctx, sink, keyed(home, "big"), connectors.ErrRejected)
			s.must(connectors.Probe(s.ctx, sink, home))
			s.windows.Refuse(0)
			s.windows.Limit("q", 2)
			s.wantResults(s.ctx, sink, keyed(home, "1", "2", "3", "4"), nil, nil, connectors.ErrFull, connectors.ErrBehind)
			s.windows.Limit("q", 0)
			s.must(connectors.Probe(s.ctx, sink, home))
			s.wantResults(s.ctx, sink, keyed(home, "3", strings.Repeat("x", srmp.MaxSize), "4"), nil, connectors.ErrRejected, nil)
			s.wantOnWindows("q", "1", "2", "3", "4")
		})
	}
}

func TestEachPostCountsAsProgress(t *testing.T) {
	s := newSite(t, msmqpeer.Options{})
	s.windows.CreateQueue("plain")
	s.windows.CreateTransactionalQueue("streamed")
	told := 0
	sink, err := s.system.OpenSink(s.ctx, connectors.SinkOptions{OnProgress: func() { told++ }})
	s.must(err)
	s.wantResults(s.ctx, sink, append(keyed(s.home("plain", false), "1", "2"), keyed(s.home("streamed", true), "3", "4")...), nil, nil, nil, nil)
	if told != 4 {
		t.Errorf("the bridge was told of %d posts", told)
	}
}

func TestAStreamIsResentUntilItsReceiptComes(t *testing.T) {
	s := newSite(t, msmqpeer.Options{})
	s.windows.CreateTransactionalQueue("q")
	s.windows.LoseReceipts(math.MaxInt)
	var told []string
	sink := s.sink(func(reason string) {
		told = append(told, reason)
		s.windows.LoseReceipts(0)
	})
	batch := keyed(s.home("q", true), "1", "2", "2")
	batch[0].DedupKey = ""
	s.wantResults(s.ctx, sink, batch, nil, nil, connectors.ErrDuplicate)
	s.wantOnWindows("q", "1", "2")
	if len(told) != 2 || !strings.Contains(told[0], "can Windows reach http://"+s.settings.Listen) || told[1] != "" {
		t.Errorf("OnBlocked was told %q", told)
	}
}

func TestMessagesInDoubtAtACrashAreStoredOnce(t *testing.T) {
	s := newSite(t, msmqpeer.Options{SilentOnRepeats: true})
	s.windows.CreateTransactionalQueue("q")
	home := s.home("q", true)
	s.wantResults(s.ctx, s.sink(nil), keyed(home, "1"), nil)
	s.sendInDoubt(keyed(home, "2", "3"))
	s.crash()
	s.start()
	s.windows.LoseReceipts(0)
	results := s.sink(nil).Send(s.ctx, keyed(home, "1", "2", "3", "4")).Wait(s.ctx)
	if !errors.Is(results[0], connectors.ErrDuplicate) || results[3] != nil {
		t.Errorf("got %v", results)
	}
	s.wantOnWindows("q", "1", "2", "3", "4")
}

func TestAReceiptCountsEvenBeforeASinkIsOpen(t *testing.T) {
	s := newSite(t, msmqpeer.Options{SilentOnRepeats: true})
	s.windows.CreateTransactionalQueue("q")
	batch := keyed(s.home("q", true), "1", "2")
	s.sendInDoubt(batch)
	s.crash()
	s.start()
	stream := s.windows.Peek("q")[0].Stream
	s.post(*srmp.NewStreamReceipt(stream.ReceiptsTo, "", stream.ID, 99), 200) // for what was never sent
	s.post(*srmp.NewStreamReceipt(stream.ReceiptsTo, "", stream.ID, 2), 200)
	s.wantResults(s.ctx, s.sink(nil), batch, connectors.ErrDuplicate, connectors.ErrDuplicate)
}

func TestANegativeFinalReceiptConfirmsNothing(t *testing.T) {
	s := newSite(t, msmqpeer.Options{SilentOnRepeats: true})
	s.windows.CreateTransactionalQueue("q")
	batch := keyed(s.home("q", true), "1")
	s.sendInDoubt(batch)
	sent := s.windows.Peek("q")[0]
	refusal := srmp.NewStreamReceipt(sent.Stream.ReceiptsTo, "", sent.Stream.ID, 1)
	refusal.Acknowledge(sent.ID, srmp.ClassBadDestination, sent.SentAt)
	s.post(*refusal, 200)
	s.sendInDoubt(batch)
	s.awaitLog("0x8000")
}

func TestAReceiptNeverCoversAMessageThatWasPassedOver(t *testing.T) {
	s := newSite(t, msmqpeer.Options{})
	s.windows.CreateTransactionalQueue("q")
	home := s.home("q", true)
	s.windows.Limit("q", 1)
	s.wantResults(s.ctx, s.sink(nil), keyed(home, "1", "2", "3"), nil, connectors.ErrFull, connectors.ErrBehind)
	s.windows.Limit("q", 0)
	s.wantResults(s.ctx, s.sink(nil), keyed(home, "3"), nil)
	s.wantResults(s.ctx, s.sink(nil), keyed(home, "2"), nil)
	s.wantOnWindows("q", "1", "3", "2")
}

func TestNothingIsPostedBeforeItsNumberIsSaved(t *testing.T) {
	s := newSite(t, msmqpeer.Options{})
	s.windows.CreateTransactionalQueue("q")
	s.disk.with(func() { s.disk.putFails = true })
	s.wantResults(s.ctx, s.sink(nil), keyed(s.home("q", true), "1"), errNoClass)
	s.wantOnWindows("q")
}

func TestMendingAdvertiseStartsANewStream(t *testing.T) {
	wrong := "http://" + testbroker.FreeAddr(t)
	s := newSite(t, msmqpeer.Options{}, func(s *settings) { s.Advertise = wrong })
	s.windows.CreateTransactionalQueue("q")
	batch := keyed(s.home("q", true), "1")
	s.sendInDoubt(batch)
	s.crash()
	s.settings.Advertise = ""
	valid(t, s.settings)
	s.start()
	s.windows.LoseReceipts(0)
	s.wantResults(s.ctx, s.sink(nil), batch, nil)
}

func TestACommandSendsBesideTheRunningBridgeOrWithoutIt(t *testing.T) {
	s := newSite(t, msmqpeer.Options{})
	s.windows.CreateTransactionalQueue("q")
	command, err := s.open().OpenSink(s.ctx, connectors.SinkOptions{})
	s.must(err)
	s.wantResults(s.ctx, command, append(keyed(s.home("q", true), "1"), keyed(s.orders, "posted")...), nil, nil)
	s.wantOnWindows("q", "1")
	if keys, _ := s.disk.Keys(s.ctx, keyOutgoing); len(keys) > 0 {
		t.Errorf("a command wrote the bridge's records %q", keys)
	}
	s.crash()
	command, err = s.open().OpenSink(s.ctx, connectors.SinkOptions{})
	s.must(err)
	s.wantResults(s.ctx, command, keyed(s.orders, "spooled"), nil)
	s.wantSpooled("posted", "spooled")
}

func TestAQueueOnWindowsCannotBeRead(t *testing.T) {
	s := newSite(t, msmqpeer.Options{})
	home := s.home("it's", true)
	_, err := s.system.OpenSource(s.ctx, home, connectors.SourceOptions{})
	if !errors.Is(err, errors.ErrUnsupported) || !errors.Is(connectors.Scan(s.ctx, s.system, home, nil), errors.ErrUnsupported) || !home.Traits().PushOnly {
		t.Errorf("got %v", err)
	}
	if change, err := connectors.Provision(s.ctx, s.system, home, connectors.ProvisionOptions{}); err != nil || !strings.Contains(change.Script, "'it''s' -Transactional") {
		t.Errorf("got %+v, %v", change, err)
	}
	s.windows.Close()
	if err := connectors.Probe(s.ctx, s.sink(nil), home); !errors.Is(classOfError(err), errNoClass) {
		t.Errorf("probing a computer that is down gave %v", err)
	}
}

func TestReportsAreNativeAcknowledgments(t *testing.T) {
	s := newSite(t, msmqpeer.Options{})
	s.windows.CreateQueue("arrived")
	s.windows.CreateQueue("decided")
	m := s.order("1")
	m.Label = "Order"
	m.Requests = srmp.ReceiptRequests{DeliveryTo: s.windows.QueueURL("arrived"), CommitmentTo: s.windows.QueueURL("decided"), Negative: true}
	id := s.windows.Send(m)
	s.must(s.windows.Flush(s.ctx))
	d := s.spooled(s.orders)[0]
	if r := d.Reports; r.Arrival == connectors.NoReport || r.Expiry == connectors.NoReport || r.Failure == connectors.NoReport || r.Received != connectors.NoReport {
		t.Fatalf("the sender asks for %+v", r)
	}
	to, err := connectors.ReplyAddress(s.settings, d.Reports.To)
	s.must(err)
	for feedback, want := range map[string]struct {
		queue string
		class srmp.Class
	}{
		"arrival": {"arrived", 2}, "received": {"decided", 0x4000}, "failure": {"decided", 0x8001}, "expiry": {"decided", 0xC002},
		"275": {"arrived", 0},
	} {
		report := text("")
		report.CorrelationID = d.Answer.CorrelationID
		report.Headers.Add(message.HeaderFeedback, message.String(feedback))
		s.must(connectors.SendOne(s.ctx, s.sink(nil), connectors.Outgoing{To: to, Message: report, ReportOf: d.Message}))
		ack, err := s.windows.Receive(s.ctx, want.queue)
		s.must(err)
		if ack.Class != want.class || ack.Correlation != id.Bytes() || ack.IsReceipt() && (ack.Label != "Order" || len(ack.Extension) > 0) {
			t.Errorf("%s: got %+v", feedback, ack)
		}
		if back := decode(&ack, dialect{}, ack.SentAt); back.Message.Headers.Text(message.HeaderFeedback) != feedback || back.Reports != nil {
			t.Errorf("%s reads back as %+v", feedback, back.Message)
		}
	}
}

func TestCommitmentReceiptsAndRepliesComeToTheReturnAddress(t *testing.T) {
	s := newSite(t, msmqpeer.Options{})
	s.windows.CreateQueue("q")
	token := strings.Repeat("7f", 24)
	out := keyed(s.home("q", false), "question")[0]
	out.Message.CorrelationID = "longer than MSMQ's twenty bytes"
	out.Message.ReplyTo, _ = connectors.ReturnAddress(s.settings, s.own().Replies, token)
	out.Reports = &connectors.Reports{To: out.Message.ReplyTo, Received: connectors.WithoutBody}
	s.must(connectors.SendOne(s.ctx, s.sink(nil), out))
	request, err := s.windows.Receive(s.ctx, "q")
	s.must(err)
	s.windows.Reply(request, msmqpeer.Message{Body: []byte("answer")})
	s.windows.Send(msmqpeer.Message{To: request.ResponseQueue, Correlation: request.Correlation})
	s.windows.Send(msmqpeer.Message{To: request.ResponseQueue, Correlation: windowsID.Bytes()})
	s.must(s.windows.Flush(s.ctx))
	got := s.spooled(s.own().Replies)
	for i, want := range []string{"", "", "", windowsID.String()} {
		if id := got[i].Message.CorrelationID; id != want {
			t.Errorf("message %d has the correlation id %q, want %q", i+1, id, want)
		}
	}
	if len(got) != 4 || got[0].Token != token || got[1].Token != token ||
		got[0].Message.Headers.Text(message.HeaderFeedback) != message.FeedbackReceived || string(got[1].Message.Body) != "answer" {
		t.Errorf("got %+v", got)
	}
}

func TestThePasswordGoesOnlyToTheServerOfURL(t *testing.T) {
	logins := make(chan string, 2)
	serve := func() string {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			user, password, _ := r.BasicAuth()
			logins <- user + ":" + password
			w.WriteHeader(http.StatusUnauthorized)
		}))
		t.Cleanup(server.Close)
		return strings.TrimPrefix(server.URL, "http://")
	}
	main, other := serve(), serve()
	s := newSite(t, msmqpeer.Options{}, func(s *settings) {
		s.URL, s.ReceiptHosts = connectors.URL("http://bridge:hunter2@"+main), []string{other}
	})
	caller, err := connectors.ReplyAddress(s.settings, msmqpeer.QueueURL(other, "answers"))
	s.must(err)
	for to, want := range map[connectors.Address]string{s.home("q", false): "bridge:hunter2", caller: ":"} {
		err := connectors.SendOne(s.ctx, s.sink(nil), keyed(to, "1")[0])
		if got := <-logins; got != want || !errors.Is(err, connectors.ErrDenied) || strings.Contains(err.Error()+to.String(), "hunter2") {
			t.Errorf("%s saw the login %q, and the error is %v", to, got, err)
		}
	}
}
