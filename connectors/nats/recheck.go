package nats

import (
	"bytes"
	"context"
	"hash/maphash"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/qbridge/qbridge/connectors"
)

// A queue's stream has its subjects checked at every sixth recheck, and a topic's at each. A queue's
// sender gets an error when no stream has its subject, whereas a topic's events would be missed silently.
const subjectsEvery = 6

// Recheck fetches the consumer, and now and then the stream. It makes the request itself, to skip decoding an unchanged answer.
func (src *streamSource) Recheck(ctx context.Context) error {
	before := src.sample()
	_, bound := src.system.bound.Load(src.stream.Config.Name)
	operation := "CONSUMER.INFO." + src.stream.Config.Name + "." + src.name
	answer, err := src.link.send(ctx, operation, nil)
	if err != nil {
		return err
	}
	last, hash := src.rechecked, hashOfAnswer(answer.Data)
	if hash != last.hash || bound != last.bound || src.checkpoints != nil || last.hasOtherReader(before, src.sample()) {
		c := new(jetstream.ConsumerInfo)
		err := decodeAnswer(operation, answer, c)
		if hasCode(err, jetstream.JSErrCodeConsumerNotFound) {
			return connectors.Mark(connectors.ErrNoQueue, "%w", src.errorf("it has been deleted"))
		}
		if err != nil {
			return err
		}
		now := consumerState{hash, bound, c.NumWaiting, c.Delivered.Consumer}
		if err := src.checkConsumer(c, now, before); err != nil {
			return err
		}
		src.saveCheckpoint(ctx, c)
		src.rechecked = now
	}
	src.rechecks++
	if src.rechecks%subjectsEvery != 0 && src.from.role != roleSubscription {
		return nil
	}
	return src.recheckSubjects(ctx)
}

// consumerState is what a source remembers of a recheck, so that it need not decode the same answer again.
type consumerState struct {
	hash      uint64
	bound     bool // its stream is bound to an exchange
	waiting   int
	delivered uint64
}

var answerSeed = maphash.MakeSeed()

// hashOfAnswer leaves out the time at which an answer was given.
func hashOfAnswer(answer []byte) uint64 {
	var h maphash.Hash
	h.SetSeed(answerSeed)
	const timestamp = `,"ts":"`
	if i := bytes.LastIndex(answer, []byte(timestamp)); i >= 0 {
		_, _ = h.Write(answer[:i])
		_, answer, _ = bytes.Cut(answer[i+len(timestamp):], []byte(`"`))
	}
	_, _ = h.Write(answer)
	return h.Sum64()
}

func (src *streamSource) checkConsumer(c *jetstream.ConsumerInfo, state consumerState, before pullSample) error {
	switch {
	case !c.Created.Equal(src.created):
		return connectors.Mark(connectors.ErrNoQueue, "%w", src.errorf("it has been deleted and made anew"))
	case c.Config.MaxDeliver != src.config.MaxDeliver || c.Config.InactiveThreshold != src.config.InactiveThreshold ||
		c.Config.AckWait != src.config.AckWait:
		return connectors.Mark(connectors.ErrUnreadable, "%w", src.errorf("its limits have been changed"))
	case state.bound && leavesEvents(&c.Config, src.from):
		return connectors.Mark(connectors.ErrUnreadable, "%w", src.errorf("its filter leaves out the events of an exchange"))
	case src.alone && state.hasOtherReader(before, src.sample()):
		src.joined.Store(true)
		return applicationIsReading(c)
	default:
		return checkUsable(c, src.from.Shared && !src.alone)
	}
}

func (src *streamSource) recheckSubjects(ctx context.Context) error {
	stream, err := src.link.stream(ctx, src.stream.Config.Name)
	if err != nil {
		return err
	}
	filter, was, is := src.from.filter(), src.stream.Config.Subjects, stream.Config.Subjects
	if anyCovers(was, filter) && !anyCovers(is, filter) || anyOverlaps(was, filter) && !anyOverlaps(is, filter) {
		return connectors.Mark(connectors.ErrNoQueue, "stream %s no longer takes in %s", stream.Config.Name, filter)
	}
	return nil
}

// pullSample is what a source had asked of its consumer at one moment.
type pullSample struct {
	delivered uint64
	requests  uint64 // sent so far
	open      bool   // the last may still be waiting
	mostSent  uint64 // the consumer's count of deliveries cannot be higher; 0 if not known
}

func (src *streamSource) sample() pullSample {
	src.mu.Lock()
	defer src.mu.Unlock()
	s := pullSample{delivered: src.delivered, requests: src.requests, open: src.open != nil}
	if src.highest > 0 { // before that, a consumer that was reset may report its old count
		s.mostSent = src.delivered
		if s.open {
			s.mostSent += uint64(max(src.open.messages, 0))
		}
	}
	return s
}

// hasOtherReader reports whether a consumer, as seen between two samples, has more requests
// waiting or has made more deliveries than the source accounts for.
func (c consumerState) hasOtherReader(before, after pullSample) bool {
	ownRequests := 0
	if before.open || after.requests != before.requests {
		ownRequests = 1
	}
	return c.waiting > ownRequests || before.mostSent > 0 && c.delivered > after.mostSent
}
