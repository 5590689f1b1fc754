package migrate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/internal/config"
	"github.com/qbridge/qbridge/internal/text"
	"github.com/qbridge/qbridge/internal/wait"
)

// Cutover gives queues a new home: all of them, or none. Its steps are Plan, Adopt, Check and
// Run. The Env of each must be that of Edit.File.
type Cutover struct {
	Moves []*Move
	Edit  *config.Edit

	allowed   Allowed
	adoptions map[string]connectors.Adoption // by queue
	planEdit  func() (*config.Edit, error)
}

// Hooks tell the caller of Run how it goes. All must be set.
type Hooks struct {
	Waiting  func(what string)    // for consumers to leave an old home
	Written  func(*config.Edit)   // should have the running bridge reload
	Progress func(Progress) error // of the backlog
}

// Plan works out the edit, and touches no system.
func Plan(file *config.File, kinds []connectors.Kind, queues []*foreignq.Queue, to string, allowed Allowed) (*Cutover, error) {
	var names []string
	for _, q := range queues {
		names = append(names, q.Name)
	}
	c := &Cutover{allowed: allowed, adoptions: map[string]connectors.Adoption{}}
	c.planEdit = func() (*config.Edit, error) {
		edit, err := config.Move(file.Path, kinds, names, to, names...)
		if err != nil || len(c.adoptions) == 0 {
			return edit, err
		}
		return edit.Adopting(to, c.adoptions)
	}
	var err error
	if c.Edit, err = c.planEdit(); err != nil {
		return nil, err
	}
	for _, q := range queues {
		c.Moves = append(c.Moves, &Move{Queue: q.Name, From: q.Home, To: to, settings: file.Systems[to].Settings, before: q, after: c.Edit.File.Catalog.Queue(q.Name)})
	}
	return c, nil
}

// Check fills in Moves and changes nothing. Its error lists why the cutover is refused.
func (c *Cutover) Check(ctx context.Context, env Env) error {
	check(ctx, env.Bridge, c.Moves)
	checkOverlaps(ctx, env, c.Moves)
	return c.refusal()
}

func (c *Cutover) refusal() error {
	var all []error
	for _, m := range c.Moves {
		for _, refusal := range m.refusals(c.allowed) {
			all = append(all, fmt.Errorf("cannot move %s: %s", m.Queue, refusal))
		}
	}
	if all == nil {
		return nil
	}
	return nothingMoved(errors.Join(all...))
}

func nothingMoved(cause error) error { return fmt.Errorf("%w\nNothing was moved", cause) }

// Run returns nil once all that was waiting has arrived. With config.ErrReadOnly, the caller should show Edit.
func (c *Cutover) Run(ctx context.Context, env Env, hooks Hooks) error {
	// The new homes come first, so that consumers have somewhere to go.
	if slices.ContainsFunc(c.Moves, func(m *Move) bool { return m.HomeMissing }) {
		provision(ctx, env.Bridge, c.Moves)
		if err := c.refusal(); err != nil {
			return err
		}
		check(ctx, env.Bridge, c.Moves) // a policy may have given them limits
	}
	each(c.Moves, func(m *Move) { m.seed(ctx, env.Bridge.System(m.To), false) })
	bookmark(ctx, env, c.Moves)
	if err := c.awaitConsumers(ctx, env, hooks.Waiting); err != nil {
		return err
	}
	d := newDrain(ctx, env, c.Moves)
	if err := c.write(); err != nil {
		return err
	}
	defer d.finish(ctx)
	// A length limit can be given safely only to a home that the backlog has not reached yet.
	describe(ctx, env.Bridge, slices.DeleteFunc(slices.Clone(c.Moves), func(m *Move) bool { return !m.adoption.Updates || len(m.adoption.Keys) == 0 }))
	hooks.Written(c.Edit)
	describe(ctx, env.Bridge, c.Moves)
	record := d.moveRecorder()
	record(ctx)
	defer record(ctx)
	return c.follow(ctx, d, hooks.Progress)
}

func (c *Cutover) awaitConsumers(ctx context.Context, env Env, waiting func(string)) error {
	var said string
	for {
		if err := c.refusal(); err != nil {
			return err
		}
		consumed := slices.DeleteFunc(slices.Clone(c.Moves), func(m *Move) bool { return len(m.Consumers) == 0 })
		if len(consumed) == 0 || !c.allowed.Wait {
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
			check(ctx, env.Bridge, c.Moves)
		}
		if ctx.Err() != nil {
			return nothingMoved(context.Cause(ctx))
		}
	}
}

// write plans the edit anew, since the file may have changed during a long wait.
func (c *Cutover) write() error {
	edit, err := c.planEdit()
	if err != nil {
		return nothingMoved(err)
	}
	c.Edit = edit
	err = edit.Write()
	if errors.Is(err, config.ErrReadOnly) {
		return fmt.Errorf("%w; make the edit above where the file comes from, and the bridge will reload it."+
			" Then run this command again to follow the backlog", err)
	}
	return err
}

// follow polls the drain until it ends, or no bridge seems to run.
func (c *Cutover) follow(ctx context.Context, d *drain, show func(Progress) error) error {
	const (
		goOn     = "The queues have moved; run this command again to follow their backlog"
		interval = 200 * time.Millisecond

		// A bridge that was never seen is probably not running. One that was may be restarting.
		neverSeenTimeout, restartTimeout = 5 * time.Second, time.Minute
	)
	canAnswer := c.Edit.File.HTTP.Listen != "" || c.Edit.File.State.System != ""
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
