// Package cli holds qbridge's commands, one to a file.
//
// Results go to standard output and logs to standard error. Whatever came from a message or a broker passes through
// safe before it reaches a terminal.
package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"

	"github.com/spf13/cobra"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/config"
	"github.com/qbridge/qbridge/internal/ops"
)

// Exit codes.
const (
	exitSuccess = 0
	exitFailure = 1 // at run time
	exitUsage   = 2 // bad usage or a bad configuration
)

// Process is what a command gets from the program that runs it.
type Process struct {
	Args           []string // without the program's name
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	Kinds          []connectors.Kind
}

// app is what all commands share. The flags and log are set before any command runs.
type app struct {
	Process
	configPath string
	json       bool
	logFormat  string
	logLevel   string
	log        *slog.Logger

	started bool // cobra has accepted the flags and arguments
}

// Main runs one command and returns its exit code. The end of ctx asks the command to finish.
func Main(ctx context.Context, process Process) int {
	a := &app{Process: process, log: slog.New(slog.DiscardHandler)}
	root := a.rootCommand()
	root.SetArgs(append([]string{}, process.Args...)) // given nil, cobra would read os.Args
	root.SetIn(process.Stdin)
	root.SetOut(process.Stdout)
	root.SetErr(process.Stderr)

	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return exitSuccess
	}
	if !a.started && !errors.Is(err, ops.ErrUsage) { // cobra's own, about flags or arguments
		err = usageErrorf("%s\nRun '%s --help' for usage", strings.TrimSpace(err.Error()), cmd.CommandPath())
	}
	a.report(err)
	return exitCode(err)
}

func exitCode(err error) int {
	if errors.Is(err, ops.ErrUsage) || errors.As(err, new(config.Problems)) {
		return exitUsage
	}
	return exitFailure
}

func (a *app) report(err error) {
	var problems config.Problems
	switch {
	case errors.Is(err, errReported):
	case errors.As(err, &problems):
		for _, problem := range problems {
			fmt.Fprintln(a.Stderr, safe(problem.String()))
		}
	default:
		fmt.Fprintln(a.Stderr, "qbridge:", safeLines(err.Error()))
	}
}

// errReported makes a command exit 1 without another word, once it has printed what is wrong.
var errReported = errors.New("the failure has been reported")

// usageErrorf returns an error that makes the command exit 2, as config.Problems does. Any other makes it exit 1.
func usageErrorf(format string, args ...any) error { return ops.Usagef(format, args...) }

// noteStart lets Main tell a command's errors from cobra's own.
func (a *app) noteStart(cmd *cobra.Command) {
	if run := cmd.RunE; run != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			a.started = true
			return run(cmd, args)
		}
	} else if cmd.HasParent() { // left alone, cobra answers a misspelt subcommand with its help and success
		cmd.RunE = requireSubcommand
	}
}

func requireSubcommand(cmd *cobra.Command, args []string) error {
	var names []string
	for _, sub := range cmd.Commands() {
		names = append(names, sub.Name())
	}
	if len(args) == 0 {
		return fmt.Errorf("%s needs one of: %s", cmd.Name(), strings.Join(names, ", "))
	}
	return fmt.Errorf("unknown command %q%s", args[0], config.Hint(args[0], names))
}

// nameArguments makes a command say which arguments it takes, where cobra would only count them.
func nameArguments(cmd *cobra.Command) {
	accept := cmd.Args
	if accept == nil {
		return
	}
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if accept(cmd, args) == nil {
			return nil
		}
		_, wanted, _ := strings.Cut(cmd.Use, " ")
		if len(args) == 0 {
			return fmt.Errorf("%s needs %s", cmd.Name(), wanted)
		}
		return fmt.Errorf("%s takes %s, but was given %q", cmd.Name(), cmp.Or(wanted, "no argument"), args)
	}
}
