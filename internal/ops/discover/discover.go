// Package discover turns the queues and exchanges that exist on a system into catalog entries.
package discover

import (
	"context"
	"fmt"
	"io"
	"path"
	"slices"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/config"
	"github.com/qbridge/qbridge/internal/config/edit"
	"github.com/qbridge/qbridge/internal/ops"
	"github.com/qbridge/qbridge/internal/text"
)

// Options say which queues to propose, and how.
type Options struct {
	Match      []string // globs; none matches every queue
	ForeignIn  []string
	Collection string

	// Dump, if set, is the system's export, which is read instead of asking the broker.
	Dump io.Reader
}

// Result is what was found.
type Result struct {
	Proposals []Proposal // sorted by name
	Known     int        // matching queues that the catalog has already
	Skipped   []Skipped  // in the order in which they were met

	Exchanges      []ExchangeProposal // only with ForeignIn
	Topics         []TopicProposal    // likewise
	KnownExchanges int
	Unlisted       []string // sentences on the bindings that those lack in the catalog
}

// Skipped is what gets no entry, for one reason. Without Names, the reason itself says what.
type Skipped struct {
	Reason    string
	Names     []string
	Exchanges bool // the names are not those of queues
}

// Proposal is a catalog entry for a queue that was discovered.
type Proposal struct {
	Entry     edit.Entry
	Addresses map[string]string // by system, as applications write them
	Type      string
	Label     string
	Notes     []string
	LeftOut   string // why it is commented out, or ""
}

// Run lists the queues of the system that has the name home in file, and its exchanges if they can be on a system in ForeignIn.
func Run(ctx context.Context, file *config.File, home string, system connectors.System, o Options) (Result, error) {
	if err := o.check(file, home); err != nil {
		return Result{}, err
	}
	found, exchanges, err := o.list(ctx, file, home, system)
	if err != nil {
		return Result{}, fmt.Errorf("discover %s: %w", home, err)
	}
	p := newProposer(file, home, o)
	var result Result
	var candidates []connectors.Discovered
	for _, d := range found {
		switch known := p.noteKnown(d); {
		case d.Name == "" && d.Skipped != "":
			result.Skipped = append(result.Skipped, Skipped{Reason: d.Skipped})
		case !o.matches(d.Name):
		case known:
			result.Known++
		case d.Skipped != "":
			result.skip(d.Skipped, d.Name, false)
		default:
			candidates = append(candidates, d)
		}
	}
	result.Proposals = p.propose(candidates)
	p.proposeExchanges(exchanges, &result)
	return result, nil
}

func (o Options) check(file *config.File, system string) error {
	systems := append([]string{system}, o.ForeignIn...)
	for i, name := range systems {
		if err := ops.CheckSystem(file, name); err != nil {
			return err
		}
		if slices.Contains(systems[:i], name) {
			return ops.Usagef("--foreign-in: the queues are on %s already", name)
		}
	}
	for _, glob := range o.Match {
		if _, err := path.Match(glob, ""); err != nil {
			return ops.Usagef("--match: %q is not a valid glob", glob)
		}
	}
	if o.Collection != "" && config.CheckName(o.Collection+"/queue") != nil {
		return ops.Usagef("--collection: %q cannot be the part of a queue's name before the slash", o.Collection)
	}
	return nil
}

func (o Options) list(ctx context.Context, file *config.File, home string, system connectors.System) ([]connectors.Discovered, []connectors.DiscoveredExchange, error) {
	discoverer, ok := system.(connectors.Discoverer)
	if !ok {
		return nil, nil, ops.Usagef("a system of kind %s cannot list its queues", file.Systems[home].Kind)
	}
	if o.Dump != nil {
		o.Dump = text.NewReader(o.Dump)
	}
	if router, ok := system.(connectors.RoutingDiscoverer); ok && len(routers(file, o.ForeignIn)) > 0 {
		return router.DiscoverRouting(ctx, o.Dump)
	}
	found, err := discoverer.Discover(ctx, o.Dump)
	return found, nil, err
}

func (r *Result) skip(reason, name string, isExchange bool) {
	i := slices.IndexFunc(r.Skipped, func(s Skipped) bool { return s.Reason == reason && s.Exchanges == isExchange })
	if i < 0 {
		i, r.Skipped = len(r.Skipped), append(r.Skipped, Skipped{Reason: reason, Exchanges: isExchange})
	}
	r.Skipped[i].Names = append(r.Skipped[i].Names, name)
}

func (o Options) matches(name string) bool {
	return len(o.Match) == 0 || slices.ContainsFunc(o.Match, func(glob string) bool {
		matched, _ := ops.MatchGlob(glob, name)
		return matched
	})
}
