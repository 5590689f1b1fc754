package connectors

import "context"

// Reviewer is a System that has more to tell "check --connect" than Inspect does.
type Reviewer interface {
	// Review returns a sentence for each way in which the queue does not work as its address says.
	Review(ctx context.Context, address Address) ([]string, error)
}

// Review finds nothing, unless the system is a Reviewer.
func Review(ctx context.Context, system System, address Address) ([]string, error) {
	if r, ok := system.(Reviewer); ok {
		return r.Review(ctx, address)
	}
	return nil, nil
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
