package wait_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/qbridge/qbridge/internal/wait"
)

func TestSleepEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		began := time.Now()
		if !wait.Sleep(ctx, time.Second) || wait.Sleep(ctx, time.Hour) || time.Since(began) != time.Minute {
			t.Errorf("the wrong sleep was cut short, after %v", time.Since(began))
		}
	})
}

func TestOnlyALateResultIsAbandoned(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		abandoned := make(chan time.Duration, 2)
		resultAfter := func(d time.Duration) (time.Duration, error) {
			return wait.Result(ctx, func() (time.Duration, error) {
				time.Sleep(d)
				return d, nil
			}, func(d time.Duration) { abandoned <- d })
		}
		if got, err := resultAfter(time.Second); got != time.Second || err != nil {
			t.Errorf("in time, got %v and %v", got, err)
		}
		if got, err := resultAfter(time.Hour); got != 0 || !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("too late, got %v and %v", got, err)
		}
		if got := <-abandoned; got != time.Hour {
			t.Errorf("the result %v was abandoned", got)
		}
	})
}
