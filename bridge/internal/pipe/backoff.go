package pipe

import (
	"context"
	"math/rand/v2"
	"time"
)

const (
	minBackOff = 50 * time.Millisecond
	maxBackOff = 5 * time.Second
)

// backOff spaces retries. Its zero value starts short.
type backOff struct{ ceiling time.Duration }

func (b *backOff) next() time.Duration {
	b.ceiling = min(max(2*b.ceiling, minBackOff), maxBackOff)
	return b.ceiling/2 + rand.N(b.ceiling/2)
}

// sleep reports false if ctx ended first.
func sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
		return false
	}
}
