package connectortest

import (
	"cmp"
	"context"
	"crypto/rand"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/qbridge/qbridge/connectors"
)

const (
	// waitLimit bounds what must happen. It is long, for overloaded machines.
	waitLimit = 60 * time.Second

	// moment is how long a call is given when it is expected not to finish.
	moment = 50 * time.Millisecond

	window = 256
	pipe   = "0badcafe"
)

// fixture is one case's harness, and the System under test. Whatever it opens is
// closed when the case ends.
type fixture struct {
	Harness
	t      *testing.T
	system connectors.System
	stop   func()
}

func newFixture(t *testing.T, h Harness) *fixture {
	t.Helper()
	h.Env.Bridge = cmp.Or(h.Env.Bridge, "t"+strings.ToLower(rand.Text()[:8]))
	h.Env.Instance = cmp.Or(h.Env.Instance, "one")
	h.Env.System = cmp.Or(h.Env.System, "tested")
	if h.Env.Log == nil {
		h.Env.Log = slog.New(slog.DiscardHandler)
	}
	if h.Env.Store == nil {
		h.Env.Store = &MemoryStore{}
	}
	f := &fixture{Harness: h, t: t}
	f.start()
	return f
}

func (f *fixture) start() {
	f.t.Helper()
	f.system = f.Settings.Open(f.Env)
	f.stop = f.closeLater(f.system.Close)
	checkAbilities(f.t, f.Settings, f.system)
	if listener, ok := f.system.(connectors.Listener); ok {
		f.must("Listen", listener.Listen)
	}
}

// closeLater returns a function that closes, unless that was done already. It is
// called at the end of the case too.
func (f *fixture) closeLater(closer func(context.Context) error) func() {
	once := sync.OnceFunc(func() { _ = call(closer) }) // a case that cares about the result closes by itself
	f.t.Cleanup(once)
	return once
}

// call ends the context as soon as do returns: what a call opens must outlive it.
func call(do func(context.Context) error) error {
	return callWithin(waitLimit, do)
}

func callWithin(limit time.Duration, do func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	return do(ctx)
}

func (f *fixture) must(what string, do func(context.Context) error) {
	f.t.Helper()
	if err := call(do); err != nil {
		f.t.Fatalf("%s: %v", what, err)
	}
}

// eventually repeats do until it succeeds.
func (f *fixture) eventually(what string, do func(context.Context) error) {
	f.t.Helper()
	f.must(what, func(ctx context.Context) error { return retry(ctx, do) })
}

func retry(ctx context.Context, do func(context.Context) error) error {
	for {
		err := do(ctx)
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(10 * time.Millisecond):
		}
	}
}

// background runs do until it returns or is stopped, which the case's end does.
func (f *fixture) background(do func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { do(ctx) })
	stop = func() {
		cancel()
		running.Wait()
	}
	f.t.Cleanup(stop)
	return stop
}

func (f *fixture) skipIf(lacking bool, capability, reason string) {
	f.t.Helper()
	if lacking {
		f.t.Skipf("needs %s: %s", capability, reason)
	}
}

func (f *fixture) needRedelivery(queue connectors.Address) {
	f.t.Helper()
	f.skipIf(queue.Traits().Volatile, "redelivery", "the address is Volatile")
}

func (f *fixture) needStorage(queue connectors.Address) {
	f.t.Helper()
	f.skipIf(queue.Traits().Volatile, "storage", "the address is Volatile")
	f.skipIf(holdsSender(queue), "storage", "the address is PushOnly and not Spooled")
}

// holdsSender reports whether a send to the queue lasts until its Source settles.
func holdsSender(queue connectors.Address) bool {
	return queue.Traits().PushOnly && !queue.Traits().Spooled
}

func (f *fixture) queue() connectors.Address {
	f.t.Helper()
	return f.provisioned(f.Queue())
}

func (f *fixture) provisioned(address connectors.Address) connectors.Address {
	f.t.Helper()
	if _, err := f.provision(address, connectors.ProvisionOptions{}); err != nil {
		f.t.Fatalf("Provision %s: %v", address, err)
	}
	return address
}

func (f *fixture) provision(address connectors.Address, options connectors.ProvisionOptions) (change connectors.Change, err error) {
	err = call(func(ctx context.Context) error {
		change, err = connectors.Provision(ctx, f.system, address, options)
		return err
	})
	return change, err
}

func (f *fixture) own() connectors.BridgeQueues {
	return connectors.BridgeQueuesOf(f.Settings, connectors.BridgeQueueNames{
		Dead:      f.Env.Bridge + ".dead",
		Connector: f.Env.Bridge + ".connector",
		Replies:   f.Env.Bridge + ".replies",
	})
}
