package progress

import (
	"cmp"
	"fmt"
	"time"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/internal/config"
	"github.com/qbridge/qbridge/internal/ops/migrate"
	"github.com/qbridge/qbridge/internal/ops/retire"
	"github.com/qbridge/qbridge/internal/state"
	"github.com/qbridge/qbridge/internal/text"
	"github.com/qbridge/qbridge/internal/wait"
)

// checkTTL is how long a check answers for: an application may come back to a queue that no pipe reads.
const checkTTL = 10 * time.Minute

// Answer says whether a system can go.
type Answer string

// The answers.
const (
	Yes      Answer = "yes" // retire's check has just found no need, nothing has happened since, and every queue is verified
	No       Answer = "no"
	Unproven Answer = "unproven"
)

// Retirement is a Report's answer, with its grounds.
type Retirement struct {
	CanGo Answer `json:"can_go"`
	Needs []Need `json:"needs"` // that the bridge knows of now. Only a check finds the others
	Check *Check `json:"check,omitempty"`

	// Unverified counts the queues that lack a verdict of ok, once nothing else stands in the way.
	Unverified int `json:"unverified,omitempty"`
}

// Need is one kind of reason to keep the system.
type Need struct {
	Problem string    `json:"problem"`
	Stage   Stage     `json:"state,omitempty"` // of the queues that it is about
	Until   time.Time `json:"until,omitzero"`  // when it will pass, if no message comes

	DeadLetters bool `json:"dead_letters,omitempty"` // it is about them
}

// Check is a run of retire's check.
type Check struct {
	At       time.Time `json:"at"` // when it began
	Running  bool      `json:"running,omitempty"`
	QuietFor float64   `json:"quiet_for_seconds"`
	Outdated string    `json:"outdated,omitempty"` // why it no longer answers

	Count int           `json:"count"`           // of needs
	Needs []retire.Need `json:"needs,omitempty"` // the first of them
	Notes []string      `json:"notes,omitempty"`

	file *config.File
}

func (e *evidence) retirement(queues []Queue, check Check) Retirement {
	r := Retirement{CanGo: Unproven, Needs: e.needs(queues)}
	if !check.At.IsZero() {
		check.Outdated, r.Check = e.whyCheckIsOutdated(check), &check
	}
	answers := r.Check != nil && !check.Running && check.Outdated == ""
	switch {
	case len(r.Needs) > 0, answers && check.Count > 0:
		r.CanGo = No
	case answers:
		r.Unverified = e.unverified(queues)
		if r.Unverified == 0 {
			r.CanGo = Yes
		}
	}
	return r
}

// unverified counts only failures once the system is retired, since the bridge then no longer watches it.
func (e *evidence) unverified(queues []Queue) (n int) {
	for _, q := range queues {
		v := cmp.Or(q.Verdict, &Verdict{})
		if v.Verdict == migrate.Failed || !e.isRetired() && (v.Verdict != migrate.OK || v.Outdated != "") {
			n++
		}
	}
	return n
}

func (e *evidence) isRetired() bool {
	_, retired := e.file.Retired[e.from]
	return retired
}

func (e *evidence) whyCheckIsOutdated(check Check) string {
	switch {
	case check.file != e.file:
		return "the configuration has changed since"
	case e.Time.Sub(check.At) > checkTTL:
		return "it is too old to go by"
	case check.QuietFor != e.quietFor.Seconds():
		return "it asked for another length of quiet"
	}
	for _, quiet := range e.seen[e.from] {
		if check.Count == 0 && quiet.Last.After(check.At) {
			return "a message has come since"
		}
	}
	return ""
}

func (e *evidence) needs(queues []Queue) []Need {
	needs := []Need{}
	add := func(n int64, need Need, noun, format string) {
		if n > 0 {
			need.Problem = fmt.Sprintf(format, text.Count(n, noun), e.from)
			needs = append(needs, need)
		}
	}
	health := e.Health[e.from]
	if health.Unreachable != "" {
		needs = append(needs, Need{Problem: e.from + " does not answer, so nothing shows that it is empty"})
	}
	stages, consumed := map[Stage]int64{}, int64(0)
	for _, q := range queues {
		if q.Stage != Unknown || q.Old != nil { // one with no stand-in is the check's to find
			stages[q.Stage]++
		}
		if q.Old != nil && q.Old.Consumers != nil && *q.Old.Consumers > 0 {
			consumed++
		}
	}
	add(stages[NotMoved], Need{Stage: NotMoved}, "queue", "%s still at home on %s")
	add(stages[Draining], Need{Stage: Draining}, "queue", "%s with messages waiting on %s")
	add(consumed, Need{}, "moved queue", "%s with consumers on %s")
	add(stages[Unknown], Need{Stage: Unknown}, "queue", "%s that cannot be counted on %s")
	recent, last := e.recentSources()
	add(recent, Need{Until: last.Add(e.quietFor)}, "queue", "%s that had a message on %s within the quiet time")
	if health.DeadLetters != nil {
		add(*health.DeadLetters, Need{DeadLetters: true}, "dead letter", "%s on %s")
	}
	if e.from != "" && e.file.State.System == e.from {
		needs = append(needs, Need{Problem: "the bridge's own state, which is on " + e.from})
	}
	return needs
}

// recentSources counts those on the old system that have not been quiet for long enough: topics and the bridge's own queues too.
func (e *evidence) recentSources() (n int64, last time.Time) {
	counted := map[state.QuietKey]bool{}
	for i := range e.Pipes {
		p := &e.Pipes[i]
		if p.From != e.from {
			continue
		}
		key := state.QuietKeyOf(p.Role, p.Queue)
		waiting := p.Role != bridge.RoleStandIn && p.Role != bridge.RoleSubscription && p.Backlog != nil && *p.Backlog > 0
		if quiet := e.seen[e.from][key]; !counted[key] && (waiting || e.isRecent(quiet.Last)) {
			n, last, counted[key] = n+1, wait.Latest(last, quiet.Last), true
		}
	}
	return n, last
}
