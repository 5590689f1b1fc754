package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/ops"
	"github.com/qbridge/qbridge/internal/state"
	"github.com/qbridge/qbridge/internal/text"
	"github.com/qbridge/qbridge/internal/wait"
)

// Progress is the state of a cutover's backlog at one moment.
type Progress struct {
	Settled    int64  `json:"settled"`
	Left       int64  `json:"left"`
	Undone     int64  `json:"not_delivered"`       // parked, expired or dropped on the way
	Discarded  int64  `json:"discarded,omitempty"` // by the queue's rules, which is no failure
	Vanished   int64  `json:"vanished,omitempty"`  // gone from a stand-in before the bridge took them
	Doubt      string `json:"unproven,omitempty"`  // why it is not known that all have arrived
	Done       bool   `json:"done"`                // nothing is left to wait for
	Watched    bool   `json:"-"`                   // a bridge answered
	WaitReason string `json:"reason,omitempty"`    // what holds up one of the stand-ins
}

// Err says why a backlog that is Done has not arrived in full.
func (p Progress) Err() error {
	var failures []error
	if p.Vanished > 0 {
		failures = append(failures, fmt.Errorf("%s vanished before the bridge could take them: expired, purged, or taken by another consumer",
			text.Count(p.Vanished, "message")))
	}
	if p.Undone > 0 {
		failures = append(failures, fmt.Errorf("the backlog is gone, but %s did not arrive: see 'qbridge dead list' and 'qbridge status'",
			text.Count(p.Undone, "message")))
	}
	if p.Doubt != "" {
		failures = append(failures, fmt.Errorf("the queues have moved, but it is unproven that all messages arrived: %s", p.Doubt))
	}
	return errors.Join(failures...)
}

// drain follows the backlogs of a cutover, and records in each queue's history what verify will need.
type drain struct {
	Env
	queues   map[string]*movingQueue
	flows    []*flow // of all queues
	position uint64  // of the last journal page that was read
	trimmed  bool    // the journal has dropped pages before they were read
	watched  bool
}

type movingQueue struct {
	*Move
	*summary
	flows  []*flow
	period state.Period
	saved  bool
}

// newDrain counts the backlogs. It comes just before the switch.
func newDrain(ctx context.Context, env Env, moves []*Move) *drain {
	running, watched := env.Pipes(ctx)
	d := &drain{Env: env, queues: map[string]*movingQueue{}, watched: watched}
	position := d.journalEnd(ctx)
	for _, m := range moves {
		d.queues[m.Queue] = &movingQueue{Move: m, summary: newSummary("")}
	}
	pipes := byRoute(running)
	sweep(ctx, moves, func(ctx context.Context, m *Move) { d.begin(ctx, d.queues[m.Queue], position, pipes) })
	d.position = position
	for _, m := range moves {
		q := d.queues[m.Queue]
		d.position, d.flows = min(d.position, q.period.Position), append(d.flows, q.flows...)
	}
	return d
}

// noJournal is the position, beyond all others, of a journal that cannot be read.
const noJournal = math.MaxUint64

func (d *drain) journalEnd(ctx context.Context) uint64 {
	if d.State.Exists() && !d.mayUseState(d.watched) {
		return noJournal
	}
	_, last, err := d.journalSpan(ctx)
	if err != nil {
		return noJournal
	}
	return last
}

func (d *drain) begin(ctx context.Context, q *movingQueue, position uint64, pipes map[route]bridge.PipeStatus) {
	period, infos := d.newPeriod(ctx, q, position)
	q.period = period
	q.period.Moving, q.period.Backlog = true, map[string]int64{}
	for _, system := range q.before.ForeignIn {
		if !q.before.Journal { // its pipe goes on unrecorded until the reload
			delete(q.period.Counters, system)
		}
	}
	q.noteHomes(infos)
	if q.From == q.To && position != noJournal {
		periods, _ := d.State.History(ctx, q.Queue) // without it, what is left is counted afresh
		if n := len(periods); n > 0 && periods[n-1].Moving && periods[n-1].Home == q.To {
			q.period, q.saved = periods[n-1], true
		}
	}
	for _, from := range q.after.ForeignIn {
		info := infos[from]
		f := &flow{
			route: route{q.Queue, from, q.To}, address: q.after.Addresses[from], window: 2 * int64(cmp.Or(q.after.Window, bridge.MaxWindow)),
			limits: info.Limits, offsets: info.Offsets, oldest: info.Oldest, contested: from == q.From && info.Consumers > 0,
			journalIncomplete: !q.before.Journal && from != q.From,
		}
		f.backlog, f.counted = q.period.Backlog[from]
		f.known, f.waiting = f.backlog, f.backlog
		if c := q.period.Counters[from]; c != nil && c.Log != nil {
			f.log, f.waiting = c.Log, c.Log.Waiting()
		}
		if c := q.period.Counters[from]; f.counted && c != nil && c.Acknowledged == connectors.Unknown && c.Received != connectors.Unknown && c.Held == f.backlog {
			f.start = c
		}
		if info.Ready == 0 {
			f.oldest = time.Now()
		} else if from == q.From {
			f.oldest = cmp.Or(f.oldest, q.lastEmpty)
		}
		f.lastCounts, f.done = pipes[f.route].Counts, f.address.Traits().Volatile
		q.flows = append(q.flows, f)
	}
}

// noteHomes records in the period how both homes stand at the switch.
func (q *movingQueue) noteHomes(infos map[string]connectors.QueueInfo) {
	if old, ok := infos[q.From]; ok && q.From != q.To && old.Consumers == 0 && old.Ready != connectors.Unknown && old.Offsets == nil {
		q.period.Backlog[q.From] = old.Ready + max(old.Unsettled, 0)
		if old.Log() != nil {
			q.period.Backlog[q.From] = 0 // its offsets tell, though not each holds a message
		}
	}
	home := infos[q.To]
	q.period.HandOver = slices.Contains(q.before.ForeignIn, q.To) && home.Log() != nil && home.Log().Members == 0
}

// newPeriod reads the counters of each of a queue's systems that answers. Position is the journal's end before the first queue's turn.
func (d *drain) newPeriod(ctx context.Context, q *movingQueue, position uint64) (state.Period, map[string]connectors.QueueInfo) {
	if _, sweeping := connectors.SweepStart(ctx); sweeping && position != noJournal {
		if end := d.journalEnd(ctx); end != noJournal { // or what has passed since would count in two periods
			position = end
		}
	}
	period := state.Period{Position: position, Home: q.To, Counters: map[string]*connectors.Counters{}}
	infos := map[string]connectors.QueueInfo{}
	for _, system := range q.after.Systems() {
		info, err := examine(ctx, d.Bridge.System(system), q.after.Addresses[system])
		if err != nil {
			continue
		}
		infos[system] = info
		if info.Counters != nil {
			period.Counters[system] = info.Counters
		}
	}
	period.Began = time.Now().UTC()
	return period, infos
}

// poll looks once at the brokers, the bridge and the journal. In that order, a message that moves on meanwhile is not missed.
func (d *drain) poll(ctx context.Context) Progress {
	type reading struct {
		*flow
		info connectors.QueueInfo
		err  error
	}
	var readings []*reading
	for _, f := range d.flows {
		if !f.done {
			readings = append(readings, &reading{flow: f})
		}
	}
	sweep(ctx, readings, func(ctx context.Context, r *reading) {
		look := inspect
		if r.start != nil {
			look = examine
		} else if r.limits != nil && r.offsets == nil && r.log == nil { // it is known to be a plain queue
			look = count
		}
		r.info, r.err = look(ctx, d.Bridge.System(r.from), r.address)
	})
	var running []bridge.PipeStatus
	running, d.watched = d.Pipes(ctx)
	journalErr := d.readJournal(ctx)
	pipes := byRoute(running)
	for _, r := range readings {
		r.journalIncomplete = r.journalIncomplete || d.trimmed
		r.observe(observation{
			info: r.info, err: cmp.Or(r.err, journalErr), pipe: pipes[r.route], watched: d.watched,
			journaled: d.queues[r.queue].total(r.from), at: time.Now(),
		})
		if log := r.info.Log(); log != nil && r.done {
			d.checkPassed(ctx, r.flow, log, pipes[r.route].InFlight)
		}
	}
	if d.State.Exists() || !d.watched { // a running bridge should be the one to create the store, and serve it
		d.save(ctx, nil)
	}
	return d.progress()
}

func (d *drain) progress() Progress {
	p := Progress{Done: true, Watched: d.watched}
	for _, f := range d.flows {
		settled := f.settled()
		p.Settled, p.Undone, p.Vanished = p.Settled+settled.out, p.Undone+settled.undelivered, p.Vanished+f.vanished
		p.Discarded += settled.discarded
		if f.doubt != "" {
			p.Doubt = cmp.Or(p.Doubt, f.queue+": "+f.doubt)
		}
		if f.done {
			continue
		}
		p.Done, p.Left = false, p.Left+f.waiting
		if f.waitReason != "" {
			p.WaitReason = cmp.Or(p.WaitReason, fmt.Sprintf("%s from %s: %s", f.queue, f.from, f.waitReason))
		}
	}
	return p
}

func (d *drain) readJournal(ctx context.Context) error {
	if d.position == noJournal || !d.mayUseState(d.watched) {
		return nil
	}
	watch := ops.NewWatchdog(ctx)
	defer watch.Stop()
	err := d.State.ReadJournalAfter(watch.Context, "", d.position, func(position uint64, page *bridge.JournalPage) error {
		watch.Reset()
		d.trimmed = d.trimmed || position > d.position+1
		d.position = position
		if q := d.queues[page.Queue]; q != nil && position > q.period.Position {
			q.read(page, 0)
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("cannot read the journal: %w", watch.Explain(err))
	}
	return nil
}

// finish records how the drain ended, even if its context has.
func (d *drain) finish(ctx context.Context) {
	ctx, cancel := wait.Grace(ctx, ops.Timeout)
	defer cancel()
	position := d.journalEnd(ctx)
	d.save(ctx, func(ctx context.Context, q *movingQueue) *state.Period {
		if position == noJournal || slices.ContainsFunc(q.flows, func(f *flow) bool { return !f.done }) {
			return nil
		}
		q.period.Backlog = map[string]int64{}
		for _, f := range q.flows {
			if f.vanished > 0 {
				q.period.Backlog[f.from] = q.total(f.from).out + f.vanished
			}
		}
		next, _ := d.newPeriod(ctx, q, position)
		return &next
	})
}

// save stores each queue's period if that is still to do, and the next one if there is
// any. A failure is tried again at the next call, and at worst leaves verify less to go by.
func (d *drain) save(ctx context.Context, next func(context.Context, *movingQueue) *state.Period) {
	var queues []*movingQueue
	for _, q := range d.queues {
		if q.after.Journal && q.period.Position != noJournal && (!q.saved || next != nil) && d.mayUseState(d.watched) {
			queues = append(queues, q)
		}
	}
	watch := ops.NewWatchdog(ctx) // many queues may take long, but a silent store or broker is waited for only once
	defer watch.Stop()
	sweep(watch.Context, queues, func(ctx context.Context, q *movingQueue) {
		var following *state.Period
		if next != nil {
			following = next(ctx, q)
		}
		ctx, cancel := context.WithTimeout(ctx, ops.Timeout)
		defer cancel()
		err := d.State.UpdateHistory(ctx, q.Queue, func(periods []state.Period) []state.Period {
			i := slices.IndexFunc(periods, func(p state.Period) bool { return p.Began.Equal(q.period.Began) })
			if i < 0 {
				periods, i = append(periods, q.period), len(periods)
			}
			periods[i].Backlog = q.period.Backlog
			if following != nil && i == len(periods)-1 { // or a later move has taken over
				periods = append(periods, *following)
			}
			return periods
		})
		if err == nil {
			q.saved = true
			watch.Reset()
		}
	})
}
