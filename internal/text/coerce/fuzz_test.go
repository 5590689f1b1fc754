package coerce

import (
	"testing"

	"github.com/qbridge/qbridge/message"
)

func FuzzTo(f *testing.F) {
	for _, seed := range []string{"-1.50", "1e3", "true", "2001-02-03T04:05:06Z", "7c9e6679-7425-40de-944b-e07fc1f90ae7"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, written string) {
		for _, name := range KindNames() {
			kind, _ := KindNamed(name)
			v, err := To(message.String(written), kind)
			if err != nil || kind == message.KindBytes {
				continue
			}
			if again, err := To(message.String(v.Text()), kind); v.Kind() != kind || err != nil || again.Text() != v.Text() {
				t.Errorf("%q as %s is %v, which reads back as %v, %v", written, name, v, again, err)
			}
		}
	})
}
