package bridge

import (
	"context"
	"time"

	"github.com/qbridge/qbridge/bridge/internal/client"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/wait"
)

// exchangeTimeout bounds the work on one exchange, which may have thousands of bindings.
const exchangeTimeout = 5 * time.Minute

// ExchangeStatus says whether an exchange routed as the catalog says, when the bridge last looked.
type ExchangeStatus struct {
	Exchange string                  `json:"exchange"`
	Type     connectors.ExchangeType `json:"type"`
	System   string                  `json:"system"`
	Queues   int                     `json:"queues"` // that are bound to it
	Routing  bool                    `json:"routing"`
	Reason   string                  `json:"reason,omitempty"` // why not
}

// Exchanges describes each exchange on each of its systems.
func (b *Bridge) Exchanges() (all []ExchangeStatus) {
	t := b.current.Load()
	for _, e := range t.config.Catalog.Exchanges() {
		for _, name := range e.Systems() {
			status := ExchangeStatus{Exchange: e.Name, Type: e.Type, System: name, Queues: len(e.Bindings), Reason: "not checked yet"}
			if reason, checked := t.systems[name].routing.Load(e.Addresses[name].Key()); checked {
				status.Reason, _ = reason.(string)
			}
			status.Routing = status.Reason == ""
			all = append(all, status)
		}
	}
	return all
}

// keepExchanges creates the topology's exchanges and bindings, and restores them when they are lost,
// until stop is called. It waits for the first attempt as long as for a stand-in.
func (b *Bridge) keepExchanges(ctx context.Context, t *topology) (stop func()) {
	life, stop := context.WithCancel(b.lifetime)
	bySystem := map[string][]connectors.Exchange{}
	for _, e := range t.config.Catalog.Exchanges() {
		for _, name := range e.Systems() {
			bySystem[name] = append(bySystem[name], t.config.Catalog.Routing(e, name))
		}
	}
	var tried []<-chan struct{}
	for name, exchanges := range bySystem {
		done := make(chan struct{})
		tried = append(tried, done)
		b.background.Go(func() { keepOn(life, t.systems[name], exchanges, done) })
	}
	awaitAttempts(ctx, tried)
	return stop
}

// keepOn closes tried after its first round. It tries again sooner after a failure, as when a queue did not exist yet.
func keepOn(ctx context.Context, s *system, exchanges []connectors.Exchange, tried chan<- struct{}) {
	router, _ := s.Connector.(connectors.Router) // Config.validate has checked its settings
	for backoff := time.Second; ; backoff = min(2*backoff, client.ProvisionInterval) {
		pause := client.ProvisionInterval
		for _, e := range exchanges {
			limited, cancel := context.WithTimeout(ctx, exchangeTimeout)
			change, err := router.ProvisionExchange(limited, e, connectors.ProvisionOptions{})
			cancel()
			if change.Description != "" {
				s.Env.Log.Info("created routing", "exchange", e.Address.String(), "created", change.Description)
			}
			if ctx.Err() != nil {
				continue
			}
			if err == nil {
				s.routing.Store(e.Address.Key(), "")
				continue
			}
			pause = backoff
			if earlier, _ := s.routing.Swap(e.Address.Key(), err.Error()); earlier != err.Error() {
				s.Env.Log.Warn("an exchange may not route as the file says", "exchange", e.Address.String(), "error", err)
			}
		}
		if tried != nil {
			close(tried)
			tried = nil
		}
		if !wait.Sleep(ctx, pause) {
			return
		}
	}
}
