// Package discover turns the queues that exist on a system into catalog entries.
package discover

import (
	"context"
	"io"
	"slices"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/config"
	"github.com/qbridge/qbridge/internal/config/edit"
	"github.com/qbridge/qbridge/internal/ops"
	"github.com/qbridge/qbridge/internal/text"
)

// Options say which queues to propose, and how. Their globs, systems and collection must be valid.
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
}

// Skipped is what gets no entry, for one reason. Without Queues, the reason itself says what.
type Skipped struct {
	Reason string
	Queues []string
}

// Proposal is a catalog entry for a queue that was discovered.
type Proposal struct {
	Entry     edit.Entry
	Addresses map[string]string // by system, as applications write them
	Notes     []string
	LeftOut   string // why it is commented out, or ""
}

// Run lists the queues of the system that has the name home in file.
func Run(ctx context.Context, file *config.File, home string, system connectors.Discoverer, o Options) (Result, error) {
	if o.Dump != nil {
		o.Dump = text.NewReader(o.Dump)
	}
	found, err := system.Discover(ctx, o.Dump)
	if err != nil {
		return Result{}, err
	}
	p := proposer{file, home, o, map[string]bool{}, map[systemKey]bool{}, map[systemKey]int{}}
	var result Result
	var candidates []connectors.Discovered
	for _, d := range found {
		switch {
		case d.Name == "" && d.Skipped != "":
			result.Skipped = append(result.Skipped, Skipped{Reason: d.Skipped})
		case !o.matches(d.Name):
		case p.inCatalog(d):
			result.Known++
		case d.Skipped != "":
			result.skip(d)
		default:
			candidates = append(candidates, d)
		}
	}
	result.Proposals = p.propose(candidates)
	return result, nil
}

func (r *Result) skip(d connectors.Discovered) {
	i := slices.IndexFunc(r.Skipped, func(s Skipped) bool { return s.Reason == d.Skipped })
	if i < 0 {
		i, r.Skipped = len(r.Skipped), append(r.Skipped, Skipped{Reason: d.Skipped})
	}
	r.Skipped[i].Queues = append(r.Skipped[i].Queues, d.Name)
}

func (o Options) matches(name string) bool {
	return len(o.Match) == 0 || slices.ContainsFunc(o.Match, func(glob string) bool {
		matched, _ := ops.MatchGlob(glob, name)
		return matched
	})
}
