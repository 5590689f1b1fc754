package msmq

import (
	"cmp"
	"strings"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/wire/mqmd"
	"github.com/qbridge/qbridge/internal/wire/srmp"
	"github.com/qbridge/qbridge/message"
)

// decode converts a message that reached the bridge at the given time.
func decode(w *srmp.Message, arrived time.Time) connectors.Delivery {
	m, extension := readPlain(w, arrived)
	message.Unpack(m, extension)
	m.Arrival = arrivalOf(w)
	d := connectors.Delivery{Message: m, Identity: identityOf(w), Reports: reportsOf(w)}
	if !w.IsReceipt() {
		d.Answer = &connectors.Answer{CorrelationID: w.ID.String()}
	}
	return d
}

// identityOf returns "" for a message whose sender gave it no identity.
func identityOf(w *srmp.Message) string {
	switch {
	case w.Stream != nil:
		return w.Stream.ID.String() + "/" + destinationOf(w) + "/" + message.Uint32(w.Stream.Current).Text()
	case w.ID != srmp.Anonymous:
		return w.ID.String()
	default:
		return ""
	}
}

// destinationOf tells one sender's streams apart. It has a stream for each URL that it
// sends to, even where two lead to one queue, and they may have the same number.
func destinationOf(w *srmp.Message) string { return digest(strings.ToLower(w.To), 8) }

// readPlain returns what a message says without the bridge's extension, and that extension.
func readPlain(w *srmp.Message, now time.Time) (m *message.Message, extension string) {
	m = &message.Message{Body: w.Body, Properties: message.Properties{
		CorrelationID: neutralCorrelation(w.Correlation), Label: w.Label, ContentType: contentTypeOf(w.BodyType),
		ExpiresAt: w.ExpiresAt, SentAt: w.SentAt, Persistent: w.Durable || w.Stream != nil,
	}}
	if w.ID != srmp.Anonymous {
		m.ID = w.ID.String()
	}
	if w.Stream == nil { // MSMQ gives every transactional message the priority 0
		m.Priority, m.HasPriority = neutralPriority(w.Priority), true
	}
	feedback := feedbackOf(w)
	if receipt := cmp.Or(w.DeliveryReceipt, w.CommitmentReceipt); receipt != nil {
		m.Headers.Add(message.HeaderFeedback, message.String(feedback))
		m.CorrelationID = neutralCorrelation(receipt.For.Bytes())
	} else {
		m.ReplyTo = w.ResponseQueue
	}
	parts := readExtension(w.Extension)
	addIf := func(set bool, name string, v message.Value) {
		if set {
			m.Native.Add(name, v)
		}
	}
	addIf(w.AppSpecific != 0, fieldAppSpecific, message.Uint32(w.AppSpecific))
	addIf(w.BodyType != bodyTypeOf(m.ContentType), fieldBodyType, message.Uint32(w.BodyType))
	addIf(w.Class != classOf(feedback), fieldClass, message.Uint16(uint16(w.Class)))
	addIf(len(parts.opaque) > 0, fieldExtension, message.Bytes(parts.opaque))
	addIf(w.Journal, fieldJournal, message.Bool(true))
	addIf(w.DeadLetter, fieldDeadLetter, message.Bool(true))
	addIf(w.Trace, fieldTrace, message.Bool(true))
	if parts.descriptor != nil {
		applyDescriptor(m, parts.descriptor, now)
	}
	return m, cmp.Or(w.Note, parts.bridge)
}

// applyDescriptor lets what an MQMD sets override the message's MSMQ properties.
// It neither weakens persistence nor replaces a response queue, a time limit or a body type.
func applyDescriptor(m *message.Message, d *mqmd.Descriptor, now time.Time) {
	m.ReplyTo = cmp.Or(m.ReplyTo, mqmd.JoinName(d.ReplyToQ, d.ReplyToQMgr))
	d.ReplyToQ = m.ReplyTo // which decides the MsgType that goes without saying
	p := d.Properties(now)
	m.ID, m.CorrelationID = cmp.Or(p.ID, m.ID), cmp.Or(p.CorrelationID, m.CorrelationID)
	m.ContentType, m.User, m.App = cmp.Or(m.ContentType, p.ContentType), p.User, p.App
	m.Persistent = m.Persistent || p.Persistent
	if p.Label != "" && p.Label != mqmd.Fit(m.Label, mqmd.IdentityWidth) {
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

func arrivalOf(w *srmp.Message) message.Fields {
	arrival := append(make(message.Fields, 0, 5),
		message.Field{Name: fieldID, Value: message.String(w.ID.String())},
		message.Field{Name: fieldDestination, Value: message.String(w.To)},
		message.Field{Name: fieldTransactional, Value: message.Bool(w.Stream != nil)})
	if admin := cmp.Or(w.Requests.DeliveryTo, w.Requests.CommitmentTo); admin != "" {
		arrival.Add(fieldAdminQueue, message.String(admin))
	}
	if !w.ReachBy.IsZero() {
		arrival.Add(fieldReachQueueBy, message.Timestamp(w.ReachBy))
	}
	return arrival
}

func reportsOf(w *srmp.Message) *connectors.Reports {
	asked := w.Requests
	if !asked.Positive && !asked.Negative {
		asked.CommitmentTo = ""
	}
	if w.IsReceipt() || asked.DeliveryTo == "" && asked.CommitmentTo == "" {
		return nil
	}
	reports := &connectors.Reports{To: cmp.Or(asked.DeliveryTo, asked.CommitmentTo)}
	if asked.DeliveryTo != "" {
		reports.Arrival = connectors.WithoutBody
	}
	if asked.CommitmentTo == "" {
		return reports
	}
	if asked.CommitmentTo != reports.To {
		reports.To += commitmentMark + asked.CommitmentTo
	}
	if asked.Positive {
		reports.Received = connectors.WithoutBody
	}
	if asked.Negative {
		reports.Failure, reports.Expiry = connectors.WithoutBody, connectors.WithoutBody
	}
	return reports
}
