package faults

import (
	"context"
	"slices"
	"sync/atomic"
	"time"
)

// producer keeps sending new numbers until its broker has confirmed as many as it is allowed. It never sends a number
// again, so every duplicate at the home is the bridge's.
type producer struct {
	route  string
	client client

	allowed, stored atomic.Int64
	confirmed       []bool // by number; read it once run has returned
}

func (p *producer) run(ctx context.Context) {
	const batch, idle, afterFailure = 200, 5 * time.Millisecond, 250 * time.Millisecond
	defer p.client.close()
	for ctx.Err() == nil {
		letters := make([]letter, min(p.owes(), batch))
		if len(letters) == 0 {
			time.Sleep(idle)
			continue
		}
		for i := range letters {
			letters[i] = compose(p.route, len(p.confirmed)+i)
		}
		confirmed, err := p.client.send(ctx, letters)
		p.confirmed = append(p.confirmed, confirmed...)
		for _, stored := range confirmed {
			if stored {
				p.stored.Add(1)
			}
		}
		if err != nil || slices.Contains(confirmed, false) {
			time.Sleep(afterFailure)
		}
	}
}

func (p *producer) owes() int64 { return p.allowed.Load() - p.stored.Load() }
