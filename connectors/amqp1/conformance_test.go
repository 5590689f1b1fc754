package amqp1

import (
	"context"
	"crypto/rand"
	"net/url"
	"testing"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/connectortest"
	"github.com/qbridge/qbridge/internal/testbroker"
)

func TestConformanceOnRabbitMQ(t *testing.T) {
	t.Parallel()
	vhost := testbroker.NewVHost(t)
	connectortest.Run(t, func(t *testing.T) connectortest.Harness {
		t.Parallel()
		proxy := testbroker.NewProxy(t, hostOf(t, vhost.URL))
		s := validated(t, &settings{URLs: urls(proxy.URL(vhost.URL))})
		name := "t" + rand.Text()
		vhost.Declare(name+".dead", nil)
		vhost.Declare(name+".replies", nil)
		declare := func(arguments amqp091.Table) connectors.Address {
			queue := rand.Text()
			vhost.Declare(queue, arguments)
			return addressOn(t, s, connectors.UseStandIn, "/queues/"+queue)
		}
		return connectortest.Harness{
			Settings: s,
			Env:      connectors.Env{Bridge: name},
			Queue:    func() connectors.Address { return declare(nil) },
			Missing:  func() connectors.Address { return addressOn(t, s, connectors.UseStandIn, rand.Text()) },
			Bounded: func(capacity int) connectors.Address {
				return declare(amqp091.Table{"x-max-length": int32(capacity), "x-overflow": "reject-publish"})
			},
			Cut: proxy.Cut,
			Stall: func() func() {
				proxy.BlackHole()
				return proxy.Heal
			},
			WrongLogin: func(password string) connectors.Settings {
				return validated(t, &settings{URLs: urls("amqp://guest:" + password + "@" + proxy.Addr)})
			},
			Lacks: connectortest.Lacks{
				Creation:  "AMQP 1.0 cannot create a queue",
				Exclusion: "AMQP 1.0 does not tell of other consumers",
			},
		}
	})
}

func urls(texts ...string) (all []connectors.URL) {
	for _, text := range texts {
		all = append(all, connectors.URL(text))
	}
	return all
}

func hostOf(t *testing.T, text string) string {
	t.Helper()
	u, err := url.Parse(text)
	if err != nil {
		t.Fatal(err)
	}
	return u.Host
}

func validated(t *testing.T, s *settings) *settings {
	t.Helper()
	if problems := s.Validate(); len(problems) > 0 {
		t.Fatal(problems)
	}
	return s
}

func addressOn(t testing.TB, s *settings, use connectors.Use, name string) connectors.Address {
	t.Helper()
	a, err := connectors.ParseAddress(s, use, name)
	if err != nil {
		t.Fatal(err)
	}
	return a
}

func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), testbroker.Patience)
	t.Cleanup(cancel)
	return ctx
}
