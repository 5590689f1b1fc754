package amqp1

import (
	"context"
	"net/url"
	"strings"
	"testing"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
	"github.com/qbridge/qbridge/message"
)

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

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// wantError takes a nil class to mean an error of none.
func wantError(t *testing.T, err, class error, fragment string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), fragment) {
		t.Fatalf("got the error %v, want one with %q", err, fragment)
	}
	want := connectors.ClassInDoubt
	if class != nil {
		want = connectors.Classify(class)
	}
	if connectors.Classify(err) != want {
		t.Fatalf("the error %q should be of the class %v", err, class)
	}
}

// client is an open System, which closes with the test.
type client struct {
	*system
	t        *testing.T
	ctx      context.Context
	settings *settings
}

func open(t *testing.T, s *settings) *client {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), testbroker.Patience)
	c := &client{validated(t, s).Open(connectors.Env{Bridge: "qbridge"}).(*system), t, ctx, s}
	t.Cleanup(func() {
		check(t, c.Close(ctx))
		cancel()
	})
	return c
}

func connect(t *testing.T, url string) *client {
	t.Helper()
	return open(t, &settings{URLs: urls(url)})
}

func (c *client) home(name string) connectors.Address {
	return addressOn(c.t, c.settings, connectors.UseHome, name)
}

func (c *client) standIn(name string) connectors.Address {
	return addressOn(c.t, c.settings, connectors.UseStandIn, name)
}

func (c *client) inspect(a connectors.Address) error {
	_, err := connectors.Inspect(c.ctx, c, a)
	return err
}

func (c *client) sink() connectors.Sink {
	sink, err := c.OpenSink(c.ctx, connectors.SinkOptions{})
	check(c.t, err)
	return sink
}

func (c *client) send(name string, m *message.Message) error {
	sink := c.sink()
	defer sink.Close(c.ctx)
	return connectors.SendOne(c.ctx, sink, connectors.Outgoing{To: c.home(name), Message: m})
}

// take receives and settles n messages.
func (c *client) take(name string, n int) (taken []connectors.Delivery) {
	c.t.Helper()
	source, err := c.OpenSource(c.ctx, c.standIn(name), connectors.SourceOptions{})
	check(c.t, err)
	for len(taken) < n {
		batch, err := source.Receive(c.ctx, connectors.Demand{Messages: n - len(taken), Bytes: 1 << 20, Window: 100, WindowBytes: 1 << 20})
		check(c.t, err)
		check(c.t, source.Settle(c.ctx, len(batch)))
		taken = append(taken, batch...)
	}
	check(c.t, source.Close(c.ctx))
	return taken
}

// elsewhere returns the message as it comes back from a system that holds only text headers.
func elsewhere(t testing.TB, m *message.Message) *message.Message {
	t.Helper()
	packed, err := message.Pack(m, &message.Shape{Header: func(h message.Field) (message.Field, bool) {
		return message.Field{Name: h.Name, Value: message.String(h.Value.Text())}, true
	}})
	check(t, err)
	back := &message.Message{Properties: packed.Properties, Headers: append(message.Fields{}, packed.Headers...), Body: m.Body}
	message.Unpack(back, packed.Extension)
	return back
}
