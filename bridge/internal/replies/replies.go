// Package replies carries answers back to senders. It gives each request a return address on the
// responder's system, routes the replies that arrive there, and makes the reports that senders ask for.
package replies

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/qbridge/qbridge/bridge/internal/client"
	"github.com/qbridge/qbridge/bridge/internal/convert"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/message"
)

// DefaultTTL is how long a return address is valid unless its queue says otherwise.
const DefaultTTL = 24 * time.Hour

// Translator implements convert.Replies for one source, for one goroutine at a time.
type Translator struct {
	// DryRun takes every replies queue to exist, so that no system is asked.
	DryRun bool

	// RetryQueue returns the queue where replies for a system wait just now, or nil.
	RetryQueue func(callers string) connectors.Address

	// InCatalog reports whether a queue of the catalog has an address on a system.
	InCatalog func(system string, address connectors.Address) bool

	forwarders *Forwarders

	source  *convert.Source
	from    *client.System
	systems client.Systems
	store   store
	known   map[*convert.Transfer]*caller // of the requests in this batch that have crossed before
}

// NewTranslator leaves reply addresses alone if log is nil.
func NewTranslator(source *convert.Source, systems client.Systems, log Log, forwarders *Forwarders) *Translator {
	from := systems(source.System)
	uuids := from.Replies != nil && from.Replies.Address.Traits().TokensAsUUIDs
	return &Translator{
		RetryQueue: func(string) connectors.Address { return nil },
		InCatalog:  func(string, connectors.Address) bool { return false },
		forwarders: forwarders,
		source:     source, from: from, systems: systems,
		store: store{log: log, timeout: from.Timeout, uuids: uuids}, known: map[*convert.Transfer]*caller{},
	}
}

// Route sends a responder's answer, or its system's report, to the caller that its
// token names. Nothing else in the message has a say in where it goes.
func (tr *Translator) Route(ctx context.Context, t *convert.Transfer, now time.Time) error {
	who, token, err := tr.findCaller(ctx, t, now)
	if err != nil {
		return err
	}
	if who == nil {
		t.Park("the return address was not issued by this bridge, was altered, or has expired")
		return nil
	}
	if queue := tr.RetryQueue(who.system); queue != nil {
		return tr.postpone(t, queue, token)
	}
	t.Message.Headers.Delete(headerToken)
	tr.address(t, who)
	if isMirrorToken(token) {
		tr.passMirror(t)
	}
	if !isReport(&t.Message) || who.replyTo == "" {
		tr.store.noteAnswer(who)
	}
	return tr.correlate(ctx, t, who, now)
}

// findCaller returns the sender of the request that a reply answers, or nil, and the token that says so.
func (tr *Translator) findCaller(ctx context.Context, t *convert.Transfer, now time.Time) (who *caller, token string, err error) {
	m := &t.Message
	token = t.In.Token
	if kept := m.Headers.Text(headerToken); isForwarderToken(kept) && (token == "" || isMirrorToken(token)) {
		token = kept
	}
	switch {
	case isForwarderToken(token):
		who, err = tr.findForwarded(ctx, token, m, now)
	case token != "":
		who, _, err = tr.store.find(ctx, token, now)
	}
	// A reply that was sent straight to the replies queue may have headers that look like a mirror's.
	if who != nil || err != nil || token != "" && !isMirrorToken(token) {
		return who, token, err
	}
	for _, token = range [...]string{m.CorrelationID, m.ID} {
		who, _, err = tr.store.find(ctx, token, now)
		if who != nil || err != nil {
			break
		}
	}
	return who, token, err
}

// postpone passes a reply on unchanged to a retry queue, as if its responder had sent it there.
func (tr *Translator) postpone(t *convert.Transfer, retryQueue connectors.Address, token string) error {
	replyTo, _ := connectors.ReturnAddress(tr.from.Settings, retryQueue, token)
	address, err := connectors.ReplyAddress(tr.from.Settings, replyTo)
	if err != nil {
		return err
	}
	t.Target = tr.from.Target(convert.RoleStandIn, tr.source.Name, address)
	t.Message = t.In.Message.Clone()
	t.Message.Route = ""
	if isForwarderToken(token) {
		t.Message.Headers.Set(headerToken, message.String(token))
	}
	t.Out = connectors.Outgoing{To: address, Message: &t.Message}
	return nil
}

func (tr *Translator) address(t *convert.Transfer, who *caller) {
	origin := tr.systems(who.system)
	if origin == nil {
		t.Park(fmt.Sprintf("the caller's system %q is no longer configured", who.system))
		return
	}
	to := cmp.Or(who.replyTo, who.reportsTo)
	if isReport(&t.Message) {
		to = cmp.Or(who.reportsTo, who.replyTo)
	}
	address, err := origin.ReplyAddress(to)
	if err != nil {
		t.Park(fmt.Sprintf("the caller's address on %s: %v", who.system, err))
		return
	}
	t.Target = origin.Target(convert.RoleReplies, tr.source.Name, address)
}

// correlate gives the reply the ids that it would have had with no bridge between.
func (tr *Translator) correlate(ctx context.Context, t *convert.Transfer, who *caller, now time.Time) error {
	m := &t.Message
	inCorrelation, where, err := tr.store.tokenIn(ctx, m.CorrelationID, who, now)
	if err != nil {
		return err
	}
	passedID, _, err := tr.store.tokenIn(ctx, m.ID, who, now)
	if err != nil {
		return err
	}
	echoesID := inCorrelation && where == inID ||
		m.CorrelationID != "" && m.CorrelationID == who.seenID && m.CorrelationID != who.seenCorrelationID
	switch {
	case isReport(m), echoesID && !who.repliesByID:
		m.CorrelationID = cmp.Or(who.id, who.correlationID)
	case echoesID, inCorrelation, m.CorrelationID == "", m.CorrelationID == who.seenCorrelationID:
		m.CorrelationID = cmp.Or(who.correlationID, who.id)
	}
	if passedID {
		m.ID = who.id
	}
	applyAnswer(m, &who.answer)
	if who.answer.ID != "" && m.ReplyTo != "" {
		m.ReplyTo, t.Unanswerable = "", true // both ids are the caller's, so neither can hold a token
	}
	return nil
}

// applyAnswer gives a reply or report the form that the sender's system dictates.
func applyAnswer(m *message.Message, answer *connectors.Answer) {
	if answer == nil {
		return
	}
	m.ID, m.CorrelationID = cmp.Or(answer.ID, m.ID), cmp.Or(answer.CorrelationID, m.CorrelationID)
	for _, f := range answer.Native {
		m.Native.Set(f.Name, f.Value)
	}
}
