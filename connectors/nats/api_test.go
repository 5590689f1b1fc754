package nats

import (
	"errors"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

func TestAmongManyQueuesAStreamIsSoughtOnlyIfItsNameDoesNotTell(t *testing.T) {
	b := newBench(t)
	b.stream(jetstream.StreamConfig{Name: "a_b", Subjects: []string{"a.b"}})
	b.stream(jetstream.StreamConfig{Name: "other", Subjects: []string{"a_b", "c"}})
	l := must(b.system.link(b.ctx, readConn))
	l.searches.Store(manySearches)
	for subject, want := range map[string]struct {
		stream   string
		requests uint64
	}{"a.b": {"a_b", 1}, "a_b": {"other", 3}, "c": {"other", 3}} {
		before := l.conn.Stats().OutMsgs
		found := must(l.streamOf(b.ctx, b.home(address{Subject: subject}))).Config.Name
		if requests := l.conn.Stats().OutMsgs - before; found != want.stream || requests != want.requests {
			t.Errorf("%s was found in %s with %d requests, want %+v", subject, found, requests, want)
		}
	}
}

// A cluster confirms a new consumer before each of its servers knows the way to it.
func TestAFetchWaitsForANewConsumerToAnswer(t *testing.T) {
	b := newBench(t)
	stream := b.stream(jetstream.StreamConfig{})
	b.publish("s", []int{1})
	l := must(b.system.link(b.ctx, readConn))
	before, fetched := l.conn.Stats().InMsgs, make(chan error, 1)
	go func() {
		messages, _, err := l.fetch(b.ctx, "S", "app", 1)
		if err == nil && len(messages) != 1 {
			err = errors.New("it fetched nothing")
		}
		fetched <- err
	}()
	testbroker.Eventually(t, func() error {
		if l.conn.Stats().InMsgs == before {
			return errors.New("the server has not said that nobody answers")
		}
		return nil
	})
	b.consumer(stream, jetstream.ConsumerConfig{})
	b.check(<-fetched)
}

func TestAQueueInASharedStreamIsCountedWithOneRequest(t *testing.T) {
	b := newBench(t)
	b.stream(jetstream.StreamConfig{Name: "both", Subjects: []string{"a", "b"}})
	b.publish("a", span(1, 3))
	b.publish("b", span(1, 2))
	l := must(b.system.link(b.ctx, readConn))
	stream := must(l.stream(b.ctx, "both"))
	before := l.conn.Stats().OutMsgs
	n := must(l.count(b.ctx, stream, b.home(address{Subject: "a"})))
	requests := l.conn.Stats().OutMsgs - before
	if n != 3 || requests != 1 {
		t.Errorf("it counts %d messages with %d requests", n, requests)
	}
}
