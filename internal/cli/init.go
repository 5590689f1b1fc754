package cli

import (
	_ "embed"
	"errors"
	"io/fs"
	"os"

	"github.com/spf13/cobra"
)

//go:embed init.yaml
var starterConfig []byte

func (a *app) initCommand() *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use:   "init",
		Short: "Write a configuration to start from",
		Example: `  qbridge init
  qbridge init -c /etc/qbridge/qbridge.yaml`,
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error { return a.writeStarter(force) },
	}
	cmd.Flags().BoolVar(&force, "force", false, "overwrite the file if it exists")
	return cmd
}

func (a *app) writeStarter(force bool) error {
	ifExists := os.O_EXCL
	if force {
		ifExists = os.O_TRUNC
	}
	file, err := os.OpenFile(a.configPath, os.O_WRONLY|os.O_CREATE|ifExists, 0o644) // it holds no secret, and the bridge may run as another user
	if errors.Is(err, fs.ErrExist) {
		return usageErrorf("%s exists already: name another file with -c, or overwrite it with --force", a.configPath)
	} else if err != nil {
		return err
	}
	_, err = file.Write(starterConfig)
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	return a.printResult(map[string]string{"file": a.configPath},
		"Wrote %s. Put your systems and queues in it, then run 'qbridge provision' and 'qbridge run'.", a.configPath)
}
