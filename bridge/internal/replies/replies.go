package replies

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/qbridge/qbridge/bridge/internal/convert"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/message"
)

// Route sends a responder's answer, or its system's report, to the caller that its
// token names. Nothing else in the message has a say in where it goes.
func (tr *Translator) Route(ctx context.Context, t *convert.Transfer, now time.Time) error {
	tokens := []string{t.Message.CorrelationID, t.Message.ID}
	if t.In.Token != "" {
		tokens = []string{t.In.Token}
	}
	for _, token := range tokens {
		who, _, err := tr.store.find(ctx, token, now)
		switch {
		case err != nil:
			return err
		case who == nil:
			continue
		case tr.RetryQueue != nil && tr.RetryQueue(who.system) != nil:
			return tr.postpone(t, tr.RetryQueue(who.system), token)
		}
		tr.address(t, who)
		return tr.correlate(ctx, t, who, now)
	}
	t.Park("the return address was not issued by this bridge, was altered, or has expired")
	return nil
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
	inCorrelation, where, err := tr.store.find(ctx, m.CorrelationID, now)
	if err != nil {
		return err
	}
	passedID, _, err := tr.store.find(ctx, m.ID, now)
	if err != nil {
		return err
	}
	echoesID := inCorrelation != nil && where == inID ||
		m.CorrelationID != "" && m.CorrelationID == who.seenID && m.CorrelationID != who.seenCorrelationID
	switch {
	case isReport(m), echoesID && !who.repliesByID:
		m.CorrelationID = cmp.Or(who.id, who.correlationID)
	case echoesID, inCorrelation != nil, m.CorrelationID == "", m.CorrelationID == who.seenCorrelationID:
		m.CorrelationID = cmp.Or(who.correlationID, who.id)
	}
	if passedID != nil {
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
