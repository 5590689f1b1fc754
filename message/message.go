// Package message is the neutral form of a message: what every connector reads
// into and writes from. Pack and Unpack carry what a system cannot express.
package message

import (
	"errors"
	"slices"
	"time"
)

// Limits that hold on every system.
const (
	MaxSize  = 128 << 20 // bytes in one message
	MaxDepth = 32        // arrays and tables inside one another
)

// Message is one message, in no system's terms.
type Message struct {
	Properties

	// Headers are the application's own, and the bridge's (see HeaderPrefix).
	// A name may repeat. The order of different names has no meaning.
	Headers Fields

	// Native holds the fields that only one system has, under that system's
	// kind: "ibmmq.ApplOriginData". Elsewhere they ride in the extension, so a
	// connector lists only those that differ from their default.
	Native Fields

	// Arrival holds facts about the last hop, such as "rabbitmq.routing_key".
	// Rules read them; they are never sent on.
	Arrival Fields

	// Route is the routing key or subject to send with, where the destination's
	// address allows more than one.
	Route string

	// Body is never changed in place: copies of a message share it.
	Body []byte

	carriedUser string
}

// Properties are the fields that most systems have. The zero value of each
// means that it is absent.
type Properties struct {
	ID              string
	CorrelationID   string
	Label           string
	ContentType     string
	ContentEncoding string
	ReplyTo         string // in the form of the system that the message is on
	User            string
	App             string
	ExpiresAt       time.Time
	SentAt          time.Time
	Priority        uint8
	HasPriority     bool
	Persistent      bool
}

// Clone returns a copy whose fields can be changed without affecting m.
func (m *Message) Clone() Message {
	const roomForBridgeHeaders = 3
	c := *m
	c.Headers = append(make(Fields, 0, len(m.Headers)+roomForBridgeHeaders), m.Headers...)
	c.Native = slices.Clone(m.Native)
	return c
}

// Size estimates the bytes that m holds.
func (m *Message) Size() int {
	return len(m.Body) + m.Headers.size() + m.Native.size() + len(m.ID) + len(m.CorrelationID) +
		len(m.Label) + len(m.ContentType) + len(m.ContentEncoding) + len(m.ReplyTo) + len(m.User) + len(m.App)
}

// UserIsCarried reports whether User came out of an extension. Anyone can write
// an extension, so such a user must never become an authenticated identity.
func (m *Message) UserIsCarried() bool {
	return m.User != "" && m.User == m.carriedUser
}

// SetCarriedUser sets User to a name that anyone could have written, such as a header's.
func (m *Message) SetCarriedUser(user string) { m.User, m.carriedUser = user, user }

// ErrDiscarded is in the error of a rule that wants its message settled, and neither sent nor parked.
var ErrDiscarded = errors.New("discarded")

// Crossing is one step of a message from a system to another.
type Crossing struct {
	Queue                       string
	Source, Destination         string // system names
	SourceKind, DestinationKind string
}
