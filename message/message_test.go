package message_test

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/qbridge/qbridge/message"
)

func TestEachPropertyHasItsOwnPlace(t *testing.T) {
	values := map[message.Kind]message.Value{
		message.KindString: message.String("x"), message.KindUint8: message.Uint8(0),
		message.KindBool: message.Bool(true), message.KindTimestamp: message.Timestamp(time.Unix(0, 0)),
	}
	var none message.Properties
	for _, p := range message.AllProperties() {
		var ps message.Properties
		ps.SetProperty(p, values[p.Kind()])
		for _, q := range message.AllProperties() {
			want := none.Property(q)
			if q == p {
				want = values[p.Kind()]
			}
			if got := ps.Property(q); !got.Equal(want) {
				t.Errorf("after setting %v, %v is %v, want %v", p, q, got, want)
			}
			if has := ps.Has(q); has != (want.Kind() != message.KindNull) {
				t.Errorf("after setting %v, Has(%v) is %v", p, q, has)
			}
		}
		if ps.SetProperty(p, message.Int64(1)); ps != none {
			t.Errorf("a value of another kind did not clear %v: %+v", p, ps)
		}
	}
}

func TestFields(t *testing.T) {
	fs := message.Fields{text("b", "1"), text("a", "2"), text("b", "3"), text("B", "4")}
	if want := (message.Fields{text("B", "4"), text("a", "2"), text("b", "1"), text("b", "3")}); !cmp.Equal(fs.Sorted(), want) {
		t.Errorf("sorted: %v", fs.Sorted())
	}
	if fs.Text("b") != "1" || fs.Text("absent") != "" {
		t.Errorf("b is %q, and absent is %q", fs.Text("b"), fs.Text("absent"))
	}
	fs.Set("b", message.String("5"))
	fs.Delete("a")
	if want := (message.Fields{text("B", "4"), text("b", "5")}); !cmp.Equal(fs, want) {
		t.Errorf("got %v, want %v", fs, want)
	}
}

func TestCloneLeavesTheOriginalAlone(t *testing.T) {
	m := message.Message{Headers: message.Fields{text("a", "1"), text("b", "2")}, Native: message.Fields{text("x.n", "3")}}
	clone := m.Clone()
	clone.Headers.Delete("a")
	clone.Native.Set("x.n", message.Value{})
	if m.Headers.Text("a") != "1" || m.Headers.Text("b") != "2" || m.Native.Text("x.n") != "3" {
		t.Errorf("the original became %+v", m)
	}
}

func TestSizeCountsNestedValues(t *testing.T) {
	kilobyte := make([]byte, 1000)
	m := message.Message{Body: kilobyte, Headers: message.Fields{field("a", message.Array(message.Table(field("b", message.Bytes(kilobyte)))))}}
	m.Label = string(kilobyte)
	if size := m.Size(); size < 3000 || size > 3200 {
		t.Errorf("size %d", size)
	}
}
