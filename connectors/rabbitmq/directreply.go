package rabbitmq

import (
	"context"
	"errors"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/rabbitmq/internal/wire"
)

// callerTTL spares a busy caller a look-up for each reply.
const callerTTL = time.Second

// callers says which direct reply-to addresses still have their consumer. RabbitMQ
// confirms a reply to one that has none, and discards it.
type callers struct {
	gone   map[string]bool
	routes map[string]route // of the addresses with a slash
	since  time.Time
}

// route remembers what replyRoute has found.
func (c *callers) route(ctx context.Context, s *system, replyTo string, through route) (route, error) {
	if r, known := c.routes[replyTo]; known {
		return r, nil
	}
	r, err := s.replyRoute(ctx, replyTo, through)
	if err == nil {
		if c.routes == nil {
			c.routes = map[string]route{}
		}
		c.routes[replyTo] = r
	}
	return r, err
}

// check looks up the batch's direct reply-to addresses, all at once.
func (c *callers) check(ctx context.Context, s *system, batch []connectors.Outgoing, now time.Time) {
	if now.Sub(c.since) > callerTTL {
		c.gone, c.routes, c.since = nil, nil, now
	}
	var unknown []string
	for i := range batch {
		a, ok := batch[i].To.(*address)
		if !ok || !a.isDirectReply() {
			continue
		}
		if _, known := c.gone[a.Queue]; !known {
			if c.gone == nil {
				c.gone = map[string]bool{}
			}
			c.gone[a.Queue], unknown = false, append(unknown, a.Queue)
		}
	}
	if unknown == nil {
		return
	}
	var mu sync.Mutex
	var lookUps sync.WaitGroup
	for _, queue := range unknown {
		lookUps.Go(func() {
			_, err := s.lookUp(ctx, queue)
			// An address that it cannot decode, or whose node is down, crashes RabbitMQ 4.2's channel.
			closed, crashed := errors.AsType[*wire.ConnectionError](err)
			mu.Lock()
			defer mu.Unlock()
			c.gone[queue] = errors.Is(err, connectors.ErrNoQueue) || crashed && closed.Code == amqp.InternalError
		})
	}
	lookUps.Wait()
}
