package kafka

import (
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/qbridge/qbridge/message"
)

const (
	headerReplyTo = "Reply-To"
	headerSentAt  = "Sent-At"

	// inertPrefix goes before the name of a header that would be taken for something else.
	inertPrefix = "Header-"
)

// headerOf names the header that holds each property except the reply address.
var headerOf = map[message.Property]string{
	message.PropertyID: "Message-Id", message.PropertyCorrelationID: "Correlation-Id", message.PropertyLabel: "Label",
	message.PropertyContentType: "Content-Type", message.PropertyContentEncoding: "Content-Encoding",
	message.PropertyPriority: "Priority", message.PropertyExpiresAt: "Expires-At", message.PropertySentAt: headerSentAt,
	message.PropertyUser: "User-Id", message.PropertyApp: "App-Id",
}

type propertyHeader struct {
	property message.Property
	name     string
}

// propertyHeaders is the same in a fixed order, and propertyIn the other way round.
var propertyHeaders, propertyIn = func() (list []propertyHeader, byName map[string]message.Property) {
	byName = map[string]message.Property{}
	for _, p := range message.AllProperties() {
		if name := headerOf[p]; name != "" {
			list, byName[name] = append(list, propertyHeader{p, name}), p
		}
	}
	return list, byName
}()

// propertyNamed returns 0 for an ordinary header. Most begin with a small letter, and need no look-up.
func propertyNamed(header string) message.Property {
	if header == "" || header[0] > 'Z' {
		return 0
	}
	return propertyIn[header]
}

// parseProperty returns null for a header's value that is no such property.
func parseProperty(p message.Property, text string) message.Value {
	switch kind := p.Kind(); {
	case text == "":
	case kind == message.KindString:
		return message.String(text)
	case kind == message.KindUint8:
		if n, err := strconv.ParseUint(text, 10, 8); err == nil {
			return message.Uint8(uint8(n))
		}
	default:
		if at, err := time.Parse(time.RFC3339Nano, text); err == nil {
			return message.Timestamp(at)
		}
	}
	return message.Value{}
}

// valueOf reads the bytes of a key or header: as text if they are UTF-8.
func valueOf(raw string) message.Value {
	if utf8.ValidString(raw) {
		return message.String(raw)
	}
	return message.Bytes([]byte(raw))
}

// rawOf returns the bytes that stand for a value which is not null.
func rawOf(v message.Value) string {
	if v.Kind() == message.KindBytes {
		return string(v.Bytes())
	}
	return v.Text()
}

// form is a set of the circumstances that change what a record can hold.
type form uint8

const (
	formSpring   form = 1 << iota // the bridge writes Spring's headers itself
	formVerbatim                  // a header may have a property's name
	forms
)

var shapes = func() (all [forms]message.Shape) {
	for f := range forms {
		all[f] = message.Shape{Properties: storedProperties, Header: f.header, KeepsText: f.keepsText, Repeats: true, Native: holds}
	}
	return all
}()

func formOf(m *message.Message, to *address) (f form) {
	if m.ReplyTo != "" || to.correlation != "" {
		f |= formSpring
	}
	if _, marked := m.Native.Get(fieldVerbatim); marked && !shadowsProperty(m) {
		f |= formVerbatim
	}
	return f
}

// shadowsProperty reports whether a header would be read back as a property that the message lacks.
func shadowsProperty(m *message.Message) bool {
	stored := storedProperties(m.Properties)
	for _, p := range propertyHeaders {
		first, found := m.Headers.Get(p.name)
		if found && stored.Property(p.property).Kind() == message.KindNull && parseProperty(p.property, rawOf(first)).Kind() != message.KindNull {
			return true
		}
	}
	return false
}

func storedProperties(p message.Properties) message.Properties {
	p.Persistent = true
	for _, at := range [...]*time.Time{&p.SentAt, &p.ExpiresAt} {
		if year := at.UTC().Year(); year < 0 || year > 9999 { // RFC 3339 has no way to write it
			*at = time.Time{}
		}
	}
	return p
}

func holds(field message.Field) bool {
	return field.Name == fieldVerbatim || field.Name == fieldKey || field.Name == fieldTombstone
}

func (f form) header(field message.Field) (message.Field, bool) {
	field.Name = f.name(field.Name)
	kind := field.Value.Kind()
	if isText := kind == message.KindString && utf8.ValidString(field.Value.Text()); !isText && kind != message.KindNull {
		field.Value = valueOf(rawOf(field.Value))
	}
	return field, true
}

func (f form) keepsText(name, text string) bool {
	return !f.hasEffect(name) && utf8.ValidString(name) && utf8.ValidString(text)
}

// name returns a header's name in a form that Java can read, and that has no effect.
func (f form) name(name string) string {
	switch {
	case f.hasEffect(name):
		return inertPrefix + name
	case utf8.ValidString(name): // much faster than ToValidUTF8
		return name
	}
	return strings.ToValidUTF8(name, "_")
}

// hasEffect reports whether a header of this name would be read back as a property or a reply address.
func (f form) hasEffect(name string) bool {
	return name == headerReplyTo || name == headerReplyTopic ||
		f&formSpring != 0 && (name == headerReplyPartition || name == headerCorrelation) ||
		f&formVerbatim == 0 && propertyNamed(name) != 0
}
