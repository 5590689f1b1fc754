package msmqpeer

import (
	"context"
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/qbridge/qbridge/internal/wire/srmp"
)

func pair(t *testing.T) (ctx context.Context, a, b *Peer) {
	t.Helper()
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	start := func() *Peer {
		p, err := Start(Options{RetryAfter: time.Millisecond, ResendAfter: 30 * time.Millisecond})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(p.Close)
		return p
	}
	return ctx, start(), start()
}

func receive(ctx context.Context, t *testing.T, p *Peer, queue string) Message {
	t.Helper()
	m, err := p.Receive(ctx, queue)
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func TestMessagesArriveOnceAndInOrderThroughFaults(t *testing.T) {
	ctx, a, b := pair(t)
	b.CreateQueue("plain")
	b.CreateTransactionalQueue("stream")
	b.Limit("plain", 3)
	b.LoseAnswers(5)
	b.LoseReceipts(2)
	a.IgnoreReceipts(2)
	const n = 30
	for i := range n {
		body := []byte(strconv.Itoa(i))
		a.Send(Message{To: b.QueueURL("PLAIN"), Body: body})
		a.SendTransactional(Message{To: b.QueueURL("stream"), Body: body, DeadLetter: i%2 == 0})
	}
	for _, queue := range []string{"plain", "stream"} {
		for i := range n {
			if m := receive(ctx, t, b, queue); string(m.Body) != strconv.Itoa(i) {
				t.Fatalf("%s: arrival %d is %q", queue, i, m.Body)
			}
		}
	}
	if err := a.Flush(ctx); err != nil {
		t.Fatal(err)
	}
	if extra := len(b.Peek("plain")) + len(b.Peek("stream")) + len(a.Deleted()); extra != 0 {
		t.Errorf("%d messages were repeated or deleted", extra)
	}
}

func TestA400DeletesTheMessage(t *testing.T) {
	ctx, a, b := pair(t)
	b.CreateQueue("plain")
	a.Send(Message{To: b.QueueURL("missing")})
	a.SendTransactional(Message{To: b.QueueURL("plain")})
	if err := a.Flush(ctx); err != nil || len(a.Deleted()) != 2 {
		t.Errorf("%d were deleted: %v", len(a.Deleted()), err)
	}
}

func TestStreamRules(t *testing.T) {
	ctx, a, b := pair(t)
	b.CreateTransactionalQueue("q")
	id := srmp.StreamID{Source: uuid.New(), Number: 1}
	for _, s := range []srmp.Stream{
		{Current: 2, Previous: 1}, // before the start
		{Current: 1, ReceiptsTo: a.QueueURL(srmp.OrderQueue)},
		{Current: 3, Previous: 2}, // after a hole
		{Current: 4, Previous: 1}, // after a legal gap
		{Current: 2, Previous: 1}, // late
	} {
		s.ID = id
		if status, err := a.Post(ctx, Message{To: b.QueueURL("q"), Stream: &s}); status != http.StatusOK {
			t.Fatal(status, err)
		}
	}
	if got := b.Peek("q"); len(got) != 2 || got[0].Stream.Current != 1 || got[1].Stream.Current != 4 {
		t.Errorf("stored %+v", got)
	}
}

func TestRepliesAndAcknowledgments(t *testing.T) {
	ctx, a, b := pair(t)
	a.CreateQueue("answers")
	a.CreateQueue("admin")
	b.CreateQueue("q")
	requests := srmp.ReceiptRequests{DeliveryTo: a.QueueURL("admin"), CommitmentTo: a.QueueURL("admin"), Positive: true, Negative: true}
	wantAcks := func(id srmp.ID, classes ...srmp.Class) {
		t.Helper()
		for _, class := range classes {
			if ack := receive(ctx, t, a, "admin"); ack.Class != class || ack.Correlation != id.Bytes() {
				t.Errorf("got class %#x for %x, want %#x for %v", ack.Class, ack.Correlation, class, id)
			}
		}
	}
	id := a.Send(Message{To: b.QueueURL("q"), ResponseQueue: a.QueueURL("answers"), Requests: requests})
	b.Reply(receive(ctx, t, b, "q"), Message{Body: []byte("yes")})
	if reply := receive(ctx, t, a, "answers"); reply.Correlation != id.Bytes() || string(reply.Body) != "yes" {
		t.Errorf("got %+v", reply)
	}
	wantAcks(id, srmp.ClassReachedQueue, srmp.ClassReceived)
	id = a.Send(Message{To: b.QueueURL("q"), Requests: requests, ExpiresAt: time.Now()})
	wantAcks(id, srmp.ClassReachedQueue, srmp.ClassReceiveTimeout)
}
