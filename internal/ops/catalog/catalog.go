// Package catalog decides whether a change to the catalog is safe.
package catalog

import (
	"context"
	"errors"
	"fmt"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/internal/config"
	"github.com/qbridge/qbridge/internal/ops"
	"github.com/qbridge/qbridge/internal/text"
)

// Pipes returns the running bridge's pipes of one queue. It fails with ops.ErrNoBridge if none answers.
type Pipes func(ctx context.Context, queue string) ([]bridge.PipeStatus, error)

// CheckStandInsEmpty returns an error for each stand-in of the queues that is not proved to be empty.
func CheckStandInsEmpty(ctx context.Context, file *config.File, b *bridge.Bridge, queues []*foreignq.Queue, pipes Pipes) error {
	var errs []error
	for _, queue := range queues {
		for _, system := range queue.ForeignIn {
			if err := checkEmpty(ctx, file, pipes, b.System(system), queue, system); err != nil {
				errs = append(errs, fmt.Errorf("the stand-in of %s on %s %w", queue.Name, system, err))
			}
		}
	}
	return errors.Join(errs...)
}

// checkEmpty returns an error that completes a sentence about the stand-in.
func checkEmpty(ctx context.Context, file *config.File, pipes Pipes, system connectors.System, queue *foreignq.Queue, on string) error {
	standIn := queue.Addresses[on]
	if standIn.Traits().Volatile {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, ops.Timeout)
	defer cancel()
	info, err := connectors.Inspect(ctx, system, standIn)
	if errors.Is(err, connectors.ErrNoQueue) {
		return nil
	} else if err != nil {
		return fmt.Errorf("cannot be asked: %w", err)
	}
	if info.Unsettled == connectors.Unknown {
		info.Unsettled = heldByBridge(ctx, file, pipes, queue.Name, on, info)
	}
	switch held := max(info.Ready, 0) + max(info.Unsettled, 0); {
	case held > 0:
		return fmt.Errorf("holds %s", text.Count(held, "message"))
	case info.Ready == connectors.Unknown || info.Unsettled == connectors.Unknown:
		return errors.New("does not tell how many messages it holds")
	default:
		return nil
	}
}

// heldByBridge asks the bridge what it has taken from a stand-in and not settled, where the broker does not tell.
func heldByBridge(ctx context.Context, file *config.File, pipes Pipes, queue, from string, info connectors.QueueInfo) int64 {
	running, err := pipes(ctx, queue)
	for _, pipe := range running {
		// A pipe's count says nothing of what another consumer holds.
		if pipe.From == from && pipe.State == bridge.Running && info.Consumers <= 1 && len(info.ConsumerNames) == 0 {
			return pipe.InFlight
		}
	}
	// With no HTTP server, or with other instances, a bridge may run unseen.
	if errors.Is(err, ops.ErrNoBridge) && file.HTTP.Listen != "" && file.State.System == "" && info.Consumers == 0 {
		return 0
	}
	return connectors.Unknown
}
