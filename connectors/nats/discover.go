package nats

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/routing"
	"github.com/qbridge/qbridge/internal/text/sentence"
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
		} else if err != nil {
			return nil, err
		}
		if reason := s.reasonToSkip(&stream.Config); reason != "" {
			found = append(found, connectors.Discovered{Name: name, Skipped: reason})
			continue
		}
		consumers, err := l.consumersIn(ctx, stream)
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
	q, notes := connectors.Discovered{Name: subject}, limitsOf(config)
	history := config.Retention != jetstream.WorkQueuePolicy
	if routing.HasWildcard(subject) {
		q.Name = wildcardsAsWords.Replace(strings.TrimSuffix(subject, ".>"))
		notes.Add("the subject has a wildcard: a rule must set %s on messages sent to it", fieldSubject)
	}
	if history || q.Name != subject {
		q.Address.Add("subject", message.String(subject))
		q.Address.Add("stream", message.String(config.Name))
	}
	notes.AddIf(history, "stream %s keeps its history, which does not move", config.Name)
	notes.AddIf(history && len(readers) == 0, "it has no durable consumer: add start: new or start: all before moving it")
	if len(readers) > 0 {
		c := readers[0]
		switch {
		case c.Config.DeliverSubject != "":
			notes.Add("consumer %s is a push consumer, which the bridge cannot drain", c.Name)
		case len(filtersOf(c, config)) > 1:
			notes.Add("consumer %s reads other subjects too, so the bridge cannot drain this one through it", c.Name)
		case history:
			q.Address.Add("consumer", message.String(c.Name))
		}
		notes.AddIf(c.Config.MaxDeliver > 0, "consumer %s gives up after %d deliveries", c.Name, c.Config.MaxDeliver)
		for _, other := range readers[1:] {
			notes.Add("consumer %s reads it too: consider a topic", other.Name)
		}
	}
	q.Notes = notes
	return q
}

func limitsOf(config *jetstream.StreamConfig) (notes sentence.List) {
	notes.AddIf(config.MaxAge > 0, "messages expire after %s", config.MaxAge)
	notes.AddIf(config.MaxMsgs > 0, "the stream holds at most %d messages", config.MaxMsgs)
	notes.AddIf(config.MaxBytes > 0, "the stream holds at most %d bytes", config.MaxBytes)
	notes.AddIf(config.MaxMsgsPerSubject > 0, "a subject holds at most %d messages", config.MaxMsgsPerSubject)
	notes.AddIf(config.MaxMsgSize > 0, "a message has at most %d bytes", config.MaxMsgSize)
	if config.RePublish != nil {
		notes.Add("the stream republishes to %s", config.RePublish.Destination)
	}
	if len(config.Sources) > 0 {
		notes.Add("the stream also copies from stream %s", config.Sources[0].Name)
	}
	return notes
}
