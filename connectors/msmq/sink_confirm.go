package msmq

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/wire/srmp"
)

// A confirmation says what proves over HTTP that a queue which is not transactional has a message.
type confirmation string

const confirmByPost confirmation = "post" // the answer 200; by default a delivery receipt, where one can be had

const (
	// receiptQueue is where the listener takes the delivery receipts that the bridge asks for.
	receiptQueue = "qbridge.receipts"

	// Windows has noted the id even of a message that it dropped, so each new post needs a new id, and is a
	// duplicate if only the receipt is missing. That is why they are so far apart.
	firstRepostPause   = 30 * time.Second
	longestRepostPause = time.Hour

	replyReceiptLimit = 10 * time.Second
)

// getsReceipts reports whether Windows is asked to confirm each message for a queue that is not transactional.
func (a *address) getsReceipts() bool {
	s := a.settings
	return a.role == roleHome && a.Confirm != confirmByPost && s.listensFor(s.remote)
}

// confirmsReplies is getsReceipts for a caller's queue. A bridge's own needs none, since its 200 follows a write to disk.
func (a *address) confirmsReplies() bool {
	if _, _, hasToken := cutToken(a.Queue); a.role != roleCaller || hasToken || isTemporary(a.Queue) {
		return false
	}
	to, err := srmp.ParseQueueURL(a.url)
	return err == nil && !sameServer(&to.URL, a.settings.advertised) && a.settings.listensFor(&to.URL)
}

// listensFor is false if a computer is sure not to reach the listener.
func (s *settings) listensFor(computer *url.URL) bool {
	return s.advertised != nil && (!isLoopback(s.advertised) || isLoopback(computer))
}

func isLoopback(u *url.URL) bool {
	ip, _ := netip.ParseAddr(u.Hostname()) // a name gives the zero address
	return ip.IsLoopback() || strings.EqualFold(u.Hostname(), "localhost")
}

// awaitedReceipts are the delivery receipts that sinks wait for.
type awaitedReceipts struct {
	firstPause time.Duration
	replyLimit time.Duration
	byID       sync.Map    // of chan struct{}, by srmp.ID
	oneHasCome atomic.Bool // so Windows can reach the listener
}

func (r *awaitedReceipts) take(id srmp.ID) {
	if came, awaited := r.byID.LoadAndDelete(id); awaited {
		r.oneHasCome.Store(true)
		came.(chan struct{}) <- struct{}{}
	}
}

// An awaitedReply is a reply that has had its 200. It is posted once, and its receipt is awaited only after
// the replies behind it have left, so that one caller's computer holds up no other caller.
type awaitedReply struct {
	id       srmp.ID
	came     chan struct{}
	deadline time.Time
}

// askForReceipt leaves alone a report, and a reply that asks for receipts on its sender's behalf.
func (k *sink) askForReceipt(ctx context.Context, t *transfer) error {
	m, awaited := t.message, &k.system.awaited
	if t.report || m.IsReceipt() || m.Requests != (srmp.ReceiptRequests{}) || !t.to.confirmsReplies() {
		return nil
	}
	directory, _, err := k.system.receiptDirectory(ctx)
	if err != nil {
		return err
	}
	m.Requests.DeliveryTo = queueURL(directory, receiptQueue)
	t.reply = &awaitedReply{id: m.ID, came: make(chan struct{}, 1), deadline: time.Now().Add(awaited.replyLimit)}
	awaited.byID.Store(m.ID, t.reply.came)
	return nil
}

// awaitReply must follow askForReceipt, even if the post has failed.
func (k *sink) awaitReply(ctx context.Context, t *transfer) error {
	defer k.system.awaited.byID.Delete(t.reply.id)
	if t.result != nil || len(t.reply.came) > 0 {
		return t.result
	}
	select {
	case <-t.reply.came:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(time.Until(t.reply.deadline)):
		return connectors.Mark(connectors.ErrRejected, "MSMQ answered 200 for %s but sent no receipt: it dropped the reply for a quota or a missing right, "+
			"or it has the reply and cannot reach %s", t.to, k.system.settings.advertised)
	}
}

// postForReceipt returns once Windows has said that the message is in its queue. It answers 200 also when it
// drops one, and the next message must not overtake that.
func (k *sink) postForReceipt(ctx context.Context, to *address, m *srmp.Message) error {
	directory, _, err := k.system.receiptDirectory(ctx)
	if err != nil {
		return err
	}
	// Windows keeps one administration queue for a message.
	admin := cmp.Or(m.Requests.CommitmentTo, m.Requests.DeliveryTo, queueURL(directory, receiptQueue))
	if !strings.HasPrefix(admin, directory.String()+"/") {
		return k.post(ctx, to.postTo, m)
	}
	m.Requests.DeliveryTo = admin
	awaited, pause := &k.system.awaited, longestRepostPause
	if awaited.oneHasCome.Load() {
		pause = awaited.firstPause
	}
	reason := fmt.Sprintf("MSMQ answered 200 for the queue %s but sent no receipt: is the queue's quota full, may Everyone send to it, "+
		"and can Windows reach %s?", to.Queue, directory)
	blocked := &blockage{tell: k.options.OnBlocked, reason: reason}
	defer blocked.end()
	for posts := 1; ; posts, pause = posts+1, min(2*pause, longestRepostPause) {
		confirmed, err := k.postAndWait(ctx, to, m, pause, blocked)
		switch {
		case confirmed, err != nil && posts == 1:
			return err
		case err != nil: // whatever the refusal says, an earlier copy may be stored
			return fmt.Errorf("%s (%s)", reason, err.Error())
		case !m.ExpiresAt.IsZero() && time.Now().After(m.ExpiresAt):
			return connectors.Mark(connectors.ErrRejected, "the message expired unconfirmed: %s", reason)
		}
		m.ID = k.system.nextID()
	}
}

// postAndWait reports false, with no error, if no receipt has come after the pause.
func (k *sink) postAndWait(ctx context.Context, to *address, m *srmp.Message, pause time.Duration, blocked *blockage) (confirmed bool, err error) {
	came := make(chan struct{}, 1)
	k.system.awaited.byID.Store(m.ID, came)
	defer k.system.awaited.byID.Delete(m.ID)
	limited := ctx
	if blocked.begun { // the bridge then keeps no time limit
		var cancel context.CancelFunc
		limited, cancel = context.WithTimeout(ctx, workLimit)
		defer cancel()
	}
	if err := k.post(limited, to.postTo, m); err != nil {
		return false, err
	}
	for over, late := time.After(pause), time.After(k.system.settings.ResendAfter); ; {
		select {
		case <-came:
			return true, nil
		case <-late:
			blocked.begin()
		case <-over:
			return false, nil
		case <-ctx.Done():
			return false, fmt.Errorf("%s (%w)", blocked.reason, ctx.Err())
		}
	}
}

// A blockage tells the bridge why a sink waits, so that no time-out makes a duplicate.
type blockage struct {
	tell   func(reason string) // nil if no one listens
	reason string
	begun  bool
}

func (b *blockage) begin() {
	if !b.begun && b.tell != nil {
		b.begun = true
		b.tell(b.reason)
	}
}

func (b *blockage) end() {
	if b.begun {
		b.tell("")
	}
}
