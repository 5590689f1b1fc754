package nats

import (
	"context"
	"fmt"
	"strings"
)

// orphanedReplies describes the reply streams of other instances that nobody reads, or returns "".
// An instance that loses both its host name and its state leaves one behind.
func (s *system) orphanedReplies(ctx context.Context, l *link, a *address) (string, error) {
	prefix, perInstance := strings.CutSuffix(a.Subject, "."+s.env.Instance)
	if a.role != roleReplies || !perInstance {
		return "", nil
	}
	all, err := l.streamNames(ctx, prefix+".*.*")
	if err != nil {
		return "", err
	}
	var names []string
	replies := uint64(0)
	for _, name := range all {
		stream, err := l.stream(ctx, name)
		if err != nil {
			return "", err
		}
		if stream.State.Consumers == 0 && allWithin(stream.Config.Subjects, prefix+".*.*") && !anyOverlaps(stream.Config.Subjects, a.filter()) {
			names, replies = append(names, name), replies+stream.State.Msgs
		}
	}
	if len(names) == 0 {
		return "", nil
	}
	return fmt.Sprintf("no instance reads these streams, which hold %d replies in all; delete those whose instances are gone for good: %s",
		replies, strings.Join(names, ", ")), nil
}
