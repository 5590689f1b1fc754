package nats

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/qbridge/qbridge/connectors"
)

// An exchange is an interest stream with a consumer for each bound queue, which is a source of that
// queue's stream. The server then moves each event by itself, and keeps it until every such queue has it.

const (
	metadataExchange = metadataPrefix + "exchange" // on an exchange's stream: its name
	metadataNonce    = metadataPrefix + "nonce"    // tells it from an earlier stream of that name

	// unopenedPrefix begins the subject of an exchange's stream until it has its consumers.
	// Without them it would confirm events and keep none.
	unopenedPrefix = "_QBRIDGE_UNOPENED."

	metadataRelease = "_nats.ver"
)

// router is one exchange, as it is on the server.
type router struct {
	system   *system
	link     *link
	exchange connectors.Exchange
	address  *exchangeAddress

	stream *jetstream.StreamInfo              // nil if it is missing
	feeds  map[string]*jetstream.ConsumerInfo // by the subject of the queue that each is for
}

func (s *system) openRouter(ctx context.Context, exchange connectors.Exchange) (*router, error) {
	l, err := s.link(ctx, readConn)
	if err != nil {
		return nil, err
	}
	r := &router{system: s, link: l, exchange: exchange, address: exchangeAddressOf(exchange.Address)}
	if !l.throughLeaf() { // through a leaf, only a stream's metadata tells the hub's release
		if err := checkSourcing(l.conn.ConnectedServerVersion()); err != nil {
			return nil, err
		}
	}
	if err := r.findStream(ctx); err != nil || r.stream == nil {
		return r, err
	}
	if err := checkSourcing(r.stream.Config.Metadata[metadataRelease]); err != nil {
		return nil, err
	}
	return r, r.readFeeds(ctx)
}

// checkSourcing refuses a release with no durable sources, and one whose source can stop for good
// when it has stored more than its consumer remembers delivering.
func checkSourcing(release string) error {
	var major, minor, patch int
	_, _ = fmt.Sscanf(release, "%d.%d.%d", &major, &minor, &patch) // a release before 2.11 marks no stream
	if major > 2 || minor > 15 || minor == 15 && patch >= 3 || minor == 14 && patch >= 10 {
		return nil
	}
	return connectors.Mark(errors.ErrUnsupported, "an exchange needs nats-server 2.14.10, 2.15.3 or later, since %s can drop events or stop passing them on after a crash: "+
		"upgrade it, or take this system out of the exchange's addresses and leave its producers where they are", cmp.Or(release, "an older one"))
}

func (r *router) unopenedSubject() string { return unopenedPrefix + uniqueNameFor(r.address.Subject) }

func (r *router) isOpen() bool { return slices.Contains(r.stream.Config.Subjects, r.address.Subject) }

func (r *router) findStream(ctx context.Context) error {
	subject := r.address.Subject
	// In this order, a stream that another process opens meanwhile is still found.
	names, err := r.link.streamNames(ctx, r.unopenedSubject())
	if err == nil && len(names) == 0 {
		names, err = r.link.streamNames(ctx, subject)
	}
	if err != nil || len(names) == 0 {
		return err
	}
	if r.stream, err = r.link.stream(ctx, names[0]); err != nil {
		return err
	}
	config := &r.stream.Config
	alone := slices.Equal(config.Subjects, []string{subject}) || slices.Equal(config.Subjects, []string{r.unopenedSubject()})
	switch {
	case !alone || config.SubjectTransform != nil:
		return connectors.Mark(errors.ErrUnsupported, "stream %s takes in %s, and an exchange needs a stream for just %s: give the exchange another subject",
			config.Name, strings.Join(config.Subjects, ", "), subject)
	case config.Retention == jetstream.WorkQueuePolicy:
		return connectors.Mark(errors.ErrUnsupported, "stream %s for %s is a work queue, which gives an event to only one queue: give the exchange another subject",
			config.Name, subject)
	default:
		return nil
	}
}

func (r *router) readFeeds(ctx context.Context) error {
	consumers, err := r.link.consumers(ctx, r.stream.Config.Name)
	r.feeds = map[string]*jetstream.ConsumerInfo{}
	for _, c := range consumers {
		if queue := c.Config.Metadata[metadataFeeds]; queue != "" {
			r.feeds[queue] = c
		}
	}
	return err
}

func (s *system) ProvisionExchange(ctx context.Context, exchange connectors.Exchange, options connectors.ProvisionOptions) (connectors.Change, error) {
	r, err := s.openRouter(ctx, exchange)
	if err != nil {
		return connectors.Change{}, err
	}
	var made []string
	change := connectors.Change{Created: r.stream == nil}
	if change.Created {
		if err := r.createStream(ctx, options.DryRun); err != nil {
			return connectors.Change{}, err
		}
		made = append(made, fmt.Sprintf("%s exchange %s, as stream %s", exchange.Type, r.address, r.stream.Config.Name))
	}
	// A consumer comes first even for a queue that is missing, and holds its events until it exists.
	changed := make([]bool, len(exchange.Bindings))
	for i, b := range exchange.Bindings {
		if changed[i], err = r.provisionFeed(ctx, b, options); err != nil {
			return connectors.Change{}, err
		}
	}
	if !options.DryRun {
		if err := r.open(ctx); err != nil {
			return connectors.Change{}, err
		}
	}
	var failures []error
	for i, b := range exchange.Bindings {
		added, err := r.provisionSource(ctx, b, options.DryRun)
		if err != nil {
			failures = append(failures, fmt.Errorf("queue %s: %w", b.Queue, err))
		} else if added || changed[i] {
			made = append(made, fmt.Sprintf("binding of %s to %s", b.Address, r.address))
		}
	}
	if options.ByOperator {
		removed, err := r.removeUnlisted(ctx, options.DryRun)
		made, failures = append(made, removed...), append(failures, err)
	}
	change.Description = strings.Join(made, ", ")
	return change, errors.Join(failures...)
}

func (r *router) createStream(ctx context.Context, dryRun bool) (err error) {
	a := r.address.intake()
	a.Subject, a.role = r.unopenedSubject(), roleSubscription // that role gives the stream interest retention
	a.Stream = cmp.Or(a.Stream, "exchange_"+nameFor(r.address.prefix()))
	options := connectors.ProvisionOptions{DryRun: dryRun, Metadata: map[string]string{metadataExchange: r.exchange.Name, metadataNonce: rand.Text()}}
	r.feeds = map[string]*jetstream.ConsumerInfo{}
	r.stream, err = r.system.createStream(ctx, r.link, a, options)
	switch {
	case err == nil && !dryRun:
		return checkSourcing(r.stream.Config.Metadata[metadataRelease])
	case !errors.Is(err, connectors.ErrNoQueue):
		return err
	}
	if r.findStream(ctx) == nil && r.stream != nil { // another process has made and opened it
		return r.readFeeds(ctx)
	}
	return fmt.Errorf("%w (the exchange's address can name another stream)", err)
}

// open lets the stream take in events, and has it tell the exchange's name.
func (r *router) open(ctx context.Context) error {
	config := &r.stream.Config
	if r.isOpen() && config.Metadata[metadataExchange] != "" {
		return nil
	}
	change := streamUpdate{Subjects: []string{r.address.Subject}, Metadata: map[string]string{metadataExchange: r.exchange.Name}}
	maps.Copy(change.Metadata, config.Metadata)
	if _, err := r.link.update(ctx, config.Name, change); err != nil {
		return fmt.Errorf("stream %s cannot take in %s: %w", config.Name, r.address, err)
	}
	return nil
}
