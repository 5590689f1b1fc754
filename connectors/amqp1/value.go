package amqp1

import (
	"encoding/binary"
	"fmt"
	"math"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/qbridge/qbridge/message"
)

const mostValuesWithoutWidth = 8

// value returns the nearest neutral value, which is exact if the item is simple.
func (it item) value(depth int) (message.Value, error) {
	if !it.isCompound() {
		return it.scalar()
	}
	if depth == 0 {
		return message.Value{}, fmt.Errorf("it nests more than %d lists and maps", message.MaxDepth)
	}
	var values []message.Value
	m := it.members()
	// Nulls take no room in an array, so arrays of such arrays could fill the memory.
	if m.more() && m.left > uint64(len(it.data))+mostValuesWithoutWidth {
		return message.Value{}, fmt.Errorf("an array has %d values in %d bytes", m.left, len(it.data))
	}
	for m.more() {
		v, err := m.next().value(depth - 1)
		if err != nil {
			return message.Value{}, err
		}
		values = append(values, v)
	}
	if m.err != nil || it.code != codeMap8 {
		return message.Array(values...), m.err
	}
	fields := make(message.Fields, len(values)/2)
	for i := range fields {
		fields[i] = message.Field{Name: keyText(values[2*i]), Value: values[2*i+1]}
	}
	return message.Table(fields...), nil
}

// keyText names a compound key by its type alone: as text, keys inside keys would
// double their escapes at each level.
func keyText(key message.Value) string {
	if key.Kind() == message.KindArray || key.Kind() == message.KindTable {
		return key.Kind().String()
	}
	return key.Text()
}

func (it item) scalar() (message.Value, error) {
	switch it.code {
	case codeString8:
		return message.String(string(it.data)), nil
	case codeSymbol8:
		return message.Symbol(string(it.data)), nil
	case codeBinary8:
		return message.Bytes(it.data), nil
	case codeUUID:
		return message.UUID([16]byte(it.data)), nil
	case codeDecimal32, codeDecimal64, codeDecimal128:
		return decimal(it.data), nil
	case codeNull:
		return message.Value{}, nil
	case codeTrue, codeFalse, codeBoolean:
		return message.Bool(it.code == codeTrue || it.unsigned() != 0), nil
	default:
		return it.number()
	}
}

func (it item) number() (message.Value, error) {
	switch n := it.unsigned(); it.code {
	case codeUbyte:
		return message.Uint8(uint8(n)), nil
	case codeUshort:
		return message.Uint16(uint16(n)), nil
	case codeUint0, codeSmallUint, codeUint:
		return message.Uint32(uint32(n)), nil
	case codeUlong0, codeSmallUlong, codeUlong:
		return message.Uint64(n), nil
	case codeByte:
		return message.Int8(int8(n)), nil
	case codeShort:
		return message.Int16(int16(n)), nil
	case codeSmallInt:
		return message.Int32(int32(int8(n))), nil
	case codeInt:
		return message.Int32(int32(n)), nil
	case codeSmallLong:
		return message.Int64(int64(int8(n))), nil
	case codeLong:
		return message.Int64(int64(n)), nil
	case codeFloat:
		return message.Float32(math.Float32frombits(uint32(n))), nil
	case codeDouble:
		return message.Float64(math.Float64frombits(n)), nil
	case codeTimestamp:
		return message.Timestamp(time.UnixMilli(int64(n))), nil
	case codeChar:
		return message.String(string(rune(n))), nil
	default:
		return message.Value{}, fmt.Errorf("0x%02x is not the code of a type", it.code)
	}
}

// simple reports whether writing the item's value would give the same type and value.
func (it item) simple() bool {
	if it.described || it.isCompound() {
		return false
	}
	switch it.code {
	case codeChar, codeDecimal32, codeDecimal64, codeDecimal128:
		return false
	case codeString8:
		return utf8.Valid(it.data)
	case codeSymbol8:
		return isASCII(string(it.data))
	default:
		return true
	}
}

// simplified returns the nearest value that every AMQP 1.0 client can read in an
// application property, which may not be a list or a map.
func simplified(v message.Value) message.Value {
	switch v.Kind() {
	case message.KindTimestamp:
		return message.Timestamp(inMilliseconds(v.Time()))
	case message.KindSymbol:
		if isASCII(v.Text()) {
			return v
		}
	case message.KindString, message.KindDecimal, message.KindArray, message.KindTable:
	default:
		return v
	}
	if text := v.Text(); utf8.ValidString(text) {
		return message.String(text)
	}
	return message.Bytes(v.Bytes())
}

func inMilliseconds(t time.Time) time.Time { return time.UnixMilli(t.UnixMilli()).UTC() }

func isASCII(s string) bool {
	return !strings.ContainsFunc(s, func(r rune) bool { return r >= utf8.RuneSelf })
}

// fixedWidth gives the code and width of each kind that is written as its bits.
var fixedWidth = [...]struct{ code, width byte }{
	message.KindInt8: {codeByte, 1}, message.KindUint8: {codeUbyte, 1},
	message.KindInt16: {codeShort, 2}, message.KindUint16: {codeUshort, 2},
	message.KindInt32: {codeInt, 4}, message.KindUint32: {codeUint, 4},
	message.KindInt64: {codeLong, 8}, message.KindUint64: {codeUlong, 8},
	message.KindFloat32: {codeFloat, 4}, message.KindFloat64: {codeDouble, 8},
}

// appendValue writes a simplified value.
func appendValue(b []byte, v message.Value) []byte {
	switch v.Kind() {
	case message.KindNull:
		return append(b, codeNull)
	case message.KindBool:
		if v.Bool() {
			return append(b, codeTrue)
		}
		return append(b, codeFalse)
	case message.KindString:
		return appendSized(b, codeString8, v.Text())
	case message.KindSymbol:
		return appendSized(b, codeSymbol8, v.Text())
	case message.KindBytes:
		return appendSized(b, codeBinary8, v.Bytes())
	case message.KindUUID:
		return append(append(b, codeUUID), v.Bytes()...)
	case message.KindTimestamp:
		return binary.BigEndian.AppendUint64(append(b, codeTimestamp), uint64(v.Time().UnixMilli()))
	default:
		form := fixedWidth[v.Kind()]
		var bits [8]byte
		binary.BigEndian.PutUint64(bits[:], v.Uint())
		return append(append(b, form.code), bits[8-form.width:]...)
	}
}

func appendSized[T string | []byte](b []byte, code byte, data T) []byte {
	return append(appendSize(b, code, len(data)), data...)
}

func appendSize(b []byte, code byte, size int) []byte {
	if size <= math.MaxUint8 {
		return append(b, code, byte(size))
	}
	return binary.BigEndian.AppendUint32(append(b, code|wide), uint32(size))
}

func appendDescriptor(b []byte, section byte) []byte {
	return append(b, codeDescribed, codeSmallUlong, section)
}

// openSection begins a section that holds a list or a map. Its members follow, and
// then a call of closeSection.
func openSection(b []byte, section, code byte) (_ []byte, start int) {
	return append(appendDescriptor(b, section), code|wide, 0, 0, 0, 0, 0, 0, 0, 0), len(b)
}

// closeSection fills in the size and the count, or takes back a section with no members.
func closeSection(b []byte, start, count int) []byte {
	if count == 0 {
		return b[:start]
	}
	size := start + 4 // after the descriptor and the code
	binary.BigEndian.PutUint32(b[size:], uint32(len(b)-size-4))
	binary.BigEndian.PutUint32(b[size+4:], uint32(count))
	return b
}
