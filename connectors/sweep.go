package connectors

import (
	"context"
	"time"
)

type sweepKey struct{}

// WithSweep returns the context for one pass over many queues. Under it, Examine may answer from
// a listing of all queues, which must have been begun after this call.
func WithSweep(ctx context.Context) context.Context {
	return context.WithValue(ctx, sweepKey{}, time.Now())
}

// SweepStart returns when WithSweep was called, or false if it was not.
func SweepStart(ctx context.Context) (time.Time, bool) {
	start, ok := ctx.Value(sweepKey{}).(time.Time)
	return start, ok
}
