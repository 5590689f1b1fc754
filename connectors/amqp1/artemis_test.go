package amqp1

import (
	"crypto/rand"
	"slices"
	"testing"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/connectortest"
	"github.com/qbridge/qbridge/internal/testing/testapps"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

func TestAppArtemis(t *testing.T) {
	t.Parallel()
	testapps.Need(t)
	// All other addresses are at the broker's defaults.
	url := testbroker.StartArtemis(t,
		`addressSettings."missing.#".autoCreateAddresses=false`, `addressSettings."missing.#".autoCreateQueues=false`)
	run := func(name string, test func(*testing.T, *client)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, connect(t, url))
		})
	}

	t.Run("Conformance", func(t *testing.T) {
		connectortest.Run(t, func(t *testing.T) connectortest.Harness {
			t.Parallel()
			h, s := harness(t, url)
			named := func(prefix string) connectors.Address {
				return addressOn(t, s, connectors.UseStandIn, prefix+rand.Text())
			}
			h.Queue = func() connectors.Address { return named("queue.") }
			h.Missing = func() connectors.Address { return named("missing.") }
			return h // with no Bounded: a full address gives no credit, rather than refuse
		})
	})
	run("a home that nobody has created keeps its messages", func(t *testing.T, c *client) {
		c.fill("home", "1", "2")
		if got := c.rest("home"); !slices.Equal(got, numbers(1, 2)) {
			t.Errorf("it holds %q", got)
		}
	})
	run("dead letters", func(t *testing.T, c *client) { scanOften(t, c, "qbridge.dead", 12) })
	run("restarts use no delivery", func(t *testing.T, c *client) {
		if parked := shortLives(t, c, "restarts", 25, c.stop); len(parked) > 0 {
			t.Errorf("%q were parked", parked)
		}
	})
	run("crashes", func(t *testing.T, c *client) {
		if parked := shortLives(t, c, "crashes", 25, c.crash); len(parked) != 3 {
			t.Errorf("only %q were parked", parked)
		}
	})
	run("confirmed settlement", func(t *testing.T, _ *client) { confirmedSettlement(t, url, "settled") })
}
