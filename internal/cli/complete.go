package cli

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/qbridge/qbridge/internal/config"
)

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
