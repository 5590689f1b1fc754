package nats

import (
	"strings"
	"time"
	"unicode/utf8"

	"github.com/qbridge/qbridge/message"
)

const (
	headerMsgID   = "Nats-Msg-Id"
	headerReplyTo = "Reply-To"
	headerStatus  = "Status"

	// fieldUTF8 marks a message whose NATS sender wrote UTF-8 in a header, so that
	// it is written the same way when it comes back to NATS.
	fieldUTF8 = "nats.utf8"

	// fieldVerbatim does the same for bytes that are not UTF-8, and for a header that has a
	// property's name but is not that property: a second Label, or Priority: high.
	fieldVerbatim = "nats.verbatim"
)

// propertyHeaders are the headers that hold the standard properties.
var propertyHeaders = [...]struct {
	name     string
	property message.Property
}{
	{"Message-Id", message.PropertyID},
	{"Correlation-Id", message.PropertyCorrelationID},
	{"Label", message.PropertyLabel},
	{"Content-Type", message.PropertyContentType},
	{"Content-Encoding", message.PropertyContentEncoding},
	{headerReplyTo, message.PropertyReplyTo},
	{"Priority", message.PropertyPriority},
	{"Expires-At", message.PropertyExpiresAt},
	{"Sent-At", message.PropertySentAt},
	{"User-Id", message.PropertyUser},
	{"App-Id", message.PropertyApp},
}

// propertyIn returns the property that a header holds, or 0.
func propertyIn(name string) message.Property {
	if name == "" || name[0] > 'Z' {
		return 0
	}
	for i := range propertyHeaders {
		if propertyHeaders[i].name == name {
			return propertyHeaders[i].property
		}
	}
	return 0
}

// form is a set of the circumstances that change what a message can hold.
type form uint8

const (
	formStored        form = 1 << iota // in a stream
	formEmpty                          // with no body, so that clients take Status for the server's
	formUTF8                           // values need not be ASCII
	formBytes                          // nor UTF-8
	formPropertyNames                  // a header may have a property's name
	forms
)

var shapes = func() (all [forms]message.Shape) {
	for f := range forms {
		all[f] = message.Shape{
			Properties: f.properties,
			Header:     f.header,
			KeepsText:  func(name, text string) bool { return f.name(name) == name && f.value(text) == text },
			Repeats:    true,
			Native:     func(field message.Field) bool { return field.Name == fieldUTF8 || field.Name == fieldVerbatim },
		}
	}
	return all
}()

func (f form) properties(p message.Properties) message.Properties {
	for _, text := range [...]*string{
		&p.ID, &p.CorrelationID, &p.Label, &p.ContentType, &p.ContentEncoding, &p.User, &p.App,
	} {
		*text = f.value(*text)
	}
	p.ReplyTo = (f | formUTF8).value(p.ReplyTo) // an address is useless once escaped
	p.Persistent = f&formStored != 0
	if !fitsRFC3339(p.SentAt) {
		p.SentAt = time.Time{}
	}
	if !fitsRFC3339(p.ExpiresAt) {
		p.ExpiresAt = time.Time{}
	}
	return p
}

func fitsRFC3339(t time.Time) bool {
	const yearZero, yearTenThousand = -62167219200, 253402300800
	return t.Unix() >= yearZero && t.Unix() < yearTenThousand
}

func (f form) header(field message.Field) (message.Field, bool) {
	text := field.Value.Text()
	shown := f.value(text)
	// A long value that the extension must hold would fill the header block twice.
	const longestCopy = 4 << 10
	if len(shown) > longestCopy && (shown != text || field.Value.Kind() != message.KindString) {
		return field, false
	}
	return message.Field{Name: f.name(field.Name), Value: message.String(shown)}, true
}

var legalInName = func() (legal [256]bool) {
	for c := '!'; c <= '~'; c++ {
		legal[c] = !strings.ContainsRune(`"()/,:;<=>?@[\]{}`, c)
	}
	return legal
}()

// name returns a header's name in a form that is legal and has no effect.
func (f form) name(name string) string {
	switch {
	case name == "", propertyIn(name) != 0 && f&formPropertyNames == 0, name == headerParts, name == headerStatus && f&formEmpty != 0:
		return "Header-" + name
	case name == "KV-Operation":
		return "KV_Operation"
	}
	var changed []byte
	for i := range len(name) {
		// Older servers find a reserved name anywhere in the header block.
		reserved := name[i] == '-' && i >= len("Nats") &&
			(name[i-len("Nats"):i] == "Nats" || i == len("Nats") && strings.EqualFold(name[:i], "Nats"))
		if reserved || !legalInName[name[i]] {
			if changed == nil {
				changed = []byte(name)
			}
			changed[i] = '_'
		}
	}
	if changed == nil {
		return name
	}
	return string(changed)
}

// value percent-encodes the bytes that NATS would change, misread or act on. The
// result is for people; the exact value rides in the extension.
func (f form) value(text string) string {
	const hex = "0123456789ABCDEF"
	var escaped []byte
	done := 0
	for i := 0; i < len(text); i++ {
		c := text[i]
		switch {
		case c > '-' && c <= '~': // nearly every byte
			continue
		case c == '-':
			if !strings.HasSuffix(text[:i], "Nats") || i+1 == len(text) || text[i+1] < 'A' || text[i+1] > 'Z' {
				continue
			}
		case c > ' ' && c < '-':
			continue
		case c == ' ' || c == '\t':
			if i > 0 && i+1 < len(text) {
				continue
			}
		case c >= utf8.RuneSelf && f&formBytes != 0:
			continue
		case c >= utf8.RuneSelf && f&formUTF8 != 0:
			if _, size := utf8.DecodeRuneInString(text[i:]); size > 1 {
				i += size - 1
				continue
			}
		}
		escaped = append(append(escaped, text[done:i]...), '%', hex[c>>4], hex[c&0xF])
		done = i + 1
	}
	if escaped == nil {
		return text
	}
	return string(append(escaped, text[done:]...))
}

func isASCII(text string) bool {
	for i := range len(text) {
		if text[i] >= utf8.RuneSelf {
			return false
		}
	}
	return true
}

func (s *settings) formOf(m *message.Message, stored bool) (f form) {
	if stored {
		f |= formStored
	}
	if len(m.Body) == 0 {
		f |= formEmpty
	}
	if s.UTF8Headers {
		f |= formUTF8
	}
	for i := range m.Native {
		switch m.Native[i].Name {
		case fieldUTF8:
			f |= formUTF8
		case fieldVerbatim:
			f |= formBytes
			if staysHeaders(m, stored) {
				f |= formPropertyNames
			}
		}
	}
	return f
}

// staysHeaders reports whether no header with a property's name would be read back as that
// property. One would, if a rule has cleared the property that came before it.
func staysHeaders(m *message.Message, stored bool) bool {
	var seen message.Property
	for _, h := range m.Headers {
		p := propertyIn(h.Name)
		if p == 0 || seen&p != 0 {
			continue
		}
		seen |= p
		written := m.Has(p) && (stored || p != message.PropertyReplyTo)
		if !written && setProperty(new(message.Message), p, h.Value.Text()) {
			return false
		}
	}
	return true
}
