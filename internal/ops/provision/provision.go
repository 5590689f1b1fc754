// Package provision creates the queues and exchanges that a configuration needs and its systems lack.
package provision

import (
	"context"
	"errors"
	"slices"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/internal/ops"
)

// Result is what was done, or could not be done, about a missing queue.
type Result struct {
	Queue    string      `json:"queue,omitempty"`
	Role     bridge.Role `json:"role"`
	System   string      `json:"system"`
	Address  string      `json:"address"`
	Change   string      `json:"change,omitempty"`
	Script   string      `json:"script,omitempty"`
	Grants   string      `json:"grants,omitempty"`
	Error    string      `json:"error,omitempty"`
	Optional bool        `json:"optional,omitempty"` // the bridge runs without it
}

// Failed reports whether the bridge needs the queue, and it may still be missing.
func (r Result) Failed() bool { return r.Error != "" && !r.Optional }

// Run returns a result for each queue that was missing or could not be looked at, on one system or, for "", on all.
func Run(ctx context.Context, b *bridge.Bridge, only string, dryRun bool) []Result {
	once := exactlyOnceQueues(b)
	return ops.EachSystem(b.Places(), func(system string, places []bridge.Place) []Result {
		if only != "" && only != system {
			return nil
		}
		results, outage := onSystem(ctx, b.System(system), places, once, dryRun)
		if outage != nil {
			return results
		}
		results = append(results, recordPurges(ctx, b, places, dryRun)...)
		return append(results, exchangesOn(ctx, b.Catalog(), system, b.System(system), dryRun)...)
	})
}

// onSystem stops contacting a system once that proves to be down. Scripts need no broker, so it still asks for those.
func onSystem(ctx context.Context, system connectors.System, places []bridge.Place, once map[string]bool, dryRun bool) (results []Result, outage error) {
	online, goOffline := context.WithCancel(ctx)
	defer goOffline()
	for _, place := range places {
		place.Options.DryRun, place.Options.ByOperator = dryRun, true
		limited, cancel := context.WithTimeout(online, ops.Timeout)
		change, err := create(limited, system, place)
		cancel()
		if err != nil && outage == nil && !errors.Is(err, connectors.ErrNoQueue) {
			outage = ops.Reach(ctx, system, places)
		}
		if err != nil && outage != nil {
			goOffline()
			err = outage
		}
		if err != nil || change != (connectors.Change{}) {
			results = append(results, newResult(place, change, err))
		}
	}
	return append(results, prepareExactlyOnce(online, system, places, once, dryRun)...), outage
}

// create fails where the system can neither create the queue nor show that it exists.
func create(ctx context.Context, system connectors.System, place bridge.Place) (connectors.Change, error) {
	switch system := system.(type) {
	case connectors.Provisioner:
		return system.Provision(ctx, place.Address, place.Options)
	case connectors.Inspector:
		_, err := system.Inspect(ctx, place.Address)
		return connectors.Change{}, err
	default:
		return connectors.Change{}, connectors.Mark(errors.ErrUnsupported, "this kind of system can neither create a queue nor tell whether it exists")
	}
}

func newResult(place bridge.Place, change connectors.Change, err error) Result {
	r := Result{
		Queue: place.Queue, Role: place.Role, System: place.System, Address: place.Address.String(),
		Change: change.Description, Script: change.Script, Grants: change.Grants,
	}
	onlyScriptWanted := change.Script != "" && place.Options.DryRun
	if err != nil && !onlyScriptWanted {
		r.Error, r.Optional = err.Error(), place.Address.Traits().Optional && connectors.NeedsOperator(err)
	}
	return r
}

// recordPurges begins the record that verify needs, if any of one system's places belongs to a journaled queue.
func recordPurges(ctx context.Context, b *bridge.Bridge, places []bridge.Place, dryRun bool) []Result {
	for _, place := range places {
		recorder, ok := connectors.PurgeRecorderOf(b.System(place.System), place.Address)
		if q := b.Catalog().Queue(place.Queue); !ok || q == nil || !q.Journal {
			continue
		}
		limited, cancel := context.WithTimeout(ctx, ops.Timeout)
		change, err := recorder.RecordPurges(limited, dryRun)
		cancel()
		if err == nil && change.Description == "" {
			return nil
		}
		r := newResult(place, change, err)
		r.Queue, r.Address, r.Optional = "", "a record of purges", connectors.NeedsOperator(err)
		return []Result{r}
	}
	return nil
}

// exactlyOnceQueues returns the names of the queues that have an exactly-once pipe.
func exactlyOnceQueues(b *bridge.Bridge) map[string]bool {
	queues := map[string]bool{}
	for _, p := range b.Status() {
		if p.Guarantee == foreignq.ExactlyOnce {
			queues[p.Queue] = true
		}
	}
	return queues
}

// prepareExactlyOnce creates what the system needs to store those queues' messages only once.
func prepareExactlyOnce(ctx context.Context, system connectors.System, places []bridge.Place, queues map[string]bool, dryRun bool) (results []Result) {
	for _, place := range places {
		if place.Role != bridge.RoleHome || !queues[place.Queue] {
			continue
		}
		limited, cancel := context.WithTimeout(ctx, ops.Timeout)
		change, err := connectors.PrepareDeduplication(limited, system, place.Address, dryRun)
		cancel()
		if err != nil && !connectors.NeedsOperator(err) {
			break // the system is down, which is a result already
		}
		r := newResult(place, change, err)
		r.Optional = err != nil
		repeated := slices.ContainsFunc(results, func(earlier Result) bool { return earlier.Change == r.Change && earlier.Error == r.Error })
		if !repeated && (err != nil || r.Change != "") {
			results = append(results, r)
		}
	}
	return results
}
