// Package convert turns what a source delivers into what a destination is sent, and decides each
// message's outcome. It does no I/O and reads no clock while it converts. Pipes, the replay of dead
// letters, and the explain and test commands all use it, so they cannot disagree.
package convert

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/internal/routing"
	"github.com/qbridge/qbridge/message"
)

// Source is a queue that is read, and where its messages go.
type Source struct {
	Endpoint
	Role   Role
	Name   string  // of the queue or topic; the address, for the bridge's own queues
	Target *Target // nil where each message names its own
}

// Replies translates reply addresses. It is apart from the conversion because it reads and writes the state.
type Replies interface {
	// Route gives a reply its Target, or an outcome. It may also set Out, which is then sent as it is.
	Route(ctx context.Context, t *Transfer, now time.Time) error

	// Restore undoes what an earlier crossing did to a request.
	Restore(ctx context.Context, t *Transfer, now time.Time) error

	// Issue gives the requests among the transfers their return addresses.
	Issue(ctx context.Context, transfers []*Transfer, now time.Time) error
}

// Converter converts the messages of one source, for one goroutine at a time.
type Converter struct {
	Source  *Source
	Bridge  string // the bridge's name
	Replies Replies
	Homes   Homes

	// KeyPrefix begins each deduplication key. With "" there are none.
	KeyPrefix string

	firstHop firstHop
	scratch  []byte
}

// Convert readies each transfer to be sent, or gives it an outcome. After an error none
// may be sent, and a later attempt may succeed.
func (c *Converter) Convert(ctx context.Context, transfers []*Transfer, now time.Time) error {
	for _, t := range transfers {
		if err := c.convert(ctx, t, now); err != nil {
			return err
		}
	}
	if err := c.Replies.Issue(ctx, transfers, now); err != nil {
		return err
	}
	// The Hops and Audience headers hold checksums of the ids, which are final only now.
	for _, t := range transfers {
		if t.IsPending() && t.hops.count > 0 {
			t.Message.Headers.Add(message.HeaderHops, message.String(c.formatHops(t.hops, &t.Message)))
		}
		if t.IsPending() && t.Target.Via == RoleSubscription {
			c.markAudience(t)
		}
	}
	return nil
}

func (c *Converter) convert(ctx context.Context, t *Transfer, now time.Time) error {
	t.Target = c.Source.Target
	hopsHeader := t.copyOriginal()
	if err := c.route(ctx, t, now); err != nil || !t.IsPending() || t.Out.To != nil {
		return err
	}
	if err := c.Replies.Restore(ctx, t, now); err != nil {
		return err
	}
	to, m := t.Target, &t.Message
	if to.Via == RoleStandIn && c.Source.Origins != nil { // a topic's events keep their keys as their routes
		if origin, ok := c.Source.Origins.Origin(t.In.Message); ok {
			origin.SetHeaders(&m.Headers)
		}
	}
	if to.Policy.Rules != nil {
		if err := to.Policy.Rules.Apply(m, c.Source.Crossing(to)); err != nil {
			t.stopByRule(err)
			return nil
		}
	}
	if field := to.Traits.NoBodyIf; field != "" { // the journal and the checksums must have what is stored
		if v, _ := m.Native.Get(field); v.Kind() == message.KindBool && v.Bool() {
			m.Body = nil
		}
	}
	if !m.ExpiresAt.IsZero() && !m.ExpiresAt.After(now) {
		t.fail(Expired, "expired at "+m.ExpiresAt.UTC().Format(time.RFC3339), to.Policy.OnExpiry != foreignq.Drop)
		return nil
	}
	if !to.IsAnswer() {
		t.hops = nextHop(hopsHeader, t.In.Message, now)
		if t.hops.looping {
			return ErrLoop
		}
	}
	t.Out = connectors.Outgoing{
		To: to.Address, Message: m, TrustUser: to.Policy.TrustUser && !m.UserIsCarried(),
		WaitIfTooLarge: to.Policy.OnTooLarge == foreignq.Wait && !to.IsAnswer(),
	}
	c.identify(t, hopsHeader)
	return nil
}

// Crossing describes to rules the step from s to a target.
func (s *Source) Crossing(to *Target) message.Crossing {
	return message.Crossing{Queue: to.Name, Source: s.System, Destination: to.System, SourceKind: s.Kind, DestinationKind: to.Kind}
}

// consumedHeaders are for the bridge that reads them, and are not passed on.
var consumedHeaders = []string{
	message.HeaderID, message.HeaderHops, message.HeaderReport, message.HeaderReportTo,
	message.HeaderQueue, message.HeaderQueueType, message.HeaderQueueLabel,
}

// copyOriginal starts the outgoing message, and returns the incoming Qbridge-Hops.
func (t *Transfer) copyOriginal() (hopsHeader string) {
	const roomForBridgeHeaders = 3
	original := t.In.Message
	headers := slices.Grow(t.Message.Headers[:0], len(original.Headers)+roomForBridgeHeaders)
	for _, h := range original.Headers {
		switch {
		case !strings.HasPrefix(h.Name, message.HeaderPrefix) || !slices.Contains(consumedHeaders, h.Name):
			headers = append(headers, h)
		case h.Name == message.HeaderHops:
			hopsHeader = h.Value.Text()
		}
	}
	t.Message = *original
	t.Message.Headers, t.Message.Native, t.Message.Route = headers, slices.Clone(original.Native), ""
	return hopsHeader
}

// route finds the transfer's target and routing key, or gives it an outcome.
func (c *Converter) route(ctx context.Context, t *Transfer, now time.Time) error {
	switch from := c.Source; {
	case t.In.Fault != nil:
		t.Park(t.In.Fault.Error())
		c.attributeReturned(t)
	case len(t.Message.Body) > message.MaxSize:
		t.Park(fmt.Sprintf("the body has %d bytes, and the limit is %d", len(t.Message.Body), message.MaxSize))
	case from.Role == RoleReplies:
		return c.Replies.Route(ctx, t, now)
	case from.Role == RoleConnectorQueue:
		return c.routeByName(t)
	case from.Role == RoleSubscription && slices.Contains(c.audience(t), t.Target.System):
		t.Outcome = Outcome{Fate: Duplicate, Reason: "the destination has this event already"}
	case t.Target.Traits.RoutesPerMessage:
		t.Message.Route = routing.Translate(t.In.Route, from.Traits.Patterns, t.Target.Traits.Patterns)
	}
	return nil
}
