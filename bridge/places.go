package bridge

import "github.com/qbridge/qbridge/connectors"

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
	t := b.current.Load()
	var places []Place
	for _, q := range t.config.Catalog.Queues() {
		places = append(places, Place{RoleHome, q.Name, q.Home, q.Addresses[q.Home], provisionOptions(q)})
	}
	for _, p := range t.pipes {
		place := Place{Role: p.Role, System: p.System, Address: p.Address, Options: p.Options}
		if p.Target != nil {
			place.Queue = p.Name
		}
		places = append(places, place)
	}
	for _, s := range t.sortedSystems() {
		places = append(places, Place{Role: RoleDead, System: s.Name, Address: s.Dead.Address})
	}
	return places
}
