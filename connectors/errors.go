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

	// ErrUnavailable: the queue exists but is offline or has no leader, and nothing was stored.
	ErrUnavailable = errors.New("the queue is unavailable")

	// ErrPartial: some of the queues behind an exchange or subject stored the message, and
	// another refused it. Sending it again gives the first ones a copy, so the bridge does
	// that rarely, or as soon as a Probe passes that had failed.
	ErrPartial = errors.New("a subscriber refused the message")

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

	// ErrReturned is a Delivery.Fault on a connector queue: the system had confirmed the message, and has since
	// given up on it. It becomes a dead letter of the queue that it was AddressedTo.
	ErrReturned = errors.New("the message came back undelivered")

	// ErrDuplicate is a success: a message with this DedupKey is stored already.
	ErrDuplicate = errors.New("already stored")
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

// Class is what an error proves about a message that was sent.
type Class uint8

// The classes. Each but the first two is named after its error.
const (
	ClassStored  Class = iota // no error
	ClassInDoubt              // an error of no class
	ClassDuplicate
	ClassBehind
	ClassRejected
	ClassNoQueue
	ClassFull
	ClassUnavailable
	ClassPartial
	ClassDenied
	ClassBusy
	ClassUnreadable

	Classes // how many there are
)

// classErrors is in order of precedence, for an error that wraps several.
var classErrors = [Classes]error{
	ClassDuplicate: ErrDuplicate, ClassBehind: ErrBehind, ClassRejected: ErrRejected, ClassNoQueue: ErrNoQueue,
	ClassFull: ErrFull, ClassUnavailable: ErrUnavailable, ClassPartial: ErrPartial, ClassDenied: ErrDenied,
	ClassBusy: ErrBusy, ClassUnreadable: ErrUnreadable,
}

// Classify is the one place where errors are sorted.
func Classify(err error) Class {
	if err == nil {
		return ClassStored
	}
	for class := ClassDuplicate; class < Classes; class++ {
		if errors.Is(err, classErrors[class]) {
			return class
		}
	}
	return ClassInDoubt
}

// InDoubt reports whether an error leaves it unknown what the system did. Any other
// error is an answer from the system, and leaves its connection usable.
func InDoubt(err error) bool { return Classify(err) == ClassInDoubt }

// Refused reports whether the system answered that it did not take the message.
func Refused(err error) bool { return Classify(err) > ClassDuplicate }

// NeedsOperator reports whether err is a missing queue, right or ability, which waiting will not fix.
func NeedsOperator(err error) bool {
	return errors.Is(err, ErrNoQueue) || errors.Is(err, ErrDenied) || errors.Is(err, errors.ErrUnsupported)
}

// Mark returns an error of the given class, with only the formatted text. The
// format may wrap a cause with %w.
func Mark(class error, format string, args ...any) error {
	return &marked{class: class, cause: fmt.Errorf(format, args...)}
}

type marked struct{ class, cause error }

func (e *marked) Error() string   { return e.cause.Error() }
func (e *marked) Unwrap() []error { return []error{e.class, e.cause} }
