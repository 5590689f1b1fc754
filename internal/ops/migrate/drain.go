package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
)

// mostHeld is the most that a pipe with a window of the default size can have fetched.
const mostHeld = 8192

// Drain follows what was waiting in stand-ins until it has left them. Producers may
// go on sending, so a stand-in need not ever be empty: it is also done when its pipe
// has settled as many as were ahead of all later messages.
type Drain struct {
	Env
	flows []*flow
}

// flow is one stand-in's part in a Drain.
type flow struct {
	route
	address connectors.Address
	window  int64

	last      bridge.Counts // of the pipe, when last seen
	settled   int64         // since the drain began
	undone    int64         // of those, parked, expired or dropped
	goal      int64         // settled, once all that was waiting is; or connectors.Unknown
	counted   int64         // what Check found, if it could tell
	waiting   int64         // a fair guess at how many are left
	idleSince time.Time
	measured  bool // the goal dates from after the switch
	done      bool
	obstacle  string
}

// newDrain comes after Check, and before the move is put in force.
func newDrain(ctx context.Context, env Env, moves []*Move) *Drain {
	d := &Drain{Env: env}
	running, _ := env.Pipes(ctx)
	before := byRoute(running)
	for _, m := range moves {
		for _, from := range m.after.ForeignIn {
			f := &flow{
				route: route{m.Queue, from, m.To}, address: m.after.Addresses[from],
				window: int64(cmp.Or(m.after.Window, mostHeld)), goal: connectors.Unknown,
			}
			if from == m.From {
				f.goal, f.counted, f.waiting = m.Backlog, m.Backlog, max(m.Backlog, 0)
			}
			f.last, f.done = before[f.route].Counts, f.address.Traits().Volatile
			d.flows = append(d.flows, f)
		}
	}
	return d
}

// Progress is a Drain at one moment.
type Progress struct {
	Settled  int64  `json:"settled"`
	Left     int64  `json:"left"`
	Undone   int64  `json:"not_delivered"` // parked, expired or dropped on the way
	Done     bool   `json:"done"`
	Watched  bool   `json:"-"`                // a bridge answered
	Obstacle string `json:"reason,omitempty"` // what holds up one of the stand-ins
}

// Poll looks at the bridge and the brokers once.
func (d *Drain) Poll(ctx context.Context) Progress {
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
	// Brokers first: a message that leaves one meanwhile is then counted twice, not missed.
	each(readings, func(r *reading) { r.info, r.err = inspect(ctx, d.Bridge.System(r.from), r.address) })
	running, watched := d.Pipes(ctx)
	pipes, now := byRoute(running), time.Now()
	for _, r := range readings {
		pipe, seen := pipes[r.route]
		if seen {
			r.count(&pipe)
		}
		r.judge(r.info, r.err, &pipe, now)
	}

	p := Progress{Done: true, Watched: watched}
	for _, f := range d.flows {
		p.Settled, p.Undone = p.Settled+f.settled, p.Undone+f.undone
		if !f.done {
			p.Done, p.Left = false, p.Left+f.waiting
			if p.Obstacle == "" && f.obstacle != "" {
				p.Obstacle = fmt.Sprintf("%s from %s: %s", f.queue, f.from, f.obstacle)
			}
		}
	}
	return p
}

func (f *flow) count(pipe *bridge.PipeStatus) {
	now := pipe.Counts
	if now.Taken < f.last.Taken { // the bridge has restarted
		f.last = bridge.Counts{}
	}
	undone := now.Parked + now.Expired + now.Dropped - f.last.Parked - f.last.Expired - f.last.Dropped
	f.undone += undone
	f.settled += undone + now.Delivered + now.Duplicates - f.last.Delivered - f.last.Duplicates
	f.last = now
}

// judge takes a zero pipe if none was seen.
func (f *flow) judge(info connectors.QueueInfo, err error, pipe *bridge.PipeStatus, now time.Time) {
	f.obstacle = ""
	if pipe.State == bridge.Waiting || pipe.State == bridge.Paused {
		f.obstacle = cmp.Or(pipe.Reason, string(pipe.State))
	}
	if err != nil {
		// A stand-in that does not exist, such as one behind a transmission queue, holds nothing.
		f.done, f.obstacle = errors.Is(err, connectors.ErrNoQueue), err.Error()
		return
	}
	ready, held := info.Ready, info.Unsettled
	if !f.measured && ready != connectors.Unknown && pipe.State != "" {
		f.measure(ready, held, pipe.InFlight)
	}
	if f.waiting = max(ready, 0) + max(held, pipe.InFlight); f.goal != connectors.Unknown {
		f.waiting = max(min(f.waiting, f.goal-f.settled), 0)
	}

	// Where the broker does not count what is on its way to the pipe, only a lasting calm shows that nothing is.
	calm := 150 * time.Millisecond
	switch {
	case f.settled < f.counted: // they expired at the source, or it is still sorting them
		calm = 5 * time.Second
	case ready == connectors.Unknown, f.counted == 0 && f.goal > 0 && now.Sub(pipe.Since) < time.Second:
		calm = time.Second
	}
	if ready > 0 || held > 0 || pipe.State != bridge.Running || pipe.InFlight > 0 {
		f.idleSince = time.Time{}
	} else if f.idleSince.IsZero() {
		f.idleSince = now
	}
	f.done = ready == 0 && held == 0 && pipe.InFlight == 0 ||
		f.goal != connectors.Unknown && f.settled >= f.goal ||
		!f.idleSince.IsZero() && now.Sub(f.idleSince) >= calm
}

// measure sets the goal when the pipe is first seen. Check's count is only a floor:
// producers, or the pipe of a move that is being undone, have added to it since.
func (f *flow) measure(ready, held, inFlight int64) {
	switch {
	case held != connectors.Unknown:
	case f.goal != connectors.Unknown:
		held = inFlight
	default:
		held = f.window
	}
	f.goal, f.measured = max(f.goal, f.settled+ready+held), true
}
