package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/qbridge/qbridge/internal/daemon"
	"github.com/qbridge/qbridge/internal/ops"
)

func (a *app) pauseCommand() *cobra.Command {
	return a.pauseOrResume(true, "paused", &cobra.Command{
		Use:   "pause [QUEUE...]",
		Short: "Hold a queue's pipes",
		Long: `Finish what a queue or topic has in flight, then take no more: messages wait in its stand-ins.
A pause lasts over restarts, and holds on every instance that shares the state.`,
		Example: "  qbridge pause orders\n  qbridge pause --collection billing",
	})
}

func (a *app) resumeCommand() *cobra.Command {
	return a.pauseOrResume(false, "resumed", &cobra.Command{
		Use:     "resume [QUEUE...]",
		Short:   "Let a paused queue's pipes run again",
		Example: "  qbridge resume orders\n  qbridge resume --collection billing",
	})
}

func (a *app) pauseOrResume(paused bool, verb string, cmd *cobra.Command) *cobra.Command {
	var chosen ops.Queues
	cmd.Flags().StringVar(&chosen.Collection, "collection", "", "every queue of this `collection`")
	cmd.ValidArgsFunction = a.completeQueues
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		chosen.Names = args
		if chosen.Empty() {
			return usageErrorf("name a queue, or give --collection")
		}
		names, err := a.setPaused(cmd.Context(), chosen, paused)
		if err != nil {
			return asUsageIfUnknown(err)
		}
		for _, name := range names {
			result := struct {
				Queue  string `json:"queue"`
				Paused bool   `json:"paused"`
			}{name, paused}
			err = errors.Join(err, a.printResult(result, "%s %s", verb, name))
		}
		return err
	}
	return cmd
}

// setPaused reaches a running bridge even if the configuration does not load.
func (a *app) setPaused(ctx context.Context, chosen ops.Queues, paused bool) ([]string, error) {
	file, err := a.load()
	if err != nil {
		client, err := a.clientForBrokenConfig(ctx, err)
		if err != nil {
			return nil, err
		}
		return client.SetPaused(ctx, chosen, paused)
	}
	st, err := daemon.OpenState(file, a.log)
	if err != nil {
		return nil, err
	}
	defer st.Close()
	return a.newEnv(file, st).SetPaused(ctx, chosen, paused)
}
