package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/rabbitmq/internal/wire"
	"github.com/qbridge/qbridge/internal/wait"
	"github.com/qbridge/qbridge/message"
)

const (
	headerStreamOffset = "x-stream-offset"

	// These stand for an offset where a cursor is opened.
	firstMessage int64 = -1
	lastChunk    int64 = -2 // the messages that were written last, and together

	// AMQP 0-9-1 has no answer for an empty stream. One is taken to be empty if it stays silent so long, and counts no message.
	streamSilence = 500 * time.Millisecond
)

var errNoOffset = errors.New("a message has no " + headerStreamOffset)

// cursor is a consumer on a stream. It takes nothing from anyone, and an ack only asks for more.
type cursor struct {
	queue     string
	channel   *wire.Channel
	prefetch  int
	changed   chan struct{}
	converter converter // belongs to the goroutine that reads
	intake    intake

	mu       sync.Mutex
	waiting  []arrival
	bytes    int64 // of those
	budget   int64 // for bytes
	overrun  bool  // messages were dropped for the budget's sake, so no more are kept
	closed   bool
	newest   wire.Content
	received uint64
	err      error
}

// entry is a message in a stream.
type entry struct {
	connectors.Delivery
	offset int64
}

// sum is a checksum of the message, never 0. It shows whether a stream was recreated under the same name.
func (e *entry) sum() uint32 {
	m := e.Message
	return crc32.Update(crc32.ChecksumIEEE(m.Body), crc32.IEEETable, []byte(m.ID+m.Arrival.Text(fieldRoutingKey))) ^ uint32(m.SentAt.Unix())<<1 | 1
}

func (s *system) openCursor(ctx context.Context, queue string, from int64, prefetch int, budget int64, memory connectors.Budget) (*cursor, error) {
	c := &cursor{queue: queue, prefetch: prefetch, budget: budget, changed: make(chan struct{}, 1), converter: converter{onStream: true}}
	c.intake.Budget, c.intake.Log = connectors.BudgetOf(connectors.SourceOptions{Budget: memory}), s.env.Log
	var err error
	c.channel, err = s.reading.channel(ctx, wire.Handler{
		Announced: c.announced, Delivered: c.delivered, Cancelled: func() { c.fail(errCancelled) }, Ended: c.fail,
	})
	if err != nil {
		return nil, err
	}
	arguments := amqp.Table{headerStreamOffset: from}
	switch from {
	case firstMessage:
		arguments[headerStreamOffset] = "first"
	case lastChunk:
		arguments[headerStreamOffset] = "last"
	}
	tag := consumer{owner: s.consumerPrefix() + s.env.Instance}.tag()
	err = c.channel.Call(ctx, func(ch *amqp.Channel) error {
		if err := ch.Qos(prefetch, 0, false); err != nil {
			return err
		}
		_, err := ch.Consume(queue, tag, false, false, false, false, arguments)
		return err
	})
	if err != nil {
		c.close(ctx)
		return nil, classify(err)
	}
	return c, nil
}

func (c *cursor) close(ctx context.Context) {
	_ = c.channel.Close(ctx) // the stream keeps all that was delivered
	c.mu.Lock()
	defer c.mu.Unlock()
	c.overrun, c.closed = true, true
	c.intake.dropAnnounced()
	c.intake.dropAll(c.waiting)
	c.waiting = nil
	c.intake.Close()
}

func (c *cursor) announced(bodySize, propertiesSize int) wire.Diversion {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.intake.announce(bodySize, propertiesSize, !c.closed)
}

func (c *cursor) delivered(content wire.Content) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.received = content.Tag
	if c.budget == 0 { // it only looks
		c.newest = content
	}
	c.overrun = c.overrun || len(c.waiting) > 0 && c.bytes > c.budget
	a := arrival{Content: content, at: time.Now()}
	c.intake.place(&a, true)
	if c.overrun {
		c.intake.Drop(&a.place)
	} else {
		c.waiting, c.bytes = append(c.waiting, a), c.bytes+int64(a.size)
	}
	wait.Signal(c.changed)
}

func (c *cursor) fail(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err == nil {
		c.err = fmt.Errorf("reading stream %q: %w", c.queue, cause)
	}
	wait.Signal(c.changed)
}

// isSpent reports whether a healthy cursor must be replaced: it has overrun its budget, or the prefetch has changed.
func (c *cursor) isSpent(prefetch int) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.err == nil && (c.overrun && len(c.waiting) == 0 || prefetch != c.prefetch)
}

// take returns all that has arrived, and asks for as many more.
func (c *cursor) take() ([]arrival, error) {
	c.mu.Lock()
	arrivals, err, more := c.waiting, c.err, !c.overrun
	c.waiting, c.bytes = nil, 0
	c.mu.Unlock()
	if err == nil && len(arrivals) > 0 && more {
		if err = c.channel.Ack(arrivals[len(arrivals)-1].Tag, true); err != nil {
			c.fail(err)
		}
	}
	return arrivals, err
}

func (c *cursor) decode(a *arrival) (entry, error) {
	d := c.converter.delivery(&a.Content, a.at)
	if c.converter.offset.Kind() == message.KindNull {
		return entry{}, fmt.Errorf("reading stream %q: %w", c.queue, errNoOffset)
	}
	return entry{d, c.converter.offset.Int()}, nil
}

// awaitFirst waits until a message has arrived. It reports false for a stream that is empty.
func (c *cursor) awaitFirst(ctx context.Context) (bool, error) {
	counted := -1
	for began := time.Now(); ; {
		c.mu.Lock()
		received, err := c.received, c.err
		c.mu.Unlock()
		switch {
		case received > 0 || err != nil || counted == 0:
			return received > 0, err
		case counted > 0 && time.Since(began) > 2*statsLag:
			return false, connectors.Mark(connectors.ErrUnreadable,
				"stream %q counts %d messages and delivers none: AMQP 0-9-1 cannot read batches that a stream client has compressed", c.queue, counted)
		}
		select {
		case <-c.changed:
		case <-ctx.Done():
			return false, noAnswer(ctx)
		case <-time.After(streamSilence):
			var state amqp.Queue // on the cursor's own channel, so that the answer comes after any delivery
			if err := c.channel.Call(ctx, declarePassive(c.queue, &state)); err != nil {
				return false, classify(err)
			}
			counted = state.Messages
		}
	}
}

// entryAt returns the first message from an offset on, or nil if the stream is empty.
func (s *system) entryAt(ctx context.Context, queue string, from int64) (*entry, error) {
	c, err := s.openCursor(ctx, queue, from, 1, 0, nil)
	if err != nil {
		return nil, err
	}
	defer c.close(ctx)
	if found, err := c.awaitFirst(ctx); !found {
		return nil, err
	}
	c.mu.Lock()
	first := c.waiting[0]
	c.mu.Unlock()
	e, err := c.decode(&first)
	return &e, err
}

// lastEntry returns the newest message, or nil if the stream is empty. A channel that has begun
// to deliver goes on to the stream's end, or to its prefetch, before it answers a call.
func (s *system) lastEntry(ctx context.Context, queue string) (*entry, error) {
	c, err := s.openCursor(ctx, queue, lastChunk, math.MaxUint16, 0, nil)
	if err != nil {
		return nil, err
	}
	defer c.close(ctx)
	if found, err := c.awaitFirst(ctx); !found {
		return nil, err
	}
	for acked := uint64(0); ; {
		if err := c.channel.Call(ctx, roundTrip); err != nil {
			return nil, classify(err)
		}
		c.mu.Lock()
		newest := c.newest
		c.mu.Unlock()
		if newest.Tag-acked < math.MaxUint16 {
			e, err := c.decode(&arrival{Content: newest})
			return &e, err
		}
		acked = newest.Tag
		if err := c.channel.Ack(acked, true); err != nil {
			return nil, err
		}
	}
}
