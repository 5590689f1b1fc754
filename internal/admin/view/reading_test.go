package view

import (
	"testing"

	"github.com/qbridge/qbridge/message"
)

func TestABodyIsReadInItsCharacterSet(t *testing.T) {
	for _, c := range []struct{ contentType, body, charset, text string }{
		{"text/plain; charset=iso-8859-1", "caf\xE9", "iso-8859-1", "café"},
		{"text/plain", "\xFF\xFEa\x00\xE9\x00", "utf-16", "aé"},
		{"application/xml", "\xFE\xFF\x00a\x00\xE9", "utf-16", "aé"},
		{"text/plain", "\xFF\xFEa\x00\xFD\xFF", "utf-16", "a\uFFFD"},
		{"text/plain", "\uFEFFaé", "", ""},
		{"text/plain", "\uFEFFcaf\xE9s", "", ""},
		{"text/plain", "caf\xE9", "", ""},
		{"text/plain", "\xFF\xFEa\x00b", "", ""},
		{"text/plain; charset=utf-16le", "a\x00b", "", ""},
		{"text/plain; charset=utf-8", "\xFF\xFEa\x00", "", ""},
		{"image/png", "\xFF\xFEa\x00", "", ""},
	} {
		m := &message.Message{Properties: message.Properties{ContentType: c.contentType}, Body: []byte(c.body)}
		if got := NewReading(m, 100); got.Charset != c.charset || got.Text != c.text {
			t.Errorf("%q as %s is read as %q in %q", c.body, c.contentType, got.Text, got.Charset)
		}
	}
}
