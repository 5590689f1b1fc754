package kafka

import (
	"fmt"
	"testing"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/connectortest"
)

func TestConformance(t *testing.T) {
	connectortest.Run(t, func(t *testing.T) connectortest.Harness {
		b, proxy := newBench(t).proxied()
		b.awaitCoordinators()
		topics := 0
		missing := func() connectors.Address {
			topics++
			return resolved(address{}, fmt.Sprint(b.topic, "-", topics))
		}
		return connectortest.Harness{
			Settings: b.settings, Env: b.env, Queue: missing, Missing: missing, Cut: proxy.Cut,
			Stall: func() func() { proxy.BlackHole(); return proxy.Heal },
			WrongLogin: func(password string) connectors.Settings {
				return valid(t, &settings{Brokers: b.settings.Brokers, SASL: saslPlain, Login: connectors.Login{User: "bridge", Password: connectors.Secret(password)}})
			},
		}
	})
}
