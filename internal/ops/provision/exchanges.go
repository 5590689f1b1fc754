package provision

import (
	"context"
	"time"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/internal/ops"
)

// RoleExchange is the role of a Result whose Queue names an exchange.
const RoleExchange bridge.Role = "exchange"

// exchangesOn creates the routing on one system, whose queues must exist by now.
func exchangesOn(ctx context.Context, catalog *foreignq.Catalog, name string, system connectors.System, dryRun bool) (results []Result) {
	router, ok := system.(connectors.Router)
	for _, e := range catalog.Exchanges() {
		if !ok || e.Addresses[name] == nil {
			continue
		}
		limited, cancel := context.WithTimeout(ctx, ops.Timeout+time.Duration(len(e.Bindings))*time.Second)
		change, err := router.ProvisionExchange(limited, catalog.Routing(e, name), connectors.ProvisionOptions{DryRun: dryRun, ByOperator: true})
		cancel()
		result := Result{Queue: e.Name, Role: RoleExchange, System: name, Address: e.Addresses[name].String()}
		if made := result; change.Description != "" {
			made.Change = change.Description
			results = append(results, made)
		}
		if err != nil {
			result.Error = err.Error()
			results = append(results, result)
		}
	}
	return results
}
