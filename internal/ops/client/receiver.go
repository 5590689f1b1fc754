package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/ops"
)

// Receiver hands messages to Handle, and removes each one that it has handled.
type Receiver struct {
	Count   int           // 0 for no limit
	Timeout time.Duration // for each wait; 0 for no limit
	Handle  func(connectors.Delivery) error
}

// Open starts reading a queue, beside any other consumers, and fetches no message that is not asked for.
func Open(ctx context.Context, system connectors.System, from connectors.Address) (connectors.Source, error) {
	ctx, cancel := context.WithTimeout(ctx, ops.Timeout)
	defer cancel()
	return system.OpenSource(ctx, from, connectors.SourceOptions{Application: true, OnDemand: true})
}

// Run takes messages from a source, and closes it.
func (r Receiver) Run(ctx context.Context, source connectors.Source) (err error) {
	defer func() { err = cmp.Or(err, ops.Close(source)) }()
	for taken := 0; r.Count == 0 || taken < r.Count; {
		most := maxWindow
		if r.Count > 0 {
			most = min(most, r.Count-taken)
		}
		deliveries, err := r.next(ctx, source, most)
		switch ended := errors.Is(err, ErrInterrupted) || errors.Is(err, errNothingArrived); {
		case ended && r.Count == 0:
			return nil
		case ended && taken > 0:
			return fmt.Errorf("%w, after %d of %d messages", err, taken, r.Count)
		case err != nil:
			return err
		}
		if err := r.handleAll(ctx, source, deliveries); err != nil {
			return err
		}
		taken += len(deliveries)
	}
	return nil
}

var errNothingArrived = errors.New("nothing arrived")

func (r Receiver) next(ctx context.Context, source connectors.Source, most int) ([]connectors.Delivery, error) {
	waiting := ctx
	if r.Timeout > 0 {
		var cancel context.CancelFunc
		waiting, cancel = context.WithTimeout(ctx, r.Timeout)
		defer cancel()
	}
	deliveries, err := source.Receive(waiting, connectors.Demand{
		Messages: most, Bytes: maxWindowBytes, Window: most, WindowBytes: maxWindowBytes,
	})
	switch {
	case err != nil && ctx.Err() != nil:
		return nil, ErrInterrupted
	case err != nil && waiting.Err() != nil:
		return nil, fmt.Errorf("%w within %v", errNothingArrived, r.Timeout)
	default:
		return deliveries, err
	}
}

func (r Receiver) handleAll(ctx context.Context, source connectors.Source, deliveries []connectors.Delivery) (err error) {
	handled := 0
	for _, d := range deliveries {
		err = r.Handle(d)
		if err != nil {
			break
		}
		handled++
	}
	if handled == 0 {
		return err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), ops.Timeout)
	defer cancel()
	return errors.Join(err, source.Settle(ctx, handled))
}

// Browse shows a queue's messages to visit, and leaves them there. It stops after most of them, unless that is 0.
func Browse(ctx context.Context, system connectors.System, at connectors.Address, most int, visit func(connectors.Delivery) error) error {
	watchdog, seen := ops.NewWatchdog(ctx), 0
	defer watchdog.Stop()
	return watchdog.Explain(connectors.Scan(watchdog.Context, system, at, func(d connectors.Delivery) (connectors.Verdict, error) {
		watchdog.Pause()
		defer watchdog.Reset()
		seen++
		if err := visit(d); err != nil || seen == most {
			return connectors.Stop, err
		}
		return connectors.Keep, nil
	}))
}
