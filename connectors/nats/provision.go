package nats

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/qbridge/qbridge/connectors"
)

func (s *system) Provision(ctx context.Context, at connectors.Address, options connectors.ProvisionOptions) (connectors.Change, error) {
	a := addressOf(at)
	if a.Core || a.role == roleTopic || a.role == roleCaller {
		return connectors.Change{}, nil
	}
	l, err := s.link(ctx, readConn)
	if err != nil {
		return connectors.Change{}, err
	}
	var made []string
	stream, err := s.streamToProvision(ctx, l, a, options.ByOperator)
	missing := errors.Is(err, connectors.ErrNoQueue) && (a.role != roleSubscription || options.ByOperator)
	if missing {
		stream, err = l.adoptFormer(ctx, a, options.DryRun)
		if stream != nil {
			made = append(made, fmt.Sprintf("subject %s on stream %s", a.filter(), stream.Config.Name))
		}
	}
	create := missing && stream == nil && err == nil
	if create {
		stream, err = s.createStream(ctx, l, a, options)
		if err == nil {
			made = append(made, describeCreated(&stream.Config, a))
		} else if askedByPipe(a, options) { // all is new in a stream that someone else creates later
			(&checkpointer{system: s, from: a}).ensure(ctx)
		}
	}
	if errors.Is(err, errNoJetStream) && a.role == roleSubscription {
		err = nil
	}
	if err != nil || stream == nil {
		return connectors.Change{}, err
	}
	if !create {
		made = append(made, s.maintain(ctx, l, stream, a, options)...)
	}
	if !options.DryRun {
		l.restoreLimits(ctx, stream, a)
	}
	consumer, skips, err := s.provisionConsumer(ctx, l, stream, a, options.DryRun, create)
	if err == nil && askedByPipe(a, options) {
		s.noteProvisionedReader(ctx, stream, a)
	}
	if consumer != "" {
		made = append(made, fmt.Sprintf("consumer %s on stream %s", consumer, stream.Config.Name))
	}
	return connectors.Change{Description: strings.Join(made, ", and "), Created: create || skips}, err
}

// askedByPipe reports whether a pipe is provisioning a stand-in whose address says where to start. A command records no position.
func askedByPipe(a *address, options connectors.ProvisionOptions) bool {
	return !options.ByOperator && !options.DryRun && a.role == roleQueue && a.use == connectors.UseStandIn && a.Start != ""
}

// maintain brings an existing stream up to date where it may, and returns what it changed.
func (s *system) maintain(ctx context.Context, l *link, stream *jetstream.StreamInfo, a *address, options connectors.ProvisionOptions) []string {
	change, err := l.bringUpToDate(ctx, stream, a, options)
	switch difference := differenceFrom(&stream.Config, a); {
	case err != nil:
		s.env.Log.Warn("the stream's settings are out of date", "stream", stream.Config.Name, "error", err)
	case change != "":
		return []string{change}
	case difference != "":
		s.env.Log.Warn(difference)
	}
	return nil
}

// streamToProvision returns nil, and no error, if there is nothing to create. Only an operator creates a topic's
// stream, because it would answer requests on the subject, and block a stream that an application creates later.
func (s *system) streamToProvision(ctx context.Context, l *link, a *address, byOperator bool) (*jetstream.StreamInfo, error) {
	if a.role == roleSubscription {
		stream, stored, err := l.topicStream(ctx, a)
		if err == nil && !stored && byOperator && !strings.HasPrefix(a.Subject, "*") { // that would take in the server's own subjects
			err = noStream(a.filter())
		}
		return stream, err
	}
	switch streams, err := l.streamsOf(ctx, a); {
	case err != nil || len(streams) > 1:
		return nil, err
	case len(streams) == 0:
		return nil, noStream(a.filter())
	default:
		return streams[0], nil
	}
}

// provisionConsumer creates the consumer that must exist before the first message
// does, and returns its name if it was missing. Skips says that it replaces one whose backlog it will not deliver.
func (s *system) provisionConsumer(ctx context.Context, l *link, stream *jetstream.StreamInfo, a *address, dryRun, newStream bool) (name string, skips bool, _ error) {
	workQueue := stream.Config.Retention == jetstream.WorkQueuePolicy
	marksStart := !workQueue && a.Start != "" && a.use == connectors.UseStandIn
	if !marksStart && (a.Consumer == "" || !newStream) {
		return "", false, nil
	}
	config := s.consumerConfig(stream, a, false)
	if !newStream {
		if existing, err := l.consumer(ctx, stream.Config.Name, config.Name); existing != nil || err != nil {
			return "", false, err
		}
	}
	if dryRun {
		return config.Name, false, nil
	}
	config, err := s.resumingConfig(ctx, stream, a, false)
	if err == nil {
		_, err = l.createConsumer(ctx, stream.Config.Name, config)
	}
	if err != nil {
		return "", false, err
	}
	saved, err := s.loadCheckpoint(ctx, a)
	skips = saved.StreamCreated.Equal(stream.Created) && config.DeliverPolicy == jetstream.DeliverNewPolicy
	if skips {
		s.env.Log.Warn("the bridge's consumer was deleted, so what it had not read does not cross", "stream", stream.Config.Name, "consumer", config.Name)
	}
	return config.Name, skips, err
}

// topicStream returns the stream that a topic can be read from without taking from
// anyone or missing an event, or nil. Stored says whether any stream takes it in.
func (l *link) topicStream(ctx context.Context, a *address) (_ *jetstream.StreamInfo, stored bool, err error) {
	if a.Core {
		return nil, false, nil
	}
	streams, err := l.streamsOf(ctx, a)
	if len(streams) == 1 && streams[0].Config.Retention != jetstream.WorkQueuePolicy &&
		(a.Stream != "" || anyCovers(streams[0].Config.Subjects, a.Subject)) {
		return streams[0], true, nil
	}
	return nil, len(streams) > 0, err
}
