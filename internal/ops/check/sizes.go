package check

import (
	"context"
	"fmt"
	"sync"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/internal/config"
)

// sizeLimits are the limits that the systems have told, safe for concurrent use.
type sizeLimits struct {
	mu    sync.Mutex
	known map[queueOn]connectors.SizeLimit
}

type queueOn struct{ queue, system string }

func (s *sizeLimits) ask(ctx context.Context, system connectors.System, p bridge.Place) {
	if p.Role != bridge.RoleHome && p.Role != bridge.RoleStandIn {
		return
	}
	limit, _ := connectors.SizeLimitOf(ctx, system, p.Address) // a queue that cannot be used is a finding already
	s.mu.Lock()
	defer s.mu.Unlock()
	s.known[queueOn{p.Queue, p.System}] = limit
}

// compare warns of stand-ins that accept more than their homes, once for all queues that have the same limits.
func (s *sizeLimits) compare(file *config.File) (found []Finding) {
	type gap struct {
		from, to     string
		source, home connectors.SizeLimit
		action       foreignq.Action
	}
	var gaps []gap
	queues := map[gap][]string{}
	for _, q := range file.Catalog.Queues() {
		for _, from := range q.ForeignIn {
			g := gap{from, q.Home, s.known[queueOn{q.Name, from}], s.known[queueOn{q.Name, q.Home}], q.OnTooLarge}
			if g.home.Bytes == 0 || g.source.Bytes <= g.home.Bytes {
				continue
			}
			if queues[g] == nil {
				gaps = append(gaps, g)
			}
			queues[g] = append(queues[g], q.Name)
		}
	}
	for _, g := range gaps {
		names, outcome := queues[g][0], "is parked, and later ones go on: raise the limit, or set 'on_too_large: wait' to hold the order"
		if more := len(queues[g]) - 1; more > 0 {
			names += fmt.Sprintf(" and %d more", more)
		}
		if g.action == foreignq.Wait {
			outcome = "holds up its queue until the limit is raised"
		}
		found = append(found, newFinding(Warning, file.Position(queues[g][0]),
			"%s: %s accepts messages of %d bytes (%s), and the home on %s only %d (%s), so a larger one %s",
			names, g.from, g.source.Bytes, g.source.Setting, g.to, g.home.Bytes, g.home.Setting, outcome))
	}
	return found
}
