package nats

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

func (b *bench) recheck(source connectors.Source) error {
	rechecker, _ := source.(connectors.Rechecker)
	return rechecker.Recheck(b.ctx)
}

func (b *bench) awaitRecheck(source connectors.Source, class error, text string) {
	b.Helper()
	testbroker.Eventually(b, func() error {
		if err := b.recheck(source); !errors.Is(err, class) || !strings.Contains(err.Error(), text) {
			return fmt.Errorf("Recheck = %v, want %q", err, text) //nolint:errorlint // it may be nil
		}
		return nil
	})
}

func TestRecheckNoticesChanges(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*bench, jetstream.Stream, jetstream.Consumer)
		class  error
		text   string
	}{
		"an application joins": {func(b *bench, _ jetstream.Stream, app jetstream.Consumer) {
			b.Cleanup(must(app.Consume(func(jetstream.Msg) {})).Stop)
		}, connectors.ErrBusy, "through consumer app"},
		"an application takes one": {func(b *bench, _ jetstream.Stream, app jetstream.Consumer) {
			b.publish("s", []int{2})
			b.fetch(app, 1)
		}, connectors.ErrBusy, "through consumer app"},
		"the consumer is deleted": {func(b *bench, stream jetstream.Stream, _ jetstream.Consumer) {
			b.check(stream.DeleteConsumer(b.ctx, "app"))
		}, connectors.ErrNoQueue, "deleted"},
		"the stream is made anew": {func(b *bench, _ jetstream.Stream, _ jetstream.Consumer) {
			b.check(b.js.DeleteStream(b.ctx, "S"))
			b.consumer(b.stream(jetstream.StreamConfig{}), jetstream.ConsumerConfig{})
		}, connectors.ErrNoQueue, "made anew"},
		"the subject is removed": {func(b *bench, stream jetstream.Stream, _ jetstream.Consumer) {
			must(b.js.UpdateStream(b.ctx, jetstream.StreamConfig{Name: "S", Retention: stream.CachedInfo().Config.Retention, Subjects: []string{"other"}}))
		}, connectors.ErrNoQueue, "no longer takes in s"},
		"a limit is set": {func(b *bench, stream jetstream.Stream, _ jetstream.Consumer) {
			must(stream.UpdateConsumer(b.ctx, jetstream.ConsumerConfig{Durable: "app", MaxDeliver: 1}))
		}, connectors.ErrUnreadable, "limits have been changed"},
	} {
		for _, retention := range []jetstream.RetentionPolicy{jetstream.LimitsPolicy, jetstream.WorkQueuePolicy} {
			t.Run(name+"/"+retention.String(), func(t *testing.T) {
				b := newBench(t)
				stream := b.stream(jetstream.StreamConfig{Retention: retention})
				app := b.consumer(stream, jetstream.ConsumerConfig{})
				b.publish("s", []int{1})
				source := b.source(b.system, b.standIn(address{Subject: "s", Consumer: "app"}))
				b.take(source, 1, 1)
				b.check(b.recheck(source))
				c.change(b, stream, app)
				b.awaitRecheck(source, c.class, c.text)
			})
		}
	}
}

func TestAnUnchangedConsumerGivesTheSameHash(t *testing.T) {
	b := newBench(t)
	b.consumer(b.stream(jetstream.StreamConfig{}), jetstream.ConsumerConfig{})
	l := must(b.system.link(b.ctx, readConn))
	ask := func() uint64 { return hashOfAnswer(must(l.send(b.ctx, "CONSUMER.INFO.S.app", nil)).Data) }
	if first, second := ask(), ask(); first != second {
		t.Error("each recheck would decode the answer")
	}
}

func TestRecheckPassesWhileMessagesFlow(t *testing.T) {
	b := newBench(t)
	queue := b.standIn(address{})
	b.provision(queue)
	source, done := b.source(b.system, queue), make(chan struct{})
	var others sync.WaitGroup
	defer others.Wait()
	defer close(done)
	others.Go(func() { b.publish(queue.Subject, span(1, 600)) })
	others.Go(func() {
		for {
			if err := b.recheck(source); err != nil {
				t.Error(err)
				return
			}
			select {
			case <-done:
				return
			default:
			}
		}
	})
	for i := range 200 {
		b.take(source, 3, 3+i%7)
		b.check(source.Settle(b.ctx, 3))
	}
}

func TestAnApplicationThatJoinsTheBridgesConsumerIsWaitedFor(t *testing.T) {
	b := newBench(t)
	stream, queue := b.stream(jetstream.StreamConfig{Retention: jetstream.WorkQueuePolicy}), b.standIn(address{Subject: "s"})
	source, name := b.source(b.system, queue), b.system.ownConsumer(queue, false)
	defer must(must(stream.Consumer(b.ctx, name)).Consume(func(jetstream.Msg) {})).Stop()
	b.awaitRecheck(source, connectors.ErrBusy, name)
	b.check(source.Close(b.ctx))
	_, err := b.system.OpenSource(b.ctx, queue, connectors.SourceOptions{})
	b.wantClass(err, connectors.ErrBusy)
}

func TestATopicFollowsAStreamThatIsMadeLater(t *testing.T) {
	for _, when := range []string{"while it runs", "by provision", "while it is stopped", "anew"} {
		t.Run(when, func(t *testing.T) {
			b := newBench(t)
			subscription := b.settings.Subscription(resolved(t, b.settings, connectors.UseTopic, address{Subject: "s"}), "events")
			if when == "anew" {
				b.stream(jetstream.StreamConfig{})
			}
			source := b.source(b.restart(), subscription)
			b.check(b.recheck(source))
			running := when == "while it runs" || when == "by provision"
			if running {
				b.stream(jetstream.StreamConfig{})
				if when == "by provision" {
					b.provision(subscription)
				}
				b.publish("s", span(-1, 0))
				b.wantTaken(source, span(-1, 0))
				b.awaitRecheck(source, connectors.ErrUnreadable, "stream S now keeps")
				b.publish("s", []int{1}) // it arrives, but is not taken
			}
			b.check(source.Close(b.ctx))
			if when == "anew" {
				b.check(b.js.DeleteStream(b.ctx, "S"))
			}
			if !running {
				b.stream(jetstream.StreamConfig{})
				b.publish("s", []int{1})
			}
			b.publish("s", []int{2})
			b.provision(subscription)
			b.wantTaken(b.source(b.restart(), subscription), span(1, 2))
		})
	}
}

func TestReplyStreamsThatNobodyReadsAreReported(t *testing.T) {
	b := newBench(t)
	replies := func(instance string) connectors.Address {
		a := b.settings.BridgeQueues(connectors.BridgeQueueNames{Dead: "d", Connector: "c", Replies: "qbridge.replies." + instance}).Replies
		b.provision(a)
		return a
	}
	b.source(b.system, replies("running"))
	b.publish(replies("gone").String()+".token", span(1, 2))
	warnings := must(b.system.Review(b.ctx, replies("test")))
	if len(warnings) != 1 || !strings.Contains(warnings[0], "2 replies") || !strings.HasSuffix(warnings[0], ": qbridge_replies_gone") {
		t.Errorf("the warnings are %q", warnings)
	}
}
