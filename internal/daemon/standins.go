package daemon

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/state"
	"github.com/qbridge/qbridge/internal/wait"
)

const (
	standInInterval = 2 * time.Second
	standInSpacing  = 50 * time.Millisecond // so that thousands of waiting pipes do not flood a broker
	standInTimeout  = 10 * time.Second
)

// sighting is one look at the stand-in of a pipe that is not carrying.
type sighting struct {
	missing  bool
	consumed bool // by an application
	unread   bool // nobody holds any of its messages
	ready    int64
	pipe     activity // just before the look
}

// activity changes whenever a pipe reads.
type activity struct {
	queue, from       string
	state             bridge.State
	since             time.Time
	taken, reconnects int64
}

func activityOf(p *bridge.PipeStatus) activity {
	return activity{p.Queue, p.From, p.State, p.Since, p.Taken, p.Reconnects}
}

// followStandIns records what lies in the stand-ins of journaled queues while their pipes are paused
// or waiting, so that verify notices if it is purged or deleted.
func (d *Daemon) followStandIns(ctx context.Context) {
	type standIn struct{ queue, system string }
	var recorded map[standIn]sighting
	for wait.Sleep(ctx, standInInterval) {
		earlier := recorded
		recorded = map[standIn]sighting{}
		for _, pipe := range d.engine.Status() {
			if !d.isWorthWatching(&pipe) || !wait.Sleep(ctx, standInSpacing) {
				continue
			}
			key := standIn{pipe.Queue, pipe.From}
			seen, err := d.recordStandIn(ctx, &pipe, earlier[key])
			if err != nil {
				seen = earlier[key] // the pipe's state says what is wrong
			}
			recorded[key] = seen
		}
	}
}

func (d *Daemon) isWorthWatching(pipe *bridge.PipeStatus) bool {
	if pipe.Role != bridge.RoleStandIn || pipe.State != bridge.Paused && pipe.State != bridge.Waiting {
		return false
	}
	q, traits := d.File().Catalog.Queue(pipe.Queue), pipe.Source.Traits()
	return q != nil && q.Journal && !traits.Local && !traits.Volatile && !traits.Optional
}

func (d *Daemon) recordStandIn(ctx context.Context, pipe *bridge.PipeStatus, earlier sighting) (sighting, error) {
	ctx, cancel := context.WithTimeout(ctx, standInTimeout)
	defer cancel()
	_, position, err := d.engine.State.JournalSpan(ctx) // first, so that all that is counted is journaled after it
	if err != nil {
		return sighting{}, err
	}
	seen, err := d.lookAt(ctx, pipe)
	if err != nil || seen == earlier {
		return seen, err
	}
	vanished := earlier.unread && seen.unread && seen.ready < earlier.ready && d.hasNotReadSince(earlier.pipe)
	now := time.Now().UTC()
	err = d.engine.State.UpdateStandIn(ctx, pipe.Queue, pipe.From, func(record *state.StandIn) {
		if seen.missing {
			record.Missing = now
		} else {
			record.Since = cmp.Or(record.Since, now)
		}
		switch {
		case seen.consumed:
			record.Backlogs = nil
		case vanished:
			record.Vanished, record.VanishedAt = record.Vanished+earlier.ready-seen.ready, now
		case seen.ready > 0:
			record.AddBacklog(state.Backlog{Position: position, Messages: seen.ready})
		}
	})
	if err == nil {
		d.options.Log.Debug("counted a stand-in", "queue", pipe.Queue, "from", pipe.From, "waiting", seen.ready)
	}
	return seen, err
}

func (d *Daemon) hasNotReadSince(earlier activity) bool {
	return slices.ContainsFunc(d.engine.Status(), func(p bridge.PipeStatus) bool { return activityOf(&p) == earlier })
}

var errNoCount = errors.New("the stand-in cannot be counted")

func (d *Daemon) lookAt(ctx context.Context, pipe *bridge.PipeStatus) (sighting, error) {
	system := d.engine.System(pipe.From)
	if system == nil {
		return sighting{}, errNoCount
	}
	info, err := connectors.Inspect(ctx, system, pipe.Source)
	missing := errors.Is(err, connectors.ErrNoQueue)
	switch {
	case missing:
		info = connectors.QueueInfo{}
	case err != nil:
		return sighting{}, err
	case info.Ready == connectors.Unknown, info.Offsets != nil, info.Log() != nil: // offsets show a loss by themselves
		return sighting{}, errNoCount
	}
	seen := sighting{missing: missing, consumed: info.Consumers > 0 || info.Shared, ready: info.Ready, pipe: activityOf(pipe)}
	seen.unread = info.Unsettled == 0 && info.Consumers == 0 && pipe.InFlight == 0
	return seen, nil
}
