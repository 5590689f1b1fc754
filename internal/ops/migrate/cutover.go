package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/internal/config"
	"github.com/qbridge/qbridge/internal/ops"
	"github.com/qbridge/qbridge/internal/text"
	"github.com/qbridge/qbridge/internal/wait"
)

// Request says which queues are to move, and how.
type Request struct {
	Allowed
	Queues  []*foreignq.Queue
	To      string
	DryRun  bool
	Timeout time.Duration // 0 for none
}

// Hooks tell the caller of MoveQueues how it goes. All must be set.
type Hooks struct {
	Checked  func([]*Move, *config.Edit) error // even if a move is refused
	Waiting  func(what string)                 // for consumers to leave an old home
	ReadOnly func(*config.Edit)                // so the operator has to make the edit
	Written  func(*config.Edit)
	Progress func(Progress) error // of the backlog
}

// MoveQueues gives queues a new home: all of them, or none. It returns nil once all that was waiting has arrived.
func MoveQueues(ctx context.Context, before ops.Env, request Request, hooks Hooks) error {
	c, err := planCutover(before.File, request)
	if err != nil {
		return ops.RefusedEdit(err)
	}
	if request.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, request.Timeout, fmt.Errorf("not done within %v", request.Timeout))
		defer cancel()
	}
	env, err := c.open(ctx, before)
	if err != nil {
		return err
	}
	defer env.Bridge.Stop()

	check(ctx, env.Bridge, c.moves)
	checkOverlaps(ctx, env, c.moves)
	if err := cmp.Or(hooks.Checked(c.moves, c.edit), c.refusal()); err != nil || request.DryRun {
		return err
	}
	if !c.lacksHomes() { // which need an account's last stream more
		c.recordPurges(ctx, env)
	}
	v, err := c.vacate(ctx, env)
	defer v.end(ctx, false)
	if err != nil {
		return err
	}
	return c.run(ctx, env, v, hooks)
}

// cutover is one run of MoveQueues.
type cutover struct {
	Request
	file      *config.File // before the edit
	edit      *config.Edit
	moves     []*Move
	adoptions map[string]connectors.Adoption // by queue
}

// planCutover works out the edit, and touches no system.
func planCutover(file *config.File, request Request) (*cutover, error) {
	c := &cutover{Request: request, file: file, adoptions: map[string]connectors.Adoption{}}
	if err := c.planEdit(); err != nil {
		return nil, err
	}
	for _, q := range c.Queues {
		c.moves = append(c.moves, &Move{Queue: q.Name, From: q.Home, To: c.To, settings: file.Systems[c.To].Settings, before: q, after: c.edit.File.Catalog.Queue(q.Name)})
	}
	return c, nil
}

func (c *cutover) planEdit() (err error) {
	names := ops.NamesOf(c.Queues)
	c.edit, err = config.Move(c.file.Path, c.file.Kinds, names, c.To, names...)
	if err == nil && len(c.adoptions) > 0 {
		c.edit, err = c.edit.Adopting(c.To, c.adoptions)
	}
	return err
}

// open completes the edit with what the brokers tell, and returns the Env of the result. The caller stops its Bridge.
func (c *cutover) open(ctx context.Context, before ops.Env) (Env, error) {
	env, err := before.With(c.edit.File)
	if err != nil || !c.planAdoptions(ctx, Env{env}) {
		return Env{env}, err
	}
	env.Bridge.Stop()
	if err := c.planEdit(); err != nil {
		return Env{}, ops.RefusedEdit(err)
	}
	for _, m := range c.moves {
		m.after = c.edit.File.Catalog.Queue(m.Queue)
	}
	env, err = before.With(c.edit.File)
	return Env{env}, err
}

// refusal lists why the cutover is refused, as of the last check.
func (c *cutover) refusal() error {
	var all []error
	for _, m := range c.moves {
		for _, refusal := range m.refusals(c.Allowed) {
			all = append(all, fmt.Errorf("cannot move %s: %s", m.Queue, refusal))
		}
	}
	if all == nil {
		return nil
	}
	return nothingMoved(errors.Join(all...))
}

func (c *cutover) lacksHomes() bool {
	return slices.ContainsFunc(c.moves, func(m *Move) bool { return m.HomeMissing })
}

func nothingMoved(cause error) error { return fmt.Errorf("%w\nNothing was moved", cause) }

func (c *cutover) run(ctx context.Context, env Env, v *vacancy, hooks Hooks) error {
	// The new homes come first, so that consumers have somewhere to go.
	if c.lacksHomes() {
		provision(ctx, env.Bridge, c.moves)
		if err := c.refusal(); err != nil {
			return err
		}
		check(ctx, env.Bridge, c.moves) // a policy may have given them limits
		c.recordPurges(ctx, env)
	}
	each(c.moves, func(m *Move) { m.seed(ctx, env.Bridge.System(m.To), false) })
	bookmark(ctx, env, c.moves)
	if err := c.awaitConsumers(ctx, env, hooks.Waiting); err != nil {
		return err
	}
	d := newDrain(ctx, env, c.moves)
	if err := c.write(hooks.ReadOnly); err != nil {
		return err
	}
	defer d.finish(ctx)
	// A length limit can be given safely only to a home that the backlog has not reached yet.
	describe(ctx, env.Bridge, slices.DeleteFunc(slices.Clone(c.moves), func(m *Move) bool { return !m.adoption.Updates || len(m.adoption.Keys) == 0 }))
	hooks.Written(c.edit)
	env.PutInForce(ctx)
	v.end(ctx, true)
	describe(ctx, env.Bridge, c.moves)
	record := d.moveRecorder()
	record(ctx)
	defer record(ctx)
	return c.follow(ctx, d, hooks.Progress)
}

func (c *cutover) awaitConsumers(ctx context.Context, env Env, waiting func(string)) error {
	var said string
	for {
		if err := c.refusal(); err != nil {
			return err
		}
		consumed := slices.DeleteFunc(slices.Clone(c.moves), func(m *Move) bool { return len(m.Consumers) == 0 })
		if len(consumed) == 0 || !c.Wait {
			return nil
		}
		first := consumed[0]
		what := fmt.Sprintf("waiting for the consumers of %s to leave %s (%s)", first.Queue, first.From, strings.Join(first.Consumers, ", "))
		if len(consumed) > 1 {
			what += fmt.Sprintf(", and of %d more", len(consumed)-1)
		}
		if what != said {
			waiting(what)
			said = what
		}
		if wait.Sleep(ctx, 500*time.Millisecond) {
			check(ctx, env.Bridge, c.moves)
		}
		if ctx.Err() != nil {
			return nothingMoved(context.Cause(ctx))
		}
	}
}

// write plans the edit anew, since the file may have changed during a long wait.
func (c *cutover) write(readOnly func(*config.Edit)) error {
	if err := c.planEdit(); err != nil {
		return nothingMoved(err)
	}
	err := c.edit.Write()
	if errors.Is(err, config.ErrReadOnly) {
		readOnly(c.edit)
		return fmt.Errorf("%w; make the edit above where the file comes from, and the bridge will reload it."+
			" Then run this command again to follow the backlog", err)
	}
	return err
}

// follow polls the drain until it ends, or no bridge seems to run.
func (c *cutover) follow(ctx context.Context, d *drain, show func(Progress) error) error {
	const (
		goOn     = "The queues have moved; run this command again to follow their backlog"
		interval = 200 * time.Millisecond

		// A bridge that was never seen is probably not running. One that was may be restarting.
		neverSeenTimeout, restartTimeout = 5 * time.Second, time.Minute
	)
	canAnswer := c.edit.File.HTTP.Listen != "" || c.edit.File.State.System != ""
	lastSeen, timeout := time.Now(), neverSeenTimeout
	for left := int64(0); ; wait.Sleep(ctx, interval) {
		p := d.poll(ctx)
		if ctx.Err() != nil {
			return fmt.Errorf("%w\n%s", context.Cause(ctx), goOn)
		}
		if err := show(p); err != nil {
			return err
		}
		if p.Watched {
			timeout = restartTimeout
		}
		if p.Watched || p.Left < left {
			lastSeen = time.Now()
		}
		left = p.Left
		switch {
		case p.Done:
			return p.Err()
		case canAnswer && time.Since(lastSeen) > timeout:
			return fmt.Errorf("no bridge is running to carry the %s that wait: start one\n%s", text.Count(p.Left, "message"), goOn)
		}
	}
}
