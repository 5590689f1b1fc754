package foreignq

import (
	"strings"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/message"
)

// Queue is a queue that lives on one system and has stand-ins on others. The zero
// value of each setting selects its default.
type Queue struct {
	Name      string // "orders", or "billing/invoices" in a collection
	Home      string
	ForeignIn []string

	// Addresses has an entry for the home and for each system in ForeignIn.
	Addresses map[string]connectors.Address

	Type  string // a GUID
	Label string

	Policy
}

// Collection returns the part of the name before the slash, or "".
func (q *Queue) Collection() string {
	if collection, _, ok := strings.Cut(q.Name, "/"); ok {
		return collection
	}
	return ""
}

// DefaultAddress returns the address of a queue that is given none.
func DefaultAddress(name string) string { return strings.ReplaceAll(name, "/", ".") }

// Topic is an event with subscribers on several systems.
type Topic struct {
	Name      string
	Addresses map[string]connectors.Address
	From      []string // where it is published; by default, everywhere

	Policy
}

// Policy says how the messages of a queue or topic are carried.
type Policy struct {
	Rules         Rules
	Delivery      Delivery
	Window        int           // the most messages in flight; 0 sizes itself
	Linger        time.Duration // how long to wait for a fuller batch
	OnExpiry      Action        // Park or Drop
	OnUnroutable  Action        // by default Wait, or Park where the destination varies
	OnTooLarge    Action        // Park or Wait
	TrustUser     bool
	NoReplies     bool // leave reply addresses untranslated
	MirrorReplies bool // give a reply queue a stand-in of the same name, where that can be
	ReplyTTL      time.Duration
	Journal       bool
	Memory        bool // what the bridge creates need not be persistent

	// Revision changes whenever anything about the queue or topic does, its rules
	// included. A reload leaves alone the pipes whose Revision is set and unchanged.
	Revision string
}

// Rules convert a message on its way. A *mapping.Mapping is Rules.
type Rules interface {
	// Apply changes m, but never its body's bytes or its Arrival in place. An error
	// parks the message, unless it wraps message.ErrDiscarded. It is safe for concurrent use.
	Apply(m *message.Message, crossing message.Crossing) error

	// String returns the rules for people to read, one a line.
	String() string
}

// Delivery is a guarantee.
type Delivery string

// The guarantees. The default is AtLeastOnce.
const (
	AtLeastOnce Delivery = "at-least-once"
	ExactlyOnce Delivery = "exactly-once"
	AtMostOnce  Delivery = "at-most-once"

	// BestEffort cannot be asked for. It is what remains of AtLeastOnce where an address stores nothing: a message
	// may be lost there, and is still sent again after a lost confirmation.
	BestEffort Delivery = "best-effort"
)

// Action is what becomes of a message that cannot go on.
type Action string

// The actions.
const (
	Wait Action = "wait"
	Park Action = "park"
	Drop Action = "drop"
)

// Guarantee returns what really holds between two addresses when asked is the
// configured Delivery. It may be more than was asked, or less.
func Guarantee(asked Delivery, from, to connectors.Traits) Delivery {
	switch {
	case asked == AtMostOnce:
		return AtMostOnce
	case from.Volatile || to.Volatile:
		return BestEffort
	case asked == ExactlyOnce && from.NoStableID == "" && to.Deduplication != connectors.DeduplicatesNever,
		from.Identifies && to.Deduplication == connectors.DeduplicatesByDefault:
		return ExactlyOnce
	default:
		return AtLeastOnce
	}
}
