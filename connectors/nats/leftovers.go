package nats

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/text"
)

// closedPrefix turns a stream's subjects into ones that nobody publishes to.
const closedPrefix = "_QBRIDGE.$CLOSED."

func isReceipts(config *jetstream.StreamConfig) bool {
	return allWithin(config.Subjects, receiptsPrefix+">")
}

// holdsMessages is false of the streams that hold only the bridge's records.
func holdsMessages(config *jetstream.StreamConfig) bool {
	return !isReceipts(config) && config.Name != purgesStream
}

// isOwnStream is false of another bridge's streams, and of a stream of the user's that takes in dead_letter.
func (s *system) isOwnStream(config *jetstream.StreamConfig) bool {
	if !holdsMessages(config) {
		return config.Name == s.receiptsAddress("").Stream || config.Name == purgesStream
	}
	return len(config.Subjects) > 0 && !slices.ContainsFunc(config.Subjects, func(subject string) bool {
		subject = strings.TrimPrefix(subject, closedPrefix)
		if s.settings.Domain != "" {
			subject = strings.Replace(subject, "."+s.settings.Domain+".", ".", 1)
		}
		return !connectors.IsBridgeQueueName(s.env.Bridge, subject)
	})
}

func (s *system) isOwnConsumer(c *jetstream.ConsumerInfo, stream *jetstream.StreamConfig) bool {
	return strings.HasPrefix(c.Name, nameFor(s.env.Bridge+".topic.")) ||
		strings.HasPrefix(c.Name, nameFor(s.env.Bridge)+"-") && isBridgeConsumer(c, stream, s.env.Bridge)
}

func (s *system) RemoveLeftovers(ctx context.Context, dryRun bool) (removed []string, err error) {
	l, err := s.link(ctx, readConn)
	if err != nil {
		return nil, err
	}
	names, err := l.streamNames(ctx, "")
	failures := []error{err}
	note := func(what string, err error) {
		if err == nil {
			removed = append(removed, what)
		} else if !errors.Is(err, connectors.ErrNoQueue) {
			failures = append(failures, fmt.Errorf("%s: %w", what, err))
		}
	}
	if i := slices.Index(names, purgesStream); i >= 0 { // it goes last, since all bridges share it
		names = append(slices.Delete(names, i, i+1), purgesStream)
	}
	otherBridge := false
	for _, name := range names {
		stream, err := l.stream(ctx, name)
		var consumers []*jetstream.ConsumerInfo
		if err == nil {
			consumers, err = l.consumers(ctx, name)
		}
		switch {
		case name == purgesStream && otherBridge:
		case err != nil, dryRun && s.isOwnStream(&stream.Config):
			note("stream "+name, err)
		case s.isOwnStream(&stream.Config):
			note("stream "+name, l.deleteStreamIfIdle(ctx, stream, consumers))
		default:
			otherBridge = otherBridge || stream.Config.Metadata[metadataOwn] != ""
			for _, c := range slices.DeleteFunc(consumers, func(c *jetstream.ConsumerInfo) bool { return !s.isOwnConsumer(c, &stream.Config) }) {
				if !dryRun {
					err = l.deleteConsumerIfIdle(ctx, c)
				}
				note(fmt.Sprintf("consumer %s of stream %s", c.Name, name), err)
			}
		}
	}
	return removed, errors.Join(failures...)
}

var errStillRead = connectors.Mark(connectors.ErrBusy, "it still has a reader")

func (l *link) deleteConsumerIfIdle(ctx context.Context, c *jetstream.ConsumerInfo) error {
	switch left := unsettledBy(c); {
	case hasActiveReader(c):
		return errStillRead
	case left > 0:
		return fmt.Errorf("it has %s left", text.Count(left, "message"))
	default:
		return l.deleteConsumer(ctx, c.Stream, c.Name)
	}
}

// deleteStreamIfIdle first takes the stream off its subjects, so that a late message is either
// counted, or gets no acknowledgment.
func (l *link) deleteStreamIfIdle(ctx context.Context, stream *jetstream.StreamInfo, consumers []*jetstream.ConsumerInfo) error {
	if slices.ContainsFunc(consumers, hasActiveReader) {
		return errStillRead
	}
	name := stream.Config.Name
	if holdsMessages(&stream.Config) {
		var open, closed []string
		for _, subject := range stream.Config.Subjects {
			subject = strings.TrimPrefix(subject, closedPrefix)
			open, closed = append(open, subject), append(closed, closedPrefix+subject)
		}
		_, err := l.update(ctx, name, streamUpdate{Subjects: closed})
		if err == nil {
			stream, err = l.stream(ctx, name)
		}
		if err == nil && stream.State.Msgs > 0 {
			err = fmt.Errorf("it holds %s", text.Count(stream.State.Msgs, "message"))
		}
		if err != nil {
			_, reopening := l.update(ctx, name, streamUpdate{Subjects: open})
			return errors.Join(err, reopening)
		}
	}
	return l.do(ctx, "STREAM.DELETE."+name, func(ctx context.Context) error { return l.js.DeleteStream(ctx, name) })
}

func (s *system) Unsubscribe(ctx context.Context, subscription connectors.Address) error {
	a := addressOf(subscription)
	l, err := s.link(ctx, readConn)
	if err != nil {
		return err
	}
	stream, _, err := l.topicStream(ctx, a)
	if stream == nil {
		return err
	}
	return l.deleteConsumer(ctx, stream.Config.Name, s.ownConsumer(a, false))
}
