package monitor

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
)

const (
	roundRest = time.Second

	// A system gets about 50 questions a second about queues that hold messages, and as many about the others.
	spacing = 20 * time.Millisecond

	// uncountedSpacing is the least between two questions about a queue that is missing, or tells no count.
	uncountedSpacing = 10 * time.Second

	maxQuestions = 4 // at once, on one system
	countTimeout = 5 * time.Second
)

// question is one queue that a round may ask about.
type question struct {
	*gauge
	at      connectors.Address // the gauge's, which a reload may replace meanwhile
	taken   int64              // by its pipe, beforehand
	changed time.Time          // when its pipe last changed state
	busy    bool
	urgent  bool
}

// startRounds starts one on each system that has rested.
func (m *Monitor) startRounds(query Query) {
	catalog, pipes := m.bridge.Catalog(), m.bridge.Status()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.follow(catalog)
	bySystem, inflow := map[string][]question{}, map[string]*bridge.PipeStatus{}
	for i := range pipes {
		p := &pipes[i]
		if g := m.sourceOf(p, query); g != nil {
			bySystem[p.From] = append(bySystem[p.From], question{g, g.address, taken(p), p.Since, g.holds() || p.InFlight > 0, query.names(p.Queue)})
		}
		if other := inflow[p.Queue]; other == nil || p.LastMessage.After(other.LastMessage) {
			inflow[p.Queue] = p
		}
	}
	for queue, g := range m.homes {
		q := question{gauge: g, at: g.address, busy: g.holds(), urgent: query.names(queue)}
		if p := inflow[queue]; p != nil {
			q.changed, q.busy = p.Since, q.busy || g.consumers == 0 && p.LastMessage.After(g.asked)
		}
		bySystem[g.system] = append(bySystem[g.system], q)
	}
	for name, s := range m.systems {
		if m.alive.Err() != nil || s.round.isRunning() || s.round != nil && time.Since(s.round.ended) < roundRest {
			continue
		}
		// The dead-letter queue comes round every time, and so shows whether the system is up.
		questions := due(append([]question{{gauge: s.dead, at: s.dead.address, urgent: true}}, bySystem[name]...))
		parked := parkedOn(name, pipes)
		s.round = m.start(func() { m.runRound(s, questions, parked) })
	}
}

// due returns the questions to ask now. Those that failed come last and take turns, so that bad queues starve no good one.
func due(all []question) []question {
	counts := map[bool]int{}
	for _, q := range all {
		counts[q.busy]++
	}
	all = slices.DeleteFunc(all, func(q question) bool {
		q.interval = time.Duration(counts[q.busy]) * spacing
		rest := q.interval
		switch {
		case q.stale, q.changed.After(q.asked), q.urgent && !q.refused:
			return false
		case q.refused || q.answered && q.ready == connectors.Unknown:
			rest = max(rest, uncountedSpacing)
		}
		return time.Since(q.asked) < rest
	})
	slices.SortStableFunc(all, func(a, b question) int {
		return cmp.Or(cmp.Compare(a.rank(), b.rank()), a.asked.Compare(b.asked))
	})
	return all
}

func (q question) rank() int {
	switch {
	case q.failed:
		return 3
	case q.urgent:
		return 0
	case q.busy:
		return 1
	default:
		return 2
	}
}

func (m *Monitor) runRound(s *system, questions []question, parked map[string]int64) {
	spool := m.measureSpool(s.name)
	found := m.ask(m.bridge.System(s.name), questions)
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.alive.Err() != nil {
		return
	}
	for _, q := range found.skipped {
		q.forget()
	}
	s.spool = spool
	if found.answered {
		s.unreachable = ""
	} else if found.silence != nil {
		s.unreachable = found.silence.Error()
		for _, g := range s.gauges {
			if !g.address.Traits().Local {
				g.forget()
			}
		}
	}
	m.reviewCensus(s, parked)
}

func (m *Monitor) measureSpool(system string) *connectors.SpoolUsage {
	spool := m.bridge.Spool(system)
	if spool == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(m.alive, countTimeout)
	defer cancel()
	if usage, err := spool.SpoolUsage(ctx); err == nil {
		return &usage
	}
	return nil
}

// outcome is what a round found out about its system as a whole.
type outcome struct {
	skipped  []question
	answered bool  // by the far side of the system
	silence  error // from the far side
}

// ask stops after several failures in a row.
func (m *Monitor) ask(system connectors.System, questions []question) outcome {
	if system == nil { // a reload has removed it
		return outcome{skipped: questions}
	}
	var (
		group    errgroup.Group
		failures atomic.Int32
		answered atomic.Bool
	)
	group.SetLimit(maxQuestions)
	for ; len(questions) > 0 && failures.Load() < maxQuestions && m.alive.Err() == nil; questions = questions[1:] {
		q := questions[0]
		group.Go(func() error {
			switch err := m.count(system, q); {
			case q.at.Traits().Local:
			case isSilence(err):
				failures.Add(1)
				return err
			default:
				failures.Store(0)
				answered.Store(true)
			}
			return nil
		})
	}
	silence := group.Wait()
	return outcome{questions, answered.Load(), silence}
}

// isSilence is true of an error that may concern the whole system.
func isSilence(err error) bool { return connectors.InDoubt(err) && !connectors.NeedsOperator(err) }

func (m *Monitor) count(system connectors.System, q question) error {
	ctx, cancel := context.WithTimeout(m.alive, countTimeout)
	defer cancel()
	info, err := connectors.Count(ctx, system, q.at)
	m.mu.Lock()
	defer m.mu.Unlock()
	q.asked, q.failed, q.refused = time.Now(), err != nil, err != nil && !isSilence(err)
	if err == nil {
		q.record(info, q.taken)
	} else {
		q.answered, q.stale, q.missing = false, false, connectors.Classify(err) == connectors.ClassNoQueue
	}
	return err
}
