package nats

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/qbridge/qbridge/internal/wait"
)

const (
	// A request for up to smallPull goes on the connection that quiet queues share.
	smallPull      = 64
	smallPullBytes = 256 << 10

	// mostPullBytes stays under what a server lets wait for one connection.
	mostPullBytes = 24 << 20

	idleExpiry       = 20 * time.Second
	replicatedExpiry = 5 * time.Second // a request can be lost with its leader
	backlogExpiry    = time.Second
	answerGrace      = 10 * time.Second
)

// request is a request for messages that the consumer has not finished with.
type request struct {
	reply     string
	messages  int
	bytes     int64 // 0 for any number
	got       bool
	overdueAt time.Time
}

// puller is the part of a streamSource that asks for messages. One request is open
// at a time, so that messages arrive in order even when they change connections.
type puller struct {
	open         *request
	behind       uint64 // messages in the stream that are still to be delivered
	lastSize     int64
	tooSmall     int64 // a number of bytes that the next message is known to exceed
	renewThrough uint64
	requests     uint64 // sent so far

	// Only the goroutine that pulls uses these.
	inboxes []inbox
	noBulk  bool
	unhook  []func()
}

type inbox struct {
	link   *link
	prefix string
	sub    *nats.Subscription
}

// listenOn subscribes for deliveries, which keep their own subjects and so cannot
// share the link's inbox.
func (src *streamSource) listenOn(ctx context.Context, l *link) error {
	prefix := l.conn.NewInbox() + "."
	sub, err := l.subscribe(ctx, prefix+"*", "", src.onMessage)
	if err != nil {
		return err
	}
	src.inboxes = append(src.inboxes, inbox{link: l, prefix: prefix, sub: sub})
	_, stopHearing := l.listen(src)
	stopWatching := context.AfterFunc(l.life, func() { src.fail(context.Cause(l.life)) })
	src.unhook = append(src.unhook, stopHearing, func() { stopWatching() })
	return nil
}

func (src *streamSource) stopListening() {
	for _, stop := range src.unhook {
		stop()
	}
	for _, in := range src.inboxes {
		_ = in.sub.Unsubscribe() // it may be gone already
	}
}

func (*streamSource) answer(*nats.Msg, string) {}

func (src *streamSource) denied(subject string) {
	ours := "." + src.stream.Config.Name + "." + src.name
	if subject == src.pullSubject() || strings.HasPrefix(subject, ackPrefix) && strings.Contains(subject, ours+".") {
		src.fail(mayNotPublish(subject))
	}
}

func (src *streamSource) pullSubject() string {
	return src.link.apiPrefix + "CONSUMER.MSG.NEXT." + src.stream.Config.Name + "." + src.name
}

// wanted returns how much to ask for, or no messages if it is not worth asking, and whether room is reserved for that.
func (src *streamSource) wanted() (messages int, bytes int64, reserved bool) {
	if src.open != nil || src.reserving {
		return 0, 0, false
	}
	if granted := src.granted; granted > 0 {
		src.granted = 0
		if granted > src.link.conn.MaxPayload() || granted > src.mostBytes() {
			granted = 0 // one message is allowed whatever its size
		}
		return 1, granted, true
	}
	src.releaseUnused()
	window, held := max(src.demand.Window, 1), len(src.held.items)
	if src.demand.Messages == 0 || held >= window {
		return 0, 0, false
	}
	messages = min(window-held, int(max(min(src.behind, uint64(window)), smallPull)))
	expected := max(2*int64(min(uint64(messages), src.behind))*src.lastSize, 4*src.tooSmall)
	tooFew := src.tooSmall
	if src.behind > 0 {
		tooFew = max(tooFew, src.lastSize-1)
	}
	bytes, reserved = src.roomFor(tooFew, expected, min(src.demand.WindowBytes-src.heldBytes, src.mostBytes()))
	if bytes > tooFew {
		return messages, bytes, reserved
	}
	if held == 0 {
		src.reserveForOne()
	}
	return 0, 0, false
}

func (src *streamSource) mostBytes() int64 {
	if limit := src.config.MaxRequestMaxBytes; limit > 0 {
		return min(int64(limit), mostPullBytes)
	}
	return mostPullBytes
}

func (src *streamSource) pull() error {
	src.mu.Lock()
	messages, bytes, reserved := src.wanted()
	backlog := src.behind > smallPull || max(int64(src.behind)*src.lastSize, src.tooSmall) >= smallPullBytes
	src.mu.Unlock()
	if messages == 0 {
		return nil
	}
	expiry, in := idleExpiry, src.inboxes[0]
	if src.stream.Config.Replicas > 1 {
		expiry = replicatedExpiry
	}
	if backlog {
		in = src.bulkInbox()
	}
	if backlog || reserved {
		expiry = backlogExpiry
	}
	return src.sendPull(in, messages, bytes, wait.Aligned(expiry))
}

// bulkInbox falls back to the shared connection if the server allows no more connections.
func (src *streamSource) bulkInbox() inbox {
	if len(src.inboxes) == 1 && !src.noBulk {
		ctx, cancel := context.WithTimeout(src.life, connectTimeout)
		defer cancel()
		l, err := src.system.link(ctx, bulkReadConn)
		src.noBulk = err != nil || src.listenOn(ctx, l) != nil
	}
	return src.inboxes[len(src.inboxes)-1]
}

func (src *streamSource) sendPull(in inbox, messages int, bytes int64, expiry time.Duration) error {
	if limit := src.config.MaxRequestBatch; limit > 0 {
		messages = min(messages, limit)
	}
	if limit := src.config.MaxRequestExpires; limit > 0 {
		expiry = min(expiry, limit)
	}
	src.mu.Lock()
	src.requests++
	reply := in.prefix + strconv.FormatUint(src.requests, 36)
	src.open = &request{reply: reply, messages: messages, bytes: bytes, overdueAt: time.Now().Add(expiry + answerGrace)}
	src.mu.Unlock()
	body := fmt.Appendf(nil, `{"batch":%d,"max_bytes":%d,"expires":%d}`, messages, bytes, expiry)
	return in.link.publish(&nats.Msg{Subject: src.pullSubject(), Reply: reply, Data: body})
}

// pullNow asks for messages that are due, and waits until the request is over.
func (src *streamSource) pullNow(ctx context.Context, messages int) error {
	if err := src.sendPull(src.inboxes[0], messages, mostPullBytes+src.link.conn.MaxPayload(), backlogExpiry); err != nil {
		return err
	}
	select {
	case <-src.work:
		return nil
	case <-time.After(backlogExpiry + time.Minute):
		return src.errorf("it does not answer")
	case <-src.life.Done():
		return context.Cause(src.life)
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// count takes a delivery off the open request, as the consumer does.
func (src *streamSource) count(size int) {
	src.lastSize, src.tooSmall = int64(size), 0
	r := src.open
	if r == nil {
		return
	}
	r.got = true
	r.messages--
	if r.messages == 0 || r.bytes == int64(size) {
		src.open = nil
		src.work.raise()
		return
	}
	if r.bytes > 0 {
		r.bytes -= int64(size)
	}
	// On a slow network, the end of a request waits behind its messages.
	if r.messages%smallPull == 0 || size > smallPullBytes/smallPull {
		if soonest := time.Now().Add(answerGrace); soonest.After(r.overdueAt) {
			r.overdueAt = soonest
		}
	}
}

// onStatus ends the open request. In a cluster the status can overtake the request's
// last messages, so the request stays open for as many as the status says were sent.
func (src *streamSource) onStatus(m *nats.Msg) {
	r := src.open
	if r == nil || m.Subject != r.reply {
		return
	}
	status, description := statusOf(m), m.Header.Get("Description")
	unsent, err := strconv.Atoi(m.Header.Get("Nats-Pending-Messages"))
	if err != nil {
		unsent = r.messages
	}
	r.messages -= unsent
	switch {
	case status == statusNoResponders:
		src.fail(src.errorf("it has been deleted, or has no leader"))
	case strings.Contains(description, "Size Exceeds MaxBytes"):
		src.behind = max(src.behind, 1)
		if !r.got && r.messages <= 0 {
			src.tooSmall = r.bytes
		}
	case status == statusExpired || status == statusNotFound:
		src.behind, src.tooSmall = 0, 0
	case description != "Batch Completed":
		src.fail(src.errorf("%s (%s)", strings.ToLower(description), status))
	}
	if r.messages <= 0 {
		src.open = nil
		src.work.raise()
	}
}
