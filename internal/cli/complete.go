package cli

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/qbridge/qbridge/internal/config"
)

// completeFlags completes those of a command's flags that name a queue, a collection or a system.
func (a *app) completeFlags(cmd *cobra.Command) {
	for flag, complete := range map[string]cobra.CompletionFunc{
		"queue": a.completeQueues, "collection": a.completeCollections,
		"on": a.completeSystems, "from": a.completeSystems, "to": a.completeSystems, "home": a.completeSystems, "foreign-in": a.completeSystems,
	} {
		_ = cmd.RegisterFlagCompletionFunc(flag, complete) // fails if the command has no such flag
	}
}

func (a *app) completeQueues(_ *cobra.Command, _ []string, prefix string) ([]string, cobra.ShellCompDirective) {
	return completions(config.ReadNames(a.configPath).Queues, prefix)
}

func (a *app) completeSystems(_ *cobra.Command, _ []string, prefix string) ([]string, cobra.ShellCompDirective) {
	return completions(config.ReadNames(a.configPath).Systems, prefix)
}

func (a *app) completeCollections(_ *cobra.Command, _ []string, prefix string) ([]string, cobra.ShellCompDirective) {
	var collections []string
	for _, name := range config.ReadNames(a.configPath).Queues {
		if collection, _, ok := strings.Cut(name, "/"); ok {
			collections = append(collections, collection)
		}
	}
	return completions(collections, prefix)
}

func completions(names []string, prefix string) ([]string, cobra.ShellCompDirective) {
	names = slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, prefix) || safe(name) != name })
	slices.Sort(names)
	return slices.Compact(names), cobra.ShellCompDirectiveNoFileComp
}

// firstArgument completes only the first of a command's arguments.
func firstArgument(complete cobra.CompletionFunc) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return complete(cmd, args, prefix)
	}
}
