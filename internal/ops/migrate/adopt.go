package migrate

import (
	"context"
	"errors"
	"fmt"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
)

// planAdoptions finds what makes each new home behave as the old one does, and reports whether the edit needs any of it.
func (c *cutover) planAdoptions(ctx context.Context, env Env) bool {
	sweep(ctx, c.moves, func(ctx context.Context, m *Move) {
		if _, adopts := m.settings.(connectors.Adopter); adopts && m.From != m.To {
			m.adoption = m.planAdoption(ctx, env)
		}
	})
	for _, m := range c.moves {
		if m.adoption.Name != "" || len(m.adoption.Keys) > 0 {
			c.adoptions[m.Queue] = m.adoption
		}
	}
	return len(c.adoptions) > 0
}

// planAdoption leaves a failure to check, which meets it too, or else finds that the homes differ.
func (m *Move) planAdoption(ctx context.Context, env Env) connectors.Adoption {
	old, err := examine(ctx, env.Bridge.System(m.From), m.after.Addresses[m.From])
	if err != nil {
		return connectors.Adoption{}
	}
	address := m.after.Addresses[m.To]
	adoption := connectors.Adopt(m.settings, address, old.Behaviour)
	if adoption.Name == address.String() {
		adoption.Name = ""
	}
	if adoption.Updates || adoption.Name == "" && len(adoption.Keys) == 0 {
		return adoption
	}
	if _, err := inspect(ctx, env.Bridge.System(m.To), address); !errors.Is(err, connectors.ErrNoQueue) {
		return connectors.Adoption{}
	}
	return adoption
}

// checkBehaviour finds what applications will notice.
func (m *Move) checkBehaviour(home connectors.QueueInfo) {
	old, address := m.oldHome.Behaviour, m.after.Addresses[m.To]
	if old == nil || home.Limits == nil && len(m.Errors) > 0 { // a home that does not answer would seem to lack everything
		return
	}
	// Any name but the default is one that the operator chose.
	name := connectors.Adopt(m.settings, address, old).Name
	if name != "" && name != address.String() && address.String() == foreignq.DefaultAddress(m.Queue) {
		m.Changes = append(m.Changes, fmt.Sprintf("its name will be %q, and its applications know it as %q: give that as its address on %s", address, name, m.To))
	}
	changes, notes := old.Compare(home)
	m.Changes, m.Notes = append(m.Changes, changes...), append(m.Notes, notes...)
}
