package check

import (
	"context"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/internal/ops"
)

// checkExactlyOnce names each pipe into the system that cannot keep that promise.
func (in inspector) checkExactlyOnce(ctx context.Context, pipes []Pipe) (found []Finding) {
	for _, p := range pipes {
		if p.To != in.name || p.Guarantee != foreignq.ExactlyOnce {
			continue
		}
		limited, cancel := context.WithTimeout(ctx, ops.Timeout)
		_, err := connectors.PrepareDeduplication(limited, in.system, p.destination, true)
		cancel()
		if connectors.NeedsOperator(err) {
			found = append(found, newFinding(Warning, in.file.Position(p.Queue), "%s from %s to %s is not always exactly once: %v", p.Queue, p.From, p.To, err))
		} else if err != nil {
			break // the system is down, which is a finding already
		}
	}
	return found
}
