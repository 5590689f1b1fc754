package connectors

import (
	"context"

	"github.com/qbridge/qbridge/message"
)

// Replier is Settings of a system whose messages have a reply address.
type Replier interface {
	// ReplyAddress parses a reply address that an application on this system
	// set: a Message.ReplyTo, or a Reports.To.
	ReplyAddress(replyTo string) (Address, error)

	// ReturnAddress gives the ReplyTo that makes a responder's answer arrive at
	// BridgeQueues.Replies. If it can hold the token, which is 48 hexadecimal digits,
	// it reports true, and the Source gives the token back in Delivery.Token.
	// Otherwise the bridge puts the token in the request's ids.
	ReturnAddress(replies Address, token string) (replyTo string, holdsToken bool)
}

// ReplyAddress fails with errors.ErrUnsupported, unless the settings are a Replier.
func ReplyAddress(settings Settings, replyTo string) (Address, error) {
	if r, ok := settings.(Replier); ok {
		return r.ReplyAddress(replyTo)
	}
	return nil, cannot("take replies")
}

// ReturnAddress is the queue's own address, unless the settings are a Replier.
func ReturnAddress(settings Settings, replies Address, token string) (replyTo string, holdsToken bool) {
	if r, ok := settings.(Replier); ok {
		return r.ReturnAddress(replies, token)
	}
	return replies.String(), false
}

// Requester is a System on which the request command can wait for a reply.
type Requester interface {
	// OpenTemporary makes a queue that is removed when the Source is closed.
	OpenTemporary(ctx context.Context) (replies Source, replyTo string, err error)
}

// MirrorToken begins the Delivery.Token of a reply that came through a mirror. The caller's reply address follows it.
const MirrorToken = "mirror:"

// MaxForwardedID is the most bytes of an id that a responder on a Forwarder's system is sure to see.
const MaxForwardedID = 255

// Forwarder is Settings of a system whose reply address must be the name of a queue, and which
// can make queues that pass all they get on to another. A request to that system keeps its ids.
type Forwarder interface {
	// ForwardingQueue returns a queue whose String is a reply address. Provision creates it, starts
	// its ExpireUnused anew, and fails with a class of error if another queue has its name.
	// The Source of Forwarding.To gives each reply its Token. A mirror that cannot be is an error.
	ForwardingQueue(f Forwarding) (Address, error)
}

// Forwarding describes a forwarding queue.
type Forwarding struct {
	Bridge string  // the bridge's name
	To     Address // BridgeQueues.Replies

	// Token is 48 hexadecimal digits, or asks for a mirror: a queue that takes what is sent
	// to the reply address after MirrorToken, which is one from a system of the same kind.
	Token string
}

// Answer is what the sender of a message expects on its replies and reports.
type Answer struct {
	CorrelationID string         // "" leaves it to the responder
	ID            string         // "" leaves it to the responder
	Native        message.Fields // set on the reply
}

// Reports is a request to be told what became of a message.
type Reports struct {
	To                                 string // in the form of a ReplyTo
	Arrival, Failure, Expiry, Received Detail
}

// Detail says whether a report is wanted, and with how much of the body.
type Detail uint8

// The levels of detail.
const (
	NoReport Detail = iota
	WithoutBody
	WithBodyStart // the first 100 bytes
	WithBody
)
