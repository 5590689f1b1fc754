package nats

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/qbridge/qbridge/connectors"
)

// metadataOwn marks the streams that are the bridge's own, for Discover to pass over.
const metadataOwn = "qbridge.own"

func (s *system) Provision(ctx context.Context, at connectors.Address, options connectors.ProvisionOptions) (connectors.Change, error) {
	a := addressOf(at)
	if a.Core || a.role == roleTopic || a.role == roleCaller {
		return connectors.Change{}, nil
	}
	l, err := s.link(ctx, laneRead)
	if err != nil {
		return connectors.Change{}, err
	}
	var made []string
	stream, err := s.streamToProvision(ctx, l, a)
	if errors.Is(err, connectors.ErrNoQueue) && a.role != roleSubscription {
		if stream, err = s.createStream(ctx, l, a, options); err == nil {
			made = append(made, fmt.Sprintf("work-queue stream %s for %s", stream.Config.Name, a.filter()))
		}
	}
	if err != nil || stream == nil {
		return connectors.Change{}, err
	}
	if a.role == roleQueue && !options.DryRun {
		if err := l.describe(ctx, &stream.Config, options.Metadata); err != nil {
			s.env.Log.Warn("the stream's metadata is out of date", "stream", stream.Config.Name, "error", err)
		}
	}
	if a.role == roleQueue && a.use == connectors.UseHome && !options.DryRun {
		if err := l.restoreLimits(ctx, stream, a); err != nil {
			s.env.Log.Warn("a consumer's limits are still switched off", "stream", stream.Config.Name, "error", err)
		}
	}
	consumer, err := s.provisionConsumer(ctx, l, stream, a, options.DryRun, len(made) > 0)
	if consumer != "" {
		made = append(made, fmt.Sprintf("consumer %s on stream %s", consumer, stream.Config.Name))
	}
	return connectors.Change{Description: strings.Join(made, ", and ")}, err
}

// streamToProvision returns nil, and no error, where nothing can be missing.
func (s *system) streamToProvision(ctx context.Context, l *link, a *address) (*jetstream.StreamInfo, error) {
	if a.role == roleSubscription {
		stream, _, err := l.topicStream(ctx, a)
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

func (s *system) createStream(ctx context.Context, l *link, a *address, options connectors.ProvisionOptions) (*jetstream.StreamInfo, error) {
	config := streamConfig(l, a, options)
	for !options.DryRun {
		switch info, err := l.createStream(ctx, config); {
		case err == nil:
			return info, nil
		case hasCode(err, codeNoPeers, codeNotClustered) && a.Replicas == 0 && config.Replicas > 1:
			s.env.Log.Warn("too few servers for three replicas: the stream gets one", "stream", config.Name)
			config.Replicas = 1
		case !hasCode(err, jetstream.JSErrCodeStreamNameInUse):
			if _, refused := errors.AsType[*jetstream.APIError](err); refused {
				return nil, connectors.Mark(connectors.ErrNoQueue, "cannot create stream %s for %s: %w", config.Name, a.filter(), err)
			}
			return nil, err
		default:
			// Another instance was first, or another subject has the name.
			stream, err := l.streamOf(ctx, a)
			if unique := uniqueNameFor(a.Subject); errors.Is(err, connectors.ErrNoQueue) && a.Stream == "" && config.Name != unique {
				config.Name = unique
				continue
			}
			return stream, err
		}
	}
	return &jetstream.StreamInfo{Config: config}, nil
}

func streamConfig(l *link, a *address, options connectors.ProvisionOptions) jetstream.StreamConfig {
	config := jetstream.StreamConfig{
		Name:               a.Stream,
		Subjects:           []string{a.filter()},
		Retention:          jetstream.WorkQueuePolicy,
		Discard:            jetstream.DiscardNew,
		MaxBytes:           int64(a.MaxBytes),
		Replicas:           a.Replicas,
		AllowAtomicPublish: l.atLeast(12),
		AllowBatchPublish:  l.atLeast(14),
		Metadata:           map[string]string{},
	}
	maps.Copy(config.Metadata, options.Metadata)
	if config.Name == "" {
		config.Name = nameFor(a.Subject)
	}
	if config.Replicas == 0 && l.conn.ConnectedClusterName() != "" {
		config.Replicas = 3
	}
	if options.Memory {
		config.Storage = jetstream.MemoryStorage
	}
	if a.role != roleQueue {
		config.Metadata[metadataOwn] = "true"
	}
	return config
}

// provisionConsumer creates the consumer that must exist before the first message
// does, and returns its name if it was missing.
func (s *system) provisionConsumer(ctx context.Context, l *link, stream *jetstream.StreamInfo, a *address, dryRun, newStream bool) (string, error) {
	workQueue := stream.Config.Retention == jetstream.WorkQueuePolicy
	marksStart := !workQueue && a.Start != "" && a.use == connectors.UseStandIn
	if !marksStart && (a.Consumer == "" || !newStream) {
		return "", nil
	}
	config := s.consumerConfig(stream, a, false)
	if !newStream {
		if existing, err := l.consumer(ctx, stream.Config.Name, config.Name); existing != nil || err != nil {
			return "", err
		}
	}
	if dryRun {
		return config.Name, nil
	}
	config, err := s.resumingConfig(ctx, stream, a, false)
	if err == nil {
		_, err = l.createConsumer(ctx, stream.Config.Name, config)
	}
	if err != nil {
		return "", err
	}
	return config.Name, nil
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
