// Package retire decides whether anything still needs a system, or a queue's stand-ins, and takes
// them out of use. What it cannot see counts as a need.
package retire

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/internal/config"
	"github.com/qbridge/qbridge/internal/ops"
)

// DefaultQuietFor is for how long a stand-in must have had no message.
const DefaultQuietFor = time.Hour

// Options say how to take something out of use.
type Options struct {
	QuietFor time.Duration
	DryRun   bool

	Found   func(Findings)     // is told the result of each check
	Written func(*config.Edit) // only for System: it is out of the files, and the bridge has yet to let go of it
}

// failIfNeeded fails with the verdict if anything is still needed.
func (o Options) failIfNeeded(found Findings, verdict string) error {
	o.Found(found)
	if len(found.Needs) > 0 {
		return errors.New(verdict)
	}
	return nil
}

// Result says how far the retirement of a system has come.
type Result struct {
	Written   bool
	Diff      string   // the edit, if it was planned and not written
	Leftovers []string // the bridge's own, which are deleted if Written
	Unneeded  bool     // the checks have passed, and the leftovers were no obstacle
}

// System takes a system out of the configuration once nothing needs it, and deletes what the bridge has made for itself there.
func System(ctx context.Context, env ops.Env, system string, o Options) (Result, error) {
	env, err := env.With(env.File.WithRetired(system))
	if err != nil {
		return Result{}, err
	}
	defer env.Bridge.Stop()
	if err := ops.CheckSystem(env.File, system); err != nil {
		return Result{}, err
	}
	if err := o.failIfNeeded(CheckSystem(ctx, env, system, o.QuietFor), system+" is still needed, so nothing was changed"); err != nil {
		return Result{}, err
	}
	edit, err := config.Retire(env.File.Path, env.File.Kinds, system)
	if err != nil {
		return Result{}, ops.RefusedEdit(err)
	}
	if o.DryRun {
		return preview(ctx, env, system, edit)
	}
	if err := edit.Write(); errors.Is(err, config.ErrReadOnly) {
		r, failure := preview(ctx, env, system, edit)
		return r, errors.Join(failure, fmt.Errorf(
			"%w; make the edit above where the file comes from. Then run this again to delete the bridge's queues on %s, and delete any subscription elsewhere by hand", err, system))
	} else if err != nil {
		return Result{}, err
	}
	o.Written(edit)
	env.PutInForce(ctx)
	late, err := release(ctx, env, placesOn(env.Bridge, system), edit)
	if err := cmp.Or(err, o.failIfNeeded(late, system+" is still needed, so the edit was taken back")); err != nil {
		return Result{}, err
	}
	removed, err := removeLeftovers(ctx, env, system, edit, false)
	if err != nil {
		err = fmt.Errorf("%s is out of the configuration, but not all that the bridge left is gone:\n%w\nKeep the broker, and run this again", system, err)
	}
	return Result{Written: true, Leftovers: removed, Unneeded: err == nil}, err
}

func preview(ctx context.Context, env ops.Env, system string, edit *config.Edit) (Result, error) {
	leftovers, err := removeLeftovers(ctx, env, system, edit, true)
	return Result{Diff: edit.Diff(), Leftovers: leftovers, Unneeded: err == nil}, err
}

// Queues takes queues out of the catalog once nothing needs their stand-ins, or with force at once. It returns as ops.Env.EditQueues does.
func Queues(ctx context.Context, env ops.Env, queues []*foreignq.Queue, force bool, o Options) (*ops.QueueEdit, error) {
	names := ops.NamesOf(queues)
	edit, err := config.Remove(env.File.Path, env.File.Kinds, names)
	if err != nil {
		return nil, ops.RefusedEdit(err)
	}
	if force {
		return env.EditQueues(ctx, edit, "removed", names, o.DryRun)
	}
	places := placesOf(env.Bridge, queues)
	if err := o.failIfNeeded(checkStandIns(ctx, env, places, o.QuietFor), "Nothing was removed. --force skips these checks"); err != nil {
		return nil, err
	}
	result, editErr := env.EditQueues(ctx, edit, "removed", names, o.DryRun)
	if result != nil && result.Written {
		late, err := release(ctx, env, places, edit)
		if err := cmp.Or(err, o.failIfNeeded(late, "The edit was taken back, so nothing was removed")); err != nil {
			return nil, err
		}
	}
	return result, editErr
}
