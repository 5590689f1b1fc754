package check

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/internal/config"
	"github.com/qbridge/qbridge/internal/ops"
)

// reviewExchanges says what producers must know before they move.
func reviewExchanges(file *config.File) (found []Finding) {
	for _, e := range file.Catalog.Exchanges() {
		at := file.ExchangePosition(e.Name)
		for _, name := range file.SystemNames() {
			_, able := file.Systems[name].Settings.(connectors.ExchangeSettings)
			livesThere := func(b foreignq.Binding) bool { return file.Catalog.Queue(b.Queue).Home == name }
			hasEmptyKey := func(b foreignq.Binding) bool { return slices.Contains(b.Keys, "") }
			switch address := e.Addresses[name]; {
			case address == nil && able && slices.ContainsFunc(e.Bindings, livesThere):
				found = append(found, newFinding(Note, at,
					"exchange %s is not on %s, so its producers cannot follow its queues there: add %s to its addresses", e.Name, name, name))
			case address != nil && address.Traits().RoutesPerMessage && slices.ContainsFunc(e.Bindings, hasEmptyKey):
				found = append(found, newFinding(Note, at,
					`exchange %s has a binding for the empty key, which no subject can hold: on %s, producers write it as the word _, which "*" matches too`, e.Name, name))
			}
		}
	}
	return found
}

// inspectExchanges names each way in which the system does not route as the file says.
func (in inspector) inspectExchanges(ctx context.Context) []Finding {
	router, _ := in.system.(connectors.Router)
	exchanges := slices.DeleteFunc(in.file.Catalog.Exchanges(), func(e *foreignq.Exchange) bool { return router == nil || e.Addresses[in.name] == nil })
	return findEach(exchanges, func(e *foreignq.Exchange) (found []Finding) {
		ctx, cancel := context.WithTimeout(ctx, ops.Timeout)
		defer cancel()
		report := func(level Level, what string) {
			found = append(found, newFinding(level, in.file.ExchangePosition(e.Name), "exchange %s (%s on %s) %s", e.Name, e.Addresses[in.name], in.name, what))
		}
		drifts, err := router.ReviewExchange(ctx, in.file.Catalog.Routing(e, in.name))
		if errors.Is(err, connectors.ErrNoQueue) {
			report(Error, "is missing: 'qbridge provision' or a running bridge creates it")
		} else if err != nil {
			report(Error, fmt.Sprintf("cannot be used: %v", err))
		}
		for _, d := range drifts {
			if d.Misroutes {
				report(Error, "differs from the file: "+d.Description)
			} else {
				report(Warning, "needs attention: "+d.Description)
			}
		}
		return found
	})
}
