package ops

import (
	"context"
	"errors"
	"fmt"

	"github.com/qbridge/qbridge/internal/config"
	"github.com/qbridge/qbridge/internal/config/edit"
)

// RefusedEdit keeps only the text of err. As config.Problems, it would seem to be about the file on disk.
func RefusedEdit(err error) error { return Usagef("%s", err.Error()) }

// PutInForce has the running bridge, if there is one, reload the files that have been edited.
func (e Env) PutInForce(ctx context.Context) {
	if err := e.Running.Reload(ctx); err != nil && !errors.Is(err, ErrNoBridge) {
		e.Notef("the bridge did not confirm its reload, and will notice the change by itself: %v", err)
	}
}

// QueueEdit is the result of adding or removing queues.
type QueueEdit struct {
	Action   string   `json:"action"`
	Queues   []string `json:"queues"`
	Files    []string `json:"files"`
	Written  bool     `json:"written"`
	Reloaded bool     `json:"reloaded"`
	Diff     string   `json:"diff"`
}

// AddQueue adds a queue to the catalog, in the file that config.Add takes. It returns as EditQueues does.
func (e Env) AddQueue(ctx context.Context, entry edit.Entry, into string, dryRun bool) (*QueueEdit, error) {
	planned, err := config.Add(e.File.Path, e.File.Kinds, entry, into)
	if err != nil {
		return nil, RefusedEdit(err)
	}
	return e.EditQueues(ctx, planned, "added", []string{entry.Name}, dryRun)
}

// EditQueues writes an edit, and has the running bridge reload. It returns a result along with
// its error if the file is read-only, or the reload fails.
func (e Env) EditQueues(ctx context.Context, planned *config.Edit, action string, names []string, dryRun bool) (*QueueEdit, error) {
	var err error
	if !dryRun {
		err = planned.Write()
	}
	result := &QueueEdit{Action: action, Queues: names, Files: planned.Paths(), Diff: planned.Diff()}
	switch {
	case dryRun:
		return result, nil
	case errors.Is(err, config.ErrReadOnly):
		return result, fmt.Errorf("%w; make the edit above where the file comes from, and the bridge will reload it", err)
	case err != nil:
		return nil, err
	}
	err = e.Running.Reload(ctx)
	result.Written, result.Reloaded = true, err == nil
	if err != nil && !errors.Is(err, ErrNoBridge) {
		return result, fmt.Errorf("the file is changed, but the bridge did not confirm its reload: %w", err)
	}
	return result, nil
}
