package rabbitmq

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
)

const cacheFetchTimeout = time.Minute

// cache remembers the broker's answers for a while, so that many pipes ask once. It remembers no error.
type cache[T any] struct {
	fetching singleflight.Group
	entries  sync.Map // key to cached[T]
}

type cached[T any] struct {
	value T
	at    time.Time
}

// last returns the latest answer, however old, or the zero value.
func (c *cache[T]) last(key string) cached[T] {
	entry, _ := c.entries.Load(key)
	last, _ := entry.(cached[T])
	return last
}

// get lets fetch run on if ctx ends, since other callers may be waiting for it.
func (c *cache[T]) get(ctx context.Context, key string, maxAge time.Duration, fetch func(context.Context) (T, error)) (value T, err error) {
	if last := c.last(key); time.Since(last.at) < maxAge {
		return last.value, nil
	}
	answer := c.fetching.DoChan(key, func() (any, error) {
		ctx, cancel := context.WithTimeoutCause(context.WithoutCancel(ctx), cacheFetchTimeout, errors.New("no answer"))
		defer cancel()
		fetched, err := fetch(ctx)
		if err == nil {
			c.entries.Store(key, cached[T]{fetched, time.Now()})
		}
		return fetched, err
	})
	select {
	case result := <-answer:
		value, _ = result.Val.(T)
		return value, result.Err
	case <-ctx.Done():
		return value, noAnswer(ctx)
	}
}

func (c *cache[T]) forget(key string) { c.entries.Delete(key) }
