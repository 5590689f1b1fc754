package rabbitmq

import (
	"encoding/binary"
	"math"
	"time"

	"github.com/qbridge/qbridge/message"
)

// maxShort is the most bytes in a name or a text property.
const maxShort = 255

// decoder reads properties. What it returns shares the memory of its input.
type decoder struct {
	rest      string
	malformed bool
	tooDeep   bool
}

func (d *decoder) take(n uint64) string {
	if n > uint64(len(d.rest)) {
		d.rest, d.malformed = "", true
		return ""
	}
	taken := d.rest[:n]
	d.rest = d.rest[n:]
	return taken
}

func (d *decoder) uint(size uint64) (n uint64) {
	for _, b := range []byte(d.take(size)) {
		n = n<<8 | uint64(b)
	}
	return n
}

func (d *decoder) short() string { return d.take(d.uint(1)) }
func (d *decoder) long() string  { return d.take(d.uint(4)) }

// fields appends a table's entries, or an array's items, which may nest depth deep.
func (d *decoder) fields(fields message.Fields, named bool, depth int) message.Fields {
	inside := d.long()
	after := d.rest
	for d.rest = inside; d.rest != ""; {
		var name string
		if named {
			name = d.short()
		}
		fields.Add(name, d.value(depth))
	}
	d.rest = after
	return fields
}

// value reads RabbitMQ's field types, which differ from the specification's.
func (d *decoder) value(depth int) message.Value {
	switch kind := d.uint(1); kind {
	case 'S':
		return message.String(d.long())
	case 'x':
		return message.Bytes([]byte(d.long()))
	case 't':
		return message.Bool(d.uint(1) != 0)
	case 'b':
		return message.Int8(int8(d.uint(1)))
	case 'B':
		return message.Uint8(uint8(d.uint(1)))
	case 's':
		return message.Int16(int16(d.uint(2)))
	case 'u':
		return message.Uint16(uint16(d.uint(2)))
	case 'I':
		return message.Int32(int32(d.uint(4)))
	case 'i':
		return message.Uint32(uint32(d.uint(4)))
	case 'l', 'L':
		return message.Int64(int64(d.uint(8)))
	case 'f':
		return message.Float32(math.Float32frombits(uint32(d.uint(4))))
	case 'd':
		return message.Float64(math.Float64frombits(d.uint(8)))
	case 'D':
		scale := uint8(d.uint(1))
		return message.Decimal(int32(d.uint(4)), scale)
	case 'T':
		return message.Timestamp(time.Unix(int64(d.uint(8)), 0))
	case 'A', 'F':
		return d.nested(kind == 'F', depth)
	case 'V':
	default:
		d.rest, d.malformed = "", true
	}
	return message.Value{}
}

func (d *decoder) nested(named bool, depth int) message.Value {
	if depth == 0 {
		d.tooDeep = true
		return message.Bytes([]byte(d.long()))
	}
	fields := d.fields(nil, named, depth-1)
	if named {
		return message.Table(fields...)
	}
	items := make([]message.Value, len(fields))
	for i := range fields {
		items[i] = fields[i].Value
	}
	return message.Array(items...)
}

// fitValue returns the nearest value that a table can hold, or false if it has none.
func fitValue(v message.Value) (message.Value, bool) {
	switch v.Kind() {
	case message.KindSymbol, message.KindUUID:
		return message.String(v.Text()), true
	case message.KindUint64:
		if v.Uint() > math.MaxInt64 {
			return message.String(v.Text()), true
		}
		return message.Int64(v.Int()), true
	case message.KindFloat32, message.KindFloat64:
		if f := v.Float(); math.IsNaN(f) || math.IsInf(f, 0) { // Erlang has no such numbers
			return message.String(v.Text()), true
		}
	case message.KindTimestamp:
		return message.Timestamp(wholeSeconds(v.Time())), true
	case message.KindArray, message.KindTable:
		return fitNested(v)
	default:
	}
	return v, true
}

func fitNested(v message.Value) (message.Value, bool) {
	fields := make(message.Fields, len(v.Fields()))
	items := make([]message.Value, len(fields))
	for i, f := range v.Fields() {
		fitted, ok := fitValue(f.Value)
		if !ok || len(f.Name) > maxShort {
			return v, false
		}
		fields[i], items[i] = message.Field{Name: f.Name, Value: fitted}, fitted
	}
	if v.Kind() == message.KindTable {
		return message.Table(fields...), true
	}
	return message.Array(items...), true
}

func wholeSeconds(t time.Time) time.Time { return t.Add(-time.Duration(t.Nanosecond())) }

func appendShort(b []byte, s string) []byte { return append(append(b, byte(len(s))), s...) }

// beginLong leaves room for a length, which endLong fills in.
func beginLong(b []byte) (grown []byte, start int) { return append(b, 0, 0, 0, 0), len(b) }

func endLong(b []byte, start int) []byte {
	binary.BigEndian.PutUint32(b[start:], uint32(len(b)-start-4))
	return b
}

func appendText(b []byte, s string) []byte {
	return append(binary.BigEndian.AppendUint32(append(b, 'S'), uint32(len(s))), s...)
}

// appendValue writes a value that fitValue returned.
func appendValue(b []byte, v message.Value) []byte {
	be := binary.BigEndian
	switch v.Kind() {
	case message.KindString:
		return appendText(b, v.Text())
	case message.KindBytes:
		b, start := beginLong(append(b, 'x'))
		return endLong(append(b, v.Bytes()...), start)
	case message.KindBool:
		return append(b, 't', byte(v.Uint()))
	case message.KindInt8:
		return append(b, 'b', byte(v.Int()))
	case message.KindUint8:
		return append(b, 'B', byte(v.Uint()))
	case message.KindInt16:
		return be.AppendUint16(append(b, 's'), uint16(v.Int()))
	case message.KindUint16:
		return be.AppendUint16(append(b, 'u'), uint16(v.Uint()))
	case message.KindInt32:
		return be.AppendUint32(append(b, 'I'), uint32(v.Int()))
	case message.KindUint32:
		return be.AppendUint32(append(b, 'i'), uint32(v.Uint()))
	case message.KindInt64:
		return be.AppendUint64(append(b, 'l'), uint64(v.Int()))
	case message.KindFloat32:
		return be.AppendUint32(append(b, 'f'), math.Float32bits(float32(v.Float())))
	case message.KindFloat64:
		return be.AppendUint64(append(b, 'd'), math.Float64bits(v.Float()))
	case message.KindDecimal:
		digits, scale := v.Decimal()
		return be.AppendUint32(append(b, 'D', scale), uint32(digits))
	case message.KindTimestamp:
		return be.AppendUint64(append(b, 'T'), uint64(v.Time().Unix()))
	case message.KindArray:
		b, start := beginLong(append(b, 'A'))
		for _, item := range v.Fields() {
			b = appendValue(b, item.Value)
		}
		return endLong(b, start)
	case message.KindTable:
		b, start := beginLong(append(b, 'F'))
		return endLong(appendEntries(b, v.Fields()), start)
	default:
		return append(b, 'V')
	}
}

func appendEntries(b []byte, fields message.Fields) []byte {
	for i := range fields {
		b = appendValue(appendShort(b, fields[i].Name), fields[i].Value)
	}
	return b
}
