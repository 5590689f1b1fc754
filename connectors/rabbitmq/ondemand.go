package rabbitmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/wait"
)

// errNeedsConsumer is for the queues that refuse basic.get: streams, and quorum queues with a single active consumer.
var errNeedsConsumer = errors.New("the queue can be read only by a consumer")

// onDemandSource reads with basic.get. A consumer would be sent more messages at each
// ack, and would take an auto-delete queue with it when it left.
type onDemandSource struct {
	getter *getter
	first  []connectors.Delivery // fetched on opening, and not yet received

	settled uint64 // the last acknowledged tag; the channel's tags count 1, 2, 3
}

func (s *system) openOnDemand(ctx context.Context, queue string) (connectors.Source, error) {
	kind, err := s.queueType(ctx, queue)
	if err != nil {
		return nil, err
	}
	if kind != classic && kind != quorum && !s.isLavinMQ(ctx) {
		return nil, errNeedsConsumer
	}
	g, err := openGetter(ctx, &s.reading, queue, math.MaxInt)
	if err != nil {
		return nil, err
	}
	src := &onDemandSource{getter: g}
	src.first, err = src.get(ctx)
	if err == nil {
		return src, nil
	}
	_ = g.channel.Close(ctx) // the first error says more
	if kind == quorum && refusal(err) == amqp.ResourceLocked {
		return nil, errNeedsConsumer
	}
	return nil, err
}

// get returns one message or none. It waits a little beyond the end of ctx, since a message that is on its way would go back.
func (s *onDemandSource) get(ctx context.Context) ([]connectors.Delivery, error) {
	ctx, cancel := wait.Grace(ctx, time.Second)
	defer cancel()
	batch, _, err := s.getter.nextBatch(ctx, 1)
	return batch, err
}

func (s *onDemandSource) Receive(ctx context.Context, _ connectors.Demand) ([]connectors.Delivery, error) {
	const longestPause = 50 * time.Millisecond
	if first := s.first; first != nil {
		s.first = nil
		return first, nil
	}
	for pause := time.Millisecond; ctx.Err() == nil; pause = min(2*pause, longestPause) {
		if got, err := s.get(ctx); got != nil || err != nil {
			return got, err
		}
		wait.Sleep(ctx, pause)
	}
	return nil, ctx.Err()
}

func (s *onDemandSource) Settle(_ context.Context, n int) error {
	s.settled += uint64(n)
	return s.getter.channel.Ack(s.settled, true)
}

func (s *onDemandSource) Close(ctx context.Context) error {
	if err := cmp.Or(s.getter.channel.Err(), s.getter.channel.Close(ctx)); err != nil {
		return fmt.Errorf("reading queue %q: %w", s.getter.queue, err)
	}
	return nil
}
