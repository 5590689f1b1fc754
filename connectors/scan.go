package connectors

import "context"

// Scanner is a System whose queues can be browsed. One that is read needs it for its dead letters.
type Scanner interface {
	// Scan visits the messages that are in a queue now, oldest first. It leaves them
	// there, in order and with no delivery limit used up, except those that visit
	// removes. Where a queue does not allow that, the error is errors.ErrUnsupported.
	// BridgeQueues.Dead always allows it. Nothing is removed from an AppendOnly address.
	Scan(ctx context.Context, address Address, visit func(Delivery) (Verdict, error)) error
}

// Scan fails with errors.ErrUnsupported, unless the system is a Scanner.
func Scan(ctx context.Context, system System, address Address, visit func(Delivery) (Verdict, error)) error {
	if s, ok := system.(Scanner); ok {
		return s.Scan(ctx, address, visit)
	}
	return cannot("be browsed")
}

// Verdict is what Scan does with a message and after it. The values combine.
type Verdict uint8

// The verdicts.
const (
	Keep   Verdict = 0
	Remove Verdict = 1
	Stop   Verdict = 2
)
