package nats

import (
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/qbridge/qbridge/connectors"
)

func TestABurstOnAPlainSubjectWaitsOnDisk(t *testing.T) {
	b := newBench(t)
	const burst = 6000 // of 10 kB each, which is twice what memory may hold
	queue := b.standIn(address{Subject: "s", Core: true})
	source := b.source(b.system, queue)
	for n := range burst {
		b.check(b.conn.PublishMsg(&nats.Msg{Subject: "s", Reply: "caller", Header: nats.Header{"n": {strconv.Itoa(n)}}, Data: make([]byte, 10_000)}))
	}
	b.check(b.conn.Flush())
	b.check(source.Close(b.ctx)) // as a reload does
	if b.system.backlogs[queue.Key()].onDisk == 0 {
		t.Error("nothing is on disk")
	}
	source = b.source(b.system, queue)
	for n := range burst {
		if m := b.take(source, 1, 1)[0].Message; m.Headers.Text("n") != strconv.Itoa(n) || len(m.Body) != 10_000 || m.ReplyTo != "caller" {
			t.Fatalf("message %d has %v, %d bytes and the reply address %q", n, m.Headers, len(m.Body), m.ReplyTo)
		}
	}
}

func TestEveryDropIsCounted(t *testing.T) {
	const sent = 1000
	dropped := int64(0)
	b := &backlog{
		limits: backlogLimits{segment: 4 << 10, memory: 10 << 10, disk: 50 << 10}, log: slog.New(slog.DiscardHandler),
		arrived: newSignal(),
	}
	b.attach(connectors.SourceOptions{OnDropped: func(n int64) { dropped += n }})
	for n := range sent {
		b.push(&nats.Msg{Data: fmt.Appendf(nil, "%04d", n)})
	}
	var got []string
	for len(got) < 100 {
		got = append(got, string(b.pop(nil, connectors.Demand{})[0].Data))
	}
	overflowed := dropped
	b.discard(errClosed)
	if !slices.IsSorted(got) || got[99] != "0099" || overflowed == 0 || dropped != sent-100 {
		t.Errorf("%d overflowed and %d were dropped in all; received %v", overflowed, dropped, got)
	}
}
