package msmq

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/google/uuid"

	"github.com/qbridge/qbridge/connectors/msmq/internal/headerlist"
	"github.com/qbridge/qbridge/connectors/msmq/internal/mqmsg"
	"github.com/qbridge/qbridge/internal/wire/srmp"
	"github.com/qbridge/qbridge/message"
)

// A framework keeps its headers, which are all text, in the extension property.
type framework struct {
	format  extensionFormat
	parse   func(property []byte) (message.Fields, bool)
	marshal func(headers message.Fields) []byte

	// The headers that stand for properties; "" if it has none.
	id, correlationID, contentType, contentEncoding, replyTo string

	inReplyTo   string // the header that has the request's id on a reply
	replyIntent message.Field
}

var frameworks = []*framework{
	{
		format: formatNServiceBus, parse: headerlist.ParseXML, marshal: headerlist.XML,
		id: "NServiceBus.MessageId", correlationID: "NServiceBus.CorrelationId", contentType: "NServiceBus.ContentType",
		replyTo: "NServiceBus.ReplyToAddress", inReplyTo: "NServiceBus.RelatedTo",
		replyIntent: message.Field{Name: "NServiceBus.MessageIntent", Value: message.String("Reply")},
	},
	{
		format: formatRebus, parse: headerlist.ParseJSON, marshal: headerlist.JSON,
		id: "rbs2-msg-id", correlationID: "rbs2-corr-id", contentType: "rbs2-content-type", contentEncoding: "rbs2-content-encoding",
		replyTo: "rbs2-return-address", inReplyTo: "rbs2-in-reply-to",
		replyIntent: message.Field{Name: "rbs2-intent", Value: message.String("p2p")},
	},
}

func (f *framework) read(property []byte) (extensionParts, bool) {
	headers, ok := f.parse(property)
	bridge := headers.Text(message.HeaderExtension)
	headers.Delete(message.HeaderExtension)
	return extensionParts{framework: f, headers: headers, bridge: bridge}, ok
}

// apply gives m the headers, and the properties that they stand for.
func (f *framework) apply(m *message.Message, headers message.Fields) {
	m.Headers = append(m.Headers, headers...)
	m.ID, m.CorrelationID = cmp.Or(headers.Text(f.id), m.ID), cmp.Or(headers.Text(f.correlationID), m.CorrelationID)
	m.ContentType = cmp.Or(headers.Text(f.contentType), m.ContentType)
	if f.contentEncoding != "" {
		m.ContentEncoding = headers.Text(f.contentEncoding)
	}
	m.ReplyTo = cmp.Or(m.ReplyTo, formatNameOfEndpoint(headers.Text(f.replyTo)))
}

// write puts the message's headers in the extension property, with the bridge's extension as one more.
func (f *framework) write(w *mqmsg.Message, original *message.Message, types bodyTypes, now time.Time) (carried string, err error) {
	m := *original
	m.Headers = f.headersOf(&m)
	if guid, err := uuid.Parse(m.Headers.Text(f.correlationID)); err == nil {
		w.Correlation = srmp.ID{Source: guid}.Bytes() // as NServiceBus writes it
	}
	if endpointOf(w.ResponseQueue) == "" {
		w.ResponseQueue = "" // neither can answer it, and NServiceBus would take the message for poison
	}
	shown, _ := message.Pack(&message.Message{Headers: m.Headers}, &message.Shape{Header: asText}) // the next Pack has the same error
	plain := readPlain(w, &extensionParts{framework: f, headers: shown.Headers}, types, now)
	shape := shapeOf(plain)
	shape.Header = asText
	if shown.Headers.Text(f.id) != "" {
		shape.Stamped &^= message.PropertyID
	}
	packed, err := message.Pack(&m, shape)
	headers := slices.Clip(packed.Headers)
	if packed.Extension != "" {
		headers.Add(message.HeaderExtension, message.String(packed.Extension))
	}
	w.Extension = f.marshal(headers)
	return packed.Extension, err
}

// headersOf adds the headers that stand for m's properties. The ids and the return address that a framework
// wrote itself stay as they are, whereas the body's type may have changed on the way.
func (f *framework) headersOf(m *message.Message) message.Fields {
	headers := slices.Clone(m.Headers)
	id := m.ID
	if id == "" && f.format == formatRebus { // which takes a message with no id for poison
		id = cmp.Or(headers.Text(message.HeaderID), uuid.NewString())
	}
	addMissing(&headers, f.id, id)
	addMissing(&headers, f.correlationID, m.CorrelationID)
	addMissing(&headers, f.replyTo, endpointOf(m.ReplyTo))
	for _, h := range [...][2]string{{f.contentType, m.ContentType}, {f.contentEncoding, m.ContentEncoding}} {
		if name, value := h[0], h[1]; name != "" && value != "" && headers.Text(name) != value {
			headers.Set(name, message.String(value))
		}
	}
	return headers
}

func addMissing(headers *message.Fields, name, value string) {
	if _, present := headers.Get(name); !present && value != "" {
		headers.Add(name, message.String(value))
	}
}

func asText(f message.Field) (message.Field, bool) {
	if f.Value.Kind() != message.KindNull {
		f.Value = message.String(strings.ToValidUTF8(f.Value.Text(), "\uFFFD"))
	}
	return f, utf8.ValidString(f.Name)
}

// formatNameOfEndpoint reads queue@computer, by which both frameworks name a private queue, or returns "".
func formatNameOfEndpoint(endpoint string) string {
	queue, computer, _ := strings.Cut(endpoint, "@")
	if queue == "" || computer == "" || strings.ContainsAny(endpoint, `\/;,`) {
		return ""
	}
	if _, err := netip.ParseAddr(computer); err == nil {
		return "DIRECT=TCP:" + computer + `\private$\` + queue
	}
	return "DIRECT=OS:" + computer + `\private$\` + queue
}

// endpointOf reverses formatNameOfEndpoint.
func endpointOf(formatName string) string {
	protocol, path, _ := strings.Cut(srmp.TrimFormatName(formatName), ":")
	steps := strings.Split(path, `\`)
	if !strings.EqualFold(protocol, "OS") && !strings.EqualFold(protocol, "TCP") || len(steps) != 3 || !strings.EqualFold(steps[1], "private$") {
		return ""
	}
	return steps[2] + "@" + steps[0]
}

// Fields of an Answer. They are stored with return addresses, and never written.
const (
	fieldReplyFormat      = "msmq.reply_format"
	fieldReplyToID        = "msmq.reply_to_id"
	fieldReplyCorrelation = "msmq.reply_correlation"
)

// expectedAnswer says what the framework's own reply to m would be like.
func (f *framework) expectedAnswer(m *message.Message) message.Fields {
	id := cmp.Or(m.Headers.Text(f.id), m.ID)
	return message.Fields{
		{Name: fieldReplyFormat, Value: message.String(string(f.format))},
		{Name: fieldReplyToID, Value: message.String(id)},
		{Name: fieldReplyCorrelation, Value: message.String(cmp.Or(m.Headers.Text(f.correlationID), id))},
	}
}

// asCallerExpects applies those fields to a reply, and returns the format to write it in. Any other message
// keeps its address's format, and an acknowledgment keeps MSMQ's own id of the request as its correlation id.
func asCallerExpects(reply *message.Message, format extensionFormat) (*message.Message, extensionFormat) {
	f := extensionFormat(reply.Native.Text(fieldReplyFormat)).framework()
	if f == nil {
		return reply, format
	}
	m := *reply
	m.Headers = slices.Clone(m.Headers)
	m.Native = slices.DeleteFunc(slices.Clone(m.Native), func(n message.Field) bool {
		return n.Name == fieldReplyFormat || n.Name == fieldReplyToID || n.Name == fieldReplyCorrelation
	})
	if chooseClass(&m) == srmp.ClassNormal {
		m.CorrelationID = reply.Native.Text(fieldReplyCorrelation)
		addMissing(&m.Headers, f.inReplyTo, reply.Native.Text(fieldReplyToID))
		addMissing(&m.Headers, f.replyIntent.Name, f.replyIntent.Value.Text())
	}
	return &m, f.format
}
