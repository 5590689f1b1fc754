package message_test

import (
	"testing"

	"github.com/qbridge/qbridge/message"
)

func FuzzValue(f *testing.F) {
	seed, _ := message.Array(message.Decimal(-5, 3), message.Float32(1.5), message.Table(message.Field{Name: "a", Value: message.String("é")})).MarshalBinary()
	f.Add(seed)
	f.Fuzz(func(t *testing.T, data []byte) {
		var v, again message.Value
		if v.UnmarshalBinary(data) != nil {
			return
		}
		written, _ := v.MarshalBinary()
		if err := again.UnmarshalBinary(written); err != nil || again.String() != v.String() || again.Text() != v.Text() {
			t.Errorf("%v reads back as %v, %v", v, again, err)
		}
	})
}
