package migrate

import (
	"context"
	"errors"
	"fmt"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
)

// inspectConnectorQueues returns, by system, the doubts that its connector and transmission
// queues cast. Messages for any queue may wait there.
func (e Env) inspectConnectorQueues(ctx context.Context, queues []*foreignq.Queue) map[string][]string {
	involved := map[string]bool{}
	for _, q := range queues {
		for _, system := range q.Systems() {
			involved[system] = true
		}
	}
	doubts := map[string][]string{}
	for _, place := range e.Bridge.Places() {
		if place.Role != bridge.RoleConnectorQueue || !involved[place.System] {
			continue
		}
		info, err := inspect(ctx, e.Bridge.System(place.System), place.Address)
		switch {
		case errors.Is(err, connectors.ErrNoQueue), errors.Is(err, connectors.ErrDenied):
			// The bridge runs without it.
		case err != nil:
			doubts[place.System] = append(doubts[place.System], fmt.Sprintf("%s on %s cannot be asked: %v", place.Address, place.System, err))
		case info.Ready > 0:
			doubts[place.System] = append(doubts[place.System], mayBeOurs(info.Ready, place.Address.String(), place.System))
		}
	}
	running, _ := e.Pipes(ctx)
	for _, p := range running {
		if p.Role == bridge.RoleConnectorQueue && p.State == bridge.Waiting && p.InFlight > 0 {
			doubts[p.From] = append(doubts[p.From], mayBeOurs(p.InFlight, p.Queue, p.From))
		}
	}
	return doubts
}

func mayBeOurs(n int64, address, system string) string {
	return fmt.Sprintf("%d waiting in %s on %s, which may be for this queue", n, address, system)
}
