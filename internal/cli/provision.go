package cli

import (
	"cmp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/qbridge/qbridge/internal/ops"
	"github.com/qbridge/qbridge/internal/ops/provision"
)

func (a *app) provisionCommand() *cobra.Command {
	var on string
	var dryRun bool
	cmd := &cobra.Command{
		Use:   "provision",
		Short: "Create the queues and exchanges that are missing",
		Long: `Create the missing home queues, stand-ins, exchanges, bindings and the bridge's own queues. No message is lost by it.
Where the bridge cannot create a queue, as on IBM MQ and MSMQ, this prints a script for an administrator:
that goes to standard output, and all else then to standard error.`,
		Example: `  qbridge provision
  qbridge provision --dry-run --on host > queues.mqsc`,
		Args: cobra.NoArgs,
		RunE: a.withEnv(func(in invocation) error {
			if on != "" {
				if err := ops.CheckSystem(in.File, on); err != nil {
					return err
				}
			}
			return a.printProvisions(provision.Run(in.Context(), in.Bridge, on, dryRun), dryRun)
		}),
	}
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "only say what would be created")
	cmd.Flags().StringVar(&on, "on", "", "only on this `system`")
	return cmd
}

func (a *app) printProvisions(done []provision.Result, dryRun bool) (outcome error) {
	say, verb := a.printf, "created"
	if dryRun {
		verb = "would create"
	}
	for _, p := range done {
		if p.Failed() {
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
		case p.Error == "" && !dryRun:
			a.notef("%s: %s was neither created nor looked for: run the script there, unless the queue exists", p.System, p.Address)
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
func (a *app) printScript(done []provision.Result) {
	var grants []string
	granted := map[string]bool{}
	for _, p := range done {
		for line := range strings.Lines(p.Script) {
			a.printf("%s", strings.TrimSuffix(line, "\n"))
		}
		for line := range strings.Lines(p.Grants) {
			line = strings.TrimSuffix(line, "\n")
			if !granted[line] {
				granted[line], grants = true, append(grants, line)
			}
		}
	}
	for _, line := range grants {
		a.printf("%s", line)
	}
}
