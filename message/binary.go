package message

import (
	"encoding/binary"
	"errors"
	"math"
	"time"
)

// MarshalBinary returns v in the form that it has inside an extension, which
// every later release reads.
func (v Value) MarshalBinary() ([]byte, error) { return appendValue(nil, v), nil }

// UnmarshalBinary reads what MarshalBinary wrote.
func (v *Value) UnmarshalBinary(data []byte) error {
	r := reader{rest: string(data)}
	value := r.value(MaxDepth)
	if r.failed || r.more() {
		return errors.New("not an encoded value")
	}
	*v = value
	return nil
}

func appendText(b []byte, s string) []byte {
	return append(binary.AppendUvarint(b, uint64(len(s))), s...)
}

func appendValue(b []byte, v Value) []byte {
	b = append(b, byte(v.kind))
	switch v.kind {
	case KindNull:
	case KindInt8, KindInt16, KindInt32, KindInt64:
		b = binary.AppendVarint(b, v.Int())
	case KindDecimal, KindTimestamp:
		b = binary.AppendUvarint(binary.AppendVarint(b, v.Int()), uint64(v.aux))
	case KindString, KindSymbol, KindBytes, KindUUID:
		b = appendText(b, v.str)
	case KindArray, KindTable:
		b = binary.AppendUvarint(b, uint64(len(v.Fields())))
		for _, f := range v.Fields() {
			if v.kind == KindTable {
				b = appendText(b, f.Name)
			}
			b = appendValue(b, f.Value)
		}
	default:
		b = binary.AppendUvarint(b, v.num)
	}
	return b
}

// reader reads untrusted bytes. After a failure it returns zeroes, so callers
// check once, at the end.
type reader struct {
	rest   string
	failed bool
}

func (r *reader) more() bool { return !r.failed && r.rest != "" }

func (r *reader) require(ok bool) {
	if !ok {
		r.rest, r.failed = "", true
	}
}

func (r *reader) take(n uint64) (s string) {
	r.require(n <= uint64(len(r.rest)))
	if !r.failed {
		s, r.rest = r.rest[:n], r.rest[n:]
	}
	return s
}

func (r *reader) byte() byte {
	if s := r.take(1); s != "" {
		return s[0]
	}
	return 0
}

func (r *reader) uint32() (n uint32) {
	for range 4 {
		n = n<<8 | uint32(r.byte())
	}
	return n
}

func (r *reader) uvarint() uint64 {
	n, size := binary.Uvarint([]byte(r.rest[:min(len(r.rest), binary.MaxVarintLen64)]))
	r.require(size > 0)
	if r.failed {
		return 0
	}
	r.rest = r.rest[size:]
	return n
}

func (r *reader) unsigned(limit uint64) uint64 {
	n := r.uvarint()
	r.require(n <= limit)
	return n
}

// signed reads a zigzag integer that fits in so many bits.
func (r *reader) signed(bits uint) uint64 {
	n := r.unsigned(math.MaxUint64 >> (64 - bits))
	return n>>1 ^ -(n & 1)
}

func (r *reader) text() string { return r.take(r.uvarint()) }

func (r *reader) guard() (present bool, guard uint32) {
	if r.byte() == 0 {
		return false, 0
	}
	return true, r.uint32()
}

func (r *reader) value(depth int) Value {
	v := Value{kind: Kind(r.byte())}
	switch v.kind {
	case KindNull:
	case KindBool:
		v.num = r.unsigned(1)
	case KindInt8, KindInt16, KindInt32, KindInt64:
		v.num = r.signed(8 << (v.kind - KindInt8))
	case KindUint8, KindUint16, KindUint32, KindUint64:
		v.num = r.unsigned(math.MaxUint64 >> (64 - uint(8)<<(v.kind-KindUint8)))
	case KindFloat32:
		v.num = r.unsigned(math.MaxUint32)
	case KindFloat64:
		v.num = r.uvarint()
	case KindDecimal:
		v.num, v.aux = r.signed(32), uint32(r.unsigned(math.MaxUint8))
	case KindTimestamp:
		v.num, v.aux = r.signed(64), uint32(r.unsigned(uint64(time.Second-1)))
	case KindString, KindSymbol, KindBytes, KindUUID:
		v.str = r.text()
		r.require(v.kind != KindUUID || len(v.str) == 16)
	case KindArray, KindTable:
		v.list = new(r.members(v.kind, depth))
	default:
		r.require(false)
	}
	if r.failed {
		return Value{}
	}
	return v
}

func (r *reader) members(kind Kind, depth int) (list Fields) {
	r.require(depth > 0)
	for n := r.uvarint(); n > 0 && !r.failed; n-- {
		var name string
		if kind == KindTable {
			name = r.text()
		}
		list.Add(name, r.value(depth-1))
	}
	if kind == KindTable {
		return list.Sorted()
	}
	return list
}
