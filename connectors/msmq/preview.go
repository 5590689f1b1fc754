package msmq

import (
	"cmp"
	"fmt"
	"strconv"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/msmq/internal/mqmsg"
	"github.com/qbridge/qbridge/internal/wire/srmp"
	"github.com/qbridge/qbridge/message"
)

func (s *settings) Preview(out connectors.Outgoing) (connectors.Preview, error) {
	now := time.Now()
	if s.native() {
		return previewNative(&out, now)
	}
	w, carried, err := encode(&out, now)
	if err != nil {
		return connectors.Preview{}, err
	}
	w.To = cmp.Or(w.To, out.To.String())
	if w.Stream != nil {
		w.Stream = &srmp.Stream{ID: srmp.StreamID{Source: w.ID.Source, Number: 1}, Current: 1}
	}
	read, err := srmp.Parse(w.Marshal())
	if err != nil {
		return connectors.Preview{}, connectors.Mark(connectors.ErrRejected, "%w", err)
	}
	return previewOf(&out, fromEnvelope(read), carried, now), nil
}

// previewOf shows what writeMessage has made of a message.
func previewOf(out *connectors.Outgoing, w *mqmsg.Message, carried string, now time.Time) connectors.Preview {
	in := out.To.(*address).readsAs()
	_, in.extension = asCallerExpects(out.Message, in.extension)
	back := readMessage(w, in, now).Message
	if back.ID == placeholderID.String() {
		back.ID = out.Message.ID
	}
	return connectors.Preview{Native: nativeFields(w, in.extension), Carried: message.Carried(carried), Back: *back}
}

// nativeFields uses the names of .NET's System.Messaging.Message.
func nativeFields(w *mqmsg.Message, format extensionFormat) (fields []connectors.NativeField) {
	addIf := func(set bool, from, name string, value string) {
		if set {
			fields = append(fields, connectors.NativeField{From: from, Name: name, Value: value})
		}
	}
	number := func(n uint32) string { return strconv.FormatUint(uint64(n), 10) }
	addIf(w.Label != "", "label", "Label", w.Label)
	addIf(w.Correlation != [20]byte{}, "correlation_id", "CorrelationId", srmp.IDFromBytes(w.Correlation).String())
	addIf(true, "content_type", "BodyType", number(w.BodyType))
	addIf(w.ResponseQueue != "", "reply_to", "ResponseQueue", w.ResponseQueue)
	addIf(true, "priority", "Priority", number(uint32(w.Priority)))
	addIf(true, "persistent", "Recoverable", strconv.FormatBool(w.Recoverable))
	addIf(!w.ExpiresAt.IsZero(), "expires_at", "TimeToBeReceived", "until "+w.ExpiresAt.Format(time.RFC3339))
	addIf(true, "sent_at", "SentTime", w.SentAt.Format(time.RFC3339))
	addIf(w.AppSpecific != 0, fieldAppSpecific, "AppSpecific", number(w.AppSpecific))
	addIf(w.Class != srmp.ClassNormal, "headers."+message.HeaderFeedback, "Acknowledgment", fmt.Sprintf("%#04x", uint16(w.Class)))
	addIf(w.Journal, fieldJournal, "UseJournalQueue", "true")
	addIf(w.DeadLetter, fieldDeadLetter, "UseDeadLetterQueue", "true")
	addIf(w.Trace, fieldTrace, "UseTracing", "true")
	parts := format.read(w.Extension)
	addIf(parts.opaque != nil, fieldExtension, "Extension", fmt.Sprintf("%d bytes", len(parts.opaque)))
	addIf(parts.opaque == nil && len(w.Extension) > 0, "", "Extension", fmt.Sprintf("%d bytes", len(w.Extension)))
	for _, h := range parts.headers {
		addIf(true, "headers."+h.Name, "Extension."+h.Name, h.Value.Text())
	}
	if d := parts.descriptor; d != nil {
		addIf(d.MsgID.String() != "", "id", "MQMD.MsgId", d.MsgID.String())
		addIf(d.UserIdentifier != "", "user", "MQMD.UserIdentifier", d.UserIdentifier)
		addIf(d.PutApplName != "", "app", "MQMD.PutApplName", d.PutApplName)
		for _, f := range d.Native() {
			addIf(true, f.Name, "MQMD."+f.Name[len("ibmmq."):], f.Value.Text())
		}
	}
	return fields
}
