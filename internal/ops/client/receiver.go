package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/ops"
	"github.com/qbridge/qbridge/internal/ops/migrate"
)

// Receiver hands messages to Handle, and removes each one that it has handled.
type Receiver struct {
	Count   int           // 0 for no limit
	Timeout time.Duration // for each wait; 0 for no limit
	Handle  func(connectors.Delivery) error
}

// Receive takes messages beside any other consumers. It answers each with reply, unless that is nil.
func (e Endpoint) Receive(ctx context.Context, r Receiver, reply *string) error {
	replies := e.newSender(ops.Timeout)
	defer replies.close()
	handle, taken := r.Handle, int64(0)
	r.Handle = func(d connectors.Delivery) error {
		err := handle(d)
		if err == nil && reply != nil {
			err = replies.reply(context.WithoutCancel(ctx), e.env.File.Systems[e.System].Settings, d, []byte(*reply))
		}
		if errors.Is(err, errUnanswerable) { // the request is still removed
			e.env.Notef("%v", err)
		} else if err != nil {
			return err
		}
		taken++
		return nil
	}
	source, err := e.open(ctx)
	if err == nil {
		e.env.Log.Debug("waiting for messages", "queue", e.Name, "system", e.System)
		err = r.run(ctx, source)
	}
	if err := (migrate.Env{Env: e.env}).NoteReceived(ctx, e.env.File.Catalog.Queue(e.Name), e.System, taken); err != nil {
		e.env.Notef("verify will not know that these were consumed: %v", err)
	}
	return e.explain("receive from", err)
}

// open fetches no message that is not asked for.
func (e Endpoint) open(ctx context.Context) (connectors.Source, error) {
	ctx, cancel := context.WithTimeout(ctx, ops.Timeout)
	defer cancel()
	return e.system().OpenSource(ctx, e.Address, connectors.SourceOptions{Application: true, OnDemand: true})
}

// run takes messages from a source, and closes it.
func (r Receiver) run(ctx context.Context, source connectors.Source) (err error) {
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
func (e Endpoint) Browse(ctx context.Context, most int, visit func(connectors.Delivery) error) error {
	watchdog, seen := ops.NewWatchdog(ctx), 0
	defer watchdog.Stop()
	err := connectors.Scan(watchdog.Context, e.system(), e.Address, func(d connectors.Delivery) (connectors.Verdict, error) {
		watchdog.Pause()
		defer watchdog.Reset()
		seen++
		if err := visit(d); err != nil || seen == most {
			return connectors.Stop, err
		}
		return connectors.Keep, nil
	})
	return e.explain("browse", watchdog.Explain(err))
}
