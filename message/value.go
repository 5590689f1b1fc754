package message

import (
	"math"
	"slices"
	"time"
)

// Kind is the type of a Value. The numbers are part of the extension's format.
type Kind uint8

// The kinds of value.
const (
	KindNull Kind = iota
	KindBool
	KindInt8
	KindInt16
	KindInt32
	KindInt64
	KindUint8
	KindUint16
	KindUint32
	KindUint64
	KindFloat32
	KindFloat64
	KindDecimal
	KindTimestamp
	KindString // text, though not always valid UTF-8
	KindSymbol
	KindBytes
	KindUUID
	KindArray
	KindTable
)

var kindNames = [...]string{
	"null", "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
	"float32", "float64", "decimal", "timestamp", "string", "symbol", "bytes", "uuid", "array", "table",
}

func (k Kind) String() string {
	if int(k) >= len(kindNames) {
		return "unknown"
	}
	return kindNames[k]
}

// Signed reports whether k is one of the signed integers.
func (k Kind) Signed() bool { return k >= KindInt8 && k <= KindInt64 }

// Unsigned reports whether k is one of the unsigned integers.
func (k Kind) Unsigned() bool { return k >= KindUint8 && k <= KindUint64 }

// Value is an immutable typed value. The zero Value is null. An accessor has a
// meaning only for the kinds that it names.
type Value struct {
	_    [0]func() // use Equal, not ==
	kind Kind
	aux  uint32 // a decimal's scale, or a timestamp's nanoseconds
	num  uint64
	str  string

	// An array's fields have no names. The pointer keeps a Field small enough to be passed in registers.
	list *Fields
}

// Bool returns a boolean value.
func Bool(b bool) Value {
	if b {
		return Value{kind: KindBool, num: 1}
	}
	return Value{kind: KindBool}
}

// Int8 returns an 8-bit signed value.
func Int8(n int8) Value { return Value{kind: KindInt8, num: uint64(n)} }

// Int16 returns a 16-bit signed value.
func Int16(n int16) Value { return Value{kind: KindInt16, num: uint64(n)} }

// Int32 returns a 32-bit signed value.
func Int32(n int32) Value { return Value{kind: KindInt32, num: uint64(n)} }

// Int64 returns a 64-bit signed value.
func Int64(n int64) Value { return Value{kind: KindInt64, num: uint64(n)} }

// Uint8 returns an 8-bit unsigned value.
func Uint8(n uint8) Value { return Value{kind: KindUint8, num: uint64(n)} }

// Uint16 returns a 16-bit unsigned value.
func Uint16(n uint16) Value { return Value{kind: KindUint16, num: uint64(n)} }

// Uint32 returns a 32-bit unsigned value.
func Uint32(n uint32) Value { return Value{kind: KindUint32, num: uint64(n)} }

// Uint64 returns a 64-bit unsigned value.
func Uint64(n uint64) Value { return Value{kind: KindUint64, num: n} }

// Float32 returns a single-precision value.
func Float32(f float32) Value { return Value{kind: KindFloat32, num: uint64(math.Float32bits(f))} }

// Float64 returns a double-precision value.
func Float64(f float64) Value { return Value{kind: KindFloat64, num: math.Float64bits(f)} }

// Decimal returns digits divided by ten to the power of scale.
func Decimal(digits int32, scale uint8) Value {
	return Value{kind: KindDecimal, num: uint64(digits), aux: uint32(scale)}
}

// Timestamp returns an instant. Its zone is not kept.
func Timestamp(t time.Time) Value {
	return Value{kind: KindTimestamp, num: uint64(t.Unix()), aux: uint32(t.Nanosecond())}
}

// String returns a text value.
func String(s string) Value { return Value{kind: KindString, str: s} }

// Symbol returns text of AMQP 1.0's symbol type.
func Symbol(s string) Value { return Value{kind: KindSymbol, str: s} }

// Bytes returns a binary value with a copy of b.
func Bytes(b []byte) Value { return Value{kind: KindBytes, str: string(b)} }

// UUID returns a UUID value.
func UUID(id [16]byte) Value { return Value{kind: KindUUID, str: string(id[:])} }

// Array returns a list of values of any kinds.
func Array(items ...Value) Value {
	list := make(Fields, len(items))
	for i, item := range items {
		list[i].Value = item
	}
	return Value{kind: KindArray, list: &list}
}

// Table returns nested fields, which it keeps sorted by name.
func Table(fields ...Field) Value { return Value{kind: KindTable, list: new(Fields(fields).Sorted())} }

// Kind returns v's type.
func (v Value) Kind() Kind { return v.kind }

// Bool returns the value of a boolean.
func (v Value) Bool() bool { return v.num != 0 }

// Int returns the value of any integer. A uint64 may wrap.
func (v Value) Int() int64 { return int64(v.num) }

// Uint returns the value of an unsigned integer.
func (v Value) Uint() uint64 { return v.num }

// Float returns the value of a float32 or float64.
func (v Value) Float() float64 {
	if v.kind == KindFloat32 {
		return float64(math.Float32frombits(uint32(v.num)))
	}
	return math.Float64frombits(v.num)
}

// Decimal returns the parts of a decimal.
func (v Value) Decimal() (digits int32, scale uint8) { return int32(v.num), uint8(v.aux) }

// Time returns the value of a timestamp, in UTC.
func (v Value) Time() time.Time { return time.Unix(int64(v.num), int64(v.aux)).UTC() }

// Bytes returns a copy of the bytes of a binary value, UUID, string or symbol.
func (v Value) Bytes() []byte { return []byte(v.str) }

// Items returns the values in an array.
func (v Value) Items() []Value {
	items := make([]Value, len(v.Fields()))
	for i, f := range v.Fields() {
		items[i] = f.Value
	}
	return items
}

// Fields returns the fields of a table. The caller must not change them.
func (v Value) Fields() Fields {
	if v.list == nil {
		return nil
	}
	return *v.list
}

// Equal reports whether v and w have the same type and the same bits.
func (v Value) Equal(w Value) bool {
	return v.kind == w.kind && v.num == w.num && v.aux == w.aux && v.str == w.str &&
		(v.list == w.list || slices.EqualFunc(v.Fields(), w.Fields(), Field.equal))
}

func (f Field) equal(g Field) bool { return f.Name == g.Name && f.Value.Equal(g.Value) }

// deeperThan reports whether v nests more than depth arrays and tables.
func (v Value) deeperThan(depth int) bool {
	if v.kind != KindArray && v.kind != KindTable {
		return false
	}
	return depth == 0 || slices.ContainsFunc(v.Fields(), func(f Field) bool { return f.Value.deeperThan(depth - 1) })
}
