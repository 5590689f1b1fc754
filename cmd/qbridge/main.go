// Command qbridge carries messages between queuing systems.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/qbridge/qbridge/internal/cli"
	"github.com/qbridge/qbridge/internal/kinds"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// A second Ctrl-C ends the process at once. A second SIGTERM does not: supervisors often send two.
	context.AfterFunc(ctx, func() { signal.Reset(os.Interrupt) })

	code := cli.Main(ctx, cli.Process{
		Args: os.Args[1:], Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr, Kinds: kinds.All(),
	})
	stop()
	os.Exit(code)
}
