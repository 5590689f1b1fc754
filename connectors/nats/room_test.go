package nats

import (
	"errors"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/qbridge/qbridge/connectors"
)

func TestProbeNoticesAFullOrMissingStream(t *testing.T) {
	b := newBench(t)
	config := jetstream.StreamConfig{Name: "S", Subjects: []string{"s"}, Discard: jetstream.DiscardNew, MaxMsgs: 2}
	b.stream(config)
	home, sink := b.home(address{Subject: "s"}), b.sink(b.system)
	b.publish("s", []int{1})
	b.check(connectors.Probe(b.ctx, sink, home))
	b.publish("s", []int{2})
	b.wantClass(connectors.Probe(b.ctx, sink, home), connectors.ErrFull)

	config.MaxMsgsPerSubject = 2 // so that a new message replaces an old one
	must(b.js.UpdateStream(b.ctx, config))
	b.check(connectors.Probe(b.ctx, sink, home))
	b.check(b.js.DeleteStream(b.ctx, "S"))
	b.wantClass(connectors.Probe(b.ctx, sink, home), connectors.ErrNoQueue)
}

func TestUnreadMessagesAreNotPushedOut(t *testing.T) {
	for _, retention := range []jetstream.RetentionPolicy{jetstream.WorkQueuePolicy, jetstream.LimitsPolicy} {
		t.Run(retention.String(), func(t *testing.T) {
			b := newBench(t)
			stream := b.stream(jetstream.StreamConfig{Retention: retention, MaxMsgs: 10, AllowBatchPublish: true})
			app := b.consumer(stream, jetstream.ConsumerConfig{})
			home, sink := b.home(address{Subject: "s"}), b.sink(b.system)
			b.wantClass(b.send(sink, numbered(home, span(1, 20), false))[10], connectors.ErrFull)
			b.wantClass(connectors.Probe(b.ctx, sink, home), connectors.ErrFull)
			b.wantStored(home, span(1, 10))

			for range 4 {
				b.check(must(app.Next()).DoubleAck(b.ctx))
			}
			b.check(connectors.Probe(b.ctx, sink, home))
			b.wantClass(b.send(sink, numbered(home, span(11, 20), false))[4], connectors.ErrFull)
			b.wantStored(home, span(5, 14))
		})
	}
}

func TestHistoryThatNobodyReadsRollsOver(t *testing.T) {
	b := newBench(t)
	b.stream(jetstream.StreamConfig{MaxMsgs: 10})
	home := b.home(address{Subject: "s"})
	b.check(errors.Join(b.send(b.sink(b.system), numbered(home, span(1, 25), false))...))
	b.wantStored(home, span(16, 25))
}

func TestSilentCallerHoldsUpNoOther(t *testing.T) {
	b := newBench(t)
	b.stream(jetstream.StreamConfig{Name: "HEALTHY", Subjects: []string{"healthy"}})
	b.stream(jetstream.StreamConfig{Subjects: []string{"silent"}})
	silent, healthy := must(connectors.ReplyAddress(b.settings, "silent")), must(connectors.ReplyAddress(b.settings, "healthy"))
	sink := b.sink(b.system)
	b.check(errors.Join(b.send(sink, numbered(silent, []int{0}, false))...))
	// The subscriber keeps the server from saying that nobody is there.
	must(b.conn.Subscribe("silent", func(*nats.Msg) {}))
	b.check(b.js.DeleteStream(b.ctx, "S"))

	var batch []connectors.Outgoing
	for i, to := range []connectors.Address{silent, healthy, silent, healthy} {
		batch = append(batch, numbered(to, []int{i}, false)...)
	}
	results := b.send(sink, batch)
	if !connectors.InDoubt(results[0]) || results[2] == nil {
		t.Errorf("got %v", results)
	}
	b.wantStored(healthy, []int{1, 3})
}
