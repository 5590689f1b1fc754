package amqp1

import (
	"bytes"
	"cmp"
	"errors"
	"unicode/utf8"

	"github.com/qbridge/qbridge/message"
)

// The forms of a body, other than data sections.
const (
	formString  = "string"  // a value section; the body is its text
	formBinary  = "binary"  // a value section; the body is its bytes
	formNull    = "null"    // a value section, or no section at all; the body is empty
	formMap     = "map"     // a value section; the body is a JSON object
	formEncoded = "encoded" // any other value, or sequences; the body is the sections themselves
)

// maxBodyDepth bounds the recursion that checks an encoded body.
const maxBodyDepth = 1000

// bodyReader collects the sections of a body.
type bodyReader struct {
	kind  uint64
	count int
	first item
	raw   []byte   // from the first section to the end of the message
	size  int      // of the sections together
	later [][]byte // the data after the first section's
}

// add takes the section that begins from and ends where rest begins.
func (r *bodyReader) add(kind uint64, value item, from, rest []byte) error {
	switch {
	case kind == sectionData && (value.code != codeBinary8 || value.described):
		return errors.New("a data section holds no binary")
	case r.count == 0:
		r.kind, r.first, r.raw = kind, value, from
	case kind != r.kind || kind == sectionValue || len(r.raw)-r.size != len(from):
		return errors.New("its sections make more than one body")
	case kind == sectionData:
		r.later = append(r.later, value.data)
	}
	r.count++
	r.size = len(r.raw) - len(rest)
	return nil
}

func (r *bodyReader) form() string {
	plainValue := r.kind == sectionValue && !r.first.described
	switch {
	case r.kind == sectionData:
		return ""
	case r.count == 0, plainValue && r.first.code == codeNull:
		return formNull
	case plainValue && r.first.code == codeString8 && r.first.simple():
		return formString
	case plainValue && r.first.code == codeBinary8:
		return formBinary
	default:
		return formEncoded
	}
}

func (r *bodyReader) finish(m *message.Message) {
	m.Body = r.first.data
	form := r.form()
	if form == formEncoded {
		m.Body = r.raw[:r.size:r.size]
		if text, types, ok := mapAsJSON(r.first); ok && r.kind == sectionValue {
			form, m.Body, m.ContentType = formMap, text, cmp.Or(m.ContentType, jsonType)
			if types != "" {
				m.Native.Add(fieldMapTypes, message.String(types))
			}
		}
	}
	if form != "" {
		m.Native.Add(fieldBodyForm, message.String(form))
	}
	if len(r.later) > 0 {
		parts := append([][]byte{r.first.data}, r.later...)
		sizes := make([]message.Value, len(parts))
		for i, part := range parts {
			sizes[i] = message.Uint32(uint32(len(part)))
		}
		m.Body = bytes.Join(parts, nil)
		m.Native.Add(fieldDataSizes, message.Array(sizes...))
	}
}

// fitsForm reports whether a body can be written in a form and read back the same.
// A rule may have changed either since they were read.
func fitsForm(body []byte, form message.Value) bool {
	if form.Kind() != message.KindString {
		return false
	}
	switch form.Text() {
	case formString:
		return utf8.Valid(body)
	case formBinary:
		return true
	case formNull:
		return len(body) == 0
	case formEncoded:
		return isEncodedBody(body)
	default:
		return false
	}
}

func isEncodedBody(body []byte) bool {
	var r bodyReader
	for len(body) > 0 {
		kind, value, rest, err := cutDescribed(body)
		legal := err == nil && (kind == sectionValue || kind == sectionSequence && value.isList())
		if !legal || !value.wellFormed(maxBodyDepth) || r.add(kind, value, body, rest) != nil {
			return false
		}
		body = rest
	}
	return r.form() == formEncoded
}

func fitsSizes(body []byte, sizes message.Value) bool {
	if sizes.Kind() != message.KindArray {
		return false
	}
	var total uint64
	for _, size := range sizes.Items() {
		if size.Kind() != message.KindUint32 {
			return false
		}
		total += size.Uint()
	}
	return len(sizes.Items()) > 1 && total == uint64(len(body))
}

// appendBody writes all of the body's sections except the bytes that end them,
// which it returns, so that a body in one piece is not copied. A map comes as its section.
func appendBody(b, body []byte, native message.Fields) (_, last []byte) {
	switch native.Text(fieldBodyForm) {
	case formString:
		return appendSize(appendDescriptor(b, sectionValue), codeString8, len(body)), body
	case formBinary:
		return appendSize(appendDescriptor(b, sectionValue), codeBinary8, len(body)), body
	case formNull:
		return append(appendDescriptor(b, sectionValue), codeNull), nil
	case formEncoded, formMap:
		return b, body
	}
	if field, several := native.Get(fieldDataSizes); several {
		sizes := field.Items()
		for _, size := range sizes[:len(sizes)-1] {
			b = appendSized(appendDescriptor(b, sectionData), codeBinary8, body[:size.Uint()])
			body = body[size.Uint():]
		}
	}
	return appendSize(appendDescriptor(b, sectionData), codeBinary8, len(body)), body
}
