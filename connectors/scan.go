package connectors

import "context"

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
	for _, verdict := range verdicts {
		if verdict&Stop != 0 {
			return true
		}
	}
	return false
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
