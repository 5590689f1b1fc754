package cli

import (
	"github.com/spf13/cobra"

	"github.com/qbridge/qbridge/internal/ops/explain"
)

func (a *app) testCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "test [FILE...]",
		Short: "Run the examples of the mapping rules",
		Long: `Take each example from a stand-in to its queue's home, with no broker, and show how the result
differs from what it wants. Exit 1 if any fails.

Examples are under "tests" in the configuration, or beside it in qbridge.test.yaml, or in each FILE:

  tests:
    - name: the tenant becomes the label
      queue: orders
      from: legacy
      given: {headers: {tenant: acme, debug-sql: "1"}}
      want: {label: acme, headers: {debug-sql: null}}
    - {name: no tenant, queue: orders, from: legacy, given: {}, want_error: no tenant}
    - {name: a ping, queue: orders, from: legacy, given: {label: ping}, want_discard: a ping}`,
		Example: `  qbridge test
  qbridge test examples/*.yaml`,
		RunE: a.withEnv(a.runExamples),
	}
}

func (a *app) runExamples(in invocation) error {
	examples, err := explain.New(in.File, in.Bridge).ReadExamples(in.args)
	if err != nil {
		return usageErrorf("%w", err)
	}
	if len(examples) == 0 {
		return usageErrorf("there are no examples to run: 'qbridge test --help' shows how to write one")
	}
	failed := 0
	for _, e := range examples {
		result := e.Run()
		if !result.Passed {
			failed++
		}
		if err := a.printExample(result); err != nil {
			return err
		}
	}
	if !a.json {
		a.printf("%d passed, %d failed", len(examples)-failed, failed)
	}
	if failed > 0 {
		return errReported
	}
	return nil
}

func (a *app) printExample(result explain.Result) error {
	switch {
	case a.json:
		return a.printJSON(result)
	case result.Passed:
		a.printf("ok    %s", result.Name)
	default:
		a.printf("FAIL  %s (%s)", result.Name, result.At)
		for _, d := range result.Differences {
			a.printf("      - %s: %s", d.Field, d.Want)
			a.printf("      + %s: %s", d.Field, d.Got)
		}
	}
	return nil
}
