package rabbitmq

import (
	"bytes"
	"testing"

	"github.com/qbridge/qbridge/message"
)

// FuzzTable demands that what the decoder accepts can be written, and then reads the same.
func FuzzTable(f *testing.F) {
	f.Add("\x01aS\x00\x00\x00\x01x\x01bt\x01\x01cD\x02\x00\x00\x01\x00\x01dV")
	f.Add("\x01aA\x00\x00\x00\x07F\x00\x00\x00\x02\x00V\x01bL\x00\x00\x00\x00\x00\x00\x00\x01")
	f.Add("\x01aT\x7f\xff\xff\xff\xff\xff\xff\xff\x01bf\x7f\xc0\x00\x00\x01cx\xff\xff\xff\xff")
	rewrite := func(entries []byte) ([]byte, bool) {
		b, start := beginLong(nil)
		d := decoder{rest: string(endLong(append(b, entries...), start))}
		fields := d.fields(nil, true, message.MaxDepth)
		return appendEntries(nil, fields), !d.malformed && !d.tooDeep
	}
	f.Fuzz(func(t *testing.T, entries string) {
		first, ok := rewrite([]byte(entries))
		if !ok {
			return
		}
		if second, ok := rewrite(first); !ok || !bytes.Equal(first, second) || len(first) != len(entries) {
			t.Errorf("%q was written as %q, and that as %q", entries, first, second)
		}
	})
}
