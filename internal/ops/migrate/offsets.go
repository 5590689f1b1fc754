package migrate

import (
	"context"
	"fmt"
	"strings"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/ops"
)

// A stand-in with connectors.Offsets never empties and needs no counters: its offsets show what was passed over.

const unreadableOffsets = "%d offsets on %s hold nothing that the bridge can read, such as consumers' stored offsets or compressed batches:" +
	" only the producers' own records can settle it"

// noteOffsets says what a move will take from an old home that keeps its history.
func (m *Move) noteOffsets(offsets *connectors.Offsets) {
	if offsets.FromEnd {
		m.Backlog = 0
		m.note("the old home on %s keeps its history, and its address says start: new, so only what comes after this command starts will move", m.From)
	} else {
		m.note("the old home on %s keeps its history: all that the bridge has not carried before will move, consumed or not", m.From)
	}
}

// bookmark comes before the old consumers stop, so that no message falls between their last and the
// bridge's first. It notes each failure in its move's Errors.
func bookmark(ctx context.Context, env Env, moves []*Move) {
	each(moves, func(m *Move) {
		system, ok := env.Bridge.System(m.From).(connectors.Bookmarker)
		switch offsets := m.oldHome.Offsets; {
		case !ok:
			return
		case m.oldHome.Log() != nil: // its broker keeps the place
		case offsets == nil || !offsets.FromEnd && !env.State.Exists(): // the bridge will begin at the same place
			return
		default:
			if _, watched := env.Pipes(ctx); !env.mayUseState(watched) {
				m.Errors = append(m.Errors, fmt.Sprintf("cannot record where to begin on %s, since the state belongs to another user: run move as that user", m.From))
				return
			}
		}
		ctx, cancel := context.WithTimeout(ctx, ops.Timeout)
		defer cancel()
		if err := system.Bookmark(ctx, m.after.Addresses[m.From]); err != nil {
			m.Errors = append(m.Errors, fmt.Sprintf("cannot record where to begin on %s: %v", m.From, err))
		}
	})
}

// followOffsets ends a flow once the bridge has passed what was the end at the switch.
func (f *flow) followOffsets(info connectors.QueueInfo) {
	now := info.Offsets
	if f.offsets == nil {
		f.offsets = now
	}
	end := min(f.offsets.End, now.End)
	f.waiting = min(info.Ready, max(end-now.Next, 0))
	if f.waiting > 0 {
		return
	}
	f.done, f.vanished = true, max(now.Lost-f.offsets.Lost, 0)
	if unreadable := now.Unreadable - f.offsets.Unreadable; unreadable > 0 {
		f.doubt = fmt.Sprintf(unreadableOffsets, unreadable, f.from)
	} else if now.Replaced && !f.offsets.Replaced {
		f.doubt = "the stand-in on " + f.from + " was made anew"
	}
}

func (p *place) weighOffsets(offsets *connectors.Offsets) finding {
	switch {
	case offsets.Lost > 0:
		return finding{problem: fmt.Sprintf("retention removed up to %d from %s before the bridge had read them", offsets.Lost, p)}
	case offsets.Replaced:
		return finding{doubt: fmt.Sprintf("%s was made anew or lost its newest messages, and nothing shows that the bridge had read them all:"+
			" only the producers' own records can settle it", p)}
	case offsets.Unreadable > 0:
		return finding{doubt: fmt.Sprintf(unreadableOffsets, offsets.Unreadable, p.name)}
	}
	var notes []string
	if offsets.FromEnd {
		notes = append(notes, fmt.Sprintf("%s says start: new, so what it held before the bridge began there has not moved", p))
	}
	if offsets.Single > 0 {
		notes = append(notes, fmt.Sprintf("%d single offsets on %s are taken for the stream's own records, as which a message that was compressed alone would also pass", offsets.Single, p.name))
	}
	return finding{note: strings.Join(notes, "; ")}
}
