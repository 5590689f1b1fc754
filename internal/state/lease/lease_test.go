package lease

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/nats"
	"github.com/qbridge/qbridge/internal/config"
	"github.com/qbridge/qbridge/internal/state/store"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func sharing(t *testing.T, instance, addr string) *Leases {
	t.Helper()
	path := filepath.Join(t.TempDir(), "qbridge.yaml")
	must(t, os.WriteFile(path, fmt.Appendf(nil, "version: 1\nsystems: {cloud: {kind: nats, url: 'nats://%s'}}\n", addr), 0o600))
	file, err := config.Load(path, []connectors.Kind{nats.Kind()})
	must(t, err)
	settings, _ := file.Systems["cloud"].Settings.(nats.JetStreamSettings)
	shared := store.New("qbridge", "cloud", settings, slog.New(slog.DiscardHandler))
	l := New(shared, instance)
	l.timing = timing{beat: 100 * time.Millisecond, held: 2 * time.Second, silence: 2500 * time.Millisecond}
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
		defer cancel()
		l.Close(ctx)
		_ = shared.System.Close(ctx)
	})
	return l
}

// The JSON is what a release has stored, and never changes.
func TestTableVersion1(t *testing.T) {
	const stored = `{"ID":{"instance":"web-0","owns":["orders"],"short":true}}`
	written, err := json.Marshal(table{"ID": {Instance: "web-0", Owns: []string{"orders"}, Underloaded: true}})
	if err != nil || string(written) != stored || tableKey != "owners" {
		t.Errorf("wrote %s under %q, %v", written, tableKey, err)
	}
}

// floor watches who works under which lease, and fails if two ever hold one name.
type floor struct {
	t       *testing.T
	mu      sync.Mutex
	holders map[string]map[string]func() bool // by name, then instance
}

// work keeps asking for each name, as pipes do, until the returned function is called.
func (f *floor) work(s *Leases, names ...string) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var workers sync.WaitGroup
	for _, name := range names {
		workers.Go(func() {
			for {
				lease, err := s.Acquire(ctx, name, func(string, error) {})
				if err != nil {
					return
				}
				f.note(name, s.instance, lease.Held)
				select {
				case <-lease.Ending():
				case <-ctx.Done():
				}
				f.note(name, s.instance, func() bool { return false })
				if lease.Release(); ctx.Err() != nil {
					return
				}
			}
		})
	}
	stop = func() { cancel(); workers.Wait() }
	f.t.Cleanup(stop)
	return stop
}

func (f *floor) note(name, instance string, held func() bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.holders == nil {
		f.holders = map[string]map[string]func() bool{}
	}
	if f.holders[name] == nil {
		f.holders[name] = map[string]func() bool{}
	}
	for other, stillHeld := range f.holders[name] {
		if other != instance && held() && stillHeld() {
			f.t.Errorf("%s and %s both hold %s", instance, other, name)
		}
	}
	f.holders[name][instance] = held
}

func (f *floor) await(want map[string]int) {
	f.t.Helper()
	testbroker.Eventually(f.t, func() error {
		f.mu.Lock()
		defer f.mu.Unlock()
		got := map[string]int{}
		for _, holders := range f.holders {
			for instance, held := range holders {
				if held() {
					got[instance]++
				}
			}
		}
		if fmt.Sprint(got) != fmt.Sprint(want) {
			return fmt.Errorf("queues by instance: %v, want %v", got, want)
		}
		return nil
	})
}

func queueNames(n int) (names []string) {
	for i := range n {
		names = append(names, fmt.Sprint("queue", i))
	}
	return names
}

func TestNoQueueIsTakenWhileLeasesAreWithheld(t *testing.T) {
	t.Parallel()
	s, unread := sharing(t, "one", testbroker.StartNATS(t).Addr), errors.New("the pauses are unread")
	s.Withhold(unread)
	told := false
	lease, err := s.Acquire(t.Context(), "orders", func(_ string, why error) {
		if errors.Is(why, unread) {
			told = true
			s.Withhold(nil)
		}
	})
	must(t, err)
	if lease.Release(); !told {
		t.Error("the queue was taken")
	}
}

func TestQueuesSpreadAndAreHandedOver(t *testing.T) {
	t.Parallel()
	server, f, names := testbroker.StartNATS(t), &floor{t: t}, queueNames(300)
	a := sharing(t, "a", server.Addr)
	stopA := f.work(a, names...)
	f.await(map[string]int{"a": 300})
	f.work(sharing(t, "b", server.Addr), names...)
	f.await(map[string]int{"a": 150, "b": 150})
	f.work(sharing(t, "c", server.Addr), names...)
	f.await(map[string]int{"a": 100, "b": 100, "c": 100})
	stopA()
	a.Close(t.Context())
	f.await(map[string]int{"b": 150, "c": 150})
}

func TestAnOwnerThatIsCutOffStopsBeforeAnotherStarts(t *testing.T) {
	t.Parallel()
	server, f, names := testbroker.StartNATS(t), &floor{t: t}, queueNames(4)
	line := testbroker.NewProxy(t, server.Addr)
	f.work(sharing(t, "a", line.Addr), names...)
	f.work(sharing(t, "b", server.Addr), names...)
	f.await(map[string]int{"a": 2, "b": 2})
	line.Down()
	f.await(map[string]int{"b": 4})
	line.Up()
	f.await(map[string]int{"a": 2, "b": 2})
}

func TestAQueueThatOnlyOneInstanceKnowsStaysWithIt(t *testing.T) {
	t.Parallel()
	server, f := testbroker.StartNATS(t), &floor{t: t}
	f.work(sharing(t, "new", server.Addr), "a", "b", "x", "y", "z")
	f.await(map[string]int{"new": 5})
	f.work(sharing(t, "old", server.Addr), "a", "b")
	f.await(map[string]int{"new": 4, "old": 1})
}

func TestOwnershipReturnsAfterTheStateIsWiped(t *testing.T) {
	t.Parallel()
	server, f := testbroker.StartNATS(t), &floor{t: t}
	s := sharing(t, "a", server.Addr)
	f.work(s, "orders")
	f.await(map[string]int{"a": 1})
	_, js := server.Connect()
	must(t, js.DeleteKeyValue(t.Context(), "qbridge_state"))
	testbroker.Eventually(t, func() error {
		kv, err := js.KeyValue(t.Context(), "qbridge_state")
		if err == nil {
			_, err = kv.Get(t.Context(), tableKey)
		}
		return err
	})
	f.await(map[string]int{"a": 1})
}
