package kafka

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/wait"
)

// Provision changes no topic that exists. A running bridge leaves a missing one under "topics" to its publishers.
func (s *system) Provision(ctx context.Context, at connectors.Address, options connectors.ProvisionOptions) (connectors.Change, error) {
	a := addressOf(at)
	t, err := s.topic(ctx, a.Topic, 0)
	byPipe := !options.ByOperator && !options.DryRun && !a.isHome()
	if byPipe && a.Start == startNew && errors.Is(err, connectors.ErrNoQueue) {
		s.saveMemo(ctx, a, memo{Awaited: true})
	}
	switch {
	case err == nil && a.role == roleSubscription:
		return s.provisionSubscription(ctx, a, t, options.DryRun)
	case !errors.Is(err, connectors.ErrNoQueue), a.role == roleSubscription && !options.ByOperator:
		return connectors.Change{}, err
	}
	plan, err := s.planTopic(ctx, a, options.ExpireUnused)
	if err != nil {
		return connectors.Change{}, err
	}
	change := connectors.Change{Description: plan.String(), Created: true}
	if options.DryRun {
		err = s.tryPlan(ctx, plan)
	} else {
		t, change.Created, err = s.createTopic(ctx, plan)
	}
	switch {
	case errors.Is(err, errMayNotCreate):
		return connectors.Change{Description: plan.String(), Script: plan.script(s.settings.Brokers)}, err
	case err != nil || !change.Created:
		return connectors.Change{}, err
	case options.DryRun || a.role != roleQueue && a.role != roleSubscription:
		return change, nil
	default:
		return change, s.seedNewTopic(ctx, a, t)
	}
}

// provisionSubscription keeps events from now on, even if the pipe cannot open yet.
func (s *system) provisionSubscription(ctx context.Context, a *address, t *topic, dryRun bool) (connectors.Change, error) {
	if placed, err := s.placeReader(ctx, a, t, dryRun); err != nil || !placed {
		return connectors.Change{}, err
	}
	return connectors.Change{Description: fmt.Sprintf("consumer group %s on topic %s", a.subscription, a.Topic)}, nil
}

// placeReader commits the offsets that the address's start stands for, and reports whether it had none.
func (s *system) placeReader(ctx context.Context, a *address, t *topic, dryRun bool) (bool, error) {
	if positions, err := s.positions(ctx, a.group(s.env.Bridge), t, t.all()...); err != nil || len(positions) > 0 {
		return false, err
	}
	if copied, err := s.copyKeys(ctx, a); err != nil || len(copied) > 0 {
		return false, err // it has been read before, and must not begin anew at the end
	}
	switch {
	case dryRun:
		return true, nil
	case a.Start == startAll:
		return s.seed(ctx, a, t, logStart)
	default:
		return s.seed(ctx, a, t, stableEnd)
	}
}

// seedNewTopic leaves the offsets which show later that all of the topic is to be read. The
// group's coordinator may not know of the topic yet, or may itself be starting.
func (s *system) seedNewTopic(ctx context.Context, a *address, t *topic) error {
	for failures := 0; ; failures++ {
		_, err := s.seed(ctx, a, t, logStart)
		if a.isHome() && isAny(err, connectors.ErrBusy, connectors.ErrDenied) {
			return nil // sending does not need them, and move and check say that they are missing
		}
		if !isAny(err, connectors.ErrNoQueue, connectors.ErrUnavailable) || !wait.Sleep(ctx, backOff(failures)) {
			return err
		}
	}
}

// script returns the command with which an administrator creates the topic.
func (p *topicPlan) script(brokers []string) string {
	servers := "'" + strings.ReplaceAll(strings.Join(brokers, ","), "'", `'\''`) + "'"
	line := fmt.Sprintf("kafka-topics.sh --bootstrap-server %s --create --topic %s --partitions %d --replication-factor %d", servers, p.name, p.partitions, p.replicas)
	for _, name := range slices.Sorted(maps.Keys(p.config)) {
		line += fmt.Sprintf(" --config %s=%s", name, p.config[name])
	}
	return line + "\n"
}
