// Package wait holds the ways of waiting that a context can cut short.
package wait

import (
	"context"
	"time"
)

// Sleep reports false if ctx ends before the time has passed.
func Sleep(ctx context.Context, d time.Duration) bool {
	if d <= 0 { // under synctest, two timers that are due at once can crash Go's race detector
		return ctx.Err() == nil
	}
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// Call is Result for work that gives only an error.
func Call(ctx context.Context, work func() error) error {
	_, err := Result(ctx, func() (struct{}, error) { return struct{}{}, work() }, nil)
	return err
}

// Result runs work that cannot be interrupted. If ctx ends first, Result returns ctx.Err(),
// work runs on, and its value then goes to abandon, unless work fails or abandon is nil.
func Result[T any](ctx context.Context, work func() (T, error), abandon func(T)) (none T, _ error) {
	var value T
	done := make(chan error)
	go func() {
		var err error
		value, err = work()
		select {
		case done <- err:
		case <-ctx.Done():
			if err == nil && abandon != nil {
				abandon(value)
			}
		}
	}()
	select {
	case err := <-done:
		return value, err
	case <-ctx.Done():
		return none, ctx.Err()
	}
}

// Grace returns a context that ends so long after ctx does, for work that should not be left half done.
func Grace(ctx context.Context, d time.Duration) (context.Context, context.CancelFunc) {
	later, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		Sleep(later, d)
		cancel()
	})
	return later, func() {
		stop()
		cancel()
	}
}

// Signal wakes the goroutine that receives from c, now or when it next waits. c has a buffer of one.
func Signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
