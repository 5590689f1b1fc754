package nats

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/qbridge/qbridge/connectors"
)

// presencePrefix begins the subject on which a Source answers for its consumer.
// JetStream shows nothing of a reader whose window is full, and would leave a dead
// one's messages waiting for the ack wait. An answer tells the two apart.
const presencePrefix = "_QBRIDGE."

// readerKind says who reads through a consumer. The words are sent between processes.
type readerKind string

const (
	noReader      readerKind = ""
	bridgeReader  readerKind = "bridge"
	commandReader readerKind = "application"
	frozenReader  readerKind = "frozen" // it is connected, but does not answer
)

// presence is this process's announcement that it reads through a consumer. Its sources may share one.
type presence struct {
	kind  readerKind
	link  *link
	count int
}

// presenceSubject has the JetStream domain in it, because domains that a leaf node joins
// share their subjects, and may have streams of the same name.
func (s *system) presenceSubject(l *link, stream, consumer string) string {
	if domain := cmp.Or(s.settings.Domain, l.conn.ConnectedDomain()); domain != "" {
		return presencePrefix + domain + "." + stream + "." + consumer
	}
	return presencePrefix + stream + "." + consumer
}

// announce makes a reader known, and then returns who else reads. Two that start together
// both see the other. Without the right to the subject, nobody is seen.
func (s *system) announce(ctx context.Context, l *link, subject string, as readerKind) (other readerKind, release func(), err error) {
	s.mu.Lock()
	c := s.presences[subject]
	if c == nil || c.link != l {
		c = &presence{kind: as, link: l}
		s.presences[subject] = c
	} else {
		other = c.kind
	}
	c.count++
	s.mu.Unlock()

	sub, err := l.subscribeBy(ctx, subject, func() (*nats.Subscription, error) { return l.conn.ChanSubscribe(subject, l.questionsFor(as)) })
	release = func() {
		s.mu.Lock()
		c.count--
		if c.count == 0 && s.presences[subject] == c {
			delete(s.presences, subject)
		}
		s.mu.Unlock()
		if sub != nil {
			_ = sub.Unsubscribe() // it fails only on a connection that is gone
		}
	}
	if errors.Is(err, connectors.ErrDenied) {
		return other, release, nil
	}
	if err == nil && other == noReader {
		other, err = l.findReader(ctx, subject)
	}
	if err != nil {
		release()
		return noReader, nil, err
	}
	return other, release, nil
}

// questionsFor returns a channel whose messages get a kind as their answer. All readers of
// that kind share it, since a subscription with a handler would cost each a goroutine.
func (l *link) questionsFor(kind readerKind) chan *nats.Msg {
	const room = 4096 // each process that asks has a few dozen questions open at most
	l.mu.Lock()
	defer l.mu.Unlock()
	if questions := l.questions[kind]; questions != nil {
		return questions
	}
	questions := make(chan *nats.Msg, room)
	l.questions[kind] = questions
	go func() {
		for {
			select {
			case m := <-questions:
				_ = m.Respond([]byte(kind)) // it fails only on a connection that is gone
			case <-l.life.Done():
				return
			}
		}
	}()
	return questions
}

// findReader finds a reader in another process: the link does not hear itself.
func (l *link) findReader(ctx context.Context, subject string) (readerKind, error) {
	timeout := 2 * time.Second
	if deadline, ok := ctx.Deadline(); ok { // leave time to take over from a reader that is frozen
		timeout = min(timeout, max(time.Until(deadline)/2, time.Second))
	}
	answer, err := l.request(ctx, subject, nil, timeout)
	switch {
	case errors.Is(err, nats.ErrNoResponders), errors.Is(err, connectors.ErrDenied):
		return noReader, nil
	case errors.Is(err, errNoAnswer):
		return l.explainSilence(ctx, subject), nil
	case err != nil:
		return noReader, err
	case readerKind(answer.Data) == bridgeReader, readerKind(answer.Data) == commandReader:
		return readerKind(answer.Data), nil
	default:
		return noReader, nil // a service that answers every subject
	}
}

// explainSilence tells a frozen reader from a wildcard subscriber, such as "nats sub '>'",
// which also hears a subject that no reader has announced.
func (l *link) explainSilence(ctx context.Context, subject string) readerKind {
	if _, err := l.request(ctx, subject+rand.Text(), nil, time.Second); errors.Is(err, nats.ErrNoResponders) {
		return frozenReader
	}
	return noReader
}

// readerOf returns who reads through a consumer, here or elsewhere.
func (s *system) readerOf(ctx context.Context, l *link, stream, consumer string) (readerKind, error) {
	subject := s.presenceSubject(l, stream, consumer)
	s.mu.Lock()
	c := s.presences[subject]
	s.mu.Unlock()
	if c != nil && c.link == l {
		return c.kind, nil
	}
	return l.findReader(ctx, subject)
}
