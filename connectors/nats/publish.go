package nats

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/qbridge/qbridge/connectors"
)

// write sends one message of a round.
func (k *sink) write(l *link, it *item, reply string, more ...string) error {
	if k.life.Err() != nil {
		return context.Cause(k.life)
	}
	if it.key != "" && k.options.Owned != nil && !k.options.Owned() {
		return errNotOwned
	}
	if k.header == nil {
		k.header = nats.Header{}
	}
	m := nats.Msg{Subject: it.subject, Reply: reply, Header: it.fill(k.header), Data: it.body}
	for i := 0; i < len(more); i += 2 {
		m.Header[more[i]] = []string{more[i+1]}
	}
	return l.publish(&m)
}

// publishEach pipelines the messages. As a fast batch in "fail" mode, the stream
// stores none after one that it refuses, and confirms many with one answer.
func (k *sink) publishEach(l *link, round []*item, fast bool) []error {
	t := newConfirmations(round, fast)
	inbox, stop := l.listen(t)
	defer stop()
	reply := []byte(inbox)
	if fast {
		// <inbox>.<batch id>.<messages per flow acknowledgment>.<gap mode>.<number>.<operation>.$FI
		reply = fmt.Appendf(reply, "%s.%d.fail.", rand.Text()[:16], k.flow(len(round)))
	}
	var err error
	for i := 0; i < len(round) && err == nil; i++ {
		subject := strconv.AppendInt(reply, int64(i+1), 10)
		switch {
		case !fast:
		case i == 0:
			subject = append(subject, ".0.$FI"...) // start
		case i < len(round)-1:
			subject = append(subject, ".1.$FI"...) // append
		default:
			subject = append(subject, ".2.$FI"...) // commit
		}
		err = k.write(l, round[i], string(subject))
		reply = subject[:len(reply)]
	}
	if err == nil {
		err = k.await(l, t)
	}
	t.close(err)
	return t.results
}

// flow returns how many messages of a fast batch share a confirmation. A full account
// refuses a message without closing its batch, which leaves up to so many in doubt.
func (k *sink) flow(messages int) int {
	if messages <= smallRound || k.system.settings.Embedded != nil {
		return 1
	}
	return smallRound
}

// await returns nil once every message has its result.
func (k *sink) await(l *link, t *confirmations) error {
	var giveUp <-chan time.Time
	for {
		select {
		case <-t.complete:
			return nil
		case <-t.broken:
			// The stream may never close a batch whose last messages it refused.
			if giveUp == nil {
				giveUp = time.After(2 * time.Second)
			}
		case <-giveUp:
			return fmt.Errorf("stream %s has not confirmed the messages before one that it refused", t.stream.config.Name)
		case <-l.life.Done():
			return context.Cause(l.life)
		case <-k.life.Done():
			return context.Cause(k.life)
		}
	}
}

// publishAtomic returns nil if the stream stored none of the batch, which is then
// sent in a way that shows which message is at fault.
func (k *sink) publishAtomic(l *link, round []*item) []error {
	last := len(round) - 1
	t := newConfirmations(round[last:], false)
	inbox, stop := l.listen(t)
	defer stop()
	id := rand.Text()[:16]
	var err error
	for i := 0; i < last && err == nil; i++ {
		err = k.write(l, round[i], "", "Nats-Batch-Id", id, "Nats-Batch-Sequence", strconv.Itoa(i+1))
	}
	if err == nil {
		err = k.write(l, round[last], inbox+"1",
			"Nats-Batch-Id", id, "Nats-Batch-Sequence", strconv.Itoa(last+1), "Nats-Batch-Commit", "1")
	}
	if err == nil {
		err = k.await(l, t)
	}
	t.close(err)
	switch {
	case err != nil:
		return connectors.Failed(len(round), err)
	case t.results[0] != nil:
		return nil
	case t.batchSize != len(round):
		t.stream.stale.Store(true)
		return connectors.Failed(len(round), fmt.Errorf("stream %s did not confirm a batch as a whole", t.stream.config.Name))
	default:
		return make([]error, len(round))
	}
}

// publishPlain sends to subjects that store nothing, and waits until the server has read them.
func (k *sink) publishPlain(round []*item) []error {
	l := k.link
	t := newConfirmations(round, false)
	inbox, stop := l.listen(t)
	defer stop()
	before := l.conn.LastError()
	var err error
	asked := false
	for i := 0; i < len(round) && err == nil; i++ {
		reply := round[i].reply
		if reply == "" && round[i].to.role == roleCaller {
			reply, asked = inbox+strconv.Itoa(i+1)+goneSuffix, true // the server answers if nobody listens
		}
		err = k.write(l, round[i], reply)
	}
	if err == nil {
		err = l.flush(k.life)
	}
	if err == nil && asked {
		err = k.awaitAnswersRead(l)
	}
	if err == nil && l.refusedSince(before) {
		select {
		case <-t.complete:
		case <-time.After(refusalDelay):
		}
	}
	t.close(err)
	return t.results
}

// awaitAnswersRead returns once the link has handled all that it has received.
func (k *sink) awaitAnswersRead(l *link) error {
	handled := make(chan struct{})
	if err := l.conn.Barrier(func() { close(handled) }); err != nil {
		return errors.Join(context.Cause(l.life), err)
	}
	select {
	case <-handled:
		return nil
	case <-k.life.Done():
		return context.Cause(k.life)
	}
}
