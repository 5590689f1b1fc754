package nats

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/routing"
	"github.com/qbridge/qbridge/message"
)

// Discover lists a queue for each durable consumer's subject, and for each of a
// stream's subjects that no consumer reads.
func (s *system) Discover(ctx context.Context, dump io.Reader) (found []connectors.Discovered, err error) {
	if dump != nil {
		return nil, connectors.Mark(errors.ErrUnsupported, "NATS has no export to read: its streams are listed by the server")
	}
	l, err := s.link(ctx, readConn)
	if err != nil {
		return nil, err
	}
	names, err := l.streamNames(ctx, "")
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		stream, err := l.stream(ctx, name)
		if errors.Is(err, connectors.ErrNoQueue) {
			continue
		}
		if err == nil && s.reasonToSkip(&stream.Config) != "" {
			found = append(found, connectors.Discovered{Name: name, Skipped: s.reasonToSkip(&stream.Config)})
			continue
		}
		var consumers []*jetstream.ConsumerInfo
		if err == nil && stream.State.Consumers > 0 {
			consumers, err = l.consumers(ctx, name)
		}
		if err != nil {
			return nil, err
		}
		consumers = slices.DeleteFunc(consumers, func(c *jetstream.ConsumerInfo) bool {
			return c.Config.Durable == "" || isBridgeConsumer(c, &stream.Config, s.env.Bridge)
		})
		found = append(found, queuesIn(&stream.Config, consumers)...)
	}
	return found, nil
}

// reasonToSkip is "" for a stream that applications publish to.
func (s *system) reasonToSkip(config *jetstream.StreamConfig) string {
	isOwn := func(subject string) bool {
		return strings.HasPrefix(subject, s.env.Bridge+".") || subject == s.settings.DeadLetter
	}
	switch {
	case config.Metadata[metadataOwn] != "" || slices.ContainsFunc(config.Subjects, isOwn):
		return "the bridge's own"
	case config.Metadata[metadataExchange] != "":
		return "an exchange"
	case len(config.Subjects) == 0:
		return "a stream that only copies others"
	case slices.ContainsFunc(config.Subjects, func(subject string) bool { return strings.HasPrefix(subject, "$") }):
		return "a bucket, or one of the server's streams"
	default:
		return ""
	}
}

func isBridgeConsumer(c *jetstream.ConsumerInfo, stream *jetstream.StreamConfig, bridge string) bool {
	return strings.HasPrefix(c.Name, nameFor(bridge)) && strings.HasSuffix(c.Name, checksumOf(filtersOf(c, stream)[0]))
}

func queuesIn(config *jetstream.StreamConfig, consumers []*jetstream.ConsumerInfo) (queues []connectors.Discovered) {
	var subjects []string
	readers := map[string][]*jetstream.ConsumerInfo{}
	for _, c := range consumers {
		for _, subject := range filtersOf(c, config) {
			readers[subject] = append(readers[subject], c)
			if len(readers[subject]) == 1 {
				subjects = append(subjects, subject)
			}
		}
	}
	for _, subject := range config.Subjects {
		if !anyOverlaps(subjects, subject) {
			subjects = append(subjects, subject)
		}
	}
	for _, subject := range subjects {
		if checkSubject(subject) == nil {
			queues = append(queues, describe(config, subject, readers[subject]))
		}
	}
	return queues
}

func describe(config *jetstream.StreamConfig, subject string, readers []*jetstream.ConsumerInfo) connectors.Discovered {
	q := connectors.Discovered{Name: subject, Notes: limitsOf(config)}
	note := func(format string, args ...any) { q.Notes = append(q.Notes, fmt.Sprintf(format, args...)) }
	history := config.Retention != jetstream.WorkQueuePolicy
	if routing.HasWildcard(subject) {
		q.Name = strings.NewReplacer("*", "any", ">", "all").Replace(strings.TrimSuffix(subject, ".>"))
		note("the subject has a wildcard: a rule must set %s on messages sent to it", fieldSubject)
	}
	if history || q.Name != subject {
		q.Address.Add("subject", message.String(subject))
		q.Address.Add("stream", message.String(config.Name))
	}
	if history {
		note("stream %s keeps its history, which does not move", config.Name)
	}
	if len(readers) == 0 {
		if history {
			note("it has no durable consumer: add start: new or start: all before moving it")
		}
		return q
	}
	c := readers[0]
	switch {
	case c.Config.DeliverSubject != "":
		note("consumer %s is a push consumer, which the bridge cannot drain", c.Name)
	case len(filtersOf(c, config)) > 1:
		note("consumer %s reads other subjects too, so the bridge cannot drain this one through it", c.Name)
	case history:
		q.Address.Add("consumer", message.String(c.Name))
	}
	if c.Config.MaxDeliver > 0 {
		note("consumer %s gives up after %d deliveries", c.Name, c.Config.MaxDeliver)
	}
	for _, other := range readers[1:] {
		note("consumer %s reads it too: consider a topic", other.Name)
	}
	return q
}

func limitsOf(config *jetstream.StreamConfig) (notes []string) {
	if config.MaxAge > 0 {
		notes = append(notes, fmt.Sprintf("messages expire after %s", config.MaxAge))
	}
	for _, limit := range []struct {
		n    int64
		text string
	}{
		{config.MaxMsgs, "the stream holds at most %d messages"},
		{config.MaxBytes, "the stream holds at most %d bytes"},
		{config.MaxMsgsPerSubject, "a subject holds at most %d messages"},
		{int64(config.MaxMsgSize), "a message has at most %d bytes"},
	} {
		if limit.n > 0 {
			notes = append(notes, fmt.Sprintf(limit.text, limit.n))
		}
	}
	if config.RePublish != nil {
		notes = append(notes, "the stream republishes to "+config.RePublish.Destination)
	}
	if len(config.Sources) > 0 {
		notes = append(notes, "the stream also copies from stream "+config.Sources[0].Name)
	}
	return notes
}
