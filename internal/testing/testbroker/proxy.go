package testbroker

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/Shopify/toxiproxy/v2"
	"github.com/rs/zerolog"
)

// Proxy is an in-process toxiproxy in front of one server.
type Proxy struct {
	Addr string // where clients connect

	t     TB
	proxy *toxiproxy.Proxy
}

// NewProxy forwards a free port to upstream, given as host:port.
func NewProxy(t TB, upstream string) *Proxy {
	t.Helper()
	server := toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop())
	p := &Proxy{Addr: FreeAddr(t), t: t}
	p.proxy = toxiproxy.NewProxy(server, "proxy", p.Addr, upstream)
	p.Up()
	t.Cleanup(p.Down)
	return p
}

// URL returns the server's URL with the proxy as its host.
func (p *Proxy) URL(serverURL string) string {
	p.t.Helper()
	u, err := url.Parse(serverURL)
	must(p.t, err, "parse a URL")
	u.Host = p.Addr
	return u.String()
}

// Down closes every connection and refuses new ones.
func (p *Proxy) Down() { p.proxy.Stop() }

// Up accepts connections again after Down.
func (p *Proxy) Up() {
	p.t.Helper()
	// A child that another test has just forked holds the old socket until it execs.
	Eventually(p.t, func() error {
		if err := p.proxy.Start(); !errors.Is(err, toxiproxy.ErrProxyAlreadyStarted) {
			return err
		}
		return nil
	})
}

// Cut closes every connection, and goes on accepting new ones.
func (p *Proxy) Cut() {
	p.t.Helper()
	p.Down()
	p.Up()
}

// Delay holds back what the server sends by d, which adds d to each round trip.
func (p *Proxy) Delay(d time.Duration) {
	p.t.Helper()
	p.add("latency", "downstream", fmt.Sprintf(`{"latency": %d}`, d.Milliseconds()))
}

// Mute discards what the server sends. Connections stay open, and the server still hears its clients.
func (p *Proxy) Mute() {
	p.t.Helper()
	p.add("timeout", "downstream", "{}")
}

// BlackHole discards everything in both directions, and leaves connections open.
func (p *Proxy) BlackHole() {
	p.t.Helper()
	p.Mute()
	p.add("timeout", "upstream", "{}")
}

// Reset answers the next bytes from any client with a TCP reset.
func (p *Proxy) Reset() {
	p.t.Helper()
	p.add("reset_peer", "upstream", "{}")
}

// Heal ends Delay, Mute, BlackHole and Reset. Connections that have lost bytes are closed.
func (p *Proxy) Heal() { p.proxy.Toxics.ResetToxics(context.Background()) }

func (p *Proxy) add(kind, stream, attributes string) {
	p.t.Helper()
	spec := fmt.Sprintf(`{"type": %q, "stream": %q, "attributes": %s}`, kind, stream, attributes)
	_, err := p.proxy.Toxics.AddToxicJson(strings.NewReader(spec))
	must(p.t, err, "add a fault to the proxy")
}
