package migrate

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/internal/ops"
)

// Verdict says whether all of a queue's messages are accounted for.
type Verdict string

// The verdicts.
const (
	OK       Verdict = "ok"
	Failed   Verdict = "failed"   // messages are waiting, parked or lost
	Unproven Verdict = "unproven" // the evidence does not tell
)

// Report is the verdict on one queue.
type Report struct {
	Queue   string  `json:"queue"`
	Verdict Verdict `json:"verdict"`
	OK      bool    `json:"ok"`
	Account
	Routes []Account `json:"routes"`

	Waiting     map[string]int64 `json:"waiting"` // in each stand-in, or connectors.Unknown
	DeadLetters int64            `json:"dead_letters"`
	Home        *HomeCheck       `json:"home,omitempty"` // nil if it could not be made

	Problems []string `json:"problems,omitempty"`
	Doubts   []string `json:"doubts,omitempty"` // what could not be proved, and what would settle it
	Notes    []string `json:"notes,omitempty"`
}

// HomeCheck compares what the journal says was delivered with what the home holds.
type HomeCheck struct {
	Found    int64 `json:"found"`
	Consumed int64 `json:"consumed"` // gone, as consumers would have left it
	Missing  int64 `json:"missing"`
}

// Verify returns a report for each queue.
func (a Env) Verify(ctx context.Context, queues []*foreignq.Queue) []*Report {
	reports := make([]*Report, len(queues))
	indexes := make([]int, len(queues))
	for i, q := range queues {
		indexes[i], reports[i] = i, &Report{Queue: q.Name, Routes: []Account{}, Waiting: map[string]int64{}}
	}
	// A message moves from stand-in to pipe to journal, so looking in that order misses none.
	doubts := a.inspectInlets(ctx, queues)
	held := make([]map[string]int64, len(queues))
	each(indexes, func(i int) { held[i] = a.inspectStandIns(ctx, queues[i], reports[i]) })
	running, watched := a.Pipes(ctx)
	pipes := byRoute(running)
	each(indexes, func(i int) {
		q, r := queues[i], reports[i]
		for _, system := range q.Systems() {
			r.Problems = append(r.Problems, doubts[system]...)
		}
		r.placeHeld(q, held[i], pipes)
		if q.Journal {
			a.audit(ctx, q, r, pipes)
		} else {
			r.countPipes(q, pipes, watched)
		}
	})
	a.countDeadLetters(ctx, queues, reports)
	for _, r := range reports {
		r.conclude()
	}
	return reports
}

func (a Env) countDeadLetters(ctx context.Context, queues []*foreignq.Queue, reports []*Report) {
	parked, failures := map[string]map[string]int64{}, map[string]error{}
	for i, q := range queues {
		for _, system := range q.Systems() {
			if _, asked := parked[system]; !asked {
				parked[system], failures[system] = a.parkedOn(ctx, system)
			}
			if reports[i].DeadLetters += parked[system][q.Name]; failures[system] != nil {
				reports[i].doubt("the dead letters on %s cannot be read: %v", system, failures[system])
			}
		}
	}
}

// parkedOn counts a system's dead letters by queue.
func (a Env) parkedOn(ctx context.Context, system string) (map[string]int64, error) {
	watch, parked := ops.NewWatchdog(ctx), map[string]int64{}
	defer watch.Stop()
	err := a.Bridge.DeadLettersOn(watch.Context, system, func(letter bridge.DeadLetter) bridge.DeadAction {
		watch.Reset()
		parked[letter.Queue]++
		return bridge.DeadKeep
	})
	return parked, watch.Explain(err)
}

// inspectStandIns returns how many messages a consumer holds in each.
func (a Env) inspectStandIns(ctx context.Context, q *foreignq.Queue, r *Report) map[string]int64 {
	held := map[string]int64{}
	for _, system := range q.ForeignIn {
		info, err := inspect(ctx, a.Bridge.System(system), q.Addresses[system])
		switch {
		case errors.Is(err, connectors.ErrNoQueue):
			r.Waiting[system] = 0
		case err != nil:
			r.Waiting[system] = connectors.Unknown
			r.doubt("the stand-in on %s cannot be asked: %v", system, err)
		default:
			r.Waiting[system], held[system] = info.Ready, info.Unsettled
			if info.Ready == connectors.Unknown {
				r.doubt("%s does not tell how many messages wait there", system)
			}
		}
	}
	return held
}

// placeHeld counts as waiting what a consumer other than the pipe holds.
func (r *Report) placeHeld(q *foreignq.Queue, held map[string]int64, pipes map[route]bridge.PipeStatus) {
	for _, system := range q.ForeignIn {
		switch pipe := pipes[route{q.Name, system, q.Home}]; {
		case pipe.State == bridge.Running || pipe.InFlight > 0 || r.Waiting[system] == connectors.Unknown:
		case held[system] == connectors.Unknown:
			r.doubt("someone consumes the stand-in on %s, which does not tell how many messages they hold", system)
		default:
			r.Waiting[system] += held[system]
		}
	}
}

func (r *Report) countPipes(q *foreignq.Queue, pipes map[route]bridge.PipeStatus, watched bool) {
	if !watched {
		r.doubt("there is nothing to count by: the queue lacks journal: true, and no bridge answers")
		return
	}
	r.doubt("without journal: true, the counts are only those of the running bridge's present pipes")
	for _, system := range q.ForeignIn {
		p := pipes[route{q.Name, system, q.Home}]
		r.Routes = append(r.Routes, Account{
			From: system, To: q.Home, Taken: p.Taken - p.Returned, Delivered: p.Delivered + p.Duplicates,
			Parked: p.Parked, Expired: p.Expired, Dropped: p.Dropped, InFlight: p.InFlight,
		})
	}
}

func (a Env) audit(ctx context.Context, q *foreignq.Queue, r *Report, before map[route]bridge.PipeStatus) {
	ledger := &ledger{home: q.Home}
	trimmed, err := a.State.ReadJournal(ctx, q.Name, func(page *bridge.JournalPage) error { ledger.read(page); return nil })
	if err != nil {
		r.doubt("the journal cannot be read: %v", err)
		return
	}
	if trimmed {
		r.note("the journal has reached its age or size, so the counts may leave out the oldest messages")
	}
	r.Routes = append(r.Routes, ledger.accounts(r.Waiting)...)
	if slices.ContainsFunc(r.Routes, func(a Account) bool { return a.Unaccounted+a.Returned > 0 }) {
		running, _ := a.Pipes(ctx)
		r.findInFlight(q, before, byRoute(running))
	}
	for _, system := range q.ForeignIn {
		known := slices.ContainsFunc(r.Routes, func(a Account) bool { return a.From == system && a.InFlight > 0 })
		if n := before[route{q.Name, system, q.Home}].InFlight; n > 0 && !known {
			r.problem("%d from %s in flight when the check began", n, system)
		}
	}
	if len(ledger.arrivals) > 0 {
		r.checkHome(ctx, a.Bridge.System(q.Home), q, ledger.arrivals)
	}
}

// findInFlight explains what had no fate in the journal by what its pipe held, or took, while that was read.
func (r *Report) findInFlight(q *foreignq.Queue, before, after map[route]bridge.PipeStatus) {
	for i := range r.Routes {
		account := &r.Routes[i]
		pipe := route{q.Name, account.From, account.To}
		held := before[pipe].InFlight + max(after[pipe].Taken-before[pipe].Taken, 0)
		account.InFlight = min(account.Unaccounted+account.Returned, held)
		explained := min(account.InFlight, account.Unaccounted)
		account.Unaccounted, account.Returned = account.Unaccounted-explained, account.Returned-(account.InFlight-explained)
	}
}

func (r *Report) checkHome(ctx context.Context, system connectors.System, q *foreignq.Queue, arrivals []arrival) {
	home := q.Addresses[q.Home]
	info, err := inspect(ctx, system, home)
	if err == nil && !info.History && (info.Consumers > 0 || info.Unsettled > 0) {
		r.note("the home was not compared with the journal, since applications are consuming it")
		return
	}
	present := map[[sha256.Size]byte]int{}
	if err == nil {
		err = connectors.Scan(ctx, system, home, func(d connectors.Delivery) (connectors.Verdict, error) {
			present[sha256.Sum256(d.Message.Body)]++
			return connectors.Keep, nil
		})

	}
	if errors.Is(err, errors.ErrUnsupported) {
		r.note("the home was not compared with the journal: %v", err)
	} else if err != nil {
		r.doubt("the home cannot be read: %v", err)
	} else {
		r.compareHome(arrivals, present, info.History)
	}
}

// compareHome looks for each arrival's body. Consumers take the oldest first, so unless
// the home keeps its history, only a message absent behind one that is there is missing.
func (r *Report) compareHome(arrivals []arrival, present map[[sha256.Size]byte]int, history bool) {
	r.Home = &HomeCheck{}
	absent := make([]bool, len(arrivals))
	for i, a := range slices.Backward(arrivals) {
		absent[i] = present[a.hash] <= 0
		present[a.hash]--
	}
	var example string
	behindOne := map[string]bool{}
	for i, a := range arrivals {
		switch {
		case !absent[i]:
			r.Home.Found++
			behindOne[a.from] = true
		case history || behindOne[a.from]:
			if r.Home.Missing++; example == "" && a.id != "" {
				example = fmt.Sprintf(", among them id %q", a.id)
			}
		default:
			r.Home.Consumed++
		}
	}
	if r.Home.Missing > 0 {
		r.problem("%d delivered but missing from the home%s", r.Home.Missing, example)
	}
}

func (r *Report) conclude() {
	for _, account := range r.Routes {
		r.add(account)
	}
	for _, system := range slices.Sorted(maps.Keys(r.Waiting)) {
		if n := r.Waiting[system]; n > 0 {
			r.problem("%d waiting on %s", n, system)
		}
	}
	if r.InFlight > 0 {
		r.problem("%d in flight", r.InFlight)
	}
	if r.DeadLetters > 0 {
		r.problem("%d parked: see 'qbridge dead list --queue %s'", r.DeadLetters, r.Queue)
	} else if r.Parked > 0 {
		r.note("what was parked has since been replayed or dropped")
	}
	if r.Unaccounted > 0 {
		r.problem("%d unaccounted for: taken, given back or cut off by a crash, and no longer in the stand-in", r.Unaccounted)
	}
	switch {
	case len(r.Problems) > 0:
		r.Verdict = Failed
	case len(r.Doubts) > 0:
		r.Verdict = Unproven
	default:
		r.Verdict, r.OK = OK, true
	}
}

func (r *Report) doubt(format string, args ...any) {
	r.Doubts = append(r.Doubts, fmt.Sprintf(format, args...))
}

func (r *Report) problem(format string, args ...any) {
	r.Problems = append(r.Problems, fmt.Sprintf(format, args...))
}

func (r *Report) note(format string, args ...any) {
	r.Notes = append(r.Notes, fmt.Sprintf(format, args...))
}
