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
	found = slices.DeleteFunc(found, func(d connectors.Discovered) bool { return !o.matches(d.Name) })
	p := proposer{file, home, o, map[string]bool{}, map[systemKey]bool{}, map[systemKey]int{}}
	proposals := p.propose(found)
	return Result{proposals, len(found) - len(proposals)}, nil
}

func (o Options) matches(name string) bool {
	return len(o.Match) == 0 || slices.ContainsFunc(o.Match, func(glob string) bool {
		matched, _ := ops.MatchGlob(glob, name)
		return matched
	})
}
