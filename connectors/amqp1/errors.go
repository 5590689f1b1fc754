package amqp1

import (
	"errors"
	"fmt"
	"regexp"

	"github.com/Azure/go-amqp"

	"github.com/qbridge/qbridge/connectors"
)

// classes sorts the error conditions. Those with no class leave the outcome unknown.
var classes = map[amqp.ErrCond]error{
	amqp.ErrCondNotFound:           connectors.ErrNoQueue,
	amqp.ErrCondResourceDeleted:    connectors.ErrNoQueue,
	amqp.ErrCondUnauthorizedAccess: connectors.ErrDenied,
	amqp.ErrCondResourceLocked:     connectors.ErrBusy,

	amqp.ErrCondResourceLimitExceeded: connectors.ErrFull,
	"com.microsoft:server-busy":       connectors.ErrFull,

	"com.microsoft:entity-disabled": connectors.ErrUnavailable,

	amqp.ErrCondDecodeError:         connectors.ErrRejected,
	amqp.ErrCondInvalidField:        connectors.ErrRejected,
	amqp.ErrCondMessageSizeExceeded: connectors.ErrTooLarge,

	amqp.ErrCondInternalError:           nil,
	amqp.ErrCondIllegalState:            nil,
	"com.microsoft:timeout":             nil,
	"com.microsoft:operation-cancelled": nil,
	"com.microsoft:store-lock-lost":     nil,
	amqp.ErrCondConnectionForced:        nil,
	amqp.ErrCondDetachForced:            nil,
	amqp.ErrCondTransferLimitExceeded:   nil,
	"failed":                            nil, // Artemis, for any exception
}

// classicMissing is what ActiveMQ Classic says, under no condition of its own, of a temporary queue that has gone.
var classicMissing = regexp.MustCompile(`^(temp-(queue|topic)://\S+|The destination temp-\S+ does not exist\.?)$`)

// refusalError is an error that the broker sent, without the library's decoration.
type refusalError struct{ cause *amqp.Error }

func (r refusalError) Error() string {
	if r.cause.Description == "" {
		return string(r.cause.Condition)
	}
	return fmt.Sprintf("%.500s (%s)", r.cause.Description, r.cause.Condition)
}

func (r refusalError) Unwrap() error { return r.cause }

// classify sorts the error that refused or ended a link. It blames a message only if
// one is known to have caused it.
func classify(err error, byMessage bool) error {
	cause, ok := errors.AsType[*amqp.Error](err)
	if !ok {
		return err
	}
	class := classes[cause.Condition]
	if class == nil && classicMissing.MatchString(cause.Description) {
		class = connectors.ErrNoQueue
	}
	if endsConnection(err) && !errors.Is(class, connectors.ErrDenied) {
		class = nil // any link may have caused it
	}
	if class == nil || errors.Is(class, connectors.ErrRejected) && !byMessage {
		return refusalError{cause}
	}
	return connectors.Mark(class, "%w", refusalError{cause})
}

// attachError gives a class to every refusal of a link, since nothing was sent on it.
// An address that the broker will not have gets the class invalid.
func attachError(err, invalid error) error {
	err = classify(err, false)
	cause, refused := errors.AsType[*amqp.Error](err)
	if !refused || !connectors.InDoubt(err) {
		return err
	}
	if class, listed := classes[cause.Condition]; listed && class == nil && cause.Condition != amqp.ErrCondIllegalState {
		return connectors.Mark(connectors.ErrUnavailable, "%w", err)
	}
	return connectors.Mark(invalid, "the broker refuses the address: %w", err)
}

// unclassified is for an error that leaves the outcome unknown, whatever its condition.
func unclassified(err error) error {
	if cause, ok := errors.AsType[*amqp.Error](err); ok {
		return refusalError{cause}
	}
	return err
}

// outcomeError returns nil for "accepted" alone.
func outcomeError(outcome amqp.DeliveryState, c *connection) error {
	switch outcome := outcome.(type) {
	case *amqp.StateAccepted:
		return nil
	case *amqp.StateRejected:
		return rejectionError(outcome.Error, c)
	case *amqp.StateReleased:
		if c.product == rabbitMQ {
			return connectors.Mark(connectors.ErrNoQueue, "the broker released the message: it reached no queue")
		}
		return connectors.Mark(connectors.ErrFull, "the broker released the message without storing it")
	case *amqp.StateModified:
		if outcome.UndeliverableHere {
			return connectors.Mark(connectors.ErrRejected, "the broker says that the message is undeliverable here")
		}
		return connectors.Mark(connectors.ErrFull, "the broker gave the message back without storing it")
	default:
		return errors.New("the broker settled the message with no outcome")
	}
}

// rejectionError follows the standard, where "rejected" means an invalid message,
// unless the condition says otherwise. RabbitMQ means by it that a queue refused.
func rejectionError(cause *amqp.Error, c *connection) error {
	reason := "it gave no reason"
	if cause != nil {
		if _, known := classes[cause.Condition]; known {
			return fmt.Errorf("the broker rejected the message: %w", classify(cause, true))
		}
		reason = refusalError{cause}.Error()
	}
	if c.product == rabbitMQ {
		return connectors.Mark(connectors.ErrFull, "the broker refused the message: the queue is full or unavailable")
	}
	return connectors.Mark(connectors.ErrRejected, "the broker rejected the message: %s", reason)
}
