package rabbitmq

import (
	"strings"
	"testing"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/connectortest"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
	"github.com/qbridge/qbridge/message"
)

func TestConformance(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{classic, quorum} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			v := newVHost(t)
			connectortest.Run(t, func(t *testing.T) connectortest.Harness {
				t.Parallel()
				return harness(t, v.Addr, v.URL, kind)
			})
		})
	}
}

func harness(t *testing.T, brokerAddr, brokerURL, kind string) connectortest.Harness {
	proxy := testbroker.NewProxy(t, brokerAddr)
	url := proxy.URL(brokerURL)
	queue := func() connectors.Address { return resolved(t, &address{QueueType: kind, use: connectors.UseStandIn}) }
	return connectortest.Harness{
		Reserves: true,
		Settings: validated(t, &settings{URL: urls(url)}),
		Queue:    queue,
		Missing:  queue,
		Bounded: func(capacity int) connectors.Address {
			return resolved(t, &address{QueueType: kind, Arguments: message.Fields{
				{Name: "x-max-length", Value: message.Int64(int64(capacity))},
				{Name: "x-overflow", Value: message.String("reject-publish")},
			}})
		},
		Cut: proxy.Cut,
		Stall: func() func() {
			proxy.BlackHole()
			return proxy.Heal
		},
		WrongLogin: func(password string) connectors.Settings {
			return validated(t, &settings{URL: urls("amqp://guest:" + password + url[strings.LastIndex(url, "@"):])})
		},
	}
}
