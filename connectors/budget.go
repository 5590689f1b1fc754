package connectors

import (
	"context"
	"math"
)

// Budget is one pipe's access to the memory that a process has for messages. A Source reserves room
// for what it fetches ahead, and passes that on in Delivery.Reserved. The bridge counts all
// else once Receive has returned it, and frees what is still reserved when the Source has closed.
// It is safe for concurrent use.
type Budget interface {
	// TryReserve reserves room if there is some now.
	TryReserve(bytes int64) bool

	// Reserve waits for room for the message that Receive must return next. Even one that exceeds the
	// budget is granted, once the earlier messages are settled. It fails only when ctx ends.
	Reserve(ctx context.Context, bytes int64) error

	// Release frees reserved bytes that will not go into a Delivery.Reserved.
	Release(bytes int64)

	// Standing is how many bytes a Source may prefetch without reserving them. It is small, since all
	// idle pipes may be sent that much at once.
	Standing() int64
}

// BudgetOf gives a Budget with no limit, unless the options have one.
func BudgetOf(options SourceOptions) Budget {
	if options.Budget != nil {
		return options.Budget
	}
	return unlimited{}
}

type unlimited struct{}

func (unlimited) TryReserve(int64) bool                { return true }
func (unlimited) Reserve(context.Context, int64) error { return nil }
func (unlimited) Release(int64)                        {}
func (unlimited) Standing() int64                      { return math.MaxInt32 }

// Spiller is a Source that can move what it has fetched ahead out of memory.
type Spiller interface {
	// Spill does that, and releases the room. The bridge calls it in the place of Receive,
	// when the destination takes nothing and other pipes need the memory.
	Spill()
}
