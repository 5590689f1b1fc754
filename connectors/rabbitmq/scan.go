package rabbitmq

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/rabbitmq/internal/wire"
	"github.com/qbridge/qbridge/internal/wait"
)

type visitor = func(connectors.Delivery) (connectors.Verdict, error)

// A batch of dead letters has at most so many, and about so many bytes.
const scanMessages, scanBytes = 256, 4 << 20

func (s *system) Scan(ctx context.Context, at connectors.Address, visit visitor) error {
	return s.ScanBatches(ctx, at, connectors.OneByOne(visit))
}

// ScanBatches takes an application's messages one at a time, since it hides each from the queue's consumers.
func (s *system) ScanBatches(ctx context.Context, at connectors.Address, visit connectors.BatchVisitor) error {
	a, err := queueAt(at)
	if err != nil {
		return err
	}
	if a.deadLetters != nil {
		return s.scanDeadLetters(ctx, a, visit)
	}
	kind, err := s.queueType(ctx, a.Queue)
	if err != nil {
		return err
	}
	if kind == stream {
		return s.scanStream(ctx, a.Queue, visit.One)
	}
	if kind != classic && !s.isLavinMQ(ctx) {
		return notBrowsable(a.Queue)
	}
	state, err := s.lookUp(ctx, a.Queue)
	if err == nil && kind != classic {
		err = s.checkLavinBrowsable(ctx, a.Queue)
	}
	if err != nil || state.Messages == 0 {
		return err
	}
	private := &pool{system: s, purpose: "browsing"}
	defer private.close(ctx)
	return browse(ctx, private, a.Queue, 1, visit)
}

func notBrowsable(queue string) error {
	return connectors.Mark(errors.ErrUnsupported,
		"%q is not a classic queue, and looking at a quorum queue's messages would use up their delivery limit", queue)
}

// browse holds each message until the end, when a classic queue puts them all back in
// their places. Any other type would count that against its delivery limit.
func browse(ctx context.Context, on *pool, queue string, batch int, visit connectors.BatchVisitor) error {
	g, err := openGetter(ctx, on, queue, 1)
	if err != nil {
		return err
	}
	return cmp.Or(g.browse(ctx, batch, visit), g.close(ctx))
}

func (g *getter) browse(ctx context.Context, most int, visit connectors.BatchVisitor) error {
	for first := true; ; first = false {
		batch, tags, err := g.nextBatch(ctx, most)
		if len(batch) == 0 {
			return err
		}
		if first { // a scan ends with the messages that were there at its start
			g.left = g.remaining
		}
		verdicts := make([]connectors.Verdict, len(batch))
		err = visit(batch, verdicts)
		for i, verdict := range verdicts {
			if verdict&connectors.Remove != 0 {
				err = cmp.Or(err, g.channel.Ack(tags[i], false))
			} else {
				g.kept++
			}
		}
		if err != nil || connectors.Stops(verdicts) {
			return err
		}
	}
}

// getter takes messages without becoming a consumer.
type getter struct {
	system    *system
	channel   *wire.Channel
	queue     string
	left      int               // how many more to take
	remaining int               // how many the queue had left at the last one
	width     int               // of the next batch
	kept      int               // how many go back at the end
	answers   chan wire.Content // with no tag if the queue is empty
	ended     chan struct{}
	converter converter
}

func openGetter(ctx context.Context, on *pool, queue string, messages int) (g *getter, err error) {
	g = &getter{system: on.system, queue: queue, left: messages, answers: make(chan wire.Content, scanMessages), ended: make(chan struct{}, 1)}
	g.channel, err = on.channel(ctx, wire.Handler{
		Delivered: func(c wire.Content) { g.answers <- c },
		Empty:     func() { g.answers <- wire.Content{} },
		Ended:     func(error) { wait.Signal(g.ended) },
	})
	return g, err
}

// close lets an interrupted replay remove the letters that it has sent.
func (g *getter) close(ctx context.Context) error {
	closing, cancel := wait.Grace(ctx, time.Second)
	defer cancel()
	err := g.channel.Close(closing)
	if err == nil && g.kept > 0 {
		g.awaitRequeue(ctx)
	}
	return err
}

// awaitRequeue keeps the next scan from missing messages, which RabbitMQ requeues only after it has
// answered the close. A nack would be in time, but has the queue take them back one by one.
func (g *getter) awaitRequeue(ctx context.Context) {
	const patience, pause = 2 * time.Second, 10 * time.Millisecond
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		state, err := g.system.lookUp(ctx, g.queue)
		if err != nil || state.Consumers > 0 || state.Messages >= g.remaining+g.kept || !wait.Sleep(ctx, pause) {
			return
		}
	}
}

// nextBatch asks for several at once: twice as many as the last time, while they are small. It returns none at the end.
func (g *getter) nextBatch(ctx context.Context, most int) (batch []connectors.Delivery, tags []uint64, _ error) {
	asked, largest := min(max(g.width, 1), most, g.left), 1
	for range asked {
		if err := g.channel.Get(g.queue); err != nil {
			return nil, nil, classify(err)
		}
	}
	for range asked {
		select {
		case content := <-g.answers:
			g.left, g.remaining = g.left-1, int(content.Remaining)
			if content.Tag != 0 {
				d := g.converter.delivery(&content, time.Now())
				batch, tags, largest = append(batch, d), append(tags, content.Tag), max(largest, d.Message.Size())
			}
		case <-g.ended:
			return nil, nil, classify(g.channel.Err())
		case <-ctx.Done():
			return nil, nil, noAnswer(ctx)
		}
	}
	g.width = min(2*len(batch), scanBytes/largest)
	return batch, tags, nil
}
