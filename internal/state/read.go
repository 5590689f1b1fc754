package state

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// readStream visits the messages that a stream holds now, on some subjects and after a position.
func readStream(ctx context.Context, stream jetstream.Stream, filter string, after uint64, visit func(position uint64, data []byte) error) error {
	return readMessages(ctx, stream, filter, after, func(position uint64, m jetstream.Msg) error { return visit(position, m.Data()) })
}

// readMessages is readStream for a caller that needs more than the data.
func readMessages(ctx context.Context, stream jetstream.Stream, filter string, after uint64, visit func(position uint64, m jetstream.Msg) error) error {
	const atOnce = 64 // of the largest journal pages, that is well within the 64 MB at which a server cuts a connection
	consumer, err := stream.CreateConsumer(ctx, jetstream.ConsumerConfig{
		FilterSubject: filter, AckPolicy: jetstream.AckNonePolicy,
		InactiveThreshold: time.Minute, MemoryStorage: true, Replicas: 1,
		DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: after + 1,
	})
	if err != nil {
		return err
	}
	defer func() { _ = stream.DeleteConsumer(ctx, consumer.CachedInfo().Name) }() // or it expires
	read, total := uint64(0), consumer.CachedInfo().NumPending
	for read < total && ctx.Err() == nil {
		batch, err := consumer.FetchNoWait(int(min(total-read, atOnce)))
		if err != nil {
			return err
		}
		before := read
		for stored := range batch.Messages() {
			read++
			position, err := stored.Metadata()
			if err != nil || position.Sequence.Consumer != read {
				return errors.New("the connection to the state store broke while it was read; try again")
			}
			if err := visit(position.Sequence.Stream, stored); err != nil {
				return err
			}
		}
		if err := batch.Error(); err != nil {
			return err
		}
		if read == before {
			// The stream's limits may have removed the rest meanwhile.
			if info, err := consumer.Info(ctx); err != nil || info.NumPending == 0 && info.Delivered.Consumer == read {
				return err
			}
		}
	}
	return ctx.Err()
}
