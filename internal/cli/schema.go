package cli

import (
	"bytes"
	"encoding/json"

	"github.com/spf13/cobra"

	"github.com/qbridge/qbridge/internal/config"
)

func (a *app) schemaCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "schema",
		Short: "Print the configuration's JSON Schema, for editors",
		Long: `Prints a JSON Schema for the configuration and the files that it includes. Editors that use
yaml-language-server find it through a first line such as

  # yaml-language-server: $schema=qbridge.schema.json`,
		Example: "  qbridge schema > qbridge.schema.json",
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			schema := config.Schema(a.Kinds)
			if a.json {
				return a.printJSON(json.RawMessage(bytes.TrimSpace(schema)))
			}
			_, err := a.Stdout.Write(schema)
			return err
		},
	}
}
