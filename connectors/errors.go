package connectors

import (
	"errors"
	"fmt"
)

// A connector sorts its errors by what must happen next, with Mark. An error of no
// class means that the outcome is unknown: the bridge closes the Source or Sink,
// opens another, and sends again. What a system cannot do at all is marked
// errors.ErrUnsupported, with a text that says why.
var (
	// ErrRejected: the fault is in this message, so it is parked. Never use it for
	// an outage, a full or missing queue, or a missing permission.
	ErrRejected = errors.New("the destination will never accept this message")

	// ErrFull: the message was not stored, and may be later.
	ErrFull = errors.New("the destination is full")

	// ErrNoQueue: the queue or binding does not exist, and nothing was stored.
	ErrNoQueue = errors.New("no such queue")

	// ErrDenied: the login lacks a right, and nothing was stored.
	ErrDenied = errors.New("permission denied")

	// ErrBehind: the message was not stored, only because one sent before it failed.
	ErrBehind = errors.New("an earlier message failed")

	// ErrBusy: someone else is consuming the queue.
	ErrBusy = errors.New("the queue has another consumer")

	// ErrUnreadable: the queue exists and may hold messages, but cannot be read as
	// its address and its own settings stand.
	ErrUnreadable = errors.New("the queue cannot be read at this address")

	// ErrDuplicate is a success: a message with this Key is stored already.
	ErrDuplicate = errors.New("already stored")
)

// Mark returns an error of the given class, with only the formatted text. The
// format may wrap a cause with %w.
func Mark(class error, format string, args ...any) error {
	return &marked{class: class, cause: fmt.Errorf(format, args...)}
}

type marked struct{ class, cause error }

func (e *marked) Error() string   { return e.cause.Error() }
func (e *marked) Unwrap() []error { return []error{e.class, e.cause} }
