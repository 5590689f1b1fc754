package migrate

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/internal/ops"
	"github.com/qbridge/qbridge/internal/state"
)

// audit is the work on one queue's Report.
type audit struct {
	*Report
	queue   *foreignq.Queue
	places  []*place
	history *history // nil without a journal
}

// Verify returns a report for each queue. Where a broker's counters lag, it waits for them.
func (e Env) Verify(ctx context.Context, queues []*foreignq.Queue) []*Report {
	began := time.Now()
	reports, audits := make([]*Report, len(queues)), make([]*audit, len(queues))
	for i, q := range queues {
		reports[i] = &Report{Queue: q.Name, Routes: []Account{}, Waiting: map[string]int64{}}
		audits[i] = &audit{Report: reports[i], queue: q}
	}
	// A message moves from exchange to stand-in to pipe to journal to home, so looking in that order misses none.
	_, position, spanErr := e.journalSpan(ctx)
	firstPass := sweepOf(ctx, len(queues))
	doubts := e.inspectConnectorQueues(firstPass, queues)
	e.auditExchanges(ctx, audits)
	each(audits, func(a *audit) { a.examineStandIns(firstPass, e) })
	running, watched := e.Pipes(ctx)
	pipes := byRoute(running)
	var journaled []*audit
	for _, a := range audits {
		for _, system := range a.queue.Systems() {
			a.Doubts = append(a.Doubts, doubts[system]...)
		}
		a.countWaiting(pipes)
		if a.queue.Journal {
			journaled = append(journaled, a)
		} else {
			a.countPipes(pipes)
		}
	}
	e.readHistories(ctx, journaled)
	later := sync.OnceValue(func() map[route]bridge.PipeStatus {
		running, _ := e.Pipes(ctx)
		return byRoute(running)
	})
	for _, a := range journaled {
		if a.history != nil {
			a.checkJournal(e, pipes, later, watched)
		}
	}
	e.countDeadLetters(ctx, audits)
	var checks []*placeCheck
	for _, a := range audits {
		a.addUp()
		if a.history != nil {
			for _, p := range a.places {
				checks = append(checks, &placeCheck{place: p, audit: a})
			}
		}
	}
	weighAll(ctx, checks)
	each(checks, func(c *placeCheck) { c.checkMarker(ctx) })
	for _, c := range checks {
		c.report()
	}
	for _, r := range reports {
		r.setVerdict()
	}
	if spanErr == nil && e.State.Exists() && e.mayUseState(watched) {
		each(audits, func(a *audit) { a.recordProof(ctx, e, position) })
		each(checks, func(c *placeCheck) { c.renewMarker(ctx, e.State) })
		e.recordVerdicts(ctx, audits, began)
	}
	return reports
}

// recordProof begins a new period, so that nothing in the counts so far can hide a later loss,
// and no later redelivery or crash can hide a loss that it has proved.
func (a *audit) recordProof(ctx context.Context, e Env, position uint64) {
	if !a.OK && !a.provedLoss() {
		return
	}
	next := state.Period{Began: time.Now().UTC(), Position: position, Home: a.queue.Home, Verified: a.OK, Counters: map[string]*connectors.Counters{}}
	last, changed := a.history.periods[len(a.history.periods)-1], false
	for _, p := range a.places {
		c := p.info.Counters
		if p.lag() == 0 && !p.isHome {
			c = p.early
		}
		if c != nil && (a.OK || p.isHome) && (p.lag() == 0 || p.needsCounters(a.history)) { // others were not waited for
			next.Counters[p.name], changed = c, changed || !sameCounts(c, last.Counters[p.name])
		}
	}
	if !changed || last.Moving { // a move may still be following its period
		return
	}
	ctx, cancel := context.WithTimeout(ctx, ops.Timeout)
	defer cancel()
	_ = e.State.UpdateHistory(ctx, a.Queue, func(periods []state.Period) []state.Period { // the verdict stands without it
		if len(periods) > 0 && periods[len(periods)-1].Began.After(last.Began) {
			return periods
		}
		return append(periods, next)
	})
}

// provedLoss reports whether a home's counts of deliveries fall short since an earlier reading.
func (a *audit) provedLoss() bool {
	c := a.place(a.queue.Home).info.Counters
	return a.Home != nil && a.Home.Missing > 0 && c != nil && c.Deliveries != nil &&
		slices.ContainsFunc(a.history.periods, func(p state.Period) bool { return p.Counters[a.queue.Home] != nil })
}

// place is nil for a system that the queue no longer has.
func (a *audit) place(system string) *place {
	if i := slices.IndexFunc(a.places, func(p *place) bool { return p.name == system }); i >= 0 {
		return a.places[i]
	}
	return nil
}

func (a *audit) examineStandIns(ctx context.Context, e Env) {
	for _, name := range a.queue.Systems() {
		p := &place{name: name, system: e.Bridge.System(name), address: a.queue.Addresses[name], isHome: name == a.queue.Home}
		if !p.isHome {
			p.examine(ctx)
			p.early = p.info.Counters
		}
		a.places = append(a.places, p)
	}
}

// countWaiting includes what a consumer other than the pipe holds.
func (a *audit) countWaiting(pipes map[route]bridge.PipeStatus) {
	for _, p := range a.places {
		if p.isHome {
			continue
		}
		pipe := pipes[route{a.Queue, p.name, a.queue.Home}]
		a.Waiting[p.name] = p.info.Ready
		switch {
		case errors.Is(p.err, connectors.ErrNoQueue):
			a.Waiting[p.name] = 0
		case p.err != nil:
			a.Waiting[p.name] = connectors.Unknown
			a.doubt("%s cannot be asked: %v", p, p.err)
		case p.info.Ready == connectors.Unknown:
			a.doubt("%s", withAdvice(p.name+" does not tell how many messages wait there", p.info.Advice))
		case p.info.Unsettled != connectors.Unknown:
			a.Waiting[p.name] += max(p.info.Unsettled-pipe.InFlight, 0)
		case pipe.AwaitsMemory:
			a.Waiting[p.name] = max(p.info.Ready, 1)
		case pipe.State != bridge.Running && pipe.InFlight == 0:
			a.doubt("%s", p.otherHolders())
		}
	}
}

func (a *audit) countPipes(pipes map[route]bridge.PipeStatus) {
	a.doubt("the queue has no journal, so the counts are only those of a running bridge: set journal: true, as move does")
	for _, system := range a.queue.ForeignIn {
		p := pipes[route{a.Queue, system, a.queue.Home}]
		a.Routes = append(a.Routes, Account{
			From: system, To: a.queue.Home, Taken: p.Taken - p.Returned, Delivered: p.Delivered + p.Duplicates,
			Parked: p.Parked, Expired: p.Expired, Dropped: p.Dropped, Discarded: p.Discarded, InFlight: p.InFlight,
		})
	}
}

// readHistories gives each audit its history, or a doubt.
func (e Env) readHistories(ctx context.Context, audits []*audit) {
	const unreadable = "the journal cannot be read: %v"
	each(audits, func(a *audit) {
		var err error
		if a.history, err = e.readRecords(ctx, a.queue); err != nil {
			a.doubt(unreadable, err)
		}
	})
	byQueue := map[string]*audit{}
	for _, a := range audits {
		if a.history != nil {
			byQueue[a.Queue] = a
		}
	}
	if len(byQueue) == 0 {
		return
	}
	watch := ops.NewWatchdog(ctx)
	defer watch.Stop()
	damaged, err := e.State.ReadJournals(watch.Context, slices.Collect(maps.Keys(byQueue)), func(queue string, position uint64, page *bridge.JournalPage) {
		h := byQueue[queue].history
		in, out := h.read(page, h.periodAt(position))
		h.noteOverlap(page, h.periodAt(position))
		h.standIns[page.From].addPage(position, 0, out)
		h.standIns[page.To].addPage(position, in, 0)
	})
	var oldest uint64
	if err == nil {
		oldest, _, err = e.journalSpan(ctx)
	}
	for queue, a := range byQueue {
		a.history.oldest = oldest
		if err := cmp.Or(damaged[queue], watch.Explain(err)); err != nil {
			a.history = nil
			a.doubt(unreadable, err)
		}
	}
}

// readRecords returns a history that has yet to read the journal.
func (e Env) readRecords(ctx context.Context, q *foreignq.Queue) (*history, error) {
	watch := ops.NewWatchdog(ctx)
	defer watch.Stop()
	periods, err := e.State.History(watch.Context, q.Name)
	if err != nil {
		return nil, watch.Explain(err)
	}
	h := newHistory(q.Home, periods)
	for _, system := range q.Systems() {
		seen, err := e.State.StandIn(watch.Context, q.Name, system)
		if err != nil {
			return nil, watch.Explain(err)
		}
		h.standIns[system] = watchedStandIn{seen, make([]int64, len(seen.Backlogs))}
	}
	return h, nil
}

// checkJournal takes the pipes as they were before and after the journal was read.
func (a *audit) checkJournal(e Env, before map[route]bridge.PipeStatus, after func() map[route]bridge.PipeStatus, watched bool) {
	h := a.history
	a.Routes = append(a.Routes, h.accounts(a.Waiting)...)
	if !h.covers(0) {
		a.note("the journal has reached its age or size, so the counts may leave out the oldest messages")
	}
	if !e.State.Exists() && !watched && len(a.queue.ForeignIn) > 0 {
		a.doubt("there is no journal here, and no bridge answers: run verify where the bridge keeps its state")
	}
	if slices.ContainsFunc(a.Routes, func(r Account) bool { return r.Unaccounted+r.Returned > 0 }) {
		a.findInFlight(before, after())
	}
	a.weighUnknownFates()
	for _, system := range a.queue.ForeignIn {
		pipe := before[route{a.Queue, system, a.queue.Home}]
		counted := slices.ContainsFunc(a.Routes, func(r Account) bool { return r.From == system && r.InFlight > 0 })
		if pipe.InFlight > 0 && !counted {
			a.problem("%d from %s in flight when the check began", pipe.InFlight, system)
		}
		if pipe.Delivered > 0 && h.covers(0) && len(h.periods) == 1 && h.total(system).out == 0 {
			a.doubt("the bridge has delivered %d from %s, and the journal has none: it was off, or this is not the bridge's state", pipe.Delivered, system)
		}
		a.checkStandIn(system, pipe.InFlight)
	}
	a.checkStandIn(a.queue.Home, 0)
}

// findInFlight explains what had no fate in the journal by what its pipe held, or took, while that was read.
func (a *audit) findInFlight(before, after map[route]bridge.PipeStatus) {
	for i := range a.Routes {
		account := &a.Routes[i]
		pipe := route{a.Queue, account.From, account.To}
		held := before[pipe].InFlight + max(after[pipe].Taken-before[pipe].Taken, 0)
		account.InFlight = min(account.Unaccounted+account.Returned, held)
		explained := min(account.InFlight, account.Unaccounted)
		account.Unaccounted, account.Returned = account.Unaccounted-explained, account.Returned-(account.InFlight-explained)
	}
}

// addUp totals the routes, and names what is known to be unfinished.
func (a *audit) addUp() {
	for _, account := range a.Routes {
		a.add(account)
	}
	for _, system := range slices.Sorted(maps.Keys(a.Waiting)) {
		if n := a.Waiting[system]; n > 0 {
			a.problem("%d waiting on %s", n, system)
		}
	}
	if a.InFlight > 0 {
		a.problem("%d in flight", a.InFlight)
	}
	if a.DeadLetters > 0 {
		a.problem("%d parked: see 'qbridge dead list --queue %s'", a.DeadLetters, a.Queue)
	} else if a.Parked > 0 && a.history != nil && len(a.history.parked) == 0 {
		a.note("what was parked has since been replayed or dropped")
	}
}
