package metrics

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
)

const (
	// A system is asked about a source every minInterval at most, and about 100 sources a second on average.
	minInterval       = time.Second
	intervalPerSource = 10 * time.Millisecond

	maxInspections = 4 // at once, on one system
	inspectTimeout = 5 * time.Second

	// sampleTTL is how long a sample is shown for want of a newer one, and how long a broker that keeps no count is
	// left alone.
	sampleTTL = 5 * time.Minute
)

// Bridge is what a Sampler needs of a *bridge.Bridge.
type Bridge interface {
	Status() []bridge.PipeStatus
	System(name string) connectors.System
}

// Pipe is a pipe's status, with what waits at its source.
type Pipe struct {
	bridge.PipeStatus

	// Backlog counts what the source still holds for the pipe, in flight or not. It is nil if that is not known.
	Backlog *int64 `json:"backlog,omitempty"`

	// OldestAge is how many seconds the oldest message has waited: at least so many, unless AgeExact.
	OldestAge float64 `json:"oldest_age_seconds,omitempty"`
	AgeExact  bool    `json:"oldest_age_exact,omitempty"`
}

// Sampler asks the brokers about their backlogs, but only while someone asks it. It is safe for concurrent use.
type Sampler struct {
	bridge Bridge

	alive  context.Context
	stop   context.CancelFunc
	sweeps sync.WaitGroup

	mu      sync.Mutex
	systems map[string]*sweep
	sources map[sourceID]*source
}

type sourceID struct{ system, address string }

func sourceOf(p *bridge.PipeStatus) sourceID { return sourceID{p.From, p.Source.Key()} }

// sweep is one round of inspections to one system.
type sweep struct {
	began time.Time
	done  chan struct{}
	ended time.Time // zero until done
}

// NewSampler starts nothing.
func NewSampler(b Bridge) *Sampler {
	s := &Sampler{bridge: b, systems: map[string]*sweep{}}
	s.alive, s.stop = context.WithCancel(context.Background())
	return s
}

// Close ends the sampling. Pipes still answers, from what it knows.
func (s *Sampler) Close() {
	s.mu.Lock()
	s.stop()
	s.mu.Unlock()
	s.sweeps.Wait()
}

// Pipes describes every pipe. It waits for fresh samples until ctx ends, and then uses the latest it has. Samples that
// come later serve the next caller.
func (s *Sampler) Pipes(ctx context.Context) []Pipe {
	for _, done := range s.refresh(s.bridge.Status()) {
		select {
		case <-done:
		case <-ctx.Done():
		}
	}
	statuses, now := s.bridge.Status(), time.Now()
	pipes := make([]Pipe, len(statuses))
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, status := range statuses {
		pipes[i] = s.sources[sourceOf(&status)].describe(status, now)
	}
	return pipes
}

// refresh starts the sweeps that are due, and returns those that are worth waiting for.
func (s *Sampler) refresh(pipes []bridge.PipeStatus) (running []<-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	known, bySystem := s.sources, map[string][]inspection{}
	s.sources = make(map[sourceID]*source, len(pipes))
	for i := range pipes {
		p := &pipes[i]
		if p.State == bridge.Standby { // the queue is missing, or another instance reports it
			continue
		}
		id := sourceOf(p)
		s.sources[id] = known[id]
		if known[id] == nil {
			s.sources[id] = &source{}
		}
		if from := s.sources[id]; from.worthAsking() {
			bySystem[p.From] = append(bySystem[p.From], inspection{from, p.Source, taken(p)})
		}
	}
	for name, inspections := range bySystem {
		last, interval := s.systems[name], max(minInterval, time.Duration(len(inspections))*intervalPerSource)
		if s.alive.Err() == nil && (last == nil || !last.ended.IsZero() && time.Since(last.ended) >= interval) {
			last = s.startSweep(name, inspections)
			s.systems[name] = last
		}
		if last != nil && time.Since(last.began) < scrapeTimeout {
			running = append(running, last.done)
		}
	}
	return running
}

// inspection is one source that a sweep is to ask about.
type inspection struct {
	source  *source
	address connectors.Address
	taken   int64
}

// startSweep is called with s.mu held.
func (s *Sampler) startSweep(name string, inspections []inspection) *sweep {
	// Those that failed come last and take turns, so that bad queues starve no good one.
	slices.SortStableFunc(inspections, func(a, b inspection) int {
		return cmp.Or(cmp.Compare(oneIf(a.source.failed), oneIf(b.source.failed)), a.source.asked.Compare(b.source.asked))
	})
	round := &sweep{began: time.Now(), done: make(chan struct{})}
	s.sweeps.Go(func() {
		defer close(round.done)
		skipped := s.ask(s.bridge.System(name), inspections)
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, q := range skipped {
			q.source.forget()
		}
		round.ended = time.Now()
	})
	return round
}

// ask stops when several failures in a row say that the system is down, and returns the inspections that it did not get to.
func (s *Sampler) ask(system connectors.System, inspections []inspection) (skipped []inspection) {
	if system == nil { // a reload has removed it
		return inspections
	}
	var (
		group    errgroup.Group
		failures atomic.Int32
	)
	group.SetLimit(maxInspections)
	for ; len(inspections) > 0 && failures.Load() < maxInspections && s.alive.Err() == nil; inspections = inspections[1:] {
		q := inspections[0]
		group.Go(func() error {
			if s.inspect(system, q) == nil {
				failures.Store(0)
			} else {
				failures.Add(1)
			}
			return nil
		})
	}
	_ = group.Wait() // always nil: an outage is the pipes' to report
	return inspections
}

// inspect returns only errors that may concern the whole system.
func (s *Sampler) inspect(system connectors.System, q inspection) error {
	ctx, cancel := context.WithTimeout(s.alive, inspectTimeout)
	defer cancel()
	info, err := connectors.Inspect(ctx, system, q.address)
	s.mu.Lock()
	defer s.mu.Unlock()
	q.source.asked, q.source.failed = time.Now(), err != nil
	if err == nil {
		q.source.record(info, q.taken)
		return nil
	}
	q.source.forget()
	if connectors.NeedsOperator(err) || errors.Is(err, connectors.ErrUnreadable) || errors.Is(err, connectors.ErrBusy) {
		return nil
	}
	return err
}
