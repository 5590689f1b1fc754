package kafka

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/text/sentence"
	"github.com/qbridge/qbridge/message"
)

// topicNames lists the topics that the login may describe, sorted, without Kafka's own.
func (s *system) topicNames(ctx context.Context) (names []string, _ error) {
	response, err := kmsg.NewPtrMetadataRequest().RequestWith(ctx, s)
	if err != nil {
		return nil, s.explainListing(err, "topics")
	}
	for _, t := range response.Topics {
		if t.Topic != nil && !t.IsInternal && t.ErrorCode != kerr.UnknownTopicOrPartition.Code {
			names = append(names, *t.Topic)
		}
	}
	slices.Sort(names)
	return names, nil
}

func (s *system) Discover(ctx context.Context, dump io.Reader) (found []connectors.Discovered, _ error) {
	if dump != nil {
		return nil, connectors.Mark(errors.ErrUnsupported, "Kafka has no export to read: leave out --file, and the cluster is asked")
	}
	names, err := s.topicNames(ctx)
	if err != nil {
		return nil, err
	}
	all, err := s.applications(ctx)
	if errors.Is(err, connectors.ErrDenied) || len(all.hidden) > 0 {
		found = append(found, connectors.Discovered{Skipped: "the consumer groups that the login may not describe"})
	} else if err != nil {
		return nil, err
	}
	for _, name := range names {
		d := connectors.Discovered{Name: name, Skipped: s.whyNoQueue(name)}
		if d.Skipped == "" {
			d, err = s.discoverTopic(ctx, name, all.reading(name))
			if errors.Is(err, connectors.ErrNoQueue) {
				continue
			} else if err != nil {
				return nil, err
			}
		}
		found = append(found, d)
	}
	return found, nil
}

// whyNoQueue goes by the names that Kafka's tools give their own topics.
func (s *system) whyNoQueue(name string) string {
	switch {
	case s.isOwnTopic(name):
		return "the bridge's own"
	case strings.HasPrefix(name, "__"), name == "_schemas", strings.HasPrefix(name, "_confluent"), strings.HasSuffix(name, ".internal"),
		slices.Contains([]string{"connect-configs", "connect-offsets", "connect-status"}, name):
		return "kept by Kafka or its tools"
	default:
		return ""
	}
}

func (s *system) discoverTopic(ctx context.Context, name string, readers []application) (connectors.Discovered, error) {
	d := connectors.Discovered{Name: name}
	t, err := s.topic(ctx, name, 0)
	if err != nil {
		return d, err
	}
	config, err := s.config(ctx, name)
	if err != nil && !errors.Is(err, connectors.ErrDenied) {
		return d, err
	}
	b := &behaviour{topic: name, partitions: len(t.partitions), compacted: config.has("compact")}
	if len(readers) == 1 && !readers[0].shared {
		b.group = readers[0].group
		d.Address = message.Fields{{Name: "topic", Value: message.String(name)}, {Name: "group", Value: message.String(b.group)}}
	}
	var notes sentence.List
	groups := strings.Join(groupsOf(readers), ", ")
	notes.AddIf(len(readers) == 0, "no consumer group is seen to read it: before a move, give its address their group, or start")
	notes.AddIf(len(readers) == 1 && readers[0].shared, "the share group %s reads it, and the bridge cannot go on from there: let it finish before a move", groups)
	notes.AddIf(len(readers) > 1, "several groups read it (%s), and a queue serves one: give its address that group, or list it under topics", groups)
	notes.AddIf(b.compacted, "it is compacted, and no other kind of system keeps the latest record of each key")
	notes.AddIf(b.partitions > 1, "it has %d partitions, and order holds only within each", b.partitions)
	d.Notes, d.Behaviour = notes, b
	switch lower := strings.ToLower(name); {
	case strings.HasSuffix(name, "-changelog"), strings.HasSuffix(name, "-repartition"):
		d.NotConsumed = "its name is that of a Kafka Streams application's inner topic"
	case len(readers) == 0 && slices.ContainsFunc([]string{"-dlt", ".dlt", "-dlq", ".dlq"}, func(end string) bool { return strings.HasSuffix(lower, end) }):
		d.NotConsumed = "no group reads it, and its name is that of a topic for dead letters"
	}
	return d, nil
}
