package msmq

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/msmq/internal/mqmsg"
	"github.com/qbridge/qbridge/internal/wire/mqmd"
	"github.com/qbridge/qbridge/internal/wire/srmp"
	"github.com/qbridge/qbridge/message"
)

// envelopeRoom is more than either transport adds to a message's body and extension.
const envelopeRoom = 4096

// placeholderID stands for the id that a message gets when it is sent.
var placeholderID = srmp.ID{Source: uuid.Max, Number: 1}

// writeMessage returns the MSMQ form of a message, without its id and destination, and the text of the
// bridge's extension if that form holds it. hasNote says whether the transport carries a Note.
func writeMessage(out *connectors.Outgoing, now time.Time, hasNote bool) (w *mqmsg.Message, carried string, err error) {
	to := out.To.(*address)
	if route := out.Message.Route; route != "" && !strings.EqualFold(route, to.Queue) {
		return nil, "", connectors.Mark(connectors.ErrRejected, "the route %.100q is outside the MSMQ queue %s", route, to.Queue)
	}
	m, format := asCallerExpects(out.Message, cmp.Or(to.Extension, formatBridge))
	w = writePlain(out, m, now)
	own, hasOwn := m.Native.Get(fieldExtension)
	switch framework := format.framework(); {
	case hasOwn && own.Kind() == message.KindBytes:
		w.Extension = own.Bytes()
		carried, err = writeNote(w, m, to, now)
		if err == nil && !hasNote && format != formatNone {
			err = keepHeaders(w, m, to)
		}
	case format == formatNone, w.IsAcknowledgment() && (hasNote || framework != nil): // Windows posts receipts with no attachment
		carried, err = writeNote(w, m, to, now)
	case framework != nil:
		carried, err = framework.write(w, m, to.BodyTypes, now)
	default:
		carried, err = writeFields(w, m, to, now)
	}
	if err != nil {
		return nil, "", connectors.Mark(connectors.ErrRejected, "%w", err)
	}
	if !hasNote && w.Note != "" {
		w.Note, carried = "", ""
	}
	if size := len(w.Body) + len(w.Extension) + len(w.Note) + len(w.ResponseQueue) + envelopeRoom; size > srmp.MaxSize {
		return nil, "", connectors.Mark(connectors.ErrTooLarge, "the message takes %d bytes with its properties, and MSMQ's limit is %d", size, srmp.MaxSize)
	}
	return w, carried, nil
}

// writeNote leaves the extension property as it is.
func writeNote(w *mqmsg.Message, m *message.Message, to *address, now time.Time) (carried string, err error) {
	parts := readFields(w.Extension)
	packed, err := message.Pack(m, shapeOf(readPlain(w, &parts, to.BodyTypes, now)))
	w.Note = packed.Extension
	return w.Note, err
}

// keepHeaders is for a transport with no Note, and a message whose extension property is its application's own.
// Headers have a place only if that is a list of fields. A reply goes without them, since its caller is waiting.
func keepHeaders(w *mqmsg.Message, m *message.Message, to *address) error {
	i := slices.IndexFunc(m.Headers, func(h message.Field) bool { return !isBookkeeping(h.Name) })
	if i < 0 {
		return nil
	}
	for _, l := range [...]layout{guidFirst, lengthFirst} {
		longer := l.append(slices.Clip(w.Extension), guidBridge, []byte(w.Note))
		if _, isList := l.split(longer); isList {
			w.Extension, w.Note = longer, ""
			return nil
		}
	}
	if to.role == roleCaller {
		return nil
	}
	return fmt.Errorf("the header %.100q has no place on MSMQ beside the message's own %s: have a rule remove either, or say extension: none to drop headers",
		m.Headers[i].Name, fieldExtension)
}

// isBookkeeping reports whether the bridge may have added a header itself.
func isBookkeeping(header string) bool {
	return strings.HasPrefix(header, message.HeaderPrefix) || strings.EqualFold(header, "traceparent") || strings.EqualFold(header, "tracestate")
}

// writeFields puts an MQMD and the bridge's extension in the extension property, if the message needs either.
func writeFields(w *mqmsg.Message, m *message.Message, to *address, now time.Time) (carried string, err error) {
	fields := to.settings.ExtensionLayout
	if wantsDescriptor(to, m) && !w.IsAcknowledgment() {
		w.Extension = fields.appendDescriptor(nil, describe(m, now))
	}
	parts := readFields(w.Extension)
	if parts.descriptor != nil {
		parts.writtenIdentity = parts.descriptor.ApplIdentityData // its field is written last, but decides which label is read
	}
	shape := shapeOf(readPlain(w, &parts, to.BodyTypes, now))
	if parts.descriptor != nil && m.ID != "" {
		shape.Stamped &^= message.PropertyID // the application can change MsgId
	}
	packed, err := message.Pack(m, shape)
	switch {
	case packed.Extension == "":
	case parts.descriptor == nil && !slices.ContainsFunc(message.Carried(packed.Extension), needsExtension):
		w.Note = packed.Extension
	default:
		w.Extension = fields.append(w.Extension, guidBridge, []byte(packed.Extension))
	}
	if parts.writtenIdentity != "" {
		w.Extension = fields.append(w.Extension, guidIdentity, []byte(parts.writtenIdentity))
	}
	return packed.Extension, err
}

// needsExtension is false for what is not worth an extension property, which some applications take for
// poison: the bridge's own headers, and persistent=false on a message that MSMQ stores as recoverable.
func needsExtension(carried string) bool {
	return carried != "headers."+message.HeaderHops && carried != "headers."+message.HeaderID && carried != message.PropertyPersistent.String()
}

// shapeOf takes the shape from what reading gives back, so the two directions cannot drift apart.
func shapeOf(plain *message.Message) *message.Shape {
	return &message.Shape{
		Properties: func(message.Properties) message.Properties { return plain.Properties },
		Stamped:    message.PropertyID | message.PropertySentAt,
		Header:     func(f message.Field) (message.Field, bool) { return f, holds(plain.Headers, f) },
		Native:     func(f message.Field) bool { return holds(plain.Native, f) },
	}
}

func holds(fields message.Fields, f message.Field) bool {
	v, ok := fields.Get(f.Name)
	return ok && v.Equal(f.Value)
}

// writePlain writes all but the extension. m stands for out.Message.
func writePlain(out *connectors.Outgoing, m *message.Message, now time.Time) *mqmsg.Message {
	to := out.To.(*address)
	isSet := func(name string) bool { return holds(m.Native, message.Field{Name: name, Value: message.Bool(true)}) }
	appSpecific, _ := m.Native.Get(fieldAppSpecific)
	w := &mqmsg.Message{
		ID: placeholderID, Label: nativeLabel(m.Label), ResponseQueue: formatNameOf(m.ReplyTo),
		SentAt: nativeTime(cmp.Or(m.SentAt, now)), Recoverable: m.Persistent || to.settings.native(), Priority: srmp.DefaultPriority,
		Journal: isSet(fieldJournal), DeadLetter: isSet(fieldDeadLetter), Trace: isSet(fieldTrace),
		Correlation: nativeCorrelation(m.CorrelationID), AppSpecific: uint32(appSpecific.Uint()),
		BodyType: to.BodyTypes.choose(m), Body: m.Body,
	}
	if m.HasPriority {
		w.Priority = nativePriority(m.Priority)
	}
	if !m.ExpiresAt.IsZero() {
		w.ExpiresAt = nativeTime(m.ExpiresAt.Add(time.Second - 1)) // never early
		w.ReachBy = w.ExpiresAt
	}
	if to.Transactional {
		w.Transactional, w.Recoverable, w.Priority = true, true, 0
	} else {
		w.Class = chooseClass(m)
	}
	if w.IsAcknowledgment() {
		w.ResponseQueue = ""
		if original := out.ReportOf; original != nil {
			w.Label = cmp.Or(w.Label, nativeLabel(original.Label))
			w.ResponseQueue = formatNameOf(original.Arrival.Text(fieldDestination))
		}
		return w
	}
	if r := out.Reports; r != nil {
		w.AdminQueue, w.Acknowledge = r.To, acknowledgmentsOf(r)
	}
	return w
}

// nativeTime keeps a time within the seconds that MSMQ can count, short of "never".
func nativeTime(t time.Time) time.Time {
	return time.Unix(min(max(t.Unix(), 0), srmp.Never.Unix()-1), 0).UTC()
}

// formatNameOf returns "" for another system's address, for which Windows would refuse the message.
func formatNameOf(replyTo string) string {
	if _, err := srmp.ParseQueueURL(replyTo); err == nil {
		return "DIRECT=" + srmp.TrimFormatName(replyTo)
	}
	name := strings.TrimPrefix(replyTo, "MSMQ:")
	if kind, _, _ := strings.Cut(strings.ToUpper(name), "="); kind == "DIRECT" || kind == "PUBLIC" || kind == "PRIVATE" {
		return name
	}
	return ""
}

func acknowledgmentsOf(r *connectors.Reports) (asked mqmsg.Acknowledge) {
	if r.Arrival != connectors.NoReport {
		asked |= mqmsg.PositiveArrival
	}
	if r.Received != connectors.NoReport {
		asked |= mqmsg.PositiveReceive
	}
	if r.Failure != connectors.NoReport || r.Expiry != connectors.NoReport {
		asked |= mqmsg.NegativeArrival | mqmsg.NegativeReceive
	}
	return asked
}

func wantsDescriptor(to *address, m *message.Message) bool {
	if to.MQMD != nil {
		return *to.MQMD
	}
	return slices.ContainsFunc(m.Native, func(f message.Field) bool { return mqmd.IsField(f.Name) })
}

func describe(m *message.Message, now time.Time) *mqmd.Descriptor {
	p := m.Properties
	p.ReplyTo = formatNameOf(p.ReplyTo)
	if m.UserIsCarried() {
		p.User = "" // an MQMD's user can be trusted, and a carried one must never be
	}
	d := mqmd.Describe(&p, m.Native, now)
	d.ReplyToQ, d.ReplyToQMgr = "", "" // replies go to the response queue
	return &d
}
