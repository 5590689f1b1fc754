package bridge

import (
	"cmp"
	"context"
	"regexp"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/message"
)

const defaultReplyTTL = 24 * time.Hour

var tokenInText = regexp.MustCompile(`1[0-9a-fA-F]{47}`)

// findCaller notes who sent a request, before rules change its ids. A request that
// has crossed before is traced to its first caller and gets its own ids back, so
// that any number of crossings needs only one for the reply.
func (c *converter) findCaller(ctx context.Context, e *errand, now time.Time) error {
	m := &e.message
	if m.ReplyTo == "" || c.returns.log == nil || e.target.policy.NoReplies {
		return nil
	}
	for _, token := range []string{tokenInText.FindString(m.ReplyTo), m.CorrelationID, m.ID} {
		if len(token) != 2*tokenSize || !c.isReturnAddress(m.ReplyTo, token) {
			continue
		}
		first, _, err := c.returns.find(ctx, token, now)
		if err != nil {
			return err
		}
		if first != nil {
			known := *first
			e.caller = &known
			return c.restoreIDs(ctx, m, first, now)
		}
	}
	return nil
}

func (c *converter) isReturnAddress(replyTo, token string) bool {
	for _, q := range []*ownQueue{c.from.replies, c.from.localReplies} {
		if q == nil {
			continue
		}
		if issued, _ := connectors.ReturnAddress(c.from.settings, q.address, token); issued == replyTo {
			return true
		}
		if address, err := connectors.ReplyAddress(c.from.settings, replyTo); err == nil && address.Key() == q.address.Key() {
			return true
		}
	}
	return false
}

// restoreIDs puts the caller's ids in the place of any tokens.
func (c *converter) restoreIDs(ctx context.Context, m *message.Message, first *caller, now time.Time) error {
	for _, id := range []struct {
		field    *string
		original string
	}{{&m.ID, first.seenID}, {&m.CorrelationID, first.seenCorrelationID}} {
		holder, _, err := c.returns.find(ctx, *id.field, now)
		if err != nil {
			return err
		}
		if holder != nil {
			*id.field = id.original
		}
	}
	return nil
}

// issueReturnAddresses replaces each reply address with one on the destination.
func (c *converter) issueReturnAddresses(ctx context.Context, errands []*errand, now time.Time) error {
	if c.returns.log == nil {
		return nil
	}
	var requests []*errand
	var queues []*ownQueue
	var callers []*caller
	var keep time.Duration
	for _, e := range errands {
		if e.fate != pending || e.message.ReplyTo == "" && e.reports == nil || !c.describeCaller(e) {
			continue
		}
		replies, err := c.repliesQueueFor(ctx, e)
		if err != nil {
			return err
		}
		if replies == nil {
			// Left as it is, the address would name a queue of the sender's choice on another system.
			e.message.ReplyTo, e.unanswerable = "", true
			continue
		}
		ttl := cmp.Or(e.target.policy.ReplyTTL, defaultReplyTTL)
		e.caller.expires, keep = now.Add(ttl), max(keep, ttl)
		requests, queues, callers = append(requests, e), append(queues, replies), append(callers, e.caller)
	}
	if len(callers) == 0 {
		return nil
	}
	r, err := c.returns.write(ctx, callers, keep)
	if err != nil {
		return err
	}
	for i, e := range requests {
		e.useReturnAddress(queues[i].address, r, i)
	}
	return nil
}

// describeCaller completes e.caller, and reports whether it needs a return address.
func (c *converter) describeCaller(e *errand) bool {
	t, m, original := e.target, &e.message, e.in.Message
	if t.policy.NoReplies {
		return false
	}
	if e.caller == nil || m.ReplyTo != original.ReplyTo {
		e.caller = &caller{system: c.from.name, replyTo: m.ReplyTo, id: original.ID, correlationID: original.CorrelationID}
		if e.in.Answer != nil {
			e.caller.answer = *e.in.Answer
		}
		if e.reportsForHome() != nil {
			e.caller.reportsTo = e.reports.To
		}
	}
	who := e.caller
	who.seenID, who.seenCorrelationID, who.repliesByID = m.ID, m.CorrelationID, t.traits.RepliesByID
	if who.system == t.system.name {
		m.ReplyTo, e.out.Reports = who.replyTo, e.reportsForHome()
		return false
	}
	return who.replyTo != "" || who.reportsTo != ""
}

// repliesQueueFor returns nil if no answer could get back to the errand's caller.
func (c *converter) repliesQueueFor(ctx context.Context, e *errand) (*ownQueue, error) {
	origin, responder := c.bridge.world.Load().systems[e.caller.system], e.target.system
	if origin == nil || responder.replies == nil || !origin.canAnswer(cmp.Or(e.caller.replyTo, e.caller.reportsTo)) {
		return nil, nil //nolint:nilnil // see above
	}
	replies := responder.replies
	if origin.local() {
		replies = responder.localReplies
	}
	switch err := replies.ensure(ctx); {
	case err == nil:
		return replies, nil
	case cannotBeHad(err):
		return nil, nil //nolint:nilnil // see above
	default:
		return nil, at(responder, err)
	}
}

func (s *system) canAnswer(replyTo string) bool {
	_, err := s.replyAddress(replyTo)
	return err == nil
}

func (e *errand) useReturnAddress(replies connectors.Address, r *record, index int) {
	m := &e.message
	address, holdsToken := connectors.ReturnAddress(e.target.system.settings, replies, r.token(index, inAddress))
	if !holdsToken {
		// A responder gives back one of the two ids, and there is no telling which.
		// A reply that can itself be answered keeps the one that its caller is waiting for.
		if m.ID = r.token(index, inID); e.target.via != RoleReplies {
			m.CorrelationID = r.token(index, inCorrelationID)
		}
	}
	if m.ReplyTo != "" {
		m.ReplyTo = address
	}
	if reports := e.reportsForHome(); reports != nil && e.caller.reportsTo != "" {
		reports.To, e.out.Reports = address, reports
	}
}
