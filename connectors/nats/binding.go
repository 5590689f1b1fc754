package nats

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/routing"
)

// A binding has two parts: a consumer on the exchange's stream, called a feed, and a source on the queue's stream that names that
// consumer. The server could create the consumer itself, but only later, and would reset its position whenever the keys changed.

const (
	metadataFeeds  = metadataPrefix + "feeds"  // on a feed: the subject of its queue
	metadataBridge = metadataPrefix + "bridge" // on a feed: whose configuration asked for it

	// metadataBound marks a queue's stream permanently, since it may hold events under their original
	// subjects. It lacks metadataPrefix because each move replaces the keys with that prefix.
	metadataBound = "qbridge-bound"

	feedPrefix = "$JS.S.qbridge." // where the server's own sources are delivered too

	// A source acknowledges only once a window is full, or after a quiet second. A lone server that crashes
	// forgets the position of a queue whose messages were consumed, and repeats what was not acknowledged.
	// Replicas remember it, and need a window to cover their round trips.
	loneWindow, replicatedWindow = 1, 256
)

func isBound(config *jetstream.StreamConfig) bool {
	return config.Metadata[metadataBound] != "" || slices.ContainsFunc(config.Sources, isFed)
}

func isFed(source *jetstream.StreamSource) bool {
	return source.Consumer != nil && strings.HasPrefix(source.Consumer.DeliverSubject, feedPrefix)
}

// copiesOthers reports whether a stream has a source that is no exchange.
func copiesOthers(config *jetstream.StreamConfig) bool {
	return slices.ContainsFunc(config.Sources, func(source *jetstream.StreamSource) bool { return !isFed(source) })
}

// leavesEvents reports whether a consumer's filter keeps it to the queue's own subject.
func leavesEvents(c *jetstream.ConsumerConfig, a *address) bool {
	return allWithin(explicitFilters(c), a.filter())
}

func describeNarrow(c *jetstream.ConsumerInfo) string {
	return fmt.Sprintf("also gets an exchange's events, under their own subjects, and consumer %s takes only %s: make it anew with no filter",
		c.Name, strings.Join(explicitFilters(&c.Config), ", "))
}

func explicitFilters(c *jetstream.ConsumerConfig) []string {
	if c.FilterSubject != "" {
		return []string{c.FilterSubject}
	}
	return slices.Sorted(slices.Values(c.FilterSubjects))
}

func hasSource(config *jetstream.StreamConfig, feed *jetstream.ConsumerInfo) bool {
	return slices.ContainsFunc(config.Sources, func(source *jetstream.StreamSource) bool {
		return source.Name == feed.Stream && isFed(source) && source.Consumer.Name == feed.Name &&
			source.Consumer.DeliverSubject == feed.Config.DeliverSubject
	})
}

func sourcesBut(config *jetstream.StreamConfig, exchange string) []*jetstream.StreamSource {
	others := append([]*jetstream.StreamSource{}, config.Sources...)
	return slices.DeleteFunc(others, func(source *jetstream.StreamSource) bool { return source.Name == exchange && isFed(source) })
}

// hasCaughtUp reports whether a feed's queue is known to have all that was published before the router was opened.
func (r *router) hasCaughtUp(ctx context.Context, feed *jetstream.ConsumerInfo) bool {
	last := r.stream.State.LastSeq
	if unsettledBy(feed) == 0 || feed.AckFloor.Stream >= last {
		return true
	}
	names, err := r.link.streamNames(ctx, feed.Config.Metadata[metadataFeeds])
	if err != nil || len(names) != 1 || feed.NumPending > 0 && feed.Delivered.Stream < last {
		return false
	}
	type position struct { // which the library leaves out
		Name string
		Seq  uint64
	}
	var queue struct{ Sources []position }
	return r.link.call(ctx, "STREAM.INFO."+names[0], nil, &queue) == nil &&
		slices.ContainsFunc(queue.Sources, func(p position) bool { return p.Name == feed.Stream && p.Seq >= min(feed.Delivered.Stream, last) })
}

// provisionFeed adds the keys that are missing. Only an operator takes any away, and only while that drops no event.
func (r *router) provisionFeed(ctx context.Context, b connectors.Binding, options connectors.ProvisionOptions) (changed bool, _ error) {
	filters, err := r.address.filters(b.Keys)
	if err != nil {
		return false, err
	}
	queue := addressOf(b.Address).Subject
	feed := r.feeds[queue]
	if feed == nil {
		feed = r.newFeed(queue)
	} else {
		present := explicitFilters(&feed.Config)
		if !options.ByOperator || !r.hasCaughtUp(ctx, feed) {
			filters = withoutIncluded(append(filters, present...))
		}
		if slices.Equal(filters, present) {
			return false, nil
		}
	}
	feed.Config.FilterSubject, feed.Config.FilterSubjects = "", filters
	if !options.DryRun {
		feed, err = r.link.createConsumer(ctx, feed.Stream, feed.Config)
	}
	r.feeds[queue] = feed
	return true, err
}

// newFeed names the feed after this very stream. A queue's stream remembers its position by that
// name, and would skip the first events of a stream that was made anew.
func (r *router) newFeed(queue string) *jetstream.ConsumerInfo {
	stream := r.stream.Config.Name
	name := nameFor(queue) + checksumOf(queue+cmp.Or(r.stream.Config.Metadata[metadataNonce], r.stream.Created.String()))
	window := loneWindow
	if r.stream.Config.Replicas > 1 {
		window = replicatedWindow
	}
	return &jetstream.ConsumerInfo{Stream: stream, Name: name, Config: jetstream.ConsumerConfig{
		Name: name, Durable: name, DeliverSubject: feedPrefix + stream + "." + name, DeliverPolicy: jetstream.DeliverNewPolicy,
		AckPolicy: jetstream.AckFlowControlPolicy, FlowControl: true, IdleHeartbeat: time.Second, MaxAckPending: window,
		Metadata: map[string]string{metadataFeeds: queue, metadataBridge: r.system.env.Bridge},
	}}
}

func withoutIncluded(patterns []string) []string {
	all := slices.Compact(slices.Sorted(slices.Values(patterns)))
	return slices.DeleteFunc(slices.Clone(all), func(inner string) bool {
		return slices.ContainsFunc(all, func(outer string) bool { return outer != inner && routing.Includes(outer, inner) })
	})
}

// queueStream returns a bound queue's stream, unless its events could not be told from another queue's there.
func (r *router) queueStream(ctx context.Context, a *address) (*jetstream.StreamInfo, error) {
	stream, err := r.link.streamOf(ctx, a)
	if err == nil && (!holdsOnly(&stream.Config, a) || stream.Config.Mirror != nil) {
		err = connectors.Mark(errors.ErrUnsupported, "stream %s holds more than %s, and a bound queue needs a stream of its own: give it another subject",
			stream.Config.Name, a)
	}
	return stream, err
}

func (r *router) provisionSource(ctx context.Context, b connectors.Binding, dryRun bool) (added bool, _ error) {
	a := addressOf(b.Address)
	feed := r.feeds[a.Subject]
	stream, err := r.queueStream(ctx, a)
	switch {
	case dryRun && errors.Is(err, connectors.ErrNoQueue):
		return true, nil // the same command would create it first
	case err != nil:
		return false, err
	case dryRun:
		return !hasSource(&stream.Config, feed), nil
	}
	config := &stream.Config
	added = !hasSource(config, feed) || config.Metadata[metadataBound] == ""
	if added {
		if err := r.widenConsumers(ctx, stream, a); err != nil {
			return false, err
		}
		change := streamUpdate{Metadata: map[string]string{metadataBound: "true"}}
		maps.Copy(change.Metadata, config.Metadata)
		change.Sources = append(sourcesBut(config, feed.Stream), &jetstream.StreamSource{
			Name: feed.Stream, Consumer: &jetstream.StreamConsumerSource{Name: feed.Name, DeliverSubject: feed.Config.DeliverSubject},
		})
		if _, err := r.link.update(ctx, config.Name, change); err != nil {
			return false, fmt.Errorf("cannot add a source to stream %s: %w", config.Name, err)
		}
	}
	r.system.bound.Store(config.Name, true)
	return added, nil
}

// widenConsumers removes the subject filter from the bridge's consumers, before the stream is first bound and gets other subjects.
func (r *router) widenConsumers(ctx context.Context, stream *jetstream.StreamInfo, a *address) error {
	if isBound(&stream.Config) {
		return nil
	}
	consumers, err := r.link.consumersOf(ctx, stream, a)
	for _, c := range consumers {
		if err == nil && leavesEvents(&c.Config, a) && (c.Name == a.Consumer || r.system.owns(a, c.Name)) {
			c.Config.FilterSubject, c.Config.FilterSubjects = ">", nil // with none at all, 2.15 stops telling it of new messages
			_, err = r.link.createConsumer(ctx, c.Stream, c.Config)
		}
	}
	return err
}

// unlisted returns the subjects of the queues that have a feed and no binding.
func (r *router) unlisted() []string {
	feeds := maps.Clone(r.feeds)
	for _, b := range r.exchange.Bindings {
		delete(feeds, addressOf(b.Address).Subject)
	}
	return slices.Sorted(maps.Keys(feeds))
}

func (r *router) inCatalog(queue string) bool {
	return r.exchange.InCatalog != nil && r.exchange.InCatalog(queue)
}

// removeUnlisted undoes the bindings that this bridge has made and no longer has, unless events are on their way.
// A queue that has left the catalog may still have consumers, so it stays bound for as long as its stream exists.
func (r *router) removeUnlisted(ctx context.Context, dryRun bool) (removed []string, _ error) {
	for _, queue := range r.unlisted() {
		feed := r.feeds[queue]
		if feed.Config.Metadata[metadataBridge] != r.system.env.Bridge {
			continue
		}
		streams, err := r.link.streamsOf(ctx, &address{Subject: queue, settings: r.system.settings})
		if err != nil {
			return removed, err
		}
		streams = slices.DeleteFunc(streams, func(stream *jetstream.StreamInfo) bool { return !hasSource(&stream.Config, feed) })
		if len(streams) > 0 && (!r.inCatalog(queue) || !r.hasCaughtUp(ctx, feed)) {
			continue
		}
		if !dryRun {
			if err := r.unbind(ctx, feed, streams); err != nil {
				return removed, err
			}
		}
		removed = append(removed, fmt.Sprintf("routing of %s without %s", r.address, queue))
	}
	return removed, nil
}

func (r *router) unbind(ctx context.Context, feed *jetstream.ConsumerInfo, streams []*jetstream.StreamInfo) error {
	for _, stream := range streams {
		if _, err := r.link.update(ctx, stream.Config.Name, streamUpdate{Sources: sourcesBut(&stream.Config, feed.Stream)}); err != nil {
			return err
		}
	}
	return r.link.deleteConsumer(ctx, feed.Stream, feed.Name)
}
