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
	return l.publish(&nats.Msg{Subject: it.subject, Reply: reply, Header: k.header.of(it.pairs, more...), Data: it.body})
}

// publishEach pipelines the messages. As a fast batch in "fail" mode, the stream
// stores none after one that it refuses, and confirms many with one answer.
func (k *sink) publishEach(l *link, round []*item, fast bool, receipts *receiptLog) []error {
	c := newConfirmations(round, fast)
	inbox, stop, err := k.listen(l, c, round, receipts)
	defer stop()
	reply := []byte(inbox)
	if fast {
		// <inbox>.<batch id>.<messages per flow acknowledgment>.<gap mode>.<number>.<operation>.$FI
		reply = fmt.Appendf(reply, "%s.%d.fail.", rand.Text()[:16], k.flow(len(round), receipts))
	}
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
		err = k.await(l, c)
	}
	c.close(err)
	receipts.noteSequence(c.sequence)
	return c.results
}

// listen returns how the reply subjects of a round must begin. Stop is set even with an error.
func (k *sink) listen(l *link, to listener, round []*item, receipts *receiptLog) (inbox string, stop func(), err error) {
	inbox, stop = l.listen(to)
	if receipts != nil {
		inbox, err = receipts.announce(k.life, l, inbox[len(l.inbox):len(inbox)-1], round)
	}
	return inbox, stop, err
}

// flow returns how many messages of a fast batch share a confirmation. If the batch is cut
// off, or a full account refuses a message without closing it, up to so many are in doubt:
// the server drops an unfinished batch without saying how far it got. So none share a receipt.
func (k *sink) flow(messages int, receipts *receiptLog) int {
	if messages <= smallRound || k.system.settings.Embedded != nil || receipts != nil {
		return 1
	}
	return smallRound
}

// await returns nil once every message has its result.
func (k *sink) await(l *link, c *confirmations) error {
	defer k.watchForStall(l, c.stream)()
	var refusalTimeUp, callerTimeUp <-chan time.Time
	if c.round[0].to.role == roleCaller {
		callerTimeUp = time.After(callerTimeout)
	}
	for {
		select {
		case <-c.complete:
			return nil
		case <-c.broken:
			// The stream may never close a batch whose last messages it refused.
			if refusalTimeUp == nil {
				refusalTimeUp = time.After(2 * time.Second)
			}
		case <-refusalTimeUp:
			return fmt.Errorf("stream %s has not confirmed the messages before one that it refused", c.stream.config.Name)
		case <-callerTimeUp:
			c.stream.silent.Store(true)
			c.stream.stale.Store(true)
			return connectors.Mark(errCallerSilent, "stream %s has not confirmed within %s", c.stream.config.Name, callerTimeout)
		case <-l.life.Done():
			return context.Cause(l.life)
		case <-k.life.Done():
			return context.Cause(k.life)
		}
	}
}

// publishAtomic returns nil if the stream stored none of the batch, which is then
// sent in a way that shows which message is at fault.
func (k *sink) publishAtomic(l *link, round []*item, receipts *receiptLog) []error {
	last := len(round) - 1
	c := newConfirmations(round[last:], false)
	inbox, stop, err := k.listen(l, c, round, receipts)
	defer stop()
	id := rand.Text()[:16]
	for i := 0; i < last && err == nil; i++ {
		err = k.write(l, round[i], "", "Nats-Batch-Id", id, "Nats-Batch-Sequence", strconv.Itoa(i+1))
	}
	if err == nil {
		err = k.write(l, round[last], inbox+"1",
			"Nats-Batch-Id", id, "Nats-Batch-Sequence", strconv.Itoa(last+1), "Nats-Batch-Commit", "1")
	}
	if err == nil {
		err = k.await(l, c)
	}
	c.close(err)
	receipts.noteSequence(c.sequence)
	switch {
	case err != nil:
		return connectors.Failed(len(round), err)
	case c.results[0] != nil:
		return nil
	case c.batchSize != len(round):
		c.stream.stale.Store(true)
		return connectors.Failed(len(round), fmt.Errorf("stream %s did not confirm a batch as a whole", c.stream.config.Name))
	default:
		return make([]error, len(round))
	}
}

// publishPlain sends to subjects that store nothing, and waits until the server has read them.
func (k *sink) publishPlain(round []*item) []error {
	l := k.link
	c := newConfirmations(round, false)
	inbox, stop := l.listen(c)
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
		case <-c.complete:
		case <-time.After(refusalDelay):
		}
	}
	c.close(err)
	return c.results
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
