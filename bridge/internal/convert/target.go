package convert

import (
	"cmp"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
)

// Role is the part that a native queue plays. Dead letters store these values.
type Role string

// The roles.
const (
	RoleHome           Role = "home"
	RoleStandIn        Role = "stand-in"
	RoleSubscription   Role = "subscription"
	RoleConnectorQueue Role = "inlet"
	RoleReplies        Role = "replies"
	RoleDead           Role = "dead-letter"

	// RoleReport is that of a report which the bridge made, and which came from no queue.
	RoleReport Role = "report"
)

// Endpoint is an address on a system.
type Endpoint struct {
	System, Kind string
	Address      connectors.Address
	Traits       connectors.Traits
	Origins      connectors.OriginReader // may be nil
}

// Target is a destination, and the policy for sending to it.
type Target struct {
	Endpoint
	Via      Role   // of the sources that lead here; RoleReplies for any reply or report
	Name     string // of the queue or topic
	Policy   *foreignq.Policy
	Audience []string // for a topic, every system that gets its events
}

// DefaultPolicy applies to what belongs to no queue of the catalog.
var DefaultPolicy = &foreignq.Policy{}

// IsAnswer reports whether the target is a sender's address for replies or reports.
func (t *Target) IsAnswer() bool { return t != nil && t.Via == RoleReplies }

// AtMostOnce reports whether the target's messages are settled before they are sent.
func (t *Target) AtMostOnce() bool { return t != nil && t.Policy.Delivery == foreignq.AtMostOnce }

// MustExist reports whether a missing address is an outage, and not a reason to give up on a message.
func (t *Target) MustExist() bool {
	return !t.IsAnswer() && cmp.Or(t.Policy.OnUnroutable, foreignq.Wait) == foreignq.Wait
}

// Deduplicates reports whether messages that have an identity go with a deduplication key.
func (t *Target) Deduplicates() bool {
	return t.Traits.Deduplication == connectors.DeduplicatesByDefault ||
		t.Traits.Deduplication == connectors.DeduplicatesOnRequest && t.Policy.Delivery == foreignq.ExactlyOnce
}

// Keyed reports whether messages from a source can have a deduplication key at this target.
func (t *Target) Keyed(from connectors.Traits) bool {
	return t.Deduplicates() && (from.Identifies || t.Policy.Delivery == foreignq.ExactlyOnce)
}
