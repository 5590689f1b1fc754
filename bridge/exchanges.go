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
		b.background.Go(func() { keepOn(life, t.systems[name].System, exchanges, done) })
	}
	awaitAttempts(ctx, tried)
	return stop
}

// keepOn closes tried after its first round. It tries again sooner after a failure, as when a queue did not exist yet.
func keepOn(ctx context.Context, s *client.System, exchanges []connectors.Exchange, tried chan<- struct{}) {
	router, _ := s.Connector.(connectors.Router) // Config.validate has checked its settings
	failures := make([]string, len(exchanges))
	for backoff := time.Second; ; backoff = min(2*backoff, client.ProvisionInterval) {
		pause := client.ProvisionInterval
		for i, e := range exchanges {
			limited, cancel := context.WithTimeout(ctx, exchangeTimeout)
			change, err := router.ProvisionExchange(limited, e, connectors.ProvisionOptions{})
			cancel()
			if change.Description != "" {
				s.Env.Log.Info("created routing", "exchange", e.Address.String(), "created", change.Description)
			}
			if err == nil || ctx.Err() != nil {
				failures[i] = ""
				continue
			}
			if pause = backoff; failures[i] != err.Error() {
				failures[i] = err.Error()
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
