package bridge

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/internal/routing"
	"github.com/qbridge/qbridge/message"
)

// converter turns what one source delivers into what its targets are sent.
type converter struct {
	*plan
	bridge  *Bridge
	tag     string // "" sends with no key, as a replay must
	returns returnBook
	hops    hopCounter
	scratch []byte
}

func (b *Bridge) newConverter(p *plan, tag string) *converter {
	return &converter{plan: p, bridge: b, tag: tag, returns: returnBook{log: b.services.Returns, timeout: p.from.timeout}}
}

// convert readies each errand to be sent, or gives it a fate. After an error, which
// time may mend, none may be sent.
func (c *converter) convert(ctx context.Context, errands []*errand) error {
	now := time.Now()
	for _, e := range errands {
		if err := c.convertOne(ctx, e, now); err != nil {
			return err
		}
	}
	return c.issueReturnAddresses(ctx, errands, now)
}

func (c *converter) convertOne(ctx context.Context, e *errand, now time.Time) error {
	e.target, e.reports = c.target, requestedReports(&e.in)
	hops := e.copyOriginal()
	switch {
	case e.in.Fault != nil:
		e.park(e.in.Fault.Error())
	case len(e.message.Body) > message.MaxSize:
		e.park(fmt.Sprintf("the body has %d bytes, and the limit is %d", len(e.message.Body), message.MaxSize))
	default:
		if err := c.route(ctx, e, now); err != nil {
			return err
		}
	}
	if e.fate != pending {
		return nil
	}

	t, m := e.target, &e.message
	if err := c.findCaller(ctx, e, now); err != nil {
		return err
	}
	if t.policy.Rules != nil {
		if err := t.policy.Rules.Apply(m, c.crossing(t)); err != nil {
			e.park(err.Error())
			return nil
		}
	}
	if !m.ExpiresAt.IsZero() && !m.ExpiresAt.After(now) {
		e.expire()
		return nil
	}
	if t.via != RoleReplies {
		next, ok := c.hops.after(hops, now)
		if !ok {
			return looping
		}
		m.Headers.Add(message.HeaderHops, message.String(next))
	}
	if t.via == RoleSubscription {
		c.markAudience(e)
	}
	e.out = connectors.Outgoing{To: t.address, Message: m, TrustUser: t.policy.TrustUser && !m.UserIsCarried()}
	c.identify(e, hops)
	return nil
}

// spentHeaders speak to the bridge that reads them, and to nobody after it.
var spentHeaders = []string{
	message.HeaderID, message.HeaderHops, message.HeaderReport, message.HeaderReportTo,
	message.HeaderQueue, message.HeaderQueueType, message.HeaderQueueLabel,
}

// copyOriginal starts the outgoing message, and returns the incoming count of hops.
func (e *errand) copyOriginal() (hops string) {
	const roomForBridgeHeaders = 3
	original := e.in.Message
	headers := slices.Grow(e.message.Headers[:0], len(original.Headers)+roomForBridgeHeaders)
	for _, h := range original.Headers {
		switch {
		case !strings.HasPrefix(h.Name, message.HeaderPrefix) || !slices.Contains(spentHeaders, h.Name):
			headers = append(headers, h)
		case h.Name == message.HeaderHops:
			hops = h.Value.Text()
		}
	}
	e.message = *original
	e.message.Headers, e.message.Native, e.message.Route = headers, slices.Clone(original.Native), ""
	return hops
}

// route finds the errand's target and routing key, or gives it a fate.
func (c *converter) route(ctx context.Context, e *errand, now time.Time) error {
	switch c.role {
	case RoleReplies:
		return c.routeReply(ctx, e, now)
	case RoleInlet:
		c.routeByName(e)
	case RoleSubscription:
		if c.isEcho(e) {
			e.end(Duplicate, "the destination has this event already")
			return nil
		}
		fallthrough
	default:
		if e.target.traits.RoutesPerMessage {
			e.message.Route = routing.Translate(e.in.Route, c.traits.Patterns, e.target.traits.Patterns)
		}
	}
	return nil
}

func (c *converter) crossing(t *target) message.Crossing {
	return message.Crossing{
		Queue: t.name, Source: c.from.name, Destination: t.system.name,
		SourceKind: c.from.kind, DestinationKind: t.system.kind,
	}
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// identify gives the message the id that all its copies share, and the key by which
// the destination stores only one of them.
//
// A producer's id is unique only by declaration, and stays the same when a message
// comes round again after a move. So all else that tells two visits apart goes in too.
func (c *converter) identify(e *errand, hops string) {
	t, original := e.target, e.in.Message
	exactlyOnce := t.policy.Delivery == foreignq.ExactlyOnce
	b := c.scratch[:0]
	switch {
	case c.tag == "":
		return
	case e.in.Identity != "":
		b = appendTexts(b, "position", c.from.name, t.name, e.in.Identity)
	case exactlyOnce && original.ID != "" && c.traits.NoStableID == "":
		b = appendTexts(b, "id", c.from.name, t.name, original.ID, hops)
		b = binary.BigEndian.AppendUint32(b, crc32.Checksum(original.Body, castagnoli))
		b = binary.BigEndian.AppendUint64(b, uint64(original.SentAt.UnixMicro()))
	default:
		e.unidentified = exactlyOnce
		return
	}
	sum := sha256.Sum256(b)
	c.scratch = hex.AppendEncode(append(b[:0], c.tag...), sum[:16])
	key := string(c.scratch)
	e.message.Headers.Add(message.HeaderID, message.String(key[len(c.tag):]))
	if t.traits.Deduplication == connectors.DeduplicatesByDefault || exactlyOnce && t.traits.Deduplication != connectors.DeduplicatesNever {
		e.out.DedupKey = key
	}
}

func appendTexts(b []byte, texts ...string) []byte {
	for _, text := range texts {
		b = append(binary.AppendUvarint(b, uint64(len(text))), text...)
	}
	return b
}
