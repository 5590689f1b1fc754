package mapping

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/qbridge/qbridge/internal/text/charset"
	"github.com/qbridge/qbridge/internal/text/spelling"
	"github.com/qbridge/qbridge/message"
)

// WithCharset returns a mapping that runs m's rules, and then transcodes a text
// body to the character set with the given IANA name or CCSID. m may be nil.
func (m *Mapping) WithCharset(name string) (*Mapping, error) {
	to, ok := charset.ByName(name)
	if !ok {
		return m, fmt.Errorf("unknown character set %q%s", name, spelling.Hint(name, charset.Names()))
	}
	var with Mapping
	if m != nil {
		with = *m
	}
	with.charset = to
	return &with, nil
}

func (m *Mapping) charsetRule() string { return "transcode text to " + m.charset.Name() }

// transcode takes the content type from before the rules, so that a rule which
// replaces it does not lose the body's character set.
func (m *Mapping) transcode(p *execution) error {
	msg := p.message
	from, err := bodyCharset(msg, p.arrivedAs)
	if from == nil && err == nil {
		return nil
	}
	var body []byte
	if err == nil {
		body, err = charset.Convert(msg.Body, from, m.charset)
	}
	if err != nil {
		return fmt.Errorf("cannot transcode the body to %s: %w", m.charset.Name(), err)
	}
	if from != m.charset {
		msg.Body = body
		m.noteCharset(p, "body")
	}
	before, named, after := cutCharset(msg.ContentType)
	_, encodingIsCharset := charset.ByName(msg.ContentEncoding)
	if encodingIsCharset && from != m.charset {
		msg.ContentEncoding = m.charset.Name()
		m.noteCharset(p, message.PropertyContentEncoding.String())
	}
	switch {
	case named != "" && from != m.charset:
		msg.ContentType = before + m.charset.Name() + after
	case named == "" && m.charset != charset.UTF8 && !encodingIsCharset:
		msg.ContentType = cmp.Or(msg.ContentType, "text/plain") + "; charset=" + m.charset.Name()
	default:
		return nil
	}
	m.noteCharset(p, message.PropertyContentType.String())
	return nil
}

func (m *Mapping) noteCharset(p *execution, changed string) {
	if p.tracing {
		p.steps = append(p.steps, Step{Origin: "charset", Rule: m.charsetRule(), To: changed})
	}
}

// bodyCharset returns nil if the body is not text.
func bodyCharset(msg *message.Message, arrivedAs string) (*charset.Charset, error) {
	// Celery and Spring AMQP put the character set where compression belongs.
	inEncoding, _ := charset.ByName(msg.ContentEncoding)
	if inEncoding == nil && msg.ContentEncoding != "" && !strings.EqualFold(msg.ContentEncoding, "identity") {
		return nil, nil
	}
	_, named, _ := cutCharset(msg.ContentType)
	if named == "" {
		_, named, _ = cutCharset(arrivedAs)
	}
	switch {
	case strings.EqualFold(named, "binary"):
		return nil, nil
	case named != "":
		if c, ok := charset.ByName(named); ok {
			return c, nil
		}
		return nil, fmt.Errorf("its character set %.40q is unknown", named)
	case charset.IsText(msg.ContentType):
		return cmp.Or(inEncoding, charset.UTF8), nil
	case msg.ContentType == "":
		return inEncoding, nil
	default:
		return nil, nil
	}
}

// cutCharset splits a content type around the value of its charset parameter. Unlike
// package mime it allocates nothing, and leaves the rest as it was written.
func cutCharset(contentType string) (before, name, after string) {
	end := 0
	for parameter := range strings.SplitSeq(contentType, ";") {
		end += len(parameter)
		if key, value, ok := strings.Cut(parameter, "="); ok && strings.EqualFold(strings.TrimSpace(key), "charset") {
			return contentType[:end-len(value)], strings.Trim(value, " \t\""), contentType[end:]
		}
		end += len(";")
	}
	return contentType, "", ""
}
