package metrics

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
)

type queueName struct {
	connectors.Address
	name string
}

func (q queueName) Key() string { return q.name }

// fakeBridge is also its only system.
type fakeBridge struct {
	pipes   []bridge.PipeStatus
	inspect func(ctx context.Context, queue string) (connectors.QueueInfo, error)

	mu                      sync.Mutex
	asked, asking, mostEver int
}

type fakeSystem struct {
	connectors.System
	b *fakeBridge
}

func (b *fakeBridge) Status() []bridge.PipeStatus     { return slices.Clone(b.pipes) }
func (b *fakeBridge) System(string) connectors.System { return fakeSystem{b: b} }

func (s fakeSystem) Inspect(ctx context.Context, a connectors.Address) (connectors.QueueInfo, error) {
	count := func(started int) {
		s.b.mu.Lock()
		defer s.b.mu.Unlock()
		s.b.asked, s.b.asking = s.b.asked+max(started, 0), s.b.asking+started
		s.b.mostEver = max(s.b.mostEver, s.b.asking)
	}
	count(1)
	defer count(-1)
	return s.b.inspect(ctx, a.Key())
}

func (b *fakeBridge) questions() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.asked
}

func (b *fakeBridge) answer(info connectors.QueueInfo, err error) {
	b.inspect = func(context.Context, string) (connectors.QueueInfo, error) {
		time.Sleep(time.Millisecond)
		return info, err
	}
}

// withSampler runs test on a fake clock.
func withSampler(t *testing.T, pipes int, test func(*testing.T, *fakeBridge, *Sampler)) {
	synctest.Test(t, func(t *testing.T) {
		b := &fakeBridge{}
		for n := range pipes {
			name := fmt.Sprint("q", n)
			b.pipes = append(b.pipes, bridge.PipeStatus{Queue: name, From: "a", To: "b", State: bridge.Running, Source: queueName{name: name}})
		}
		s := NewSampler(b)
		defer s.Close()
		test(t, b, s)
	})
}

func scrape(s *Sampler) string {
	answer := httptest.NewRecorder()
	Handler(s, func() error { return nil }, slog.New(slog.DiscardHandler)).ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	return answer.Body.String()
}

func TestBrokersAreAskedOnlyWhileSomeoneWatches(t *testing.T) {
	withSampler(t, 1000, func(t *testing.T, b *fakeBridge, s *Sampler) {
		b.answer(connectors.QueueInfo{Ready: 3, Unsettled: 2}, nil)
		var callers sync.WaitGroup
		for range 3 {
			callers.Go(func() {
				if backlog := s.Pipes(t.Context())[999].Backlog; backlog == nil || *backlog != 5 {
					t.Errorf("the backlog is %v", backlog)
				}
			})
		}
		callers.Wait()
		time.Sleep(5 * time.Second)
		s.Pipes(t.Context())
		time.Sleep(time.Hour)
		if b.questions() != 1000 || b.mostEver != maxInspections {
			t.Errorf("%d questions, %d at once", b.questions(), b.mostEver)
		}
		s.Close()
		if p := s.Pipes(t.Context())[0]; p.Backlog != nil || b.questions() != 1000 {
			t.Errorf("after Close: the hour-old backlog is %v, and there were %d questions", p.Backlog, b.questions())
		}
	})
}

func TestASilentBrokerHangsNoScrape(t *testing.T) {
	withSampler(t, 50, func(t *testing.T, b *fakeBridge, s *Sampler) {
		b.answer(connectors.QueueInfo{Ready: 1}, nil)
		s.Pipes(t.Context())
		time.Sleep(time.Minute)
		earlier := b.questions()
		b.inspect = func(ctx context.Context, _ string) (connectors.QueueInfo, error) {
			<-ctx.Done()
			return connectors.QueueInfo{}, ctx.Err()
		}
		began := time.Now()
		if text := scrape(s); time.Since(began) > scrapeTimeout || !strings.Contains(text, "qbridge_pipe_state{") {
			t.Errorf("after %v the scrape has:\n%.500s", time.Since(began), text)
		}
		time.Sleep(time.Minute)
		if asked := b.questions() - earlier; asked > 2*maxInspections {
			t.Errorf("a broker that is down got %d questions", asked)
		}
		if strings.Contains(scrape(s), "qbridge_backlog_messages{") {
			t.Error("it still has a backlog")
		}
	})
}

func TestBadQueuesHideNoGoodOne(t *testing.T) {
	for _, failure := range []error{connectors.ErrNoQueue, errors.New("of no class")} {
		withSampler(t, 40, func(t *testing.T, b *fakeBridge, s *Sampler) {
			b.inspect = func(_ context.Context, queue string) (connectors.QueueInfo, error) {
				if len(queue) == 2 { // the first ten
					return connectors.QueueInfo{}, failure
				}
				time.Sleep(time.Millisecond)
				return connectors.QueueInfo{}, nil
			}
			for round := range 5 {
				pipes := s.Pipes(t.Context())
				unknown := slices.DeleteFunc(pipes, func(p Pipe) bool { return p.Backlog != nil })
				if round > 2 && len(unknown) != 10 {
					t.Errorf("%v: in round %d, %d backlogs are unknown", failure, round, len(unknown))
				}
				time.Sleep(time.Minute)
			}
		})
	}
}

func TestNoCountIsInventedOrAskedForAgain(t *testing.T) {
	withSampler(t, 2, func(t *testing.T, b *fakeBridge, s *Sampler) {
		b.pipes[1].State = bridge.Standby
		b.answer(connectors.QueueInfo{Ready: connectors.Unknown, Unsettled: connectors.Unknown}, nil)
		for range 3 {
			if pipes := s.Pipes(t.Context()); pipes[0].Backlog != nil || pipes[1].Backlog != nil || b.questions() != 1 {
				t.Errorf("after %d questions: %+v", b.questions(), pipes)
			}
			time.Sleep(time.Minute)
		}
	})
}

func TestAgeIsALowerBoundWhereTheBrokerDoesNotTell(t *testing.T) {
	withSampler(t, 1, func(t *testing.T, b *fakeBridge, s *Sampler) {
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
			if p := s.Pipes(t.Context())[0]; int64(p.OldestAge/60) != step.wantMinutes || p.AgeExact {
				t.Errorf("minute %d: the age is %v s, want at least %d minutes", minute, p.OldestAge, step.wantMinutes)
			}
			time.Sleep(time.Minute)
		}

		for n := range int64(500) {
			b.answer(connectors.QueueInfo{Ready: n + 1}, nil)
			if p := s.Pipes(t.Context())[0]; int64(p.OldestAge/60) != n || len(s.sources[sourceID{"a", "q0"}].marks) > maxMarks {
				t.Fatalf("a backlog that has grown for %d minutes is %v s old", n, p.OldestAge)
			}
			time.Sleep(time.Minute)
		}

		b.answer(connectors.QueueInfo{Ready: 1, Oldest: time.Now().Add(-time.Hour)}, nil)
		if p := s.Pipes(t.Context())[0]; int(p.OldestAge) != 3600 || !p.AgeExact {
			t.Errorf("the broker's own answer gives %+v", p)
		}
	})
}

func TestLatencyBucketsAreCumulative(t *testing.T) {
	withSampler(t, 1, func(t *testing.T, b *fakeBridge, s *Sampler) {
		b.answer(connectors.QueueInfo{}, nil)
		b.pipes[0].Latency = bridge.Histogram{Bounds: []time.Duration{time.Millisecond, time.Second}, Counts: []int64{1, 2, 4}, Sum: 9 * time.Second}
		text := scrape(s)
		for _, want := range []string{`le="0.001"} 1`, `le="1"} 3`, `le="+Inf"} 7`, `_sum{from="a",queue="q0",to="b"} 9`} {
			if !strings.Contains(text, want+"\n") {
				t.Errorf("the scrape lacks %s", want)
			}
		}
	})
}
