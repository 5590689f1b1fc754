package rabbitmq

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"log/slog"
	"strconv"
	"strings"
	"testing"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/connectortest"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
	"github.com/qbridge/qbridge/message"
)

var release = flag.String("release", string(testbroker.RabbitMQ4), "the version of RabbitMQ to test on")

func newVHost(t testing.TB) *testbroker.VHost {
	t.Helper()
	return testbroker.NewVHostOn(t, testbroker.Release(*release))
}

func urls(texts ...string) (list []connectors.URL) {
	for _, text := range texts {
		list = append(list, connectors.URL(text))
	}
	return list
}

func validated(t testing.TB, s *settings) *settings {
	t.Helper()
	if problems := s.Validate(); problems != nil {
		t.Fatal(problems)
	}
	return s
}

// resolved gives an address a new name, if it has none.
func resolved[A connectors.Address](t testing.TB, a A) A {
	t.Helper()
	if problems := a.Resolve("q-" + rand.Text()[:8]); problems != nil {
		t.Fatal(problems)
	}
	return a
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, err, class error, fragment string) {
	t.Helper()
	if err == nil || class != nil && !errors.Is(err, class) || !strings.Contains(err.Error(), fragment) {
		t.Fatalf("got the error %v, want one of the class %v that says %q", err, class, fragment)
	}
}

// client is a System whose helpers fail the test.
type client struct {
	*system
	t   testing.TB
	ctx context.Context
}

func open(t testing.TB, s *settings) *client {
	t.Helper()
	env := connectors.Env{Bridge: "qbridge", Instance: "one", Log: slog.New(slog.DiscardHandler), SharedStore: new(connectortest.MemoryStore)}
	sys, _ := validated(t, s).Open(env).(*system)
	ctx, cancel := context.WithTimeout(context.Background(), testbroker.Patience)
	t.Cleanup(func() {
		_ = sys.Close(ctx)
		cancel()
	})
	return &client{sys, t, ctx}
}

func connect(t testing.TB) (*testbroker.VHost, *client) {
	t.Helper()
	v := newVHost(t)
	return v, open(t, &settings{URL: urls(v.URL), ManagementURL: connectors.URL(v.ManagementURL)})
}

func (c *client) provision(a connectors.Address) string {
	c.t.Helper()
	change, err := connectors.Provision(c.ctx, c, a, connectors.ProvisionOptions{})
	must(c.t, err)
	return change.Description
}

func (c *client) queue(kind string) *address {
	c.t.Helper()
	a := resolved(c.t, &address{QueueType: kind, use: connectors.UseStandIn})
	c.provision(a)
	return a
}

func (c *client) sink() connectors.Sink {
	c.t.Helper()
	s, err := c.OpenSink(c.ctx, connectors.SinkOptions{})
	must(c.t, err)
	return s
}

// try returns a result for each message.
func (c *client) try(s connectors.Sink, batch ...connectors.Outgoing) []error {
	if results := s.Send(c.ctx, batch).Wait(c.ctx); results != nil {
		return results
	}
	return make([]error, len(batch))
}

func (c *client) send(batch ...connectors.Outgoing) {
	c.t.Helper()
	s := c.sink()
	must(c.t, errors.Join(c.try(s, batch...)...))
	must(c.t, s.Close(c.ctx))
}

func (c *client) source(from connectors.Address) *source {
	c.t.Helper()
	opened, err := c.OpenSource(c.ctx, from, connectors.SourceOptions{})
	must(c.t, err)
	s, _ := opened.(*source)
	return s
}

var ample = connectors.Demand{Messages: 1024, Bytes: 64 << 20, Window: 1024, WindowBytes: 64 << 20}

// hold receives n messages, and settles none.
func (c *client) hold(s connectors.Source, n int, demand connectors.Demand) (held []connectors.Delivery) {
	c.t.Helper()
	for len(held) < n {
		demand.Messages = n - len(held)
		batch, err := s.Receive(c.ctx, demand)
		must(c.t, err)
		held = append(held, batch...)
	}
	return held
}

// expect receives and settles the messages numbered first to last.
func (c *client) expect(s connectors.Source, first, last int, demand connectors.Demand) {
	c.t.Helper()
	for next := first; next <= last; {
		demand.Messages = last - next + 1
		batch, err := s.Receive(c.ctx, demand)
		must(c.t, err)
		for _, d := range batch {
			if d.Message.ID != strconv.Itoa(next) || strings.TrimRight(string(d.Message.Body), ".") != d.Message.ID {
				c.t.Fatalf("got message %s with the body %.20q, want %d", d.Message.ID, d.Message.Body, next)
			}
			next++
		}
		must(c.t, s.Settle(c.ctx, len(batch)))
	}
}

func text(to connectors.Address, body string) connectors.Outgoing {
	return connectors.Outgoing{To: to, Message: &message.Message{Properties: message.Properties{Persistent: true}, Body: []byte(body)}}
}

// numbered pads each body to size.
func numbered(to connectors.Address, first, last, size int) (batch []connectors.Outgoing) {
	for n := first; n <= last; n++ {
		id := strconv.Itoa(n)
		out := text(to, id+strings.Repeat(".", max(0, size-len(id))))
		out.Message.ID = id
		batch = append(batch, out)
	}
	return batch
}
