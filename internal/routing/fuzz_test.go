package routing

import (
	"strings"
	"testing"
)

func FuzzTranslate(f *testing.F) {
	f.Add("order.created", "order.#", "events.order.>")
	f.Add(strings.Repeat("a.", 120)+"a", strings.Repeat("#.a.", 20)+"b", "x.>")
	f.Fuzz(func(t *testing.T, key, from, to string) {
		if len(key)+len(from)+len(to) > 1024 {
			return
		}
		if got := Translate(key, []string{from}, []string{to}); got != key && got != "" && !Covers([]string{to}, got) {
			t.Errorf("%q from %q became %q, which is outside %q", key, from, got, to)
		}
		if Overlap(from, to) != Overlap(to, from) {
			t.Errorf("whether %q and %q overlap depends on their order", from, to)
		}
	})
}
