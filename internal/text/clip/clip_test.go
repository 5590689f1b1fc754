package clip

import (
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"
)

func TestTextKeepsWholeCharacters(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s, limit := rapid.String().Draw(t, "text"), rapid.IntRange(0, 20).Draw(t, "limit")
		cut := Text(s, limit)
		_, next := utf8.DecodeRuneInString(s[len(cut):])
		if len(cut) > limit || !strings.HasPrefix(s, cut) || !utf8.ValidString(cut) || cut != s && len(cut)+next <= limit {
			t.Fatalf("cut to %q", cut)
		}
	})
	if got := Text(strings.Repeat("\x80", 9), 6); len(got) != 6 {
		t.Errorf("bytes that are no text were cut to %q", got)
	}
}
