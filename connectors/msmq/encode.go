package msmq

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/wire/mqmd"
	"github.com/qbridge/qbridge/internal/wire/srmp"
	"github.com/qbridge/qbridge/message"
)

const (
	// envelopeRoom is more than an envelope and the parts' headers take.
	envelopeRoom = 4096

	hashSHA1 = 32772 // what Windows names on an unsigned message
)

// placeholderID stands for the id that a message gets when it is posted.
var placeholderID = srmp.ID{Source: uuid.Max, Number: 1}

// encode returns the native form of a message, but for its id and its place in a
// stream, and the text of the bridge's extension, which that form holds.
func encode(out *connectors.Outgoing, now time.Time) (w *srmp.Message, extension string, err error) {
	to, m := out.To.(*address), out.Message
	if m.Route != "" && !strings.EqualFold(m.Route, to.Queue) {
		return nil, "", connectors.Mark(connectors.ErrRejected, "the route %.100q is outside the MSMQ queue %s", m.Route, to.Queue)
	}
	w = writePlain(out, now)
	own, hasOwn := m.Native.Get(fieldExtension)
	hasOwn = hasOwn && own.Kind() == message.KindBytes
	stamped := message.PropertyID | message.PropertySentAt
	switch {
	case hasOwn:
		w.Extension = own.Bytes()
	case wantsDescriptor(to, m) && !w.IsReceipt():
		w.Extension = to.settings.ExtensionLayout.appendDescriptor(nil, describe(m, now))
		if m.ID != "" {
			stamped &^= message.PropertyID // the application can change MsgId
		}
	}

	// The shape is whatever reading gives back, so the two directions cannot drift apart.
	plain, _ := readPlain(w, now)
	packed, err := message.Pack(m, &message.Shape{
		Properties: func(message.Properties) message.Properties { return plain.Properties },
		Stamped:    stamped,
		Header:     func(f message.Field) (message.Field, bool) { return f, holds(plain.Headers, f) },
		Native:     func(f message.Field) bool { return holds(plain.Native, f) },
	})
	switch {
	case err != nil:
		return nil, "", connectors.Mark(connectors.ErrRejected, "%w", err)
	case hasOwn || w.IsReceipt():
		// An application's own extension must stay as it is, and Windows writes receipts with no attachment.
		w.Note = packed.Extension
	case packed.Extension != "":
		w.Extension = to.settings.ExtensionLayout.append(w.Extension, guidBridge, []byte(packed.Extension))
	}
	if size := len(w.Body) + len(w.Extension) + len(w.Note) + len(w.ResponseQueue) + envelopeRoom; size > srmp.MaxSize {
		return nil, "", connectors.Mark(connectors.ErrTooLarge, "the message takes %d bytes with its properties, and MSMQ's limit is %d", size, srmp.MaxSize)
	}
	return w, packed.Extension, nil
}

func holds(fields message.Fields, f message.Field) bool {
	v, ok := fields.Get(f.Name)
	return ok && v.Equal(f.Value)
}

func writePlain(out *connectors.Outgoing, now time.Time) *srmp.Message {
	to, m := out.To.(*address), out.Message
	isSet := func(name string) bool { return holds(m.Native, message.Field{Name: name, Value: message.Bool(true)}) }
	appSpecific, _ := m.Native.Get(fieldAppSpecific)
	w := &srmp.Message{
		To: to.url, ID: placeholderID, Label: nativeLabel(m.Label), ResponseQueue: nativeResponseQueue(m.ReplyTo),
		SentAt: nativeTime(cmp.Or(m.SentAt, now)), Durable: m.Persistent, Priority: srmp.DefaultPriority,
		Journal: isSet(fieldJournal), DeadLetter: isSet(fieldDeadLetter), Trace: isSet(fieldTrace),
		Correlation: nativeCorrelation(m.CorrelationID), AppSpecific: uint32(appSpecific.Uint()),
		BodyType: chooseBodyType(m), HashAlgorithm: hashSHA1, Body: m.Body,
	}
	if m.HasPriority {
		w.Priority = nativePriority(m.Priority)
	}
	if !m.ExpiresAt.IsZero() {
		w.ExpiresAt = nativeTime(m.ExpiresAt.Add(time.Second - 1)) // never early
		w.ReachBy = w.ExpiresAt
	}
	if to.Transactional {
		w.Stream, w.Durable, w.Priority = new(srmp.Stream), true, 0
	} else if class := chooseClass(m); class != srmp.ClassNormal {
		acknowledge(w, out, class, now)
		return w
	}
	if r := out.Reports; r != nil {
		w.Requests = requestsOf(r)
	}
	return w
}

// nativeTime keeps a time within the seconds that MSMQ can count, short of "never".
func nativeTime(t time.Time) time.Time {
	return time.Unix(min(max(t.Unix(), 0), srmp.Never.Unix()-1), 0).UTC()
}

func nativeResponseQueue(replyTo string) string {
	text := srmp.TrimFormatName(replyTo)
	if _, err := srmp.ParseQueueURL(text); err == nil {
		return text
	}
	if kind, _, _ := strings.Cut(strings.ToUpper(strings.TrimPrefix(replyTo, "MSMQ:")), "="); kind == "DIRECT" || kind == "PUBLIC" || kind == "PRIVATE" {
		return "MSMQ:" + strings.TrimPrefix(replyTo, "MSMQ:")
	}
	return "" // another system's address, for which Windows would refuse the message
}

func acknowledge(w *srmp.Message, out *connectors.Outgoing, class srmp.Class, now time.Time) {
	w.Acknowledge(srmp.IDFromBytes(w.Correlation), class, now)
	w.ResponseQueue, w.HashAlgorithm = "", 0
	if original := out.ReportOf; original != nil {
		w.Label = cmp.Or(w.Label, nativeLabel(original.Label))
		w.ResponseQueue = original.Arrival.Text(fieldDestination)
	}
	if w.CommitmentReceipt != nil {
		w.To = cmp.Or(out.To.(*address).commitmentsTo, w.To)
	}
}

func requestsOf(r *connectors.Reports) (requests srmp.ReceiptRequests) {
	if r.Arrival != connectors.NoReport {
		requests.DeliveryTo = r.To
	}
	requests.Positive = r.Received != connectors.NoReport
	requests.Negative = r.Failure != connectors.NoReport || r.Expiry != connectors.NoReport
	if requests.Positive || requests.Negative {
		requests.CommitmentTo = r.To
	}
	return requests
}

func wantsDescriptor(to *address, m *message.Message) bool {
	if to.MQMD != nil {
		return *to.MQMD
	}
	return slices.ContainsFunc(m.Native, func(f message.Field) bool { return mqmd.IsField(f.Name) })
}

func describe(m *message.Message, now time.Time) *mqmd.Descriptor {
	p := m.Properties
	p.ReplyTo = nativeResponseQueue(p.ReplyTo)
	if m.UserIsCarried() {
		p.User = "" // an MQMD's user can be trusted, and a carried one must never be
	}
	d := mqmd.Describe(&p, m.Native, now)
	d.ReplyToQ, d.ReplyToQMgr = "", "" // replies go to the response queue
	return &d
}
