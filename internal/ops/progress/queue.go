package progress

import (
	"cmp"
	"time"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/internal/ops/migrate"
	"github.com/qbridge/qbridge/internal/ops/monitor"
	"github.com/qbridge/qbridge/internal/state"
)

// Stage is how far a queue has left the old system.
type Stage string

// The stages. In all but the first, its home is elsewhere.
const (
	NotMoved Stage = "not moved"
	Draining Stage = "draining" // messages wait on the old system
	InUse    Stage = "in use"   // producers or consumers still go there
	Unknown  Stage = "unknown"  // its stand-in there cannot be counted, or is out of the catalog
	Drained  Stage = "drained"
)

// Queue is one queue's part in a Report. What is not known is absent.
type Queue struct {
	Queue   string    `json:"queue"`
	Home    string    `json:"home"`
	Stage   Stage     `json:"state"`
	MovedAt time.Time `json:"moved_at,omitzero"`

	AtHome      *int64 `json:"at_home,omitempty"`
	Consumers   *int   `json:"consumers,omitempty"`
	DeadLetters int64  `json:"dead_letters,omitempty"` // that are known of

	Old     *StandIn `json:"stand_in,omitempty"` // on the old system
	Verdict *Verdict `json:"verdict,omitempty"`
}

// StandIn is what a queue's old home has become.
type StandIn struct {
	Pipe   bridge.State `json:"pipe"`
	Reason string       `json:"reason,omitempty"`

	Backlog     *int64   `json:"backlog,omitempty"`
	Drained     *float64 `json:"drained,omitempty"` // the share of all that has waited there
	SecondsLeft float64  `json:"seconds_left,omitempty"`

	Consumers   *int      `json:"consumers,omitempty"`
	LastMessage time.Time `json:"last_message,omitzero"`
	QuietSince  time.Time `json:"quiet_since,omitzero"`

	// OnlyBacklog: no message has come since the move, so LastMessage is of those that waited then.
	OnlyBacklog bool `json:"only_backlog,omitempty"`
}

// Verdict is verify's last.
type Verdict struct {
	Verdict  migrate.Verdict `json:"verdict"`
	At       time.Time       `json:"at"`
	Outdated string          `json:"outdated,omitempty"` // why it may no longer hold
	Reasons  []string        `json:"reasons,omitempty"`
}

func (e *evidence) describe(q *foreignq.Queue) Queue {
	home, record := e.Homes[q.Name], e.records[q.Name]
	row := Queue{Queue: q.Name, Home: q.Home, Stage: Drained}
	if home.System == q.Home {
		row.AtHome, row.Consumers = home.Messages, home.Consumers
	}
	for _, health := range e.Health {
		row.DeadLetters += health.ByQueue[q.Name]
	}
	move := record.Move
	if move != nil && (move.To != q.Home || move.From != e.from) {
		move = nil
	}
	if move != nil {
		row.MovedAt = move.At
	}
	switch pipe := e.working[route{q.Name, e.from}]; {
	case q.Home == e.from:
		row.Stage = NotMoved
	case pipe != nil:
		row.Old = e.standIn(pipe, move)
		row.Stage = e.stageOf(row.Old, pipe)
	case !e.isRetired(): // a reload is under way, or someone has taken the stand-in out by hand
		row.Stage = Unknown
	}
	if v := record.Verdict; v != nil {
		row.Verdict = &Verdict{migrate.Verdict(v.Verdict), v.At, e.outdated(q, record, row.DeadLetters), v.Reasons}
	}
	return row
}

func (e *evidence) quietOf(queue, system string) state.Quiet {
	return e.seen[system][state.QuietKeyOf(bridge.RoleStandIn, queue)]
}

func (e *evidence) standIn(p *monitor.Pipe, move *state.Move) *StandIn {
	quiet := e.quietOf(p.Queue, p.From)
	old := &StandIn{Pipe: p.State, Reason: p.Reason, Backlog: p.Backlog, SecondsLeft: p.TimeLeft.Seconds(), Consumers: p.Readers, LastMessage: quiet.Last}
	if p.Backlog == nil {
		return old
	}
	settled := p.Taken - p.Returned - p.InFlight
	all := settled + *p.Backlog
	if move != nil && move.Backlog != nil {
		countedThroughout := !e.countedSince.IsZero() && e.countedSince.Before(move.At)
		old.OnlyBacklog = countedThroughout && !p.Shared && p.State == bridge.Running && *p.Backlog == 0 && settled == *move.Backlog
		all = max(all, *move.Backlog)
	}
	if *p.Backlog > 0 {
		old.Drained = new(1 - float64(*p.Backlog)/float64(all))
	} else if !p.Shared && !quiet.Until.Before(e.Time) {
		old.QuietSince = quiet.Since
	}
	return old
}

func (e *evidence) stageOf(old *StandIn, p *monitor.Pipe) Stage {
	// A pipe that keeps up with its producers has a few young messages on their way at any moment.
	const fewMessages, youngSeconds = 100, 2
	waiting := *cmp.Or(old.Backlog, new(int64))
	switch {
	case waiting >= fewMessages, waiting > 0 && (p.State != bridge.Running || p.OldestAge >= youngSeconds):
		return Draining
	case old.Backlog == nil:
		return Unknown
	case waiting > 0, *cmp.Or(old.Consumers, new(int)) > 0, !old.OnlyBacklog && e.isRecent(old.LastMessage):
		return InUse
	default:
		return Drained
	}
}

func (e *evidence) isRecent(message time.Time) bool { return message.After(e.Time.Add(-e.quietFor)) }

// outdated is "" only if nothing has happened to the queue since its verdict, and a bridge has watched all the while.
func (e *evidence) outdated(q *foreignq.Queue, record state.Progress, deadLetters int64) (why string) {
	v := record.Verdict
	if v.Home != q.Home || record.Move != nil && record.Move.At.After(v.At) {
		return "it has moved since"
	}
	ok := v.Verdict == string(migrate.OK)
	if ok && deadLetters > 0 {
		return "it has dead letters now"
	}
	if ok && e.lastOnConnectorQueue.After(v.At) {
		why = "messages may have come through the connector queue since"
	}
	for _, system := range q.ForeignIn {
		quiet, pipe := e.quietOf(q.Name, system), e.working[route{q.Name, system}]
		switch {
		case quiet.Last.After(v.At):
			return "messages have crossed since"
		case ok && pipe != nil && pipe.Backlog != nil && *pipe.Backlog > 0:
			return "messages are waiting now"
		case ok && (quiet.Until.Before(e.Time) || quiet.Since.After(v.At)):
			why = "its pipe has not run all the time since"
		}
	}
	return why
}
