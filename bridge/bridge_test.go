package bridge_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/message"
)

func TestUpdateRestartsOnlyWhatChanged(t *testing.T) {
	withRig(t, func(r *rig) {
		r.b.queues["other"], r.b.latency = &queue{}, time.Second
		r.addQueue("other", "b", "a")
		r.start()
		r.warmUp()
		r.a.put("orders", numbered(1, 5)...)
		r.pass(time.Millisecond)

		r.orders.Home, r.orders.ForeignIn, r.orders.Revision = "a", []string{"b"}, "2"
		r.must(r.Update(r.Context(), r.configure()))
		r.settle()
		r.wantBodies(r.a, "orders", numbers(1, 5)...)
		r.wantBodies(r.b, "orders")
		if a := r.a.queues; a["other"].opens != 1 || a["qbridge.connector"].opens != 1 {
			t.Errorf("unchanged pipes were opened %d and %d times", a["other"].opens, a["qbridge.connector"].opens)
		}
	})
}

type listeningBroker struct {
	*broker
	err error
}

func (l listeningBroker) Open(connectors.Env) connectors.System { return l }
func (l listeningBroker) Listen(context.Context) error          { return l.err }

func TestAFailedUpdateLeavesTheOldConfiguration(t *testing.T) {
	withRig(t, func(r *rig) {
		r.start()
		for want, change := range map[string]func(*bridge.Config){
			"needs a restart": func(c *bridge.Config) { c.Name = "other" },
			"unknown system":  func(c *bridge.Config) { c.Systems = nil },
			"port is taken": func(c *bridge.Config) {
				c.Systems = map[string]bridge.System{"a": c.Systems["a"], "b": {Settings: listeningBroker{newBroker(), errors.New("port is taken")}}}
			},
		} {
			config := r.configure()
			change(&config)
			if err := r.Update(r.Context(), config); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want %q", err, want)
			}
			r.a.put("orders", text(want))
			r.settle()
			if got := r.only(r.b, "orders"); string(got.Body) != want {
				t.Errorf("arrived: %s", got.Body)
			}
		}
	})
}

func TestPause(t *testing.T) {
	withRig(t, func(r *rig) {
		r.start()
		r.SetPaused(r.Context(), []string{"orders"})
		r.a.put("orders", text("1"))
		r.orders.Revision = "2"
		r.must(r.Update(r.Context(), r.configure()))
		r.settle()
		r.wantState(bridge.Paused, "")
		r.wantBodies(r.b, "orders")
		r.SetPaused(r.Context(), nil)
		r.settle()
		r.wantBodies(r.b, "orders", "1")
	})
}

func TestConnectorQueue(t *testing.T) {
	const guid = "7c9e6679-7425-40de-944b-e07fc1f90ae7"
	withRig(t, func(r *rig) {
		r.c.queues["twin"], r.c.queues["private"] = &queue{}, &queue{}
		twin := r.addQueue("twin", "c", "a")
		r.addQueue("private", "c", "b")
		r.orders.Type, r.orders.Label, twin.Type, twin.Label = guid, "Orders", guid, "Twin"
		r.start()
		r.a.put("qbridge.connector",
			text("by name", message.HeaderQueue, "orders"),
			text("by type", message.HeaderQueueType, "{"+strings.ToUpper(guid)+"}", message.HeaderQueueLabel, "Twin"),
			text("", message.HeaderQueueType, guid),
			text("", message.HeaderQueue, "private"),
			text(""))
		r.a.put("orders", text("not by name", message.HeaderQueue, "twin"))
		r.settle()
		if got := bodies(r.b.messages("orders")); !slices.Contains(got, "by name") || !slices.Contains(got, "not by name") {
			t.Errorf("orders holds %q", got)
		}
		r.wantBodies(r.c, "twin", "by type")
		r.wantParked("several queues match", `no queue "private"`, "names no destination")
	})
}

func TestAHeaderCannotAimAReportAtTheBridgeItself(t *testing.T) {
	withRig(t, func(r *rig) {
		r.a.queues["qbridge.state.journal.orders"] = &queue{}
		r.start()
		for _, own := range []string{"qbridge.dead", "qbridge.connector", "qbridge.state.journal.orders"} {
			r.a.put("orders", text(own, message.HeaderReport, "arrival", message.HeaderReportTo, own))
			r.settle()
			r.only(r.b, "orders")
			r.wantBodies(r.a, own)
		}
		r.wantParked()
	})
}

func TestTopicEventsReachEachSubscriberOnce(t *testing.T) {
	withRig(t, func(r *rig) {
		topic := &foreignq.Topic{Name: "events", Addresses: map[string]connectors.Address{}}
		for system, pattern := range map[string]string{"a": "order.#", "b": "events.order.>", "c": "order.>"} {
			topic.Addresses[system] = &address{"topic", connectors.Traits{RoutesPerMessage: true, Patterns: []string{pattern}}}
		}
		for _, b := range []*broker{r.a, r.b, r.c} {
			b.queues["subscriber"] = &queue{patterns: []string{"#"}}
		}
		r.topics = append(r.topics, topic)
		r.start()
		event := text("1")
		event.Route = "order.created"
		r.a.put("topic", event)
		r.settle()
		r.only(r.a, "subscriber")
		r.only(r.c, "subscriber")
		got := r.only(r.b, "subscriber")
		if got.Route != "events.order.created" {
			t.Errorf("the key is %q", got.Route)
		}

		// A new event that was given the old one's headers is no echo.
		got.Route = "events.order.checked"
		r.b.put("topic", got)
		r.settle()
		if back := r.only(r.a, "subscriber"); back.Route != "order.checked" {
			t.Errorf("the key is %q", back.Route)
		}
		r.wantParked()
	})
}

// turns is Leases that the test hands out.
type turns chan *turn

type turn struct {
	ending         chan struct{}
	lost, released atomic.Bool
}

func (l turns) Acquire(ctx context.Context, name string, waiting func(string, error)) (bridge.Lease, error) {
	waiting("two", nil)
	if name != "orders" {
		l = nil
	}
	select {
	case t := <-l:
		return t, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (t *turn) Held() bool              { return !t.lost.Load() }
func (t *turn) Ending() <-chan struct{} { return t.ending }
func (t *turn) Release()                { t.released.Store(true) }

func TestOnlyTheOwnerSends(t *testing.T) {
	withRig(t, func(r *rig) {
		leases := make(turns)
		r.services.Leases, r.b.latency = leases, time.Second
		r.a.put("orders", text("1"))
		r.start()
		r.wantState(bridge.Standby, "owned by two")

		handedOver := &turn{ending: make(chan struct{})}
		leases <- handedOver
		r.pass(time.Millisecond)
		close(handedOver.ending)
		r.pass(time.Millisecond)
		if handedOver.released.Load() {
			t.Error("the lease was released with a message in flight")
		}
		r.settle()
		r.wantBodies(r.a, "orders")
		r.wantState(bridge.Standby, "")

		// A frozen owner finds a message before it finds that its lease has ended.
		frozen := &turn{ending: make(chan struct{})}
		leases <- frozen
		r.pass(time.Millisecond)
		frozen.lost.Store(true)
		r.a.put("orders", text("2"))
		r.settle()
		r.wantBodies(r.b, "orders", "1")
		r.wantBodies(r.a, "orders", "2")
	})
}

// silentTurns names no other owner.
type silentTurns struct{ turns }

func (l silentTurns) Acquire(ctx context.Context, name string, _ func(string, error)) (bridge.Lease, error) {
	return l.turns.Acquire(ctx, name, func(string, error) {})
}

func TestAPipeThatHasHandedOverDoesNotSeemToRun(t *testing.T) {
	withRig(t, func(r *rig) {
		leases, only := make(turns), &turn{ending: make(chan struct{})}
		r.services.Leases = silentTurns{leases}
		r.start()
		leases <- only
		r.settle()
		r.wantState(bridge.Running, "")
		close(only.ending)
		r.settle()
		r.wantState(bridge.Standby, "no longer owns")
	})
}

type memoryJournal struct {
	mu    sync.Mutex
	err   error
	taken []uint64
	fates []bridge.JournalEntry
}

func (j *memoryJournal) Append(_ context.Context, page *bridge.JournalPage) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.err == nil {
		j.taken, j.fates = append(j.taken, page.Taken...), append(j.fates, page.Entries...)
	}
	return j.err
}

func TestJournalIsWrittenBeforeSettling(t *testing.T) {
	withRig(t, func(r *rig) {
		journal := &memoryJournal{err: errors.New("the disk is full")}
		r.services.Journal, r.orders.Journal, r.b.onSend = journal, true, rejectBody("2")
		r.a.put("orders", numbered(1, 3)...)
		r.start()
		r.settle()
		r.wantState(bridge.Waiting, "the disk is full")
		r.wantBodies(r.a, "orders", "1", "2", "3")

		journal.mu.Lock()
		journal.err = nil
		journal.mu.Unlock()
		r.settle()
		r.wantBodies(r.a, "orders")
		r.wantBodies(r.b, "orders", "1", "3")
		r.wantParked("too large")
		for i, want := range []bridge.Fate{bridge.Delivered, bridge.Parked, bridge.Delivered} {
			if e := journal.fates[i]; e.Fate != want || e.Fingerprint != journal.taken[i] {
				t.Errorf("entry %d is %+v, want %s", i, e, want)
			}
		}
	})
}

func TestPauseHoldsMessagesOnTheConnectorQueue(t *testing.T) {
	withRig(t, func(r *rig) {
		r.start()
		r.SetPaused(r.Context(), []string{"orders"})
		r.a.put("qbridge.connector", text("1", message.HeaderQueue, "orders"))
		r.pass(time.Minute)
		r.wantBodies(r.b, "orders")
		if s := r.pipe("qbridge.connector", "a"); s.State != bridge.Waiting || !strings.Contains(s.Reason, `"orders", which is paused`) {
			t.Errorf("the connector queue's pipe is %s (%s)", s.State, s.Reason)
		}
		r.SetPaused(r.Context(), nil)
		r.settle()
		r.wantBodies(r.b, "orders", "1")
	})
}

func TestAConnectorQueuesWindowFollowsTheHomesThatItServes(t *testing.T) {
	withRig(t, func(r *rig) {
		r.b.latency, r.c.queues["elsewhere"] = time.Millisecond, &queue{}
		r.addQueue("elsewhere", "c", "b").Addresses["c"] = &address{"elsewhere", connectors.Traits{MaxWindow: 2}}
		r.start()
		r.setTraits("b", connectors.Traits{MaxWindow: 128})
		r.orders.Revision = "2"
		r.must(r.Update(r.Context(), r.configure()))
		r.a.put("qbridge.connector", slices.Repeat([]message.Message{text("", message.HeaderQueue, "orders")}, 3000)...)
		r.settle()
		if peak := r.a.queues["qbridge.connector"].peak; peak != 128 {
			t.Errorf("%d were in flight at most, want 128", peak)
		}
	})
}

func TestAStopDuringAReloadTakesOneDrainTimeout(t *testing.T) {
	withRig(t, func(r *rig) {
		r.b.queues["other"], r.b.latency, r.config.DrainTimeout = &queue{}, time.Hour, 10*time.Second
		r.config.ConfirmTimeout = time.Hour
		r.addQueue("other", "b", "a")
		r.start()
		r.a.put("orders", text("1"))
		r.a.put("other", text("1"))
		r.orders.Revision = "2"
		r.pass(time.Second)
		config, updated := r.configure(), make(chan error)
		go func() { updated <- r.Update(r.Context(), config) }()
		r.pass(time.Second)
		began := time.Now()
		go func() { <-updated }()
		r.Stop()
		if took := time.Since(began); took != 10*time.Second {
			t.Errorf("it took %v", took)
		}
	})
}
