package nats

import (
	"context"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/qbridge/qbridge/connectors"
)

const (
	ackWait = 30 * time.Second

	// A work queue allows one consumer for a subject. The bridge's goes when its
	// Source closes, or this long after a crash, to make way for an application's.
	abandonedAfter = 30 * time.Second
)

// ownConsumer returns the name of the consumer that the bridge makes for an address.
func (s *system) ownConsumer(a *address, application bool) string {
	switch {
	case a.role == roleSubscription:
		return a.subscriber + checksumOf(a.Subject)
	case application:
		return nameFor(s.env.Bridge) + "-receive-" + uniqueNameFor(a.Subject)
	default:
		return nameFor(s.env.Bridge) + "-" + uniqueNameFor(a.Subject)
	}
}

func (s *system) owns(a *address, consumer string) bool {
	return consumer == s.ownConsumer(a, false) || consumer == s.ownConsumer(a, true)
}

func (s *system) consumerConfig(stream *jetstream.StreamInfo, a *address, application bool) jetstream.ConsumerConfig {
	config := jetstream.ConsumerConfig{
		Name:          a.Consumer,
		AckPolicy:     jetstream.AckExplicitPolicy,
		AckWait:       ackWait,
		MaxAckPending: -1, // the window bounds it
	}
	if filter := filterIn(&stream.Config, a); filter != ">" {
		config.FilterSubject = filter
	}
	retention := stream.Config.Retention
	if a.Start == startNew && retention != jetstream.WorkQueuePolicy && !application {
		config.DeliverPolicy = jetstream.DeliverNewPolicy
	}
	if a.Consumer == "" {
		config.Name = s.ownConsumer(a, application)
		switch {
		case retention == jetstream.LimitsPolicy && application:
			config.InactiveThreshold = 24 * time.Hour // so that one command goes on from the last
		case retention == jetstream.WorkQueuePolicy || application:
			config.InactiveThreshold = abandonedAfter
		case !a.Shared:
			config.AckPolicy = jetstream.AckAllPolicy
		}
	}
	if limit := stream.Config.ConsumerLimits.InactiveThreshold; limit > 0 {
		config.InactiveThreshold = min(config.InactiveThreshold, limit)
	}
	config.Durable = config.Name
	return config
}

// findConsumer returns the name of the consumer to read through, and that consumer
// if it exists. Where an application has left one on a work queue, that is it.
func (s *system) findConsumer(ctx context.Context, l *link, stream *jetstream.StreamInfo, a *address, application bool) (string, *jetstream.ConsumerInfo, error) {
	config := &stream.Config
	workQueue := config.Retention == jetstream.WorkQueuePolicy
	if a.Consumer != "" {
		c, err := l.consumer(ctx, config.Name, a.Consumer)
		if err == nil && c == nil && !workQueue && a.Start == "" {
			err = s.checkResumable(ctx, stream, a, application)
		}
		return a.Consumer, c, err
	}
	name := s.ownConsumer(a, application)
	if !workQueue {
		if a.Start == "" && !application {
			return "", nil, connectors.Mark(connectors.ErrUnreadable,
				"stream %s keeps its history, so the address must say where to read from: add consumer, or start: new or start: all",
				config.Name)
		}
		c, err := l.consumer(ctx, config.Name, name)
		return name, c, err
	}
	others, err := l.consumersOf(ctx, stream, a)
	switch {
	case err != nil || len(others) == 0:
		return name, nil, err
	case len(others) > 1:
		return "", nil, connectors.Mark(connectors.ErrBusy,
			"consumers %s and %s each take part of %s from stream %s", others[0].Name, others[1].Name, a.filter(), config.Name)
	}
	c := others[0]
	if filters := filtersOf(c, config); !s.owns(a, c.Name) &&
		(!allWithin(filters, a.filter()) || !anyCovers(filters, a.filter()) && notCovered(config.Subjects, filters) != "") {
		return "", nil, connectors.Mark(connectors.ErrBusy,
			"consumer %s on stream %s takes other subjects than %s, and a work queue allows no second one: delete it, or name it with consumer",
			c.Name, config.Name, a.filter())
	}
	return c.Name, c, nil
}

// checkResumable fails unless the address's consumer has expired, and its position is known.
func (s *system) checkResumable(ctx context.Context, stream *jetstream.StreamInfo, a *address, application bool) error {
	saved, err := s.loadCheckpoint(ctx, a)
	if err != nil || !application && saved.Consumer != nil && saved.StreamCreated.Equal(stream.Created) {
		return err
	}
	return connectors.Mark(connectors.ErrUnreadable,
		"stream %s has no consumer %s: create it, or add start: new or start: all", stream.Config.Name, a.Consumer)
}

// checkUsable refuses a consumer that could not be read without loss.
func checkUsable(c *jetstream.ConsumerInfo, shared bool) error {
	refuse := func(class error, why string) error {
		return connectors.Mark(class, "consumer %s on stream %s %s", c.Name, c.Stream, why)
	}
	switch config := &c.Config; {
	case config.DeliverSubject != "":
		return refuse(connectors.ErrBusy, "is a push consumer, and the bridge reads only through pull consumers")
	case config.AckPolicy != jetstream.AckExplicitPolicy && config.AckPolicy != jetstream.AckAllPolicy:
		return refuse(connectors.ErrUnreadable, "takes no acknowledgments, so a crash would lose messages")
	case config.AckPolicy == jetstream.AckAllPolicy && shared:
		return refuse(connectors.ErrUnreadable, "acknowledges all earlier messages with each, so it cannot be shared")
	case c.Paused:
		return refuse(connectors.ErrUnavailable, "is paused")
	case config.HeadersOnly:
		return refuse(connectors.ErrUnreadable, "delivers headers only")
	case len(config.PriorityGroups) > 0:
		return refuse(connectors.ErrUnreadable, "has priority groups, which the bridge does not join")
	default:
		return nil
	}
}

func hasActiveReader(c *jetstream.ConsumerInfo) bool { return c.NumWaiting > 0 || c.PushBound }

// unsettledBy counts the messages that a consumer has yet to deliver, or to have acknowledged.
func unsettledBy(c *jetstream.ConsumerInfo) int64 {
	return int64(c.NumPending) + int64(c.NumAckPending)
}
