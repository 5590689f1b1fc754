package bridge

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/message"
)

// routeReply sends a responder's answer, or its system's report, to the caller
// that its token names. Nothing else in the message has a say in where it goes.
func (c *converter) routeReply(ctx context.Context, e *errand, now time.Time) error {
	m := &e.message
	tokens := []string{m.CorrelationID, m.ID}
	if e.in.Token != "" {
		tokens = []string{e.in.Token}
	}
	for _, token := range tokens {
		who, _, err := c.returns.find(ctx, token, now)
		if err != nil {
			return err
		}
		if who != nil {
			c.addressReply(e, who)
			return c.correlateReply(ctx, e, who, now)
		}
	}
	e.park("the return address was not issued by this bridge, was altered, or has expired")
	return nil
}

func (c *converter) addressReply(e *errand, who *caller) {
	origin := c.bridge.world.Load().systems[who.system]
	if origin == nil {
		e.park(fmt.Sprintf("the caller's system %q is no longer configured", who.system))
		return
	}
	to := cmp.Or(who.replyTo, who.reportsTo)
	if isReport(&e.message) {
		to = cmp.Or(who.reportsTo, who.replyTo)
	}
	address, err := origin.replyAddress(to)
	if err != nil {
		e.park(fmt.Sprintf("the caller's address on %s: %v", who.system, err))
		return
	}
	e.target = newTarget(RoleReplies, c.name, origin, address, &plainPolicy)
}

// correlateReply gives the reply the ids that it would have had with no bridge between.
func (c *converter) correlateReply(ctx context.Context, e *errand, who *caller, now time.Time) error {
	m := &e.message
	inCorrelation, where, err := c.returns.find(ctx, m.CorrelationID, now)
	if err != nil {
		return err
	}
	passedID, _, err := c.returns.find(ctx, m.ID, now)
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
		m.ReplyTo, e.unanswerable = "", true // both ids are the caller's, so neither can hold a token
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
