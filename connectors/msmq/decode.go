package msmq

import (
	"cmp"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/msmq/internal/mqmsg"
	"github.com/qbridge/qbridge/internal/wire/mqmd"
	"github.com/qbridge/qbridge/internal/wire/srmp"
	"github.com/qbridge/qbridge/message"
)

// readMessage converts a message that reached the bridge at the given time, by either transport. The caller sets its Identity.
func readMessage(w *mqmsg.Message, in dialect, arrived time.Time) connectors.Delivery {
	parts := in.extension.read(w.Extension)
	m := readPlain(w, &parts, in.bodyTypes, arrived)
	message.Unpack(m, cmp.Or(w.Note, parts.bridge))
	m.Arrival = arrivalOf(w)
	d := connectors.Delivery{Message: m}
	if w.IsAcknowledgment() {
		return d
	}
	d.Answer, d.Reports = &connectors.Answer{CorrelationID: w.ID.String()}, reportsOf(w)
	if parts.framework != nil {
		d.Answer.Native = parts.framework.expectedAnswer(m)
	}
	return d
}

// readPlain returns what a message says without the bridge's extension.
func readPlain(w *mqmsg.Message, parts *extensionParts, types bodyTypes, now time.Time) *message.Message {
	m := &message.Message{Body: w.Body, Properties: message.Properties{
		CorrelationID: neutralCorrelation(w.Correlation), Label: w.Label, ContentType: contentTypeOf(w.BodyType),
		ExpiresAt: w.ExpiresAt, SentAt: w.SentAt, Persistent: w.Recoverable || w.Transactional,
	}}
	if w.ID != srmp.Anonymous {
		m.ID = w.ID.String()
	}
	if !w.Transactional { // MSMQ gives every transactional message the priority 0
		m.Priority, m.HasPriority = neutralPriority(w.Priority), true
	}
	feedback := feedbackOf(w.Class)
	if w.IsAcknowledgment() {
		m.Headers.Add(message.HeaderFeedback, message.String(feedback))
	} else {
		m.ReplyTo = w.ResponseQueue
	}
	addIf := func(set bool, name string, v message.Value) {
		if set {
			m.Native.Add(name, v)
		}
	}
	addIf(w.AppSpecific != 0, fieldAppSpecific, message.Uint32(w.AppSpecific))
	addIf(w.BodyType != types.of(m.ContentType, m.Body), fieldBodyType, message.Uint32(w.BodyType))
	addIf(w.Class != classOf(feedback), fieldClass, message.Uint16(uint16(w.Class)))
	addIf(len(parts.opaque) > 0, fieldExtension, message.Bytes(parts.opaque))
	addIf(w.Journal, fieldJournal, message.Bool(true))
	addIf(w.DeadLetter, fieldDeadLetter, message.Bool(true))
	addIf(w.Trace, fieldTrace, message.Bool(true))
	switch {
	case parts.framework != nil:
		parts.framework.apply(m, parts.headers)
	case parts.descriptor != nil:
		if named := parts.descriptor.ContentType(); w.BodyType != bodyUnset && types.of(named, m.Body) == w.BodyType {
			m.ContentType = named // it agrees with the body type, and names the character set too
		}
		applyDescriptor(m, parts, now)
	}
	return m
}

// applyDescriptor lets what an MQMD sets override the message's MSMQ properties.
// It neither weakens persistence nor replaces a response queue, a time limit or a body type.
func applyDescriptor(m *message.Message, parts *extensionParts, now time.Time) {
	d := parts.descriptor
	m.ReplyTo = cmp.Or(m.ReplyTo, mqmd.JoinName(d.ReplyToQ, d.ReplyToQMgr))
	d.ReplyToQ = m.ReplyTo // the default MsgType depends on it
	p := d.Properties(now)
	m.ID, m.CorrelationID = cmp.Or(p.ID, m.ID), cmp.Or(p.CorrelationID, m.CorrelationID)
	m.ContentType, m.User, m.App = cmp.Or(m.ContentType, p.ContentType), p.User, p.App
	m.Persistent = m.Persistent || p.Persistent
	// ApplIdentityData that is still as the bridge wrote it leaves the label to the application.
	if p.Label != "" && p.Label != parts.writtenIdentity && p.Label != mqmd.Fit(m.Label, mqmd.IdentityWidth) {
		m.Label = p.Label
	}
	if p.HasPriority {
		m.Priority, m.HasPriority = p.Priority, true
	}
	if !p.SentAt.IsZero() {
		m.SentAt = p.SentAt
	}
	if m.ExpiresAt.IsZero() && d.Expiry > 0 {
		m.ExpiresAt = p.ExpiresAt
	}
	m.Native = append(m.Native, d.Native()...)
}

func arrivalOf(w *mqmsg.Message) message.Fields {
	arrival := append(make(message.Fields, 0, 5),
		message.Field{Name: fieldID, Value: message.String(w.ID.String())},
		message.Field{Name: fieldDestination, Value: message.String(w.Destination)},
		message.Field{Name: fieldTransactional, Value: message.Bool(w.Transactional)})
	if w.AdminQueue != "" {
		arrival.Add(fieldAdminQueue, message.String(w.AdminQueue))
	}
	if !w.ReachBy.IsZero() {
		arrival.Add(fieldReachQueueBy, message.Timestamp(w.ReachBy))
	}
	return arrival
}

func reportsOf(w *mqmsg.Message) *connectors.Reports {
	if w.AdminQueue == "" || w.Acknowledge == 0 {
		return nil
	}
	detail := func(asked mqmsg.Acknowledge) connectors.Detail {
		if w.Acknowledge&asked == 0 {
			return connectors.NoReport
		}
		return connectors.WithoutBody
	}
	negative := detail(mqmsg.NegativeArrival | mqmsg.NegativeReceive)
	reports := &connectors.Reports{
		To: w.AdminQueue, Arrival: detail(mqmsg.PositiveArrival), Received: detail(mqmsg.PositiveReceive), Failure: negative, Expiry: negative,
	}
	if w.CommitmentQueue != "" {
		reports.To += commitmentMark + w.CommitmentQueue
	}
	return reports
}
