package charset_test

import (
	"bytes"
	"testing"

	"github.com/qbridge/qbridge/internal/text/charset"
)

func FuzzDecode(f *testing.F) {
	f.Add([]byte("\xfe\xff\x00\xe9\xd8\x3d\xde\x00"))
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, name := range charset.Names() {
			set := named(t, name)
			decoded, err := set.Decode(data)
			if err != nil {
				continue
			}
			encoded, err := set.Encode(decoded)
			if err != nil {
				t.Fatalf("%s cannot write the %q that it read: %v", name, decoded, err)
			}
			if again, err := set.Decode(encoded); err != nil || !bytes.Equal(again, decoded) {
				t.Errorf("%s: %q reads back as %q, %v", name, decoded, again, err)
			}
		}
	})
}
