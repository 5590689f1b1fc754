package monitor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/message"
)

type queueName struct {
	connectors.Address
	name string
}

func (q queueName) Key() string             { return q.name }
func (queueName) Traits() connectors.Traits { return connectors.Traits{} }

// fakeBridge is also its only system, which has the sources q0, q1 and so on, and any homes.
type fakeBridge struct {
	catalog foreignq.Catalog
	pipes   []bridge.PipeStatus
	homes   []bridge.Place
	inspect func(ctx context.Context, queue string) (connectors.QueueInfo, error)
	letters []string // the queue of each

	mu                             sync.Mutex
	asked, asking, mostEver, scans int
	silent                         bool // the dead-letter queue is asked like any other
}

type fakeSystem struct {
	connectors.System
	b *fakeBridge
}

func (b *fakeBridge) Status() []bridge.PipeStatus     { return slices.Clone(b.pipes) }
func (b *fakeBridge) Catalog() *foreignq.Catalog      { return &b.catalog }
func (b *fakeBridge) System(string) connectors.System { return fakeSystem{b: b} }
func (*fakeBridge) Spool(string) connectors.Spooler   { return nil }

func (b *fakeBridge) Places() []bridge.Place {
	return append([]bridge.Place{{Role: bridge.RoleDead, System: "a", Address: queueName{name: "dead"}}}, b.homes...)
}

func (b *fakeBridge) DeadLettersOn(_ context.Context, _ string, visit func(bridge.DeadLetter) bridge.DeadAction) error {
	b.mu.Lock()
	b.scans++
	b.mu.Unlock()
	for i, queue := range b.letters {
		visit(bridge.DeadLetter{ID: fmt.Sprint(i), Queue: queue, Message: &message.Message{}})
	}
	return nil
}

func (s fakeSystem) Inspect(ctx context.Context, a connectors.Address) (connectors.QueueInfo, error) {
	if a.Key() == "dead" && !s.b.silent {
		return connectors.QueueInfo{Ready: int64(len(s.b.letters))}, nil
	}
	count := func(started int) {
		s.b.mu.Lock()
		defer s.b.mu.Unlock()
		s.b.asked, s.b.asking = s.b.asked+max(started, 0), s.b.asking+started
		s.b.mostEver = max(s.b.mostEver, s.b.asking)
	}
	count(1)
	defer count(-1)
	s.b.mu.Lock()
	inspect := s.b.inspect
	s.b.mu.Unlock()
	return inspect(ctx, a.Key())
}

func (b *fakeBridge) questions() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.asked
}

func (b *fakeBridge) answer(info connectors.QueueInfo, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.inspect = func(context.Context, string) (connectors.QueueInfo, error) {
		time.Sleep(time.Millisecond)
		return info, err
	}
}

// withMonitor runs test on a fake clock.
func withMonitor(t *testing.T, pipes int, test func(*testing.T, *fakeBridge, *Monitor)) {
	synctest.Test(t, func(t *testing.T) {
		b := &fakeBridge{}
		for n := range pipes {
			name := fmt.Sprint("q", n)
			b.pipes = append(b.pipes, bridge.PipeStatus{
				Queue: name, From: "a", To: "a", Role: bridge.RoleStandIn, State: bridge.Running, Source: queueName{name: name},
			})
		}
		m := New(b)
		defer m.Close()
		test(t, b, m)
	})
}

func look(t *testing.T, m *Monitor, queues ...string) []Pipe {
	return m.Look(t.Context(), Query{Queues: queues}).Pipes
}

func TestBrokersAreAskedOnlyWhileSomeoneWatches(t *testing.T) {
	withMonitor(t, 1000, func(t *testing.T, b *fakeBridge, m *Monitor) {
		b.answer(connectors.QueueInfo{Ready: 3, Unsettled: 2}, nil)
		var callers sync.WaitGroup
		for range 3 {
			callers.Go(func() {
				if backlog := look(t, m)[999].Backlog; backlog == nil || *backlog != 5 {
					t.Errorf("the backlog is %v", backlog)
				}
			})
		}
		callers.Wait()
		time.Sleep(5 * time.Second)
		look(t, m)
		time.Sleep(time.Hour)
		if b.questions() != 1000 || b.mostEver != maxQuestions {
			t.Errorf("%d questions, %d at once", b.questions(), b.mostEver)
		}
		m.Close()
		if p := look(t, m)[0]; p.Backlog != nil || b.questions() != 1000 {
			t.Errorf("after Close: the hour-old backlog is %v, and there were %d questions", p.Backlog, b.questions())
		}
	})
}

func TestALargeCatalogCostsLittleAndHidesNoDrain(t *testing.T) {
	withMonitor(t, 10_000, func(t *testing.T, b *fakeBridge, m *Monitor) {
		began := time.Now()
		b.inspect = func(_ context.Context, queue string) (info connectors.QueueInfo, _ error) {
			switch elapsed := int64(time.Since(began).Seconds()); queue {
			case "q7":
				info.Ready = 10_000 - 100*elapsed
			case "q8":
				info.Ready = elapsed
			}
			return info, nil
		}
		look(t, m)
		var pipes []Pipe
		for range 5 {
			time.Sleep(4 * time.Second)
			pipes = look(t, m)
		}
		if drain := pipes[7]; *drain.Backlog != 8000 || drain.TimeLeft != 80*time.Second {
			t.Errorf("the drain has %d left, for %v", *drain.Backlog, drain.TimeLeft)
		}
		if idle := pipes[8]; *idle.Backlog != 0 || !idle.CountedAt.Equal(began) || b.questions() != 10_005 {
			t.Errorf("after %d questions, a queue that was empty has %d, as of %v", b.questions(), *idle.Backlog, idle.CountedAt)
		}
		time.Sleep(time.Second)
		if named := look(t, m, "q8")[8]; *named.Backlog != 21 || named.TimeLeft != 0 {
			t.Errorf("a queue that is named has %d, and will be empty in %v", *named.Backlog, named.TimeLeft)
		}
	})
}

func TestASilentBrokerHangsNobody(t *testing.T) {
	withMonitor(t, 50, func(t *testing.T, b *fakeBridge, m *Monitor) {
		b.answer(connectors.QueueInfo{Ready: 1}, nil)
		look(t, m)
		time.Sleep(time.Minute)
		earlier := b.questions()
		b.silent, b.inspect = true, func(ctx context.Context, _ string) (connectors.QueueInfo, error) {
			<-ctx.Done()
			return connectors.QueueInfo{}, ctx.Err()
		}
		began := time.Now()
		if look(t, m); time.Since(began) > RoundTimeout {
			t.Errorf("it took %v", time.Since(began))
		}
		time.Sleep(time.Minute)
		if asked := b.questions() - earlier; asked > 2*maxQuestions {
			t.Errorf("a broker that is down got %d questions", asked)
		}
		shot := m.Look(t.Context(), Query{})
		if health := shot.Health["a"]; health.Unreachable == "" || health.DeadLetters != nil || slices.ContainsFunc(shot.Pipes, func(p Pipe) bool { return p.Backlog != nil }) {
			t.Errorf("it still has counts, or is not down: %+v", health)
		}
		time.Sleep(time.Minute)
		b.answer(connectors.QueueInfo{}, nil)
		if shot := m.Look(t.Context(), Query{}); shot.Health["a"].Unreachable != "" || shot.Pipes[49].Backlog == nil {
			t.Errorf("it has not recovered: %+v", shot.Health)
		}
	})
}

func TestDeadLettersAreReadOnlyWhenTheirNumberIsASurprise(t *testing.T) {
	withMonitor(t, 2, func(t *testing.T, b *fakeBridge, m *Monitor) {
		b.answer(connectors.QueueInfo{}, nil)
		for i, step := range []struct {
			letters       string
			parked, want  int64 // by and of q0
			scans         int
			wantOfAnother int64
		}{
			{"", 0, 0, 0, 0},
			{"q0 q0 q0", 3, 3, 0, 0},
			{"q0 q0 q0 q0", 6, 4, 1, 0}, // three more were parked, and two dropped
			{"q0 q0 q0 q0", 6, 4, 1, 0},
			{"q0 q0 q0 q0 q1", 6, 4, 2, 1}, // by another instance
			{"", 6, 0, 3, 0},
		} {
			b.letters, b.pipes[0].Parked = strings.Fields(step.letters), step.parked
			if pipes := look(t, m); *pipes[0].DeadLetters != step.want || *pipes[1].DeadLetters != step.wantOfAnother || b.scans != step.scans {
				t.Errorf("step %d: %d and %d dead letters after %d scans, want %+v", i, *pipes[0].DeadLetters, *pipes[1].DeadLetters, b.scans, step)
			}
			time.Sleep(2 * time.Minute)
		}
		b.letters = make([]string, mostLetters+1)
		shot := m.Look(t.Context(), Query{})
		if total := shot.Health["a"].DeadLetters; total == nil || *total != mostLetters+1 || shot.Pipes[0].DeadLetters != nil || b.scans != 3 {
			t.Errorf("too many to read give %v in all, and %v for a queue, after %d scans", total, shot.Pipes[0].DeadLetters, b.scans)
		}
	})
}

func TestTwoNamesForOneBrokerCountItsDeadLettersOnce(t *testing.T) {
	withMonitor(t, 2, func(t *testing.T, b *fakeBridge, m *Monitor) {
		b.answer(connectors.QueueInfo{}, nil)
		b.pipes[1].From = "b"
		b.homes = []bridge.Place{{Role: bridge.RoleDead, System: "b", Address: queueName{name: "dead"}}}
		for _, step := range []struct {
			letters string
			parked  [2]int64
		}{{"", [2]int64{}}, {"q1", [2]int64{0, 1}}, {"q1 q0 q1", [2]int64{1, 2}}} {
			b.letters, b.pipes[0].Parked, b.pipes[1].Parked = strings.Fields(step.letters), step.parked[0], step.parked[1]
			look(t, m)
			time.Sleep(2 * time.Minute)
			shot := m.Look(t.Context(), Query{})
			got := [2]int64{*shot.Pipes[0].DeadLetters, *shot.Pipes[1].DeadLetters}
			if total := *shot.Health["a"].DeadLetters + *shot.Health["b"].DeadLetters; got != step.parked || total != int64(len(b.letters)) {
				t.Errorf("%q are counted as %v, and %d in all", step.letters, got, total)
			}
			time.Sleep(2 * time.Minute)
		}
	})
}

func TestBadQueuesHideNoGoodOne(t *testing.T) {
	for _, failure := range []error{connectors.ErrNoQueue, errors.New("of no class")} {
		withMonitor(t, 40, func(t *testing.T, b *fakeBridge, m *Monitor) {
			b.inspect = func(_ context.Context, queue string) (connectors.QueueInfo, error) {
				if len(queue) == 2 { // the first ten
					return connectors.QueueInfo{}, failure
				}
				time.Sleep(time.Millisecond)
				return connectors.QueueInfo{}, nil
			}
			for round := range 5 {
				pipes := look(t, m)
				unknown := slices.DeleteFunc(pipes, func(p Pipe) bool { return p.Backlog != nil })
				if round > 2 && len(unknown) != 10 {
					t.Errorf("%v: in round %d, %d backlogs are unknown", failure, round, len(unknown))
				}
				time.Sleep(time.Minute)
			}
		})
	}
}

// A queue that tells no count is asked again, since it may tell one later: over AMQP 1.0, a quorum queue does once it holds a message.
func TestNoCountIsInventedOrAskedForOften(t *testing.T) {
	home := bridge.Place{Role: bridge.RoleHome, Queue: "q0", System: "a", Address: queueName{name: "home"}}
	for _, homes := range [][]bridge.Place{nil, {home}} {
		withMonitor(t, 2, func(t *testing.T, b *fakeBridge, m *Monitor) {
			b.pipes[1].State, b.homes = bridge.Standby, homes
			b.answer(connectors.QueueInfo{Ready: connectors.Unknown, Unsettled: connectors.Unknown, Consumers: connectors.Unknown}, nil)
			for second := range 180 {
				pipes := look(t, m)
				if slices.ContainsFunc(pipes, func(p Pipe) bool { return p.Backlog != nil || p.AtHome != nil || p.Consumers != nil }) {
					t.Fatalf("after %d s, a count is invented: %+v", second, pipes)
				}
				// One for each queue in 10 s, and none for the pipe on standby.
				if want := (1 + len(homes)) * (1 + second/10); b.questions() != want {
					t.Fatalf("after %d s there were %d questions, want %d", second, b.questions(), want)
				}
				time.Sleep(time.Second)
			}
			b.answer(connectors.QueueInfo{Ready: 7}, nil)
			if pipes := look(t, m); pipes[0].Backlog == nil || *pipes[0].Backlog != 7 || pipes[1].Backlog != nil {
				t.Errorf("once the broker tells a count: %+v", pipes)
			}
		})
	}
}

func TestAgeIsALowerBoundWhereTheBrokerDoesNotTell(t *testing.T) {
	withMonitor(t, 1, func(t *testing.T, b *fakeBridge, m *Monitor) {
		for minute, step := range []struct{ taken, ready, wantMinutes int64 }{
			{0, 10, 0},
			{0, 20, 1},
			{9, 11, 2},  // one of the first ten is left
			{10, 10, 2}, // now only those seen in minute 1
			{10, 2, 0},  // purged, so these two may be new
			{10, 2, 1},
			{12, 0, 0},
		} {
			b.pipes[0].Taken = step.taken
			b.answer(connectors.QueueInfo{Ready: step.ready, Unsettled: connectors.Unknown}, nil)
			if p := look(t, m)[0]; int64(p.OldestAge/60) != step.wantMinutes || p.AgeExact {
				t.Errorf("minute %d: the age is %v s, want at least %d minutes", minute, p.OldestAge, step.wantMinutes)
			}
			time.Sleep(time.Minute)
		}

		for n := range int64(500) {
			b.answer(connectors.QueueInfo{Ready: n + 1}, nil)
			if p := look(t, m)[0]; int64(p.OldestAge/60) != n || len(m.systems["a"].gauges[gaugeKey{false, "q0"}].marks) > maxMarks {
				t.Fatalf("a backlog that has grown for %d minutes is %v s old", n, p.OldestAge)
			}
			time.Sleep(time.Minute)
		}

		b.answer(connectors.QueueInfo{Ready: 1, Oldest: time.Now().Add(-time.Hour)}, nil)
		if p := look(t, m)[0]; int(p.OldestAge) != 3600 || !p.AgeExact {
			t.Errorf("the broker's own answer gives %+v", p)
		}
	})
}
