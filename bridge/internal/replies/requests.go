package replies

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"time"

	"github.com/qbridge/qbridge/bridge/internal/client"
	"github.com/qbridge/qbridge/bridge/internal/convert"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/message"
)

var tokenInText = regexp.MustCompile(`1[0-9a-fA-F]{47}`)

// Restore traces a request that has crossed before to its first caller, and gives it its own ids
// back before rules see them. However often a request crosses, its reply then crosses once.
func (tr *Translator) Restore(ctx context.Context, t *convert.Transfer, now time.Time) error {
	m := &t.Message
	delete(tr.known, t)
	if m.ReplyTo == "" || tr.store.log == nil || t.Target.Policy.NoReplies {
		return nil
	}
	if tr.source.Role != convert.RoleReplies {
		m.Headers.Delete(headerMirrors) // frameworks copy headers from a reply to the next request
	}
	if token := tokenInText.FindString(m.ReplyTo); isForwarderToken(token) {
		return tr.restoreForwarded(ctx, t, token, now)
	}
	for _, token := range []string{tokenInText.FindString(m.ReplyTo), m.CorrelationID, m.ID} {
		_, isUUID := tr.store.uuidPlace(token)
		if len(token) != 2*tokenSize && !isUUID || !tr.isReturnAddress(m.ReplyTo, token) {
			continue
		}
		first, _, err := tr.store.find(ctx, token, now)
		if err != nil {
			return err
		}
		if first != nil {
			tr.known[t] = new(*first)
			return tr.restoreIDs(ctx, m, first, now)
		}
	}
	return nil
}

func (tr *Translator) restoreForwarded(ctx context.Context, t *convert.Transfer, token string, now time.Time) error {
	m := &t.Message
	found, err := tr.findForwarded(ctx, token, m, now)
	if found == nil {
		return err
	}
	first := *found
	tr.known[t] = &first
	err = tr.restoreIDs(ctx, m, found, now)
	if len(first.keys) == 0 { // its ids were never changed
		first.id, first.correlationID = m.ID, m.CorrelationID
	}
	return err
}

func (tr *Translator) isReturnAddress(replyTo, token string) bool {
	for _, q := range []*client.OwnQueue{tr.from.Replies, tr.from.LocalReplies} {
		if q == nil {
			continue
		}
		if issued, _ := connectors.ReturnAddress(tr.from.Settings, q.Address, token); issued == replyTo {
			return true
		}
		if address, err := connectors.ReplyAddress(tr.from.Settings, replyTo); err == nil && address.Key() == q.Address.Key() {
			return true
		}
	}
	return false
}

// restoreIDs puts the caller's ids in the place of any tokens.
func (tr *Translator) restoreIDs(ctx context.Context, m *message.Message, first *caller, now time.Time) error {
	for _, id := range []struct {
		field    *string
		original string
	}{{&m.ID, first.seenID}, {&m.CorrelationID, first.seenCorrelationID}} {
		isToken, _, err := tr.store.tokenIn(ctx, *id.field, first, now)
		if err != nil {
			return err
		}
		if isToken {
			*id.field = id.original
		}
	}
	return nil
}

// request is a transfer that is to be given a return address.
type request struct {
	*convert.Transfer
	caller  *caller
	replies *client.OwnQueue
	ttl     time.Duration

	responder *client.System
	from      connectors.Traits // of the caller's address
	sameKind  bool              // the caller's system is of the responder's kind
	mayMirror bool
	inCatalog func(system string, address connectors.Address) bool
	via       *forwarder // nil if it has none
}

// Issue replaces each reply address with one on the destination.
func (tr *Translator) Issue(ctx context.Context, transfers []*convert.Transfer, now time.Time) error {
	if tr.store.log == nil {
		return nil
	}
	defer clear(tr.known)
	var requests []*request
	var callers []*caller
	var keep time.Duration
	for _, t := range transfers {
		who := tr.callerOf(t)
		if who == nil {
			continue
		}
		q := tr.newRequest(t, who)
		var err error
		if q != nil && !tr.DryRun {
			err = q.replies.Ensure(ctx)
		}
		switch {
		case q == nil, connectors.NeedsOperator(err):
			// Left as it is, the address would name a queue of the sender's choice on another system.
			t.Message.ReplyTo, t.Unanswerable = "", true
			continue
		case err != nil:
			t.NoteFailure(err)
			return tr.systems(t.Target.System).Explain(err)
		}
		who.expires, keep = now.Add(q.ttl), max(keep, q.ttl)
		requests, callers = append(requests, q), append(callers, who)
	}
	if len(callers) == 0 {
		return nil
	}
	if err := tr.forward(ctx, requests, now); err != nil {
		return err
	}
	r, err := tr.store.write(ctx, callers, keep)
	if err != nil {
		return err
	}
	tr.forwarders.index.add(r, now)
	for i, q := range requests {
		if q.via != nil {
			q.useForwarder(r, i)
		} else {
			q.useReturnAddress(r, i)
		}
	}
	return nil
}

// callerOf describes the sender of t, or returns nil if it needs no return address.
func (tr *Translator) callerOf(t *convert.Transfer) *caller {
	to, m, original := t.Target, &t.Message, t.In.Message
	postponed := tr.source.Role == convert.RoleReplies && !to.IsAnswer()
	if !t.IsPending() || to.Policy.NoReplies || postponed {
		return nil
	}
	reports := reportsForHome(t)
	if m.ReplyTo == "" && reports == nil {
		return nil
	}
	who := tr.known[t]
	if who == nil || m.ReplyTo != original.ReplyTo {
		who = &caller{system: tr.from.Name, replyTo: m.ReplyTo, id: original.ID, correlationID: original.CorrelationID}
		if t.In.Answer != nil {
			who.answer = *t.In.Answer
		}
		if reports != nil {
			who.reportsTo = reports.To
		}
	}
	who.seenID, who.seenCorrelationID, who.repliesByID = m.ID, m.CorrelationID, to.Traits.RepliesByID
	who.forwarder, who.keys = "", nil
	if who.system == to.System {
		m.ReplyTo, t.Out.Reports = who.replyTo, reports
		return nil
	}
	return who
}

// newRequest returns nil if no answer could get back to the caller.
func (tr *Translator) newRequest(t *convert.Transfer, who *caller) *request {
	origin, responder := tr.systems(who.system), tr.systems(t.Target.System)
	if origin == nil {
		return nil
	}
	address, err := origin.ReplyAddress(cmp.Or(who.replyTo, who.reportsTo))
	replies := responder.Replies
	if origin.Local() {
		replies = responder.LocalReplies
	}
	if err != nil || replies == nil {
		return nil
	}
	policy, sameKind := t.Target.Policy, origin.Kind == responder.Kind
	return &request{
		Transfer: t, caller: who, replies: replies, ttl: cmp.Or(policy.ReplyTTL, DefaultTTL), responder: responder,
		from: address.Traits(), sameKind: sameKind, mayMirror: sameKind && policy.MirrorReplies, inCatalog: tr.InCatalog,
	}
}

// useForwarder sets the request's reply address to its forwarding queue. A token replaces an id only
// if another request on that queue has the same id, or if the id is empty and the reply may need it.
func (q *request) useForwarder(r *record, index int) {
	m, keys := &q.Message, q.caller.keys
	if q.via.kind == mirror {
		m.ReplyTo = q.caller.replyTo
		return
	}
	m.ReplyTo = q.via.queue.Address.String()
	taken := func(id string) bool { return id != "" && len(keys) > 0 && !slices.Contains(keys, id) }
	if taken(m.ID) || m.ID == "" && !q.sameKind {
		m.ID = r.token(index, inID)
	}
	if !q.Target.IsAnswer() && (taken(m.CorrelationID) || m.CorrelationID == "" && (!q.sameKind || len(keys) > 0)) {
		m.CorrelationID = r.token(index, inCorrelationID)
	}
}

func (q *request) useReturnAddress(r *record, index int) {
	m := &q.Message
	address, holdsToken := connectors.ReturnAddress(q.responder.Settings, q.replies.Address, r.token(index, inAddress))
	if !holdsToken {
		// A responder gives back one of the two ids, and there is no telling which.
		// A reply that can itself be answered keeps the one that its caller is waiting for.
		m.ID = r.token(index, inID)
		if q.replies.Address.Traits().TokensAsUUIDs {
			q.Out.TokenAsUUID = r.uuid(index)
		}
		if !q.Target.IsAnswer() {
			m.CorrelationID = r.token(index, inCorrelationID)
		}
	}
	if m.ReplyTo != "" {
		m.ReplyTo = address
	}
	if reports := reportsForHome(q.Transfer); reports != nil && q.caller.reportsTo != "" {
		reports.To, q.Out.Reports = address, reports
	}
}
