package connectors

import (
	"context"
	"slices"
)

// Scanner is a System whose queues can be browsed. One that is read needs it for its dead letters.
type Scanner interface {
	// Scan visits the messages that are in a queue now, oldest first. It leaves them
	// there, in order and with no delivery limit used up, except those that visit
	// removes. Where a queue does not allow that, the error is errors.ErrUnsupported.
	// BridgeQueues.Dead always allows it. From an AppendOnly address, at most the dead
	// letters before the first that is kept are removed.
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

// BatchVisitor sets the verdict on each of some messages, which is Keep at first. The verdicts
// hold even if it fails. One Stop ends the scan.
type BatchVisitor func(batch []Delivery, verdicts []Verdict) error

// BatchScanner is a Scanner that can visit several dead letters before it removes any, so that a
// replay need not wait for each one's confirmation.
type BatchScanner interface {
	ScanBatches(ctx context.Context, address Address, visit BatchVisitor) error
}

// ScanBatches visits batches of one, unless the system is a BatchScanner.
func ScanBatches(ctx context.Context, system System, address Address, visit BatchVisitor) error {
	if s, ok := system.(BatchScanner); ok {
		return s.ScanBatches(ctx, address, visit)
	}
	return Scan(ctx, system, address, visit.One)
}

// One visits a batch of one.
func (visit BatchVisitor) One(d Delivery) (Verdict, error) {
	var verdict [1]Verdict
	err := visit([]Delivery{d}, verdict[:])
	return verdict[0], err
}

// OneByOne adapts the visitor of a Scan.
func OneByOne(visit func(Delivery) (Verdict, error)) BatchVisitor {
	return func(batch []Delivery, verdicts []Verdict) error {
		for i, d := range batch {
			verdict, err := visit(d)
			if err != nil {
				return err
			}
			verdicts[i] = verdict
			if verdict&Stop != 0 {
				break
			}
		}
		return nil
	}
}

// Stops reports whether any of the verdicts ends a scan.
func Stops(verdicts []Verdict) bool {
	return slices.ContainsFunc(verdicts, func(v Verdict) bool { return v&Stop != 0 })
}

type progressKey struct{}

// WithProgress returns a context through which a long scan tells its caller that the system still answers.
func WithProgress(ctx context.Context, progress func()) context.Context {
	return context.WithValue(ctx, progressKey{}, progress)
}

// NoteProgress is for a scan that goes on for a while with nothing to visit.
func NoteProgress(ctx context.Context) {
	if progress, ok := ctx.Value(progressKey{}).(func()); ok {
		progress()
	}
}
