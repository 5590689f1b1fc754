package connectors

import (
	"errors"
	"strings"
)

// Use is the part that an address plays.
type Use uint8

// The uses of an address.
const (
	UseHome    Use = iota // the bridge sends to it, and applications consume
	UseStandIn            // applications send to it, and the bridge consumes
	UseTopic              // applications publish and subscribe
)

// Address is a place on one system. Only that system's connector looks inside.
// After Resolve it does not change.
//
// A migration turns a home into a stand-in and back without touching the address,
// so a key that one of those uses does not need is no mistake in the other.
type Address interface {
	// Resolve takes name as the queue or subject unless one is set already, fills
	// in defaults, and returns every mistake.
	Resolve(name string) []Problem

	// String returns the address as an application on that system would write it.
	String() string

	// Key is equal for two addresses of the same queue on one system.
	Key() string

	Traits() Traits
}

// Traits say what the bridge may expect of an address.
type Traits struct {
	// Where its messages are kept.

	// Volatile: it stores nothing, so what nobody is reading is lost.
	Volatile bool

	// Local: this process serves it, so every instance has its own.
	Local bool

	// Spooled: this process stores its messages, and forwards them before it stops.
	Spooled bool

	// AppendOnly: no single message can be removed from it. In such a dead-letter queue,
	// the bridge removes a letter by adding a tombstone that names it.
	AppendOnly bool

	// Optional: the bridge cannot create it, and runs without it while it is missing.
	Optional bool

	// PushOnly: the bridge cannot read a queue that exists on the system, only
	// take what senders push to it.
	PushOnly bool

	// Bookmarked: a move from it stores a start position in the state; see Bookmarker.
	Bookmarked bool

	// What it takes.

	// RoutesPerMessage: Message.Route chooses among several destinations. The Sink rejects
	// a Route outside the address. Where RoutesPerMessage is false, it also rejects a Route
	// that is neither empty nor the address's own.
	RoutesPerMessage bool

	// Patterns are the routing keys or subjects that the address covers, where the
	// system has such things. Words are separated by dots; "*" stands for one word,
	// ">" for one or more, and "#" for any number.
	Patterns []string

	// NoBodyIf, if set, names a native field. Where that is true, a message is stored without its body.
	NoBodyIf string

	// MaxWindow is the most messages that may be in flight from or to it; 0 for any.
	MaxWindow int

	// Exactly once.

	// Identifies: as a source, it sets Delivery.Identity.
	Identifies bool

	// NoStableID, if set, says why a message's id cannot serve as a deduplication key
	// here: a message that a move brings back would be taken for its own duplicate.
	NoStableID string

	// Deduplication says whether, as a destination, it honours Outgoing.DedupKey.
	Deduplication Deduplication

	// OnceIf, if set, says what applications must do to see a deduplicated message only once.
	OnceIf string

	// OnceWindow is the least window that it needs for messages with a DedupKey, because it
	// stores those in transactions that cost the same whatever their size; 0 for any.
	OnceWindow int

	// Replies and reports.

	// Temporary: it goes away with the application that reads it.
	Temporary bool

	// Caller is set on a reply address that is made for one request. It is what all
	// such addresses of one application have in common.
	Caller string

	// RepliesByID: responders there usually answer with the request's id as the
	// correlation id, even if the request has a correlation id.
	RepliesByID bool

	// TokensAsUUIDs is set on BridgeQueues.Replies if the system's Sink may use Outgoing.TokenAsUUID.
	// That form has a shorter proof, so the bridge honours it on no other system.
	TokensAsUUIDs bool

	// ReportsReceipt: as a destination, it honours Outgoing.Reports.
	ReportsReceipt bool
}

// Deduplication is a destination's ability to store a resent message only once.
type Deduplication uint8

// The degrees of deduplication.
const (
	DeduplicatesNever     Deduplication = iota
	DeduplicatesOnRequest               // with "delivery: exactly-once"
	DeduplicatesByDefault               // also whenever the source Identifies
)

// ParseAddress resolves an address that is given as a plain name.
func ParseAddress(s Settings, use Use, name string) (Address, error) {
	address := s.NewAddress(use)
	var mistakes []string
	for _, p := range address.Resolve(name) {
		mistakes = append(mistakes, p.Message)
	}
	if len(mistakes) > 0 {
		return nil, errors.New(strings.Join(mistakes, "; "))
	}
	return address, nil
}
