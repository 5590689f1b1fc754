package retire

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/internal/ops"
)

// Need is one reason to keep a system or a queue.
type Need struct {
	Queue   string `json:"queue"` // the catalog's name, or else the system's own; "" if it concerns no one queue
	Problem string `json:"problem"`
	System  string `json:"system"`
}

// Findings are the result of a check, which has passed if there are no Needs.
type Findings struct {
	Needs []Need
	Notes []string
}

// CheckSystem lists all that needs a system, and changes nothing.
func CheckSystem(ctx context.Context, env ops.Env, system string, quietFor time.Duration) Findings {
	places := placesOn(env.Bridge, system)
	c := newCheck(env, system, places, quietFor)
	for _, p := range places {
		if p.Role == bridge.RoleHome {
			c.need(p.Queue, "its home is on %s: move it with 'qbridge move', or take it out with 'qbridge queue remove'", system)
		}
	}
	if env.File.State.System == system {
		c.need("", "the bridge keeps its state and journal on %s: let the replies in flight arrive, verify, then change state.system and restart", system)
	}
	if c.gather(ctx) {
		c.checkSources(ctx)
		c.checkDeadLetters(ctx)
		c.checkSurvey()
		c.checkCallers(ctx)
	}
	if _, retired := env.File.Retired[system]; retired && len(c.Needs) > 0 {
		c.note("%s is listed under retired, so no bridge reads it and no other command reaches it until you take it off that list", system)
	}
	return c.Findings
}

// checkStandIns lists all that needs those among the places of some queues, and changes nothing.
func checkStandIns(ctx context.Context, env ops.Env, places []bridge.Place, quietFor time.Duration) Findings {
	return merge(ops.EachSystem(places, func(system string, places []bridge.Place) []Findings {
		c := newCheck(env, system, places, quietFor)
		if len(c.sources) == 0 || c.gather(ctx) {
			c.checkSources(ctx)
			c.checkFeeders()
			c.checkDeadLetters(ctx)
		}
		return []Findings{c.Findings}
	}))
}

func placesOn(b *bridge.Bridge, system string) []bridge.Place {
	return slices.DeleteFunc(b.Places(), func(p bridge.Place) bool { return p.System != system })
}

func placesOf(b *bridge.Bridge, queues []*foreignq.Queue) []bridge.Place {
	chosen := map[string]bool{}
	for _, q := range queues {
		chosen[q.Name] = true
	}
	return slices.DeleteFunc(b.Places(), func(p bridge.Place) bool { return !chosen[p.Queue] })
}

func merge(all []Findings) (merged Findings) {
	for _, f := range all {
		merged.Needs, merged.Notes = append(merged.Needs, f.Needs...), append(merged.Notes, f.Notes...)
	}
	return merged
}

// check is one look at one system.
type check struct {
	ops.Env // of the configuration before the edit
	Findings
	system   string
	quietFor time.Duration
	began    time.Time
	cutoff   time.Time // since when there must have been no message

	places  []bridge.Place
	sources []bridge.Place // those that pipes read

	traffic    []connectors.Traffic // of each source; nil with trafficErr
	trafficErr error
	survey     connectors.Survey
	surveyErr  error
}

func newCheck(env ops.Env, system string, places []bridge.Place, quietFor time.Duration) *check {
	now := time.Now()
	sources := slices.DeleteFunc(slices.Clone(places), func(p bridge.Place) bool { return p.Role == bridge.RoleHome || p.Role == bridge.RoleDead })
	return &check{Env: env, system: system, quietFor: quietFor, began: now, cutoff: now.Add(-quietFor), places: places, sources: sources}
}

func (c *check) need(queue, format string, args ...any) {
	c.Needs = append(c.Needs, Need{queue, fmt.Sprintf(format, args...), c.system})
}

func (c *check) note(format string, args ...any) {
	c.Notes = append(c.Notes, fmt.Sprintf(format, args...))
}

// gather asks for the broker's records, which may take seconds, so it comes before any count.
// It reports false if the system is down.
func (c *check) gather(ctx context.Context) bool {
	const timeout = 10 * ops.Timeout // for thousands of queues
	system := c.Bridge.System(c.system)
	if err := ops.Reach(ctx, system, c.places); err != nil {
		c.need("", "%s cannot be asked, so nothing shows that it is empty: make it reachable, and run this again (%v)", c.system, err)
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	surveyed := make(chan struct{})
	go func() {
		defer close(surveyed)
		c.survey, c.surveyErr = connectors.SurveyOf(ctx, system, addressesOf(c.places), c.cutoff)
	}()
	c.traffic, c.trafficErr = connectors.TrafficOf(ctx, system, addressesOf(c.sources), c.cutoff)
	<-surveyed
	return true
}

func addressesOf(places []bridge.Place) []connectors.Address {
	addresses := make([]connectors.Address, len(places))
	for i, p := range places {
		addresses[i] = p.Address
	}
	return addresses
}

// inspection is what a system said of a queue.
type inspection struct {
	connectors.QueueInfo
	err error
}

func (c *check) inspect(ctx context.Context, system string, address connectors.Address) inspection {
	ctx, cancel := context.WithTimeout(ctx, ops.Timeout)
	defer cancel()
	info, err := connectors.Inspect(ctx, c.Bridge.System(system), address)
	return inspection{info, err}
}

func (c *check) inspectAll(ctx context.Context, addresses []connectors.Address) []inspection {
	const atOnce = 16
	return ops.Gather(addresses, atOnce, func(address connectors.Address) inspection { return c.inspect(ctx, c.system, address) })
}

// listed names a few, and counts the rest.
func listed(names []string) string {
	const most = 10
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}

// clock is rounded up, so that it is safe to wait until then.
func clock(t time.Time) string {
	return t.Add(time.Second - 1).Truncate(time.Second).UTC().Format(time.RFC3339)
}

// span writes 1h0m0s as 1h.
func span(d time.Duration) string {
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(d.String())
}
