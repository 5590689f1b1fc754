package nats

import (
	"testing"

	"github.com/nats-io/nats.go/jetstream"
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
