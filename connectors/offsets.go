package connectors

import "context"

// Offsets describe a stand-in that keeps its messages, and that the bridge reads from an offset of its own.
// Not every offset need hold a message, so QueueInfo.Ready is then the most that can be waiting.
type Offsets struct {
	Next int64 // all before it is settled, or was never to be carried
	End  int64 // one past the newest message

	Lost       int64 // offsets that retention removed before the bridge had read them
	Unreadable int64 // offsets at which the broker delivered nothing, though it had them

	// Single counts the gaps of exactly one offset, which Lost and Unreadable leave out: the broker uses one for each new file.
	Single int64

	// Replaced: the queue no longer has what the bridge read last, as when it was made anew.
	Replaced bool

	// FromEnd: Bookmark passes over what the queue holds.
	FromEnd bool
}

// Bookmarker is a System whose stand-ins can have Offsets.
type Bookmarker interface {
	// Bookmark stores where the bridge is to begin on a home that is about to become a stand-in.
	Bookmark(ctx context.Context, standIn Address) error
}
