// Package view holds the JSON forms that the commands print and the admin API serves.
package view

import (
	"encoding/json"
	"time"
	"unicode/utf8"

	"github.com/qbridge/qbridge/internal/text/clip"
	"github.com/qbridge/qbridge/message"
)

// Message is a message. Its body is in Body if that is UTF-8, and otherwise in BodyBase64.
type Message struct {
	ID              string    `json:"id,omitempty"`
	CorrelationID   string    `json:"correlation_id,omitempty"`
	Label           string    `json:"label,omitempty"`
	ContentType     string    `json:"content_type,omitempty"`
	ContentEncoding string    `json:"content_encoding,omitempty"`
	ReplyTo         string    `json:"reply_to,omitempty"`
	Priority        *uint8    `json:"priority,omitempty"`
	Persistent      bool      `json:"persistent"`
	ExpiresAt       time.Time `json:"expires_at,omitzero"`
	SentAt          time.Time `json:"sent_at,omitzero"`
	User            string    `json:"user,omitempty"`
	App             string    `json:"app,omitempty"`

	Headers Fields `json:"headers,omitempty"`
	Native  Fields `json:"native,omitempty"`

	Size       int     `json:"size"` // of the whole body, in bytes
	Body       *string `json:"body,omitempty"`
	BodyBase64 []byte  `json:"body_base64,omitempty"`
	Truncated  bool    `json:"truncated,omitempty"`
}

// Fields are values in their nearest JSON form. The values of a repeated name make an array.
type Fields map[string]json.RawMessage

// NewMessage describes m, with at most bodyLimit bytes of its body.
func NewMessage(m *message.Message, bodyLimit int) Message {
	v := Message{
		ID: m.ID, CorrelationID: m.CorrelationID, Label: m.Label, ContentType: m.ContentType,
		ContentEncoding: m.ContentEncoding, ReplyTo: m.ReplyTo, Persistent: m.Persistent,
		ExpiresAt: printable(m.ExpiresAt), SentAt: printable(m.SentAt), User: m.User, App: m.App,
		Headers: newFields(m.Headers), Native: newFields(m.Native),
		Size: len(m.Body), Truncated: len(m.Body) > bodyLimit,
	}
	if m.HasPriority {
		v.Priority = new(m.Priority)
	}
	if utf8.Valid(m.Body) {
		v.Body = new(clip.Text(string(m.Body), bodyLimit))
	} else {
		v.BodyBase64 = m.Body[:min(len(m.Body), bodyLimit)]
	}
	return v
}

// printable brings t within the years that JSON can hold. A sender who mistakes milliseconds for seconds exceeds them.
func printable(t time.Time) time.Time {
	t = t.UTC()
	switch {
	case t.Year() > 9999:
		return time.Date(9999, time.December, 31, 23, 59, 59, 0, time.UTC)
	case t.Year() < 0:
		return time.Time{}
	default:
		return t
	}
}

func newFields(fields message.Fields) Fields {
	_, byName := fields.ByName()
	described := make(Fields, len(byName))
	for name, values := range byName {
		text := message.Array(values...).Text()
		if len(values) == 1 {
			text = text[1 : len(text)-1]
		}
		described[name] = json.RawMessage(text)
	}
	return described
}
