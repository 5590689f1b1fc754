package connectors

import (
	"context"
	"errors"
)

var (
	// ErrTooLarge is the ErrRejected of a message that is over a size limit.
	ErrTooLarge = Mark(ErrRejected, "the message is too large")

	// ErrAwaitsLimit is the ErrFull that HoldTooLarge makes of it.
	ErrAwaitsLimit = Mark(ErrFull, "the message waits for a size limit to be raised")
)

// HoldTooLarge turns ErrTooLarge into ErrAwaitsLimit, which no message may overtake, if
// Outgoing.WaitIfTooLarge was set. It returns any other result as it is.
func HoldTooLarge(waitIfTooLarge bool, result error) error {
	if waitIfTooLarge && errors.Is(result, ErrTooLarge) {
		return Mark(ErrAwaitsLimit, "%s", result.Error())
	}
	return result
}

// SizeLimiter is a System that can tell how large a message a queue accepts.
type SizeLimiter interface {
	// SizeLimit returns the zero value where it does not know.
	SizeLimit(ctx context.Context, address Address) (SizeLimit, error)
}

// SizeLimit is the size of the largest message, and what sets it: "the server's max_payload".
type SizeLimit struct {
	Bytes   int64
	Setting string
}

// SizeLimitOf knows no limit, unless the system is a SizeLimiter.
func SizeLimitOf(ctx context.Context, system System, address Address) (SizeLimit, error) {
	if l, ok := system.(SizeLimiter); ok {
		return l.SizeLimit(ctx, address)
	}
	return SizeLimit{}, nil
}
