package migrate

import (
	"context"
	"errors"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/ops"
)

// logAt is a queue that is a connectors.Log, as it is now.
type logAt struct {
	system  connectors.System
	address connectors.Address
	now     *connectors.Log
}

// offsetIn gives an offset for each partition.
type offsetIn func(partition int) int64

// positions keeps a position that retention has overtaken, so that the gap counts as passed.
func positions(log *connectors.Log) offsetIn {
	return func(n int) int64 {
		p := log.Partition(n)
		return p.Position() - p.Lost()
	}
}

func ends(log *connectors.Log) offsetIn { return func(n int) int64 { return log.Partition(n).End } }

// read visits what is left of the offsets between from and to.
func (l logAt) read(ctx context.Context, from, to offsetIn, visit func(partition int, offset int64, d connectors.Delivery)) error {
	reader, ok := l.system.(connectors.LogSystem)
	if !ok {
		return errors.ErrUnsupported
	}
	spans := make([]connectors.Span, len(l.now.Partitions))
	for n, p := range l.now.Partitions {
		spans[n] = connectors.Span{From: max(from(n), p.First), To: min(to(n), p.End)}
	}
	watch := ops.NewWatchdog(ctx)
	defer watch.Stop()
	return watch.Explain(reader.ReadLog(watch.Context, l.address, spans, func(partition int, offset int64, d connectors.Delivery) {
		watch.Reset()
		visit(partition, offset, d)
	}))
}

// passage is what a reader's position has moved over.
type passage struct {
	messages int64 // in the offsets that are still there
	removed  int64 // offsets that retention has taken since, each of which may have held one
}

func (p passage) most() int64 { return p.messages + p.removed }

// passed measures the way from some offsets to the positions in a later reading. Unless that is more than enough,
// it takes every offset for a message, and reads none.
func (l logAt) passed(ctx context.Context, from offsetIn, until *connectors.Log, enough int64) (p passage, err error) {
	to := positions(until)
	for n, now := range l.now.Partitions {
		p.removed += max(min(now.First, to(n))-from(n), 0)
		p.messages += max(to(n)-max(from(n), now.First), 0)
	}
	if p.most() > enough {
		p.messages = 0
		err = l.read(ctx, from, to, func(int, int64, connectors.Delivery) { p.messages++ })
	}
	return p, err
}
