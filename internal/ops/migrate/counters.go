package migrate

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/wait"
)

// placeCheck reads one place's counters until they can be relied on.
type placeCheck struct {
	*place
	audit   *audit
	finding finding

	lostMarker bool

	began               time.Time // of the whole check
	first, changed, due time.Time // of its looks
	looks               int
	done                bool
}

func weighAll(ctx context.Context, checks []*placeCheck) {
	began := time.Now()
	sweep(ctx, checks, func(ctx context.Context, c *placeCheck) {
		c.began = began
		if c.isHome {
			c.examine(ctx)
		}
		if c.info.Log() != nil {
			c.finding, c.done = c.weighLog(ctx, c.audit.history), true
			return
		}
		c.compare(ctx, c.audit.history)
		c.done = c.info.Counters == nil
		if c.done {
			c.finding = c.weigh(c.audit.history)
		} else if len(checks) >= manyQueues && len(c.audit.Problems) == 0 && c.needsCounters(c.audit.history) {
			c.due = began.Add(c.lag()) // an earlier round would be costly, and could prove nothing
		}
	})
	for pending := slices.Clone(checks); ; wait.Sleep(ctx, 250*time.Millisecond) {
		now := time.Now()
		due := slices.DeleteFunc(slices.Clone(pending), func(c *placeCheck) bool { return c.done || now.Before(c.due) && ctx.Err() == nil })
		sweep(ctx, due, func(ctx context.Context, c *placeCheck) { c.step(ctx, now) })
		pending = slices.DeleteFunc(pending, func(c *placeCheck) bool { return c.done })
		if len(pending) == 0 {
			return
		}
	}
}

// step trusts counters that add up once they are newer than the start of the check. It trusts
// others once they have stood for twice their lag, since each part of them is collected apart.
// The broker's answer is no older than now, which is when the round over all places began.
func (c *placeCheck) step(ctx context.Context, now time.Time) {
	const leastLooks = 4 // however long a round takes
	previous := c.info.Counters
	c.first, c.looks = cmp.Or(c.first, now), c.looks+1
	c.examine(ctx)
	c.info.Counters = c.audit.history.completed(c.name, c.info.Counters)
	if c.changed.IsZero() || !sameCounts(previous, c.info.Counters) {
		c.changed = time.Now()
	}
	h, lag := c.audit.history, c.lag()
	c.finding = c.weigh(h)
	clean := c.finding.problem+c.finding.doubt == ""
	overdue := now.Sub(c.first) > 5*lag+time.Second && c.looks >= leastLooks || ctx.Err() != nil
	c.due = now.Add(lag / 3)
	if clean {
		c.due = c.began.Add(lag)
	}
	switch {
	case lag > 0 && len(c.audit.Problems) > 0:
		c.finding, c.done = finding{}, true // the verdict is settled, so the wait would be in vain
	case !c.needsCounters(h), clean && now.Sub(c.began) >= lag, now.Sub(c.changed) > 2*lag:
		c.done = true
	case overdue && lag > 0:
		c.finding, c.done = finding{doubt: fmt.Sprintf("%s is in use, so its counters do not add up: ask again when producers and consumers are idle", c)}, true
	case overdue:
		c.done = true
	}
}

func sameCounts(a, b *connectors.Counters) bool {
	return a != nil && b != nil && a.Received == b.Received && a.Held == b.Held && a.Acknowledged == b.Acknowledged &&
		a.Unsettled == b.Unsettled && a.Purged.Equal(b.Purged) && maps.Equal(a.Deliveries, b.Deliveries) && samePositions(a.Log, b.Log)
}

// hasOtherHolders reports whether a stand-in may keep messages for a consumer besides the pipe's. Where there are
// counters, the broker also tells the pipe's consumer from others.
func (p *place) hasOtherHolders() bool {
	switch c := p.info.Counters; {
	case p.isHome || p.info.Shared || p.info.Unsettled != connectors.Unknown:
		return false
	case c == nil:
		return p.info.Consumers > 1
	default:
		return p.info.Consumers > 0 && c.Held > p.info.Ready
	}
}

func (c *placeCheck) report() {
	r, f := c.audit.Report, c.finding
	if c.unjournaled {
		f.problem = "" // those would pass for vanished, and have a doubt of their own
	}
	if len(r.Problems) == 0 && c.hasOtherHolders() {
		r.Doubts = appendNew(r.Doubts, c.otherHolders())
	}
	r.Problems, r.Doubts, r.Notes = appendNew(r.Problems, f.problem), appendNew(r.Doubts, f.doubt), appendNew(r.Notes, f.note)
	if !c.isHome || c.found+c.unseen == 0 {
		return
	}
	r.Home = &HomeCheck{Found: c.found, Missing: f.missing}
	rest := c.unseen - f.missing
	if f.doubt != "" || c.info.Counters == nil || c.lag() > 0 && len(r.Problems) > 0 {
		r.Home.Unknown = rest
		return
	}
	r.Home.Consumed = min(max(c.gone(c.audit.history)-f.missing, 0), rest)
	r.Home.Found += rest - r.Home.Consumed
}

func appendNew(texts []string, text string) []string {
	if text == "" || slices.Contains(texts, text) {
		return texts
	}
	return append(texts, text)
}

func (p *place) otherHolders() string {
	return fmt.Sprintf("others consume %s, which does not tell how many messages they hold: stop them, or remove the dead node that they were on", p)
}
