package nats

import (
	"crypto/rand"
	"flag"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/connectortest"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

// These choose the server of the conformance suite. make test-matrix goes through them.
var (
	serverRelease   = flag.String("release", "", "the version of nats-server that holds the streams, if not the one in go.mod")
	throughLeaf     = flag.Bool("leaf", false, "reach that server through a leaf node with a JetStream domain of its own")
	requireMaxBytes = flag.Bool("max-bytes", false, "use an account that requires max_bytes")
)

// conformanceServer returns the server to connect to, and the domain of the streams.
func conformanceServer(t *testing.T, login nats.Option) (server *testbroker.NATS, domain string) {
	t.Helper()
	release, config := testbroker.NATSRelease(*serverRelease), []string{"authorization { user: bridge, password: right, timeout: 30 }"}
	if *requireMaxBytes {
		config = []string{testbroker.RequireMaxBytes, "authorization { timeout: 30 }"}
	}
	if *throughLeaf {
		return testbroker.StartNATSLeaf(t, release, config, login).Leaf, testbroker.HubDomain
	}
	return testbroker.StartNATSRelease(t, release, config...), ""
}

// remoteHarness is a server behind a proxy. Given existing, its queues are streams
// that an administrator made, with no batch flags.
func remoteHarness(t *testing.T, keys address, existing *jetstream.StreamConfig) connectortest.Harness {
	t.Helper()
	t.Parallel()
	user := nats.UserInfo("bridge", "right")
	server, domain := conformanceServer(t, user)
	proxy := testbroker.NewProxy(t, server.Addr)
	login := func(password string) *settings {
		s := at(proxy.URL(server.URL))
		s.Login = connectors.Login{User: "bridge", Password: connectors.Secret(password)}
		s.Domain = domain
		return valid(t, s)
	}
	s := login("right")
	conn, js := server.Connect(user)
	if domain != "" {
		js = must(jetstream.NewWithDomain(conn, domain))
	}
	missing := func() connectors.Address { return resolved(t, s, connectors.UseStandIn, keys) }
	create := func(config jetstream.StreamConfig) connectors.Address {
		a := missing()
		config.Name, config.Subjects = rand.Text(), []string{a.String()}
		if *requireMaxBytes {
			config.MaxBytes = 256 << 20
		}
		must(js.CreateStream(t.Context(), config))
		return a
	}
	h := connectortest.Harness{
		Reserves: true,
		Settings: s, Queue: missing, Missing: missing, Cut: proxy.Cut,
		Stall:      func() func() { proxy.BlackHole(); return proxy.Heal },
		WrongLogin: func(password string) connectors.Settings { return login(password) },
	}
	if existing != nil {
		h.Queue = func() connectors.Address { return create(*existing) }
	}
	if !keys.Core {
		h.Bounded = func(capacity int) connectors.Address {
			return create(jetstream.StreamConfig{
				Retention: jetstream.WorkQueuePolicy, Discard: jetstream.DiscardNew, MaxMsgs: int64(capacity),
				AllowBatchPublish: existing == nil && *serverRelease == "",
			})
		}
	}
	return h
}

func TestConformanceOnWorkQueue(t *testing.T) {
	connectortest.Run(t, func(t *testing.T) connectortest.Harness { return remoteHarness(t, address{}, nil) })
}

func TestConformanceOnHistory(t *testing.T) {
	connectortest.Run(t, func(t *testing.T) connectortest.Harness {
		return remoteHarness(t, address{Start: startAll, Consumer: "workers"}, &jetstream.StreamConfig{})
	})
}

func TestConformanceEmbedded(t *testing.T) {
	connectortest.Run(t, func(t *testing.T) connectortest.Harness {
		t.Parallel()
		s := valid(t, &settings{Embedded: &embeddedSettings{Dir: connectors.Path(t.TempDir())}})
		queue := func() connectors.Address { return resolved(t, s, connectors.UseStandIn, address{}) }
		return connectortest.Harness{Settings: s, Queue: queue, Missing: queue}
	})
}

func TestConformanceOnCore(t *testing.T) {
	connectortest.Run(t, func(t *testing.T) connectortest.Harness { return remoteHarness(t, address{Core: true}, nil) })
}
