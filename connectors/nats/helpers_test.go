package nats

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
	"github.com/qbridge/qbridge/message"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func valid(t testing.TB, s *settings) *settings {
	t.Helper()
	if found := s.Validate(); len(found) > 0 {
		t.Fatal(found)
	}
	return s
}

func at(url string) *settings { return &settings{URLs: []connectors.URL{connectors.URL(url)}} }

func resolved(t testing.TB, s *settings, use connectors.Use, keys address) *address {
	t.Helper()
	empty := addressOf(s.NewAddress(use))
	keys.settings, keys.use, keys.role = empty.settings, empty.use, empty.role
	if found := keys.Resolve("q." + rand.Text()); len(found) > 0 {
		t.Fatal(found)
	}
	return &keys
}

// bench is a server, an application's client of it, and the connector.
type bench struct {
	*testing.T
	ctx      context.Context
	server   *testbroker.NATS
	conn     *nats.Conn
	js       jetstream.JetStream
	settings *settings
	system   *system
}

func newBench(t *testing.T, config ...string) *bench {
	t.Helper()
	t.Parallel()
	ctx, cancel := context.WithTimeout(context.Background(), testbroker.Patience)
	t.Cleanup(cancel)
	b := &bench{T: t, ctx: ctx, server: testbroker.StartNATS(t, config...)}
	b.conn, b.js = b.server.Connect()
	b.settings = valid(t, at(b.server.URL))
	b.system = b.open(b.settings)
	return b
}

// open returns a system with connections of its own, as another process would have.
func (b *bench) open(s *settings) *system {
	sys, _ := s.Open(connectors.Env{Bridge: "qbridge", Instance: "test", System: "cloud"}).(*system)
	b.Cleanup(func() { _ = sys.Close(b.ctx) })
	return sys
}

func (b *bench) check(err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

func (b *bench) wantClass(err, class error) {
	b.Helper()
	if !errors.Is(err, class) {
		b.Fatalf("got %v, want %v", err, class)
	}
}

func (b *bench) standIn(keys address) *address {
	return resolved(b, b.settings, connectors.UseStandIn, keys)
}

func (b *bench) home(keys address) *address { return resolved(b, b.settings, connectors.UseHome, keys) }

func (b *bench) provision(a connectors.Address) {
	must(connectors.Provision(b.ctx, b.system, a, connectors.ProvisionOptions{}))
}

// stream creates a stream named S for the subject s, unless config says otherwise.
func (b *bench) stream(config jetstream.StreamConfig) jetstream.Stream {
	if config.Name == "" {
		config.Name = "S"
	}
	if config.Subjects == nil {
		config.Subjects = []string{"s"}
	}
	return must(b.js.CreateStream(b.ctx, config))
}

func (b *bench) publish(subject string, numbers []int) {
	for _, n := range numbers {
		must(b.js.Publish(b.ctx, subject, []byte(strconv.Itoa(n))))
	}
}

func (b *bench) source(sys *system, a connectors.Address) connectors.Source {
	b.Helper()
	var source connectors.Source
	testbroker.Eventually(b, func() (err error) {
		source, err = sys.OpenSource(b.ctx, a, connectors.SourceOptions{})
		return err
	})
	b.Cleanup(func() { _ = source.Close(b.ctx) })
	return source
}

func (b *bench) take(source connectors.Source, n, window int) (all []connectors.Delivery) {
	b.Helper()
	for len(all) < n {
		got, err := source.Receive(b.ctx, connectors.Demand{Messages: n - len(all), Bytes: 1 << 20, Window: window, WindowBytes: 8 << 20})
		b.check(err)
		all = append(all, got...)
	}
	return all
}

func (b *bench) wantTaken(source connectors.Source, want []int) {
	b.Helper()
	var got []int
	for _, d := range b.take(source, len(want), len(want)) {
		got = append(got, must(strconv.Atoi(string(d.Message.Body))))
	}
	if !slices.Equal(got, want) {
		b.Fatalf("received %v, want %v", got, want)
	}
}

func (b *bench) stored(a connectors.Address) (numbers []int) {
	b.Helper()
	b.check(connectors.Scan(b.ctx, b.system, a, func(d connectors.Delivery) (connectors.Verdict, error) {
		n, err := strconv.Atoi(string(d.Message.Body))
		numbers = append(numbers, n)
		return connectors.Keep, err
	}))
	return numbers
}

func (b *bench) wantStored(a connectors.Address, want []int) {
	b.Helper()
	if got := b.stored(a); !slices.Equal(got, want) {
		b.Fatalf("the stream holds %v, want %v", got, want)
	}
}

const testPipe = "0123abcd"

func (b *bench) sink(sys *system) connectors.Sink {
	sink := must(sys.OpenSink(b.ctx, connectors.SinkOptions{Pipe: testPipe, Window: 1024}))
	b.Cleanup(func() { _ = sink.Close(b.ctx) })
	return sink
}

func (b *bench) send(sink connectors.Sink, batch []connectors.Outgoing) []error {
	if results := sink.Send(b.ctx, batch).Wait(b.ctx); results != nil {
		return results
	}
	return make([]error, len(batch))
}

func (b *bench) sendOne(to connectors.Address, m *message.Message) error {
	return connectors.SendOne(b.ctx, b.sink(b.system), connectors.Outgoing{To: to, Message: m})
}

func span(first, last int) (numbers []int) {
	for n := first; n <= last; n++ {
		numbers = append(numbers, n)
	}
	return numbers
}

func numbered(to connectors.Address, numbers []int, keyed bool) (batch []connectors.Outgoing) {
	for _, n := range numbers {
		out := connectors.Outgoing{To: to, Message: &message.Message{Body: []byte(strconv.Itoa(n))}}
		if out.Message.Persistent = true; keyed {
			out.DedupKey = fmt.Sprintf("%s%032x", testPipe, n)
		}
		batch = append(batch, out)
	}
	return batch
}
