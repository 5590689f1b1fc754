package progress

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/internal/ops"
	"github.com/qbridge/qbridge/internal/ops/migrate"
	"github.com/qbridge/qbridge/internal/ops/retire"
)

// ErrBusy says that the same work is under way, or that the bridge is stopping.
var ErrBusy = errors.New("the last one has not finished")

// Audit is a run of verify.
type Audit struct {
	Queues  int    `json:"queues"`
	Done    int    `json:"done"`
	Running bool   `json:"running,omitempty"`
	Error   string `json:"error,omitempty"`
}

// StartVerify does in the background what the verify command does. The verdicts go into later reports.
func (t *Tracker) StartVerify(queues []*foreignq.Queue) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.alive.Err() != nil || t.audit != nil && t.audit.Running {
		return ErrBusy
	}
	running := t.env()
	env, err := running.With(running.File)
	if err != nil {
		return err
	}
	audit := &Audit{Queues: len(queues), Running: true}
	t.audit = audit
	t.jobs.Go(func() {
		err := t.verify(migrate.Env{Env: env}, queues, audit)
		env.Bridge.Stop()
		t.mu.Lock()
		defer t.mu.Unlock()
		audit.Running = false
		if err != nil {
			audit.Error = err.Error()
		}
	})
	return nil
}

// verify takes a batch at a time, since it holds their journals in the memory of a process that carries messages.
func (t *Tracker) verify(env migrate.Env, queues []*foreignq.Queue, audit *Audit) error {
	const batchSize = 100
	opening, cancel := context.WithTimeout(t.alive, ops.Timeout)
	defer cancel()
	if err := env.State.Open(opening); err != nil { // where the verdicts go
		return err
	}
	for batch := range slices.Chunk(queues, batchSize) {
		env.Verify(t.alive, batch)
		if t.alive.Err() != nil {
			return t.alive.Err()
		}
		t.mu.Lock()
		audit.Done += len(batch)
		t.mu.Unlock()
	}
	return nil
}

// StartCheck does in the background what retire does before it changes anything.
func (t *Tracker) StartCheck(system string, quietFor time.Duration) error {
	const mostNeeds = 200
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.alive.Err() != nil || t.checks[system].Running {
		return ErrBusy
	}
	running := t.env()
	check := Check{At: time.Now(), Running: true, QuietFor: quietFor.Seconds(), file: running.File}
	env, err := running.With(running.File.WithRetired(system))
	if err != nil {
		return err
	}
	t.checks[system] = check
	t.jobs.Go(func() {
		found := retire.CheckSystem(t.alive, env, system, quietFor)
		env.Bridge.Stop()
		t.mu.Lock()
		defer t.mu.Unlock()
		if t.alive.Err() == nil {
			check.Running, check.Count, check.Needs, check.Notes = false, len(found.Needs), found.Needs[:min(len(found.Needs), mostNeeds)], found.Notes
			t.checks[system] = check
		}
	})
	return nil
}
