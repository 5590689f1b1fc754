package nats

import (
	"slices"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
)

func TestScanReadsEachMessageOnceAmongGaps(t *testing.T) {
	b := newBench(t)
	stream := b.stream(jetstream.StreamConfig{Name: "S", Subjects: []string{"s", "other"}})
	b.publish("s", span(1, 100))
	for n := 101; n <= 130; n++ {
		b.publish("other", span(1, n%5))
		b.publish("s", []int{n})
	}
	b.publish("other", span(1, 40))
	b.check(stream.DeleteMsg(b.ctx, 50))
	b.wantStored(b.home(address{Subject: "s"}), slices.Concat(span(1, 49), span(51, 130)))
}
