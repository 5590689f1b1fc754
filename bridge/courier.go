package bridge

import (
	"context"
	"errors"
	"slices"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
)

// courier sends errands to their targets, over one link to each system. One
// goroutine uses it, though another may await the legs that it dispatched.
type courier struct {
	ctx       context.Context
	options   connectors.SinkOptions
	onBlocked func(s *system, reason string)
	links     map[*system]*link
	slowness  int
}

// leg is a batch on its way to one system.
type leg struct {
	link    *link
	errands []*errand
	bytes   int64
	receipt connectors.Receipt
}

func (c *courier) linkTo(s *system) (*link, error) {
	if l := c.links[s]; l != nil {
		return l, nil
	}
	l := &link{system: s, slowness: c.slowness}
	l.ctx, l.cancel = context.WithCancelCause(c.ctx)
	options := c.options
	options.OnBlocked = func(reason string) {
		if l.ctx.Err() == nil && c.onBlocked != nil {
			l.setBlocked(reason != "")
			c.onBlocked(s, reason)
		}
	}
	options.OnProgress = l.noteProgress
	err := s.call(c.ctx, func(ctx context.Context) (err error) {
		l.sink, err = s.OpenSink(ctx, options)
		return err
	})
	if err != nil {
		l.cancel(err)
		return nil, at(s, err)
	}
	if c.links == nil {
		c.links = map[*system]*link{}
	}
	c.links[s] = l
	return l, nil
}

// mend drops the links that are of no more use, and returns how many. No leg may be open.
func (c *courier) mend() (dropped int) {
	const maxSlowness = 6
	for s, l := range c.links {
		if !l.broken.Load() && l.ctx.Err() == nil {
			continue
		}
		if _, timedOut := errors.AsType[silence](context.Cause(l.ctx)); timedOut {
			c.slowness = min(c.slowness+1, maxSlowness)
		}
		wasBlocked := l.isBlocked()
		if l.close(c.ctx); wasBlocked {
			c.onBlocked(s, "") // the next Sink announces only a block of its own
		}
		delete(c.links, s)
		dropped++
	}
	return dropped
}

// probe returns what is known to stand in the way of sending to t.
func (c *courier) probe(ctx context.Context, t *target) error {
	l, err := c.linkTo(t.system)
	if err != nil {
		return err
	}
	err = t.system.call(ctx, func(ctx context.Context) error { return connectors.Probe(ctx, l.sink, t.address) })
	switch {
	case err == nil,
		errors.Is(err, connectors.ErrNoQueue) && !t.mustExist(),
		t.via == RoleReplies && !inDoubt(err):
		return nil // sending decides each message's fate
	case inDoubt(err):
		l.broken.Store(true)
	}
	return at(t.system, err)
}

// probeIfCold keeps errands that get only one attempt from spending it on a link
// that was lost while idle.
func (c *courier) probeIfCold(errands []*errand) error {
	for _, e := range errands {
		if e.fate != pending || e.target.policy.Delivery != foreignq.AtMostOnce {
			continue
		}
		if l := c.links[e.target.system]; l == nil || l.isCold() {
			return c.probe(c.ctx, e.target)
		}
		break
	}
	return nil
}

// dispatch sends the errands that have no fate yet. With an error, it sends none.
func (c *courier) dispatch(errands []*errand) ([]leg, error) {
	var legs []leg
	for _, e := range errands {
		if e.fate != pending {
			continue
		}
		i := slices.IndexFunc(legs, func(l leg) bool { return l.link.system == e.target.system })
		if i < 0 {
			l, err := c.linkTo(e.target.system)
			if err != nil {
				return nil, err
			}
			i, legs = len(legs), append(legs, leg{link: l, errands: make([]*errand, 0, len(errands))})
		}
		legs[i].errands = append(legs[i].errands, e)
		legs[i].bytes += e.size
	}
	for i := range legs {
		legs[i].send()
	}
	return legs, nil
}

func (l *leg) send() {
	batch := make([]connectors.Outgoing, len(l.errands))
	for i, e := range l.errands {
		batch[i] = e.out
	}
	l.link.owe(1, l.bytes)
	l.receipt = l.link.sink.Send(l.link.ctx, batch)
}

// await judges every errand of the legs, and returns the first trouble.
func await(legs []leg) (trouble error) {
	for _, l := range legs {
		results := l.receipt.Wait(l.link.ctx)
		l.link.owe(-1, -l.bytes)
		for i, e := range l.errands {
			var result error
			if results != nil {
				result = results[i]
			}
			if !e.judge(result) {
				trouble = firstOf(trouble, l.link.explain(result))
			}
		}
	}
	return trouble
}

func (l *link) explain(result error) error {
	if inDoubt(result) {
		l.broken.Store(true)
		if quiet, timedOut := errors.AsType[silence](context.Cause(l.ctx)); timedOut {
			result = quiet
		}
	}
	return at(l.system, result)
}

// firstOf prefers the earlier of two errors, unless it only says that another came first.
func firstOf(earlier, later error) error {
	if earlier == nil || later != nil && errors.Is(earlier, connectors.ErrBehind) {
		return later
	}
	return earlier
}

// deliver makes one whole attempt at errands: it mends, probes, sends and waits.
func (c *courier) deliver(errands []*errand) error {
	c.mend()
	var probed []*system
	for _, e := range errands {
		if e.fate == pending && !slices.Contains(probed, e.target.system) {
			if err := c.probe(c.ctx, e.target); err != nil {
				return err
			}
			probed = append(probed, e.target.system)
		}
	}
	legs, err := c.dispatch(errands)
	return firstOf(await(legs), err)
}

func (c *courier) close(ctx context.Context) {
	for _, l := range c.links {
		l.close(ctx)
	}
	clear(c.links)
}
