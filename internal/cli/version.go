package cli

import (
	"runtime"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"
)

// release is set by the linker in a packaged build.
var release string

func version() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok && strings.HasPrefix(info.Main.Version, "v") {
		return info.Main.Version
	}
	return "devel"
}

func (a *app) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Print the version and the kinds of system in this build",
		Example: "  qbridge version --json",
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			build := struct {
				Version  string   `json:"version"`
				Go       string   `json:"go"`
				Platform string   `json:"platform"`
				Kinds    []string `json:"kinds"`
			}{Version: version(), Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
			for _, kind := range a.Kinds {
				build.Kinds = append(build.Kinds, kind.Name)
			}
			if a.json {
				return a.printJSON(build)
			}
			a.printf("qbridge %s (%s, %s)", build.Version, build.Go, build.Platform)
			a.printf("kinds: %s", strings.Join(build.Kinds, ", "))
			return nil
		},
	}
}
