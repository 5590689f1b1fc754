package migrate

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/ops"
	"github.com/qbridge/qbridge/internal/text"
)

// checkSeeding says where the new home's consumers will begin.
func (m *Move) checkSeeding(ctx context.Context, system connectors.System) {
	seeding := m.seed(ctx, system, true)
	if seeding.Note != "" {
		m.note("on %s, %s", m.To, seeding.Note)
	}
	if m.From != m.To {
		m.Changes = append(m.Changes, seeding.Risks...)
	}
}

// seed comes before any of the backlog can reach the new home. It notes a failure in Errors.
func (m *Move) seed(ctx context.Context, system connectors.System, dryRun bool) connectors.Seeding {
	logs, ok := system.(connectors.LogSystem)
	if !ok || len(m.Errors) > 0 {
		return connectors.Seeding{}
	}
	ctx, cancel := context.WithTimeout(ctx, ops.Timeout)
	defer cancel()
	seeding, err := logs.Seed(ctx, m.after.Addresses[m.To], dryRun)
	if err != nil {
		m.Errors = append(m.Errors, fmt.Sprintf("consumers on %s could miss the backlog: %v", m.To, err))
	}
	return seeding
}

// checkOverlaps finds the new homes whose consumers would get again what a killed bridge has carried from there.
func checkOverlaps(ctx context.Context, env Env, moves []*Move) {
	pipes := sync.OnceValue(func() map[route]bridge.PipeStatus {
		running, _ := env.Pipes(ctx)
		return byRoute(running)
	})
	each(moves, func(m *Move) {
		system, ok := env.Bridge.System(m.To).(connectors.LogSystem)
		if !ok || m.HomeMissing || len(m.Errors) > 0 || !slices.Contains(m.before.ForeignIn, m.To) {
			return
		}
		timeout := 2 * time.Second // for a bridge that reads, and cannot be asked
		if state := pipes()[route{m.Queue, m.To, m.From}].State; state == bridge.Running || state == bridge.Waiting {
			timeout = ops.Timeout
		}
		ctx, cancel := context.WithTimeout(ctx, timeout+ops.Timeout)
		defer cancel()
		switch n, err := system.Overlap(ctx, m.after.Addresses[m.To], timeout); {
		case err != nil:
			m.Errors = append(m.Errors, fmt.Sprintf("the bridge's position on %s cannot be read: %v", m.To, err))
		case n > 0:
			m.overlap = fmt.Sprintf("a bridge that read it on %s did not stop cleanly, so consumers there may get up to %s that it had carried",
				m.To, text.Count(n, "message"))
			m.note("%s", m.overlap)
		}
	})
}

// checkOldLog refuses an old home on which the bridge would only wait.
func (m *Move) checkOldLog(log *connectors.Log) {
	switch lost := log.Lost(); {
	case log.Unreadable != "" && len(m.Consumers) == 0:
		m.Errors = append(m.Errors, fmt.Sprintf("on %s, %s", m.From, log.Unreadable))
	case lost > 0 && log.Members == 0 && !log.SkipsGaps:
		m.Errors = append(m.Errors, fmt.Sprintf("retention on %s has removed up to %d that its consumers had not read: to go on without them, give its address on_gap: skip", m.From, lost))
	case log.Group != "":
		m.note("on %s, the bridge will go on from the offsets of group %q, and keep them right for the way back", m.From, log.Group)
	}
}

// followLog ends a flow once each partition is read up to what was its end at the switch.
func (f *flow) followLog(now *connectors.Log) {
	if f.log == nil {
		f.log = now
	}
	if now.ID != f.log.ID {
		f.done, f.doubt = true, "the stand-in on "+f.from+" was made anew"
		return
	}
	f.waiting = 0
	for n, p := range now.Partitions {
		if p.Lost() == 0 || now.SkipsGaps { // or else its pipe waits for an operator
			f.waiting += max(min(f.log.Partition(n).End, p.End)-positions(now)(n), 0)
		}
	}
	if f.waiting == 0 {
		f.done, f.vanished = true, now.Lost()+max(now.Skipped()-f.log.Skipped(), 0)
	}
}

// checkPassed takes a flow that has just ended, and demands that it was the bridge that moved the position.
func (d *drain) checkPassed(ctx context.Context, f *flow, now *connectors.Log, inFlight int64) {
	if !f.counted || f.doubt != "" || f.vanished > 0 || !d.queues[f.queue].after.Journal || d.position == noJournal {
		return
	}
	taken := f.settled().out
	if f.journaled.out == 0 {
		taken += inFlight
	}
	passed, err := logAt{d.Bridge.System(f.from), f.address, now}.passed(ctx, positions(f.log), now, taken)
	switch {
	case err != nil:
		f.doubt = fmt.Sprintf("the stand-in on %s cannot be read: %v", f.from, err)
	case passed.messages > taken:
		f.endShort(passed.messages - taken)
	case passed.most() > taken:
		f.doubt = fmt.Sprintf(removedUntaken, passed.most()-taken, "the stand-in on "+f.from)
	}
}
