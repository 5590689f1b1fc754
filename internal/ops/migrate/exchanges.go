package migrate

import (
	"context"
	"slices"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/internal/ops"
)

// routingReview is what one system says of an exchange.
type routingReview struct {
	exchange *foreignq.Exchange
	system   string
	drifts   []connectors.Drift
	err      error
}

// auditExchanges looks for events that have not reached a bound queue, and so show in none of its counts.
func (e Env) auditExchanges(ctx context.Context, audits []*audit) {
	catalog := e.Bridge.Catalog()
	byQueue := make(map[string]*audit, len(audits))
	for _, a := range audits {
		byQueue[a.Queue] = a
	}
	var reviews []*routingReview
	for _, exchange := range catalog.Exchanges() {
		if slices.ContainsFunc(exchange.Bindings, func(b foreignq.Binding) bool { return byQueue[b.Queue] != nil }) {
			for _, system := range exchange.Systems() {
				reviews = append(reviews, &routingReview{exchange: exchange, system: system})
			}
		}
	}
	each(reviews, func(r *routingReview) {
		ctx, cancel := context.WithTimeout(ctx, ops.Timeout)
		defer cancel()
		if router, ok := e.Bridge.System(r.system).(connectors.Router); ok {
			r.drifts, r.err = router.ReviewExchange(ctx, catalog.Routing(r.exchange, r.system))
		}
	})
	for _, r := range reviews {
		r.report(byQueue)
	}
}

func (r *routingReview) report(audits map[string]*audit) {
	bound := map[string]*audit{}
	for _, b := range r.exchange.Bindings {
		if a := audits[b.Queue]; a != nil {
			bound[b.Queue] = a
		}
	}
	if r.err != nil {
		for _, a := range bound {
			a.doubt("events that were published to exchange %s on %s may not have reached it: %v", r.exchange.Name, r.system, r.err)
		}
	}
	for _, d := range r.drifts {
		switch a := bound[d.Queue]; {
		case a == nil:
		case d.Waiting > 0:
			a.problem("%d waiting in exchange %s on %s", d.Waiting, r.exchange.Name, r.system)
		case d.Misroutes:
			a.doubt("it may have missed events of exchange %s on %s, where %s", r.exchange.Name, r.system, d.Description)
		}
	}
}
