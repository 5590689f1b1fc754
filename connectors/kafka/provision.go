package kafka

import (
	"context"
	"errors"

	"github.com/qbridge/qbridge/connectors"
)

func (s *system) Provision(ctx context.Context, at connectors.Address, options connectors.ProvisionOptions) (connectors.Change, error) {
	a := addressOf(at)
	if _, err := s.topic(ctx, a.Topic, 0); !errors.Is(err, connectors.ErrNoQueue) || a.role == roleSubscription && !options.ByOperator {
		return connectors.Change{}, err
	}
	plan, err := s.planTopic(ctx, a, options.ExpireUnused)
	if err != nil {
		return connectors.Change{}, err
	}
	change := connectors.Change{Description: plan.String(), Created: true}
	if options.DryRun {
		return change, nil
	}
	t, created, err := s.createTopic(ctx, plan)
	if err != nil || !created {
		return connectors.Change{}, err
	}
	if a.role == roleQueue || a.role == roleSubscription { // its offsets are the proof that the bridge created it
		_, err = s.seed(ctx, a.group(s.env.Bridge), t, logStart)
	}
	return change, err
}
