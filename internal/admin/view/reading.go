package view

import (
	"fmt"
	"mime"
	"strings"
	"unicode/utf8"

	"github.com/qbridge/qbridge/internal/text"
	"github.com/qbridge/qbridge/internal/text/charset"
	"github.com/qbridge/qbridge/internal/text/clip"
	"github.com/qbridge/qbridge/message"
)

// Reading is what a person needs of a message beyond its Message: the types of its fields, and its body as text.
type Reading struct {
	Headers []Field `json:"headers,omitempty"`
	Native  []Field `json:"native,omitempty"`

	// These are set if the body is text in another character set than UTF-8.
	Charset   string `json:"charset,omitempty"`
	Text      string `json:"text,omitempty"`
	Truncated bool   `json:"truncated,omitempty"`
}

// Field is a value with its type. Bytes that are not UTF-8 are spelled out.
type Field struct {
	Name  string `json:"name"`
	Type  string `json:"type"`
	Value string `json:"value"`
}

// NewReading describes m, with at most textLimit bytes of its text.
func NewReading(m *message.Message, textLimit int) Reading {
	r := Reading{Headers: typed(m.Headers), Native: typed(m.Native)}
	if set := charsetOf(m); set != charset.UTF8 {
		if body, err := set.Decode(m.Body); err == nil {
			r.Charset, r.Text, r.Truncated = set.Name(), clip.Text(string(body), textLimit), len(body) > textLimit
		}
	}
	return r
}

// charsetOf also looks at the content encoding, which is where Spring names it.
// Text that names none is UTF-16 if it becomes UTF-8 only when it is read as a file is.
func charsetOf(m *message.Message) *charset.Charset {
	_, parameters, _ := mime.ParseMediaType(m.ContentType)
	for _, name := range []string{parameters["charset"], m.ContentEncoding} {
		if set, known := charset.ByName(name); known {
			return set
		}
	}
	if charset.IsText(m.ContentType) && !utf8.Valid(m.Body) && utf8.ValidString(text.Decode(m.Body)) {
		return charset.UTF16
	}
	return charset.UTF8
}

func typed(fields message.Fields) (described []Field) {
	for _, f := range fields.Sorted() {
		kind, value := f.Value.Kind(), f.Value.Text()
		if kind == message.KindArray || kind == message.KindTable { // whose members have types too
			value = strings.TrimPrefix(f.Value.String(), kind.String())
		}
		described = append(described, Field{spellInvalid(f.Name), kind.String(), spellInvalid(value)})
	}
	return described
}

func spellInvalid(text string) string {
	var b strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if r == utf8.RuneError && size == 1 {
			fmt.Fprintf(&b, `\x%02x`, text[0])
		} else {
			b.WriteString(text[:size])
		}
		text = text[size:]
	}
	return b.String()
}
