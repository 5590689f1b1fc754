package cli

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/spf13/cobra"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
)

func (a *app) provisionCommand() *cobra.Command {
	var (
		on     string
		dryRun bool
	)
	cmd := &cobra.Command{
		Use:   "provision",
		Short: "Create the queues that are missing",
		Long: `Create the missing home queues, stand-ins and the bridge's own queues. Nothing that exists is changed.
Where the bridge cannot create a queue, as on IBM MQ and MSMQ, this prints a script for an administrator:
that goes to standard output, and all else then to standard error.`,
		Example: `  qbridge provision
  qbridge provision --dry-run --on host > queues.mqsc`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			file, err := a.load()
			if err != nil {
				return err
			}
			engine, err := a.openEngine(file)
			if err != nil {
				return err
			}
			defer engine.Close()
			places := engine.Places()
			if on != "" {
				if _, err := findSystem(file, on); err != nil {
					return err
				}
				places = slices.DeleteFunc(places, func(p bridge.Place) bool { return p.System != on })
			}
			return a.printProvisions(provisionAll(cmd.Context(), engine.Bridge, places, dryRun), dryRun)
		},
	}
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "only say what would be created")
	cmd.Flags().StringVar(&on, "on", "", "only on this `system`")
	_ = cmd.RegisterFlagCompletionFunc("on", a.completeSystems)
	return cmd
}

// provision is what was done, or could not be done, about a missing queue.
type provision struct {
	Queue    string      `json:"queue,omitempty"`
	Role     bridge.Role `json:"role"`
	System   string      `json:"system"`
	Address  string      `json:"address"`
	Change   string      `json:"change,omitempty"`
	Script   string      `json:"script,omitempty"`
	Grants   string      `json:"grants,omitempty"`
	Error    string      `json:"error,omitempty"`
	Optional bool        `json:"optional,omitempty"` // the bridge runs without it

	cause string // the same for two queues in a row only if their system is at fault
}

// eachSystem works on all systems at once, and returns the results in the systems' order.
func eachSystem[T any](places []bridge.Place, work func(places []bridge.Place) []T) []T {
	bySystem := map[string][]bridge.Place{}
	for _, place := range places {
		bySystem[place.System] = append(bySystem[place.System], place)
	}
	results := make([][]T, len(bySystem))
	var all sync.WaitGroup
	for i, name := range slices.Sorted(maps.Keys(bySystem)) {
		all.Go(func() { results[i] = work(bySystem[name]) })
	}
	all.Wait()
	return slices.Concat(results...)
}

func provisionAll(ctx context.Context, b *bridge.Bridge, places []bridge.Place, dryRun bool) []provision {
	return eachSystem(places, func(places []bridge.Place) (done []provision) {
		// Once a system proves to be down, the rest of its queues are asked only for their scripts.
		reachable, giveUp := context.WithCancel(ctx)
		defer giveUp()
		var outage error
		for _, place := range places {
			place.Options.DryRun = dryRun
			limited, cancel := context.WithTimeout(reachable, brokerTimeout)
			change, err := connectors.Provision(limited, b.System(place.System), place.Address, place.Options)
			switch {
			case err == nil:
			case outage != nil:
				err = outage
			case limited.Err() != nil, len(done) > 0 && done[len(done)-1].cause == err.Error():
				outage = err
				giveUp()
			}
			cancel()
			if err != nil || change != (connectors.Change{}) {
				done = append(done, newProvision(place, change, err))
			}
		}
		return done
	})
}

func newProvision(place bridge.Place, change connectors.Change, err error) provision {
	p := provision{
		Queue: place.Queue, Role: place.Role, System: place.System, Address: place.Address.String(),
		Change: change.Description, Script: change.Script, Grants: change.Grants,
	}
	if err == nil {
		return p
	}
	if !errors.Is(err, connectors.ErrNoQueue) && !errors.Is(err, errors.ErrUnsupported) {
		p.cause = err.Error()
	}
	if change.Script == "" || !place.Options.DryRun {
		p.Error, p.Optional = err.Error(), place.Address.Traits().Optional && isAboutOneQueue(err)
	}
	return p
}

// isAboutOneQueue tells an answer about a queue from an outage.
func isAboutOneQueue(err error) bool {
	return errors.Is(err, connectors.ErrNoQueue) || errors.Is(err, connectors.ErrDenied) || errors.Is(err, errors.ErrUnsupported)
}

func (a *app) printProvisions(done []provision, dryRun bool) (outcome error) {
	say, verb := a.printf, "created"
	if dryRun {
		verb = "would create"
	}
	for _, p := range done {
		if p.Error != "" && !p.Optional {
			outcome = errReported
		}
		if p.Script != "" {
			say = a.notef
		}
	}
	if a.json {
		return cmp.Or(printEach(a, done), outcome)
	}
	if len(done) == 0 {
		say("nothing is missing")
	}
	said := map[string]bool{} // an outage gives each queue the same error
	for _, p := range done {
		switch line := p.System + ": " + p.Error; {
		case p.Error == "" && p.Script == "":
			say("%s: %s %s", p.System, verb, p.Change)
		case p.Error == "" || said[line]:
		case p.Optional:
			a.notef("%s: the bridge runs without %s: %s", p.System, p.Address, p.Error)
		default:
			said[line] = true
			a.notef("%s: cannot create %s: %s", p.System, p.Address, p.Error)
		}
	}
	a.printScript(done)
	return outcome
}

// printScript keeps the grants apart from the definitions, because some platforms grant rights by other means.
func (a *app) printScript(done []provision) {
	var grants []string
	granted := map[string]bool{}
	for _, p := range done {
		for line := range strings.Lines(p.Script) {
			a.printf("%s", strings.TrimSuffix(line, "\n"))
		}
		for line := range strings.Lines(p.Grants) {
			if line = strings.TrimSuffix(line, "\n"); !granted[line] {
				granted[line], grants = true, append(grants, line)
			}
		}
	}
	for _, line := range grants {
		a.printf("%s", line)
	}
}
