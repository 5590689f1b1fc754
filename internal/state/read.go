package state

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

const (
	// fetchSize of the largest journal pages is well within the 64 MB at which a server cuts a connection.
	fetchSize = 64

	// The client discards what comes after a fetch's time is up, which for FetchNoWait is one second.
	fetchWait = 3 * time.Second
)

var errBrokenRead = errors.New("the connection to the state store broke while it was read; try again")

// readStream visits the messages that a stream holds now, on some subjects and after a position.
func readStream(ctx context.Context, stream jetstream.Stream, filter string, after uint64, visit func(position uint64, data []byte) error) error {
	return readMessages(ctx, stream, filter, after, func(position uint64, m jetstream.Msg) error { return visit(position, m.Data()) })
}

// readMessages is readStream for a caller that needs more than the data.
func readMessages(ctx context.Context, stream jetstream.Stream, filter string, after uint64, visit func(position uint64, m jetstream.Msg) error) error {
	r := streamReader{stream: stream, filter: filter, visit: visit, position: after, left: math.MaxUint64}
	for {
		began := r.position
		if err := r.read(ctx); !errors.Is(err, errBrokenRead) || r.position == began {
			return err
		}
	}
}

type streamReader struct {
	stream jetstream.Stream
	filter string
	visit  func(position uint64, m jetstream.Msg) error

	position uint64 // of the last message visited
	left     uint64
}

// read goes on through a new consumer, until it is done or has missed a message.
func (r *streamReader) read(ctx context.Context) error {
	consumer, err := r.stream.CreateConsumer(ctx, jetstream.ConsumerConfig{
		FilterSubject: r.filter, AckPolicy: jetstream.AckNonePolicy,
		InactiveThreshold: time.Minute, MemoryStorage: true, Replicas: 1,
		DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: r.position + 1,
	})
	if err != nil {
		return err
	}
	defer func() { _ = r.stream.DeleteConsumer(ctx, consumer.CachedInfo().Name) }() // or it expires
	r.left = min(r.left, consumer.CachedInfo().NumPending)
	var received uint64
	for r.left > 0 && ctx.Err() == nil {
		wanted := min(r.left, fetchSize)
		batch, err := consumer.Fetch(int(wanted), jetstream.FetchMaxWait(fetchWait))
		if err != nil {
			return err
		}
		for stored := range batch.Messages() {
			received, wanted = received+1, wanted-1
			at, err := stored.Metadata()
			if err != nil || at.Sequence.Consumer != received {
				return errBrokenRead
			}
			r.position, r.left = at.Sequence.Stream, r.left-1
			if err := r.visit(r.position, stored); err != nil {
				return err
			}
		}
		if err := batch.Error(); err != nil {
			return err
		}
		if wanted == 0 {
			continue
		}
		switch info, err := consumer.Info(ctx); {
		case err != nil:
			return err
		case info.Delivered.Consumer != received:
			return errBrokenRead
		case info.NumPending == 0: // the stream's limits have removed the rest meanwhile
			return nil
		}
	}
	return ctx.Err()
}
