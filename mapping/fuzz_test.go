package mapping

import (
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"
)

func FuzzGlob(f *testing.F) {
	f.Add("x-*é?*", "x-éé1")
	f.Fuzz(func(t *testing.T, pattern, name string) {
		expression := strings.NewReplacer(`\*`, ".*", `\?`, ".").Replace(regexp.QuoteMeta(pattern))
		if !utf8.ValidString(pattern) || !utf8.ValidString(name) || len(pattern) > 200 {
			return
		}
		if want := regexp.MustCompile(`(?s)\A` + expression + `\z`).MatchString(name); matchesGlob(pattern, name) != want {
			t.Errorf("whether %q matches %q should be %t", pattern, name, want)
		}
	})
}

func FuzzContentType(f *testing.F) {
	f.Add(`text/plain; a=b; Charset="latin1"; c=d`)
	f.Fuzz(func(t *testing.T, contentType string) {
		before, name, after := cutCharset(contentType)
		if name == "" {
			return
		}
		if b, replaced, a := cutCharset(before + "utf-8" + after); b != before || replaced != "utf-8" || a != after {
			t.Errorf("%q was cut into %q, %q and %q", contentType, before, name, after)
		}
	})
}
