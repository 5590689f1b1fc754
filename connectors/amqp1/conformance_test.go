package amqp1

import (
	"crypto/rand"
	"fmt"
	"testing"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/connectortest"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
	"github.com/qbridge/qbridge/internal/testing/testproton"
)

func TestConformanceOnRabbitMQ(t *testing.T) {
	t.Parallel()
	for _, queueType := range []string{"classic", "quorum"} {
		t.Run(queueType, func(t *testing.T) {
			t.Parallel()
			vhost := testbroker.NewVHost(t)
			connectortest.Run(t, func(t *testing.T) connectortest.Harness {
				t.Parallel()
				return rabbitHarness(t, vhost, queueType)
			})
		})
	}
}

func rabbitHarness(t *testing.T, vhost *testbroker.VHost, queueType string) connectortest.Harness {
	h, s := harness(t, vhost.URL)
	vhost.Declare(h.Env.Bridge+".dead", nil)
	vhost.Declare(h.Env.Bridge+".replies", nil)
	declare := func(arguments amqp091.Table) connectors.Address {
		queue := rand.Text()
		arguments["x-queue-type"] = queueType
		vhost.Declare(queue, arguments)
		return addressOn(t, s, connectors.UseStandIn, "/queues/"+queue)
	}
	h.Queue = func() connectors.Address { return declare(amqp091.Table{}) }
	h.Bounded = func(capacity int) connectors.Address {
		return declare(amqp091.Table{"x-max-length": int32(capacity), "x-overflow": "reject-publish"})
	}
	if queueType == "classic" {
		h.Lacks.Exclusion = ""
	}
	h.WrongLogin = func(password string) connectors.Settings {
		return validated(t, &settings{URLs: urls("amqp://guest:" + password + "@" + vhost.Addr)})
	}
	return h
}

func TestConformanceOnProton(t *testing.T) {
	t.Parallel()
	peer := testproton.StartPeer(t)
	connectortest.Run(t, func(t *testing.T) connectortest.Harness {
		t.Parallel()
		h, s := harness(t, peer)
		h.Queue = func() connectors.Address { return addressOn(t, s, connectors.UseStandIn, "queue"+rand.Text()) }
		h.Bounded = func(capacity int) connectors.Address {
			return addressOn(t, s, connectors.UseStandIn, fmt.Sprintf("bounded-%d-%s", capacity, rand.Text()))
		}
		return h
	})
}

// harness reaches a broker through a proxy of its own.
func harness(t *testing.T, url string) (connectortest.Harness, *settings) {
	proxy := testbroker.NewProxy(t, hostOf(t, url))
	s := validated(t, &settings{URLs: urls(proxy.URL(url))})
	return connectortest.Harness{
		Reserves: true,
		Settings: s,
		Env:      connectors.Env{Bridge: "queue" + rand.Text()},
		Missing:  func() connectors.Address { return addressOn(t, s, connectors.UseStandIn, "missing"+rand.Text()) },
		Cut:      proxy.Cut,
		Stall: func() func() {
			proxy.BlackHole()
			return proxy.Heal
		},
		Lacks: connectortest.Lacks{
			Creation:  "AMQP 1.0 cannot create a queue",
			Exclusion: "AMQP 1.0 does not tell of other consumers",
		},
	}, s
}
