package nats

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/text"
	"github.com/qbridge/qbridge/internal/wait"
)

// feedTimeout outlasts the second that a source takes to acknowledge, and its pause after a refusal.
const feedTimeout = 6 * time.Second

func (s *system) ReviewExchange(ctx context.Context, exchange connectors.Exchange) ([]connectors.Drift, error) {
	r, err := s.openRouter(ctx, exchange)
	switch {
	case err != nil:
		return nil, err
	case r.stream == nil || !r.isOpen():
		return nil, noStream(r.address.Subject)
	}
	var found []connectors.Drift
	config, intake := &r.stream.Config, r.address.intake()
	for _, warning := range append(warningsOf(config, nil, intake), differenceFrom(config, intake)) {
		if warning != "" && !strings.Contains(warning, "no consumer") { // an event that matches no binding is dropped on any system
			found = append(found, connectors.Drift{Description: warning})
		}
	}
	var bound []connectors.Binding
	for _, b := range exchange.Bindings {
		drift, err := r.reviewBinding(ctx, b)
		if err != nil {
			return nil, err
		}
		if drift.Description != "" {
			found = append(found, drift)
		}
		if !drift.Misroutes {
			bound = append(bound, b)
		}
	}
	for _, queue := range r.unlisted() {
		format := "it also routes to %s, which is outside the catalog: add and bind it, or delete its stream and run 'qbridge provision' with the name %s"
		if r.inCatalog(queue) {
			format = "it also routes to %s, which the file does not bind: add that, or 'qbridge provision' with the name %s removes it"
		}
		found = append(found, connectors.Drift{Description: fmt.Sprintf(format, queue, r.feeds[queue].Config.Metadata[metadataBridge])})
	}
	waiting, err := r.findWaiting(ctx, bound)
	return append(found, waiting...), err
}

// reviewBinding returns a Drift with no description if all is well.
func (r *router) reviewBinding(ctx context.Context, b connectors.Binding) (connectors.Drift, error) {
	drift := func(misroutes bool, format string, args ...any) (connectors.Drift, error) {
		return connectors.Drift{Queue: b.Queue, Description: fmt.Sprintf(format, args...), Misroutes: misroutes}, nil
	}
	wanted, err := r.address.filters(b.Keys)
	if err != nil {
		return connectors.Drift{}, err
	}
	a := addressOf(b.Address)
	feed := r.feeds[a.Subject]
	stream, err := r.queueStream(ctx, a)
	switch {
	case errors.Is(err, errors.ErrUnsupported):
		return drift(true, "%s cannot be bound: %v", b.Queue, err)
	case err != nil && !errors.Is(err, connectors.ErrNoQueue):
		return connectors.Drift{}, err
	case err != nil || feed == nil || !hasSource(&stream.Config, feed):
		return drift(true, "%s is not bound: 'qbridge provision' binds it", b.Queue)
	}
	present := explicitFilters(&feed.Config)
	if len(present) == 0 {
		present = []string{r.address.Subject}
	}
	if missing := notCovered(wanted, present); missing != "" {
		return drift(true, "%s is not bound for %s: 'qbridge provision' binds it", b.Queue, missing)
	}
	if extra := notCovered(present, wanted); extra != "" {
		return drift(false, "%s is also bound for %s, which the file does not say: add that, or 'qbridge provision' removes it", b.Queue, extra)
	}
	return connectors.Drift{}, nil
}

func notCovered(patterns, by []string) string {
	return strings.Join(slices.DeleteFunc(slices.Clone(patterns), func(pattern string) bool { return anyCovers(by, pattern) }), ", ")
}

// findWaiting names the queues that do not soon have all that was published before the review began.
func (r *router) findWaiting(ctx context.Context, bindings []connectors.Binding) (found []connectors.Drift, _ error) {
	feedOf := func(b connectors.Binding) *jetstream.ConsumerInfo { return r.feeds[addressOf(b.Address).Subject] }
	caughtUp := func(b connectors.Binding) bool {
		feed := feedOf(b)
		return feed == nil || r.hasCaughtUp(ctx, feed)
	}
	for deadline := time.Now().Add(feedTimeout); ; {
		bindings = slices.DeleteFunc(bindings, caughtUp)
		if len(bindings) == 0 || time.Now().After(deadline) {
			break
		}
		if !wait.Sleep(ctx, 200*time.Millisecond) {
			return nil, context.Cause(ctx)
		}
		if err := r.readFeeds(ctx); err != nil {
			return nil, err
		}
	}
	for _, b := range bindings {
		n := unsettledBy(feedOf(b))
		found = append(found, connectors.Drift{Queue: b.Queue, Waiting: n, Description: fmt.Sprintf(
			"stream %s holds %s for %s, whose own stream is full, too slow or refuses the next one", r.stream.Config.Name, text.Count(n, "event"), b.Queue)})
	}
	return found, nil
}
