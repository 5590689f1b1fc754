package kafka

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/text"
)

func (s *system) isOwnTopic(name string) bool {
	return connectors.IsBridgeQueueName(s.env.Bridge, name) || s.holdsNoMessages(name)
}

// holdsNoMessages is true of the ledger, and of a topic that a killed request command has left.
func (s *system) holdsNoMessages(name string) bool {
	return name == s.ledgerAddress().Topic || strings.HasPrefix(name, s.env.Bridge+temporaryInfix)
}

// leftIn counts what is still to be dealt with in one of the bridge's own topics.
func (s *system) leftIn(ctx context.Context, name string) (int64, error) {
	if s.holdsNoMessages(name) {
		return 0, nil
	}
	return s.unread(ctx, name, ownGroup(s.env.Bridge, name))
}

func (s *system) RemoveLeftovers(ctx context.Context, dryRun bool) (removed []string, _ error) {
	admin, err := s.admin()
	if err != nil {
		return nil, err
	}
	names, err := s.topicNames(ctx)
	if err != nil {
		return nil, err
	}
	var failures []error
	remove := func(what string, remove func() error) {
		var err error
		if !dryRun {
			err = remove()
		}
		if err == nil {
			removed = append(removed, what)
		} else if !errors.Is(err, connectors.ErrNoQueue) {
			failures = append(failures, fmt.Errorf("%s: %w", what, err))
		}
	}
	for _, name := range names {
		if s.isOwnTopic(name) {
			remove("topic "+name, func() error { return s.deleteIfDone(ctx, name) })
		}
	}
	if failures != nil { // the offsets say what is left in those topics
		return removed, errors.Join(failures...)
	}
	groups, err := admin.ListGroups(ctx)
	if err != nil {
		return removed, s.explainListing(err, "consumer groups")
	}
	for _, group := range groups.Groups() {
		if s.isOwnGroup(group) {
			remove("consumer group "+group, func() error { return s.deleteGroup(ctx, admin, group) })
		}
	}
	return removed, errors.Join(failures...)
}

func (s *system) deleteIfDone(ctx context.Context, name string) error {
	switch left, err := s.leftIn(ctx, name); {
	case err != nil:
		return err
	case left > 0:
		return fmt.Errorf("it holds %s", text.Count(left, "record"))
	}
	return s.deleteTopic(ctx, name)
}

func (s *system) deleteTopic(ctx context.Context, name string) error {
	admin, err := s.admin()
	if err == nil {
		_, err = admin.DeleteTopic(ctx, name)
	}
	return s.explain(causeOf(err), subject{verb: "delete", topic: name})
}

func (s *system) deleteGroup(ctx context.Context, admin *kadm.Client, group string) error {
	switch _, err := admin.DeleteGroup(ctx, group); {
	case err == nil, errors.Is(err, kerr.GroupIDNotFound):
		return nil
	case errors.Is(err, kerr.NonEmptyGroup):
		return connectors.Mark(connectors.ErrBusy, "it still has members")
	case errors.Is(err, kerr.GroupAuthorizationFailed):
		return connectors.Mark(connectors.ErrDenied, "the login may not delete it")
	default:
		return s.explainConnection(causeOf(err))
	}
}

func (s *system) Unsubscribe(ctx context.Context, subscription connectors.Address) error {
	admin, err := s.admin()
	if err != nil {
		return err
	}
	a := addressOf(subscription)
	if err := s.deleteGroup(ctx, admin, a.subscription); err != nil {
		return err
	}
	return s.deleteCopies(ctx, a)
}
