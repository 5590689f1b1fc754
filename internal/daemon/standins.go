package daemon

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/internal/state"
	"github.com/qbridge/qbridge/internal/wait"
)

const (
	standInInterval = 2 * time.Second
	standInSpacing  = 50 * time.Millisecond // so that thousands of waiting pipes do not flood a broker
	standInTimeout  = 10 * time.Second
)

// observation is the state of a stand-in whose pipe is paused or waiting.
type observation struct {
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

// watchedBridge is what a standInWatch needs of a *bridge.Bridge.
type watchedBridge interface {
	Stalled() []bridge.PipeStatus
	StatusOf(queue string) []bridge.PipeStatus
	Catalog() *foreignq.Catalog
	System(name string) connectors.System
}

// standInWatch records what lies in the stand-ins of journaled queues while their pipes are paused
// or waiting, so that verify notices if it is purged or deleted.
type standInWatch struct {
	bridge   watchedBridge
	state    *state.State
	log      *slog.Logger
	recorded map[standIn]observation
}

type standIn struct{ queue, system string }

func (d *Daemon) followStandIns(ctx context.Context) {
	w := standInWatch{bridge: d.engine.Bridge, state: d.engine.State, log: d.options.Log}
	for wait.Sleep(ctx, standInInterval) {
		w.round(ctx)
	}
}

// round takes minutes where thousands of pipes wait, so it asks again about each when its turn comes.
func (w *standInWatch) round(ctx context.Context) {
	earlier := w.recorded
	w.recorded = map[standIn]observation{}
	for _, listed := range w.bridge.Stalled() {
		key := standIn{listed.Queue, listed.From}
		pipe := w.pipeOf(key)
		if !w.needsWatching(&pipe) || !wait.Sleep(ctx, standInSpacing) {
			continue
		}
		seen, err := w.record(ctx, &pipe, earlier[key])
		if err != nil {
			seen = earlier[key] // the pipe's state says what is wrong
		}
		w.recorded[key] = seen
	}
}

// pipeOf returns the zero status if a reload has removed the pipe.
func (w *standInWatch) pipeOf(s standIn) bridge.PipeStatus {
	for _, pipe := range w.bridge.StatusOf(s.queue) {
		if pipe.From == s.system && pipe.Role == bridge.RoleStandIn {
			return pipe
		}
	}
	return bridge.PipeStatus{}
}

func (w *standInWatch) needsWatching(pipe *bridge.PipeStatus) bool {
	if pipe.State != bridge.Paused && pipe.State != bridge.Waiting {
		return false
	}
	q, traits := w.bridge.Catalog().Queue(pipe.Queue), pipe.Source.Traits()
	return q != nil && q.Journal && !traits.Local && !traits.Volatile && !traits.Optional
}

func (w *standInWatch) record(ctx context.Context, pipe *bridge.PipeStatus, earlier observation) (observation, error) {
	ctx, cancel := context.WithTimeout(ctx, standInTimeout)
	defer cancel()
	_, position, err := w.state.JournalSpan(ctx) // first, so that all that is counted is journaled after it
	if err != nil {
		return observation{}, err
	}
	seen, err := w.observe(ctx, pipe)
	if err != nil || seen == earlier {
		return seen, err
	}
	// A broker may still count a message that the pipe has just journaled and settled.
	after := w.pipeOf(standIn{pipe.Queue, pipe.From})
	if after.Counts != pipe.Counts && !seen.missing {
		return observation{}, errNoCount
	}
	vanished := earlier.unread && seen.unread && seen.ready < earlier.ready && activityOf(&after) == earlier.pipe
	now := time.Now().UTC()
	err = w.state.UpdateStandIn(ctx, pipe.Queue, pipe.From, func(record *state.StandIn) {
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
		w.log.Debug("counted a stand-in", "queue", pipe.Queue, "from", pipe.From, "waiting", seen.ready)
	}
	return seen, err
}

var errNoCount = errors.New("the stand-in cannot be counted")

func (w *standInWatch) observe(ctx context.Context, pipe *bridge.PipeStatus) (observation, error) {
	system := w.bridge.System(pipe.From)
	if system == nil {
		return observation{}, errNoCount
	}
	info, err := connectors.Inspect(ctx, system, pipe.Source)
	missing := errors.Is(err, connectors.ErrNoQueue)
	switch {
	case missing:
		info = connectors.QueueInfo{}
	case err != nil:
		return observation{}, err
	case info.Ready == connectors.Unknown, info.Offsets != nil, info.Log() != nil: // offsets show a loss by themselves
		return observation{}, errNoCount
	}
	paused, err := w.state.Paused(ctx)
	// A move has paused this one pipe to make way for the new consumers, and one that polls cannot be seen.
	consumed := info.Consumers > 0 || slices.Contains(paused, bridge.PipeName(pipe.Queue, pipe.From))
	seen := observation{missing: missing, consumed: consumed || info.Shared, ready: info.Ready, pipe: activityOf(pipe)}
	seen.unread = info.Unsettled == 0 && info.Consumers == 0 && !consumed && pipe.InFlight == 0
	return seen, err
}
