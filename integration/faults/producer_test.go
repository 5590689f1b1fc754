package faults

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// producer keeps sending new numbers until its broker has confirmed as many as it is allowed. It never sends a number
// again, so every duplicate at the home is the bridge's.
type producer struct {
	route  string
	client client

	allowed, stored atomic.Int64

	mu        sync.Mutex
	confirmed []bool // by number; only run appends to it
}

func (p *producer) run(ctx context.Context) {
	const batch, idle, afterFailure = 200, 10 * time.Millisecond, 250 * time.Millisecond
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
		p.mu.Lock()
		p.confirmed = append(p.confirmed, confirmed...)
		p.mu.Unlock()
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

// sent says, for each number so far, whether the broker confirmed it.
func (p *producer) sent() []bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.confirmed
}
