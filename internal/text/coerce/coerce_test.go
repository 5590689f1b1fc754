package coerce

import (
	"math"
	"testing"
	"time"

	"github.com/qbridge/qbridge/message"
)

func TestTo(t *testing.T) {
	text := message.String
	id := message.UUID([16]byte{15: 1})
	for _, c := range []struct{ from, want message.Value }{
		{text(" -128 "), message.Int8(-128)},
		{text("18446744073709551615"), message.Uint64(math.MaxUint64)},
		{message.Bytes([]byte("42")), message.Uint16(42)},
		{message.Float64(3e9), message.Uint32(3e9)},
		{message.Decimal(700, 2), message.Int16(7)},
		{message.Int64(1), message.Bool(true)},
		{message.Int32(3), message.Float32(3)},
		{text("-0.50"), message.Decimal(-50, 2)},
		{message.Float64(1.25), message.Decimal(125, 2)},
		{message.Int32(1700000000), message.Timestamp(time.Unix(1700000000, 0))},
		{text("1970-01-01T01:00:01.5+01:00"), message.Timestamp(time.Unix(1, 5e8))},
		{message.Timestamp(time.Unix(9, 0)), message.Int64(9)},
		{message.Bytes([]byte("é")), message.Symbol("é")},
		{message.Array(message.Int8(1)), text("[1]")},
		{text("{00000000-0000-0000-0000-000000000001}"), id},
		{message.Bytes(id.Bytes()), id},
		{id, message.Bytes(id.Bytes())},
	} {
		if got, err := To(c.from, c.want.Kind()); err != nil || !got.Equal(c.want) {
			t.Errorf("%v became %v, %v; want %v", c.from, got, err, c.want)
		}
	}
}

func TestWhatDoesNotFitIsAnError(t *testing.T) {
	for _, c := range []struct {
		from message.Value
		to   message.Kind
	}{
		{message.Int64(128), message.KindInt8},
		{message.Int8(-1), message.KindUint64},
		{message.Float64(1.5), message.KindInt64},
		{message.Float64(math.NaN()), message.KindInt64},
		{message.Float64(1e300), message.KindFloat32},
		{message.String(""), message.KindInt32},
		{message.String("yes"), message.KindBool},
		{message.String(".-5"), message.KindDecimal},
		{message.String("30000000.01"), message.KindDecimal},
		{message.Int64(1700000000000), message.KindTimestamp},
		{message.Bytes([]byte{0xff}), message.KindString},
		{message.String("abc"), message.KindUUID},
		{message.String("[]"), message.KindArray},
	} {
		if got, err := To(c.from, c.to); err == nil {
			t.Errorf("%v became %v", c.from, got)
		}
	}
}
