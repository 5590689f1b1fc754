package rabbitmq

import (
	"cmp"
	"fmt"

	"github.com/qbridge/qbridge/connectors"
)

// exchangeAddress is an exchange of the catalog.
type exchangeAddress struct {
	Exchange string `yaml:"exchange" doc:"The exchange; by default the catalog's name for it."`
	Durable  *bool  `yaml:"durable" doc:"Whether an exchange that the bridge creates outlasts a restart; by default it does."`
}

func (e *exchangeAddress) Resolve(name string) []connectors.Problem {
	e.Exchange = cmp.Or(e.Exchange, name)
	if err := checkExchangeName(e.Exchange); err != nil {
		return []connectors.Problem{{Key: "exchange", Message: err.Error()}}
	}
	return nil
}

func (e *exchangeAddress) String() string          { return e.Exchange }
func (e *exchangeAddress) Key() string             { return "exchange " + e.Exchange }
func (*exchangeAddress) Traits() connectors.Traits { return connectors.Traits{} }

func (*settings) NewExchangeAddress(connectors.ExchangeType) connectors.Address {
	return &exchangeAddress{}
}

func (*settings) CheckBinding(_, queue connectors.Address, keys []string) error {
	if a, ok := queue.(*address); ok && a.Exchange != "" {
		return fmt.Errorf("its address goes through the exchange %s, so what the bridge carries to it would be routed a second time: "+
			"take exchange and routing_key out of that address", a.Exchange)
	}
	for _, key := range keys {
		if err := checkKey(key); err != nil {
			return err
		}
	}
	return nil
}

func (*settings) Carries(events, exchange connectors.Address) bool {
	t, ok := events.(*topic)
	return ok && t.Exchange == exchange.String()
}
