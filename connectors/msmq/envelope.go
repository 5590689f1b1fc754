package msmq

import (
	"cmp"
	"strings"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/msmq/internal/mqmsg"
	"github.com/qbridge/qbridge/internal/wire/srmp"
	"github.com/qbridge/qbridge/message"
)

const hashSHA1 = 32772 // what Windows names on an unsigned message

// encode is writeMessage for HTTP. The message still lacks its id and its place in a stream.
func encode(out *connectors.Outgoing, now time.Time) (e *srmp.Message, carried string, err error) {
	w, carried, err := writeMessage(out, now, true)
	if err != nil {
		return nil, "", err
	}
	to := out.To.(*address)
	e = &srmp.Message{
		To: to.url, ID: w.ID, Label: w.Label, ResponseQueue: envelopeName(w.ResponseQueue),
		SentAt: w.SentAt, ExpiresAt: w.ExpiresAt, ReachBy: w.ReachBy, Durable: w.Recoverable, Requests: requestsOf(w),
		Priority: w.Priority, Journal: w.Journal, DeadLetter: w.DeadLetter, Trace: w.Trace, Correlation: w.Correlation,
		AppSpecific: w.AppSpecific, BodyType: w.BodyType, HashAlgorithm: hashSHA1, Body: w.Body, Extension: w.Extension, Note: w.Note,
	}
	if w.Transactional {
		e.Stream = new(srmp.Stream)
	}
	if w.IsAcknowledgment() {
		e.Acknowledge(srmp.IDFromBytes(w.Correlation), w.Class, now)
		e.HashAlgorithm = 0
	}
	if e.CommitmentReceipt != nil {
		e.To = cmp.Or(to.commitmentsTo, e.To)
	}
	return e, carried, nil
}

// envelopeName writes a format name as an envelope has it.
func envelopeName(formatName string) string {
	if _, err := srmp.ParseQueueURL(formatName); err == nil || formatName == "" {
		return srmp.TrimFormatName(formatName)
	}
	return "MSMQ:" + formatName
}

func requestsOf(w *mqmsg.Message) (r srmp.ReceiptRequests) {
	if w.Acknowledge&mqmsg.PositiveArrival != 0 {
		r.DeliveryTo = w.AdminQueue
	}
	r.Positive, r.Negative = w.Acknowledge&mqmsg.PositiveReceive != 0, w.Acknowledge&mqmsg.NegativeReceive != 0
	if r.Positive || r.Negative {
		r.CommitmentTo = w.AdminQueue
	}
	return r
}

// decode is readMessage for HTTP.
func decode(e *srmp.Message, in dialect, arrived time.Time) connectors.Delivery {
	d := readMessage(fromEnvelope(e), in, arrived)
	d.Identity = identityOf(e)
	return d
}

func fromEnvelope(e *srmp.Message) *mqmsg.Message {
	asked := e.Requests
	w := &mqmsg.Message{
		ID: e.ID, Class: e.Class, Destination: e.To, ResponseQueue: e.ResponseQueue, AdminQueue: cmp.Or(asked.DeliveryTo, asked.CommitmentTo),
		SentAt: e.SentAt, ExpiresAt: e.ExpiresAt, ReachBy: e.ReachBy, Recoverable: e.Durable, Transactional: e.Stream != nil,
		Journal: e.Journal, DeadLetter: e.DeadLetter, Trace: e.Trace, Priority: e.Priority, Label: e.Label, Correlation: e.Correlation,
		AppSpecific: e.AppSpecific, BodyType: e.BodyType, Body: e.Body, Extension: e.Extension, Note: e.Note,
	}
	if asked.CommitmentTo != "" {
		if asked.Positive {
			w.Acknowledge |= mqmsg.PositiveReceive
		}
		if asked.Negative {
			w.Acknowledge |= mqmsg.NegativeReceive
		}
		if w.Acknowledge != 0 && asked.CommitmentTo != w.AdminQueue {
			w.CommitmentQueue = asked.CommitmentTo
		}
	}
	if asked.DeliveryTo != "" {
		w.Acknowledge |= mqmsg.PositiveArrival
	}
	// A sender other than MSMQ writes the receipt entry, and may leave out the class.
	switch r := e.CommitmentReceipt; {
	case e.DeliveryReceipt != nil:
		w.Class, w.Correlation = srmp.ClassReachedQueue, e.DeliveryReceipt.For.Bytes()
	case r == nil:
	case !r.Negative:
		w.Class, w.Correlation = srmp.ClassReceived, r.For.Bytes()
	case !e.Class.Negative():
		w.Class, w.Correlation = srmp.ClassDeleted, r.For.Bytes()
	default:
		w.Correlation = r.For.Bytes()
	}
	return w
}

// identityOf returns "" for a message whose sender gave it no identity.
func identityOf(e *srmp.Message) string {
	switch {
	case e.Stream != nil:
		return e.Stream.ID.String() + "/" + destinationOf(e) + "/" + message.Uint32(e.Stream.Current).Text()
	case e.ID != srmp.Anonymous:
		return e.ID.String()
	default:
		return ""
	}
}

// destinationOf tells one sender's streams apart. It has a stream for each URL that it
// sends to, even where two lead to one queue, and they may have the same number.
func destinationOf(e *srmp.Message) string { return digest(strings.ToLower(e.To), 8) }
