package nats

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/text/sentence"
)

func (s *system) Review(ctx context.Context, at connectors.Address) ([]string, error) {
	a := addressOf(at)
	if a.Core {
		return nil, nil
	}
	l, err := s.link(ctx, readConn)
	if err != nil {
		return nil, err
	}
	var warnings sentence.List
	streams, err := l.streamsOf(ctx, a)
	for _, stream := range streams {
		if difference := differenceFrom(&stream.Config, a); difference != "" {
			warnings = append(warnings, difference)
		}
		if limit := stream.Config.ConsumerLimits.InactiveThreshold; limit > 0 && stream.Config.Retention == jetstream.InterestPolicy {
			warnings.Add("stream %s deletes a consumer that is idle for %s, and its unread messages with it (consumer_limits)", stream.Config.Name, limit)
		}
	}
	orphans, replies, orphansErr := s.orphanedReplies(ctx, l, a)
	warnings.AddIf(len(orphans) > 0, "no instance reads these streams, which hold %d replies in all; delete those whose instances are gone for good: %s",
		replies, strings.Join(orphans, ", "))
	if other := l.localStreamOf(ctx, a); other != "" {
		warnings.Add("stream %s in the domain %q takes in %s too, so each message is stored in both domains: give one of them another subject",
			other, l.conn.ConnectedDomain(), a.filter())
	}
	return warnings, errors.Join(err, orphansErr)
}

// orphanedReplies returns the reply streams of other instances that nobody reads, and how many replies they hold.
// An instance that loses both its host name and its state leaves one behind.
func (s *system) orphanedReplies(ctx context.Context, l *link, a *address) (orphans []string, replies uint64, _ error) {
	prefix, perInstance := strings.CutSuffix(a.Subject, "."+s.env.Instance)
	if a.role != roleReplies || !perInstance {
		return nil, 0, nil
	}
	names, err := l.streamNames(ctx, prefix+".*.*")
	if err != nil {
		return nil, 0, err
	}
	for _, name := range names {
		stream, err := l.stream(ctx, name)
		if err != nil {
			return nil, 0, err
		}
		if stream.State.Consumers == 0 && allWithin(stream.Config.Subjects, prefix+".*.*") && !anyOverlaps(stream.Config.Subjects, a.filter()) {
			orphans, replies = append(orphans, name), replies+stream.State.Msgs
		}
	}
	return orphans, replies, nil
}

// localStreamOf returns a stream of the leaf node itself that takes in an address of another domain, or "".
func (l *link) localStreamOf(ctx context.Context, a *address) string {
	if hasJetStream, _ := l.conn.ConnectedServerJetStream(); !hasJetStream || !l.throughLeaf() {
		return ""
	}
	local, err := jetstream.New(l.conn)
	if err != nil {
		return ""
	}
	name, _ := exchange(ctx, l, jetstream.DefaultAPIPrefix+"STREAM.NAMES", requestTimeout, func(ctx context.Context) (string, error) {
		return local.StreamNameBySubject(ctx, a.filter())
	}) // the login may have no JetStream there
	return name
}

func (s *system) PrepareDeduplication(ctx context.Context, to connectors.Address, dryRun bool) (connectors.Change, error) {
	l, err := s.link(ctx, readConn)
	if err != nil {
		return connectors.Change{}, err
	}
	streams, err := l.streamsOf(ctx, addressOf(to))
	if err != nil && !errors.Is(err, connectors.ErrNoQueue) {
		return connectors.Change{}, err
	}
	domain := s.settings.Domain
	switch {
	case len(streams) > 0:
		if domain, err = l.domainOf(ctx, streams[0].Config.Name); err != nil {
			return connectors.Change{}, err
		}
	case addressOf(to).mayBePlain():
		return connectors.Change{}, noStream(to.String())
	case domain == "":
		domain = l.conn.ConnectedDomain()
	}
	a := s.receiptsAddress(domain)
	created, err := s.ensureReceipts(ctx, l, a, dryRun)
	if created && dryRun {
		err = l.checkStreamLimit(ctx, a)
	}
	switch {
	case err != nil:
		return connectors.Change{}, fmt.Errorf("without receipts, a message that was consumed before it was settled is stored again "+
			"if NATS restarts or the stream's duplicate window passes: %w", err)
	case created:
		return connectors.Change{Description: "stream " + a.Stream + " for the receipts of exactly-once pipes"}, nil
	default:
		return connectors.Change{}, nil
	}
}

// checkStreamLimit fails if the account is known to allow no further stream.
func (l *link) checkStreamLimit(ctx context.Context, a *address) error {
	account, _ := l.account(ctx) // the login need not have the right
	if account == nil {
		return nil
	}
	tier := tierOf(account, streamConfig(l, a, connectors.ProvisionOptions{}).Replicas)
	if limit := tier.Limits.MaxStreams; limit > 0 && tier.Streams >= limit {
		return connectors.Mark(connectors.ErrNoQueue, "stream %s is missing, and the account allows only %d streams", a.Stream, limit)
	}
	return nil
}
