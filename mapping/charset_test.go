package mapping_test

import (
	"bytes"
	"strings"
	"testing"

	"github.com/qbridge/qbridge/mapping"
)

func withCharset(t *testing.T, rules *mapping.Mapping, name string) *mapping.Mapping {
	t.Helper()
	with, err := rules.WithCharset(name)
	if err != nil {
		t.Fatal(err)
	}
	return with
}

func TestCharset(t *testing.T) {
	for _, c := range []struct{ name, to, given, want string }{
		{"from Latin-1", "utf-8", `content_type: "text/plain; charset=iso-8859-1", body: !hex e9`, `content_type: "text/plain; charset=utf-8", body: é`},
		{"from EBCDIC", "UTF8", `content_type: 'text/csv;Charset="IBM037"; header=absent', body: !hex c1c2c3`, `content_type: "text/csv;Charset=utf-8; header=absent", body: ABC`},
		{"to EBCDIC", "37", `content_type: application/json, body: ABC`, `content_type: "application/json; charset=ibm037", body: !hex c1c2c3`},
		{"named in the encoding", "utf-8", `content_type: application/ld+json, content_encoding: latin1, body: !hex e9`, `content_type: application/ld+json, content_encoding: utf-8, body: é`},
		{"already so", "utf-8", `content_type: "text/plain; charset=UTF-8", body: ё`, ``},
		{"already so, unlabelled", "utf-8", `content_type: application/json, body: '"ё"'`, ``},
		{"no content type", "ibm037", `body: ABC`, ``},
		{"binary", "ibm037", `content_type: image/png, body: !hex 00ff80`, ``},
		{"binary, whatever the encoding says", "ibm037", `content_type: application/x-protobuf, content_encoding: UTF-8, body: !hex 00ff80`, ``},
		{"labelled binary", "ibm037", `content_type: "text/plain; charset=binary", body: !hex 00ff80`, ``},
		{"compressed", "utf-8", `content_type: "text/plain; charset=ibm037", content_encoding: gzip, body: !hex 1f8b`, ``},
	} {
		t.Run(c.name, func(t *testing.T) {
			m := given(t, c.given)
			shared, original := m.Body, bytes.Clone(m.Body)
			if err := withCharset(t, nil, c.to).Apply(m, toNATS); err != nil {
				t.Fatal(err)
			}
			if c.want == "" {
				c.want = c.given
			}
			wantMessage(t, m, c.want)
			if !bytes.Equal(shared, original) {
				t.Error("the body was changed in place")
			}
		})
	}
}

func TestCharsetNeverSubstitutes(t *testing.T) {
	for _, c := range []struct{ to, given, want string }{
		{"latin1", `content_type: text/plain, body: ё`, "iso-8859-1 has no character U+0451"},
		{"utf-8", `content_type: text/plain, body: !hex 41e9`, "at offset 1 is not valid utf-8"},
		{"utf-8", `content_type: "text/plain; charset=klingon", body: x`, `"klingon" is unknown`},
	} {
		if err := withCharset(t, nil, c.to).Apply(given(t, c.given), toNATS); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", c.given, err, c.want)
		}
	}
}

func TestCharsetAfterRules(t *testing.T) {
	rules := compile(t, `main:
- {default: content_type, value: "text/plain; charset=ibm037"}
- {set: content_type, value: application/json, when: 'label == "json"'}`)
	for _, c := range []struct{ given, want string }{
		{`body: !hex c1`, `content_type: "text/plain; charset=utf-8", body: A`},
		{`label: json, content_type: "text/plain; charset=ibm037", body: !hex f1`, `label: json, content_type: application/json, body: "1"`},
	} {
		m := given(t, c.given)
		if err := withCharset(t, rules, "utf-8").Apply(m, toNATS); err != nil {
			t.Fatal(err)
		}
		wantMessage(t, m, c.want)
	}
	if strings.Contains(rules.String(), "transcode") {
		t.Error("WithCharset changed a mapping that other queues share")
	}
}

func TestUnknownCharset(t *testing.T) {
	if _, err := compile(t, "main: []").WithCharset("utf-9"); err == nil || !strings.Contains(err.Error(), `did you mean "utf-8"?`) {
		t.Errorf("got %v", err)
	}
}
