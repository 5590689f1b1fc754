package cli

import "github.com/spf13/cobra"

func init() { cobra.EnableCommandSorting = false }

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "qbridge",
		Short: "A bridge between queuing systems",
		Long: `qbridge lets an application send to a queue that lives on another queuing system,
through its own client library, unchanged.

Exit code 0 is success, 1 a failure at run time, 2 bad usage or a bad configuration.`,
		Example: `  qbridge demo
  qbridge init && qbridge check --connect && qbridge run`,
		Version:           version(),
		SilenceErrors:     true,
		SilenceUsage:      true,
		PersistentPreRunE: func(*cobra.Command, []string) error { return a.openLog() },
	}
	flags := root.PersistentFlags()
	flags.StringVarP(&a.configPath, "config", "c", "qbridge.yaml", "the configuration `file`")
	flags.BoolVar(&a.json, "json", false, "print results as JSON, one object a line")
	flags.StringVar(&a.logFormat, "log-format", "text", "the `format` of logs: text or json")
	flags.StringVar(&a.logLevel, "log-level", "info", "log from this `level` up: debug, info, warn or error")
	_ = root.MarkPersistentFlagFilename("config", "yaml", "yml")

	group := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, cmd := range commands {
			cmd.GroupID = title
			root.AddCommand(cmd)
		}
	}
	group("Set up",
		a.demoCommand(),
		a.initCommand(),
		a.schemaCommand(),
		a.serviceCommand(),
	)

	group("Try rules",
		a.explainCommand(),
		a.testCommand(),
	)

	group("Operate",
		a.checkCommand(),
		a.provisionCommand(),
		a.runCommand(),
		a.statusCommand(),
		a.pauseCommand(),
		a.resumeCommand(),
		a.reloadCommand(),
		a.deadCommand(),
	)

	group("Act as an application",
		a.sendCommand(),
		a.receiveCommand(),
		a.browseCommand(),
		a.requestCommand(),
	)

	group("Migrate",
		a.discoverCommand(),
		a.moveCommand(),
		a.verifyCommand(),
		a.retireCommand(),
		a.traceCommand(),
		a.locateCommand(),
		a.queueCommand(),
	)

	root.AddCommand(a.versionCommand())

	a.finishCommand(root)
	return root
}

// finishCommand gives cmd and its subcommands what all commands share.
func (a *app) finishCommand(cmd *cobra.Command) {
	nameArguments(cmd)
	a.noteStart(cmd)
	a.completeFlags(cmd)
	for _, sub := range cmd.Commands() {
		a.finishCommand(sub)
	}
}
