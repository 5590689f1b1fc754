package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/qbridge/qbridge/internal/admin"
	"github.com/qbridge/qbridge/internal/config"
)

func (a *app) pauseCommand() *cobra.Command {
	return a.pauseOrResume(true, &cobra.Command{
		Use:   "pause [QUEUE...]",
		Short: "Hold a queue's pipes",
		Long: `Finish what a queue or topic has in flight, then take no more: messages wait in its stand-ins.
A pause lasts over restarts, and holds on every instance that shares the state.`,
		Example: "  qbridge pause orders\n  qbridge pause --collection billing",
	})
}

func (a *app) resumeCommand() *cobra.Command {
	return a.pauseOrResume(false, &cobra.Command{
		Use:     "resume [QUEUE...]",
		Short:   "Let a paused queue's pipes run again",
		Example: "  qbridge resume orders\n  qbridge resume --collection billing",
	})
}

func (a *app) pauseOrResume(paused bool, cmd *cobra.Command) *cobra.Command {
	var chosen admin.Queues
	cmd.Flags().StringVar(&chosen.Collection, "collection", "", "every queue of this `collection`")
	_ = cmd.RegisterFlagCompletionFunc("collection", a.completeCollections)
	cmd.ValidArgsFunction = a.completeQueues
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if chosen.Names = args; chosen.Empty() {
			return usageErrorf("name a queue, or give --collection")
		}
		file, err := a.load()
		if err != nil {
			return err
		}
		names, err := chosen.Resolve(file.Catalog)
		if err != nil {
			return usageErrorf("%w", err)
		}
		if err := a.setPaused(cmd.Context(), file, names, paused); err != nil {
			return err
		}
		for _, name := range names {
			switch {
			case a.json:
				err = errors.Join(err, a.printJSON(struct {
					Queue  string `json:"queue"`
					Paused bool   `json:"paused"`
				}{name, paused}))
			case paused:
				a.printf("paused %s", name)
			default:
				a.printf("resumed %s", name)
			}
		}
		return err
	}
	return cmd
}

// setPaused asks the running bridge, or else writes to the state, where any bridge will find it.
func (a *app) setPaused(ctx context.Context, file *config.File, names []string, paused bool) error {
	unanswered := admin.NewClient(file).SetPaused(ctx, names, paused)
	if !errors.Is(unanswered, admin.ErrNoBridge) {
		return unanswered
	}
	engine, err := a.openEngine(file)
	if err != nil {
		return err
	}
	defer engine.Close()
	ctx, cancel := context.WithTimeout(ctx, brokerTimeout)
	defer cancel()
	if _, err := engine.State.SetPaused(ctx, names, paused); err != nil {
		return err
	}
	a.notef("qbridge: recorded in the state; %v", unanswered)
	return nil
}
