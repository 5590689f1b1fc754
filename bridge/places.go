package bridge

import "github.com/qbridge/qbridge/connectors"

// Role is the part that a native queue plays.
type Role string

// The roles. A pipe has that of its source.
const (
	RoleHome         Role = "home"
	RoleStandIn      Role = "stand-in"
	RoleSubscription Role = "subscription" // the bridge's own, to a topic
	RoleInlet        Role = "inlet"        // a connector queue or a transmission queue
	RoleReplies      Role = "replies"
	RoleDead         Role = "dead-letter"
)

// Place is a native queue that the bridge uses.
type Place struct {
	Role    Role
	Queue   string // the queue or topic in the catalog; "" for the bridge's own
	System  string
	Address connectors.Address
	Options connectors.ProvisionOptions // how to create it
}

// Places lists the homes, then each pipe's source, then the dead-letter queues.
// A running bridge creates all but the homes by itself.
func (b *Bridge) Places() []Place {
	w := b.world.Load()
	var places []Place
	for _, q := range w.config.Catalog.Queues() {
		places = append(places, Place{RoleHome, q.Name, q.Home, q.Addresses[q.Home], provisionOptions(q)})
	}
	for _, p := range w.pipes {
		place := Place{Role: p.role, System: p.from.name, Address: p.source, Options: p.options}
		if p.target != nil {
			place.Queue = p.name
		}
		places = append(places, place)
	}
	for _, s := range w.sortedSystems() {
		places = append(places, Place{Role: RoleDead, System: s.name, Address: s.dead.address})
	}
	return places
}
