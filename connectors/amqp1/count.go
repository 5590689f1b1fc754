package amqp1

import (
	"context"

	"github.com/qbridge/qbridge/connectors"
)

// Count attaches no link to the queue. A broker would take one for a consumer, or create the queue for it.
func (s *system) Count(ctx context.Context, queue connectors.Address) (connectors.QueueInfo, error) {
	a, links := queue.(*address), s.writers
	if a.read {
		links = s.readers
	}
	facts, err := links.facts(ctx, a)
	return facts.info(a), describe(err, "counting", a)
}
