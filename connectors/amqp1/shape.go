package amqp1

import (
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/message"
)

const (
	// headerUser shows a user that may not become the authenticated one.
	headerUser = "User-Id"

	// inertPrefix goes before the name of a header that would not be plain data.
	inertPrefix = "Original-"
)

// commandPrefixes begin the application properties that ActiveMQ acts on: to drop a
// duplicate, delay a message, replace an earlier one, or route it.
var commandPrefixes = [...]string{"_AMQ_", "__AMQ_", "__HDR_", "AMQ_SCHEDULED_", "JMS_AMQP_"}

// jmsFields are the application properties that ActiveMQ takes for a message's own
// fields. With JMSExpiration, for one, it would discard a message that it had accepted.
var jmsFields = []string{
	"JMSCorrelationID", "JMSDeliveryMode", "JMSExpiration", "JMSPriority", "JMSRedelivered", "JMSReplyTo", "JMSTimestamp", "JMSXDeliveryCount",
	"JMSType", "JMSXGroupID", "JMSXGroupSeq", "JMSXUserID", "scheduledJobId",
}

// fitter decides what the sections can hold of one message.
type fitter struct {
	m        *message.Message
	showUser bool                     // in headerUser, rather than in user-id
	native   map[string]message.Value // the message's native fields whose names do not repeat
	encoded  map[string]message.Value // the bytes of the headers that are written as they came

	product    product
	mapSection []byte // nil unless the body is written as a map
	uuid       string // if set, it is written in the place of the id
}

func newFitter(out connectors.Outgoing, p product) *fitter {
	m := out.Message
	f := &fitter{m: m, product: p, showUser: m.User != "" && (!out.TrustUser || m.UserIsCarried())}
	if p == artemis {
		f.uuid = out.TokenAsUUID // for any other type of id, its own client sees one that the broker makes up
	}
	if len(m.Native) > 0 {
		f.native = unique(m.Native)
		if f.native[fieldBodyForm].Equal(message.String(formMap)) {
			f.mapSection, f.m = withMapBody(m)
			f.native = unique(f.m.Native)
		}
		f.encoded = f.encodedHeaders()
	}
	return f
}

func unique(fields message.Fields) map[string]message.Value {
	values, seen := map[string]message.Value{}, map[string]bool{}
	for _, f := range fields {
		values[f.Name] = f.Value
		if seen[f.Name] {
			delete(values, f.Name)
		}
		seen[f.Name] = true
	}
	return values
}

func (f *fitter) properties(p message.Properties) message.Properties {
	p.ID, p.CorrelationID = validText(p.ID), validText(p.CorrelationID)
	p.Label, p.ReplyTo = validText(p.Label), validText(p.ReplyTo)
	if !isASCII(p.ContentType) {
		p.ContentType = ""
	}
	if !isASCII(p.ContentEncoding) {
		p.ContentEncoding = ""
	}
	if !p.SentAt.IsZero() {
		p.SentAt = instant(message.Timestamp(inMilliseconds(p.SentAt)))
	}
	if f.showUser {
		p.User = validText(p.User)
	}
	if f.product.isActiveMQ() {
		p.ContentType = textualType(p.ContentType, f.m.Body)
	}
	if f.product == activeMQClassic {
		p.Priority = min(p.Priority, 9)
	}
	p.App = ""
	return p
}

func validText(s string) string { return strings.ToValidUTF8(s, "\uFFFD") }

func (f *fitter) header(h message.Field) (message.Field, bool) {
	if _, exact := f.encoded[h.Name]; exact {
		return h, true
	}
	shown := message.Field{Name: f.headerName(h.Name), Value: simplified(h.Value)}
	if f.product.isActiveMQ() {
		shown.Value = f.product.jmsValue(shown.Value)
		return shown, h.Name != "" && utf8.ValidString(h.Name)
	}
	return shown, utf8.ValidString(h.Name)
}

func (f *fitter) headerName(name string) string {
	for _, prefix := range commandPrefixes {
		if strings.HasPrefix(name, prefix) {
			return inertPrefix + name
		}
	}
	for _, trace := range traceHeaders {
		if len(name) == len(trace) && strings.EqualFold(name, trace) {
			return trace
		}
	}
	if name == headerUser || slices.Contains(jmsFields, name) {
		return inertPrefix + name
	}
	return name
}

// encodedHeaders returns the headers that came from AMQP 1.0 in a type that has no
// neutral equal, and still have the value that they came with.
func (f *fitter) encodedHeaders() map[string]message.Value {
	var headers, exact map[string]message.Value
	for field, encoding := range f.native {
		name, ok := strings.CutPrefix(field, prefixEncoded)
		if !ok || encoding.Kind() != message.KindBytes {
			continue
		}
		if headers == nil {
			headers, exact = unique(f.m.Headers), map[string]message.Value{}
		}
		header, present := headers[name]
		it, whole := wholeItem(encoding.Bytes())
		if !present || !whole || it.simple() || name == message.HeaderExtension || f.headerName(name) != name || !utf8.ValidString(name) {
			continue
		}
		if f.product == activeMQClassic || f.product == artemis && (it.isCompound() || it.described || name == "") {
			continue
		}
		if value, err := it.value(message.MaxDepth); err == nil && value.Equal(header) {
			exact[name] = encoding
		}
	}
	return exact
}

// holds reports whether a native field can be written, and would be read back the same.
func (f *fitter) holds(n message.Field) bool {
	if _, single := f.native[n.Name]; !single {
		return false
	}
	switch n.Name {
	case fieldMessageIDType:
		return f.uuid == "" && hasType(f.m.ID, n.Value)
	case fieldCorrelationIDType:
		return hasType(f.m.CorrelationID, n.Value)
	case fieldBodyForm:
		return f.mapSection != nil || fitsForm(f.m.Body, n.Value)
	case fieldMapTypes:
		return f.mapSection != nil
	case fieldDataSizes:
		_, otherForm := f.native[fieldBodyForm]
		return !otherForm && !f.product.isActiveMQ() && fitsSizes(f.m.Body, n.Value) // ActiveMQ converts only one section
	}
	if name, ok := strings.CutPrefix(n.Name, prefixEncoded); ok {
		_, exact := f.encoded[name]
		return exact
	}
	for _, property := range nativeProperties {
		if n.Name == property.name {
			return n.Value.Kind() == property.kind && simplified(n.Value).Equal(n.Value)
		}
	}
	for _, prefix := range [...]string{prefixDeliveryAnnotations, prefixAnnotations, prefixFooter} {
		if name, ok := strings.CutPrefix(n.Name, prefix); ok {
			_, ok = appendAnnotation(nil, name, n.Value)
			return ok && (f.product != activeMQClassic || n.Value.Kind() != message.KindTable && f.product.jmsValue(n.Value).Equal(n.Value))
		}
	}
	return false
}

func hasType(id string, idType message.Value) bool {
	_, written := idText(typedID(id, idType.Text()))
	return written != "" && idType.Equal(message.String(written))
}
