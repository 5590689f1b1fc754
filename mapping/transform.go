package mapping

import (
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/qbridge/qbridge/internal/text/coerce"
	"github.com/qbridge/qbridge/internal/text/spelling"
	"github.com/qbridge/qbridge/message"
)

const otherEntries = "*"

// transform is what happens to a value between reading and writing, in the order
// of its fields.
type transform struct {
	table    map[string]message.Value // its values have been through the other steps
	as       conversion
	truncate int
	kind     message.Kind // of the field that is written; KindNull for any
}

// apply returns false if the table has no entry for v, or with an error.
func (t *transform) apply(v message.Value) (_ message.Value, ok bool, err error) {
	if t.table != nil {
		v, ok = t.table[lookupKey(v)]
		if !ok {
			v, ok = t.table[otherEntries]
		}
		return v, ok, nil
	}
	if t.as != nil {
		if v, err = t.as(v); err != nil {
			return v, false, err
		}
	}
	if t.truncate > 0 {
		v = truncated(v, t.truncate)
	}
	if t.kind != message.KindNull {
		v, err = coerce.To(v, t.kind)
	}
	return v, err == nil, err
}

// lookupKey lets a table match text that a client sent as binary data.
func lookupKey(v message.Value) string {
	if v.Kind() == message.KindBytes {
		return string(v.Bytes())
	}
	return v.Text()
}

func truncated(v message.Value, limit int) message.Value {
	if v.Kind() == message.KindBytes {
		data := v.Bytes()
		return message.Bytes(data[:min(limit, len(data))])
	}
	text, characters := v.Text(), 0
	for end := range text {
		characters++
		if characters <= limit {
			continue
		}
		if v.Kind() == message.KindSymbol {
			return message.Symbol(text[:end])
		}
		return message.String(text[:end])
	}
	return v
}

type conversion func(message.Value) (message.Value, error)

var encodings = map[string]conversion{
	"hex":         encoder(hex.EncodeToString),
	"base64":      encoder(base64.StdEncoding.EncodeToString),
	"from-hex":    decoder("hexadecimal", hex.DecodeString),
	"from-base64": decoder("base64", decodeBase64),
}

func encoder(encode func([]byte) string) conversion {
	return func(v message.Value) (message.Value, error) { return message.String(encode(coerce.Raw(v))), nil }
}

func decoder(name string, decode func(string) ([]byte, error)) conversion {
	return func(v message.Value) (message.Value, error) {
		data, err := decode(string(coerce.Raw(v)))
		if err != nil {
			return v, fmt.Errorf("%s is not %s", coerce.Brief(v), name)
		}
		return message.Bytes(data), nil
	}
}

func decodeBase64(text string) ([]byte, error) {
	return base64.RawStdEncoding.DecodeString(strings.TrimRight(text, "="))
}

// conversionNamed also returns the kind of its results.
func conversionNamed(name string) (conversion, message.Kind, error) {
	if encoding, ok := encodings[name]; ok {
		if strings.HasPrefix(name, "from-") {
			return encoding, message.KindBytes, nil
		}
		return encoding, message.KindString, nil
	}
	if kind, ok := coerce.KindNamed(name); ok {
		return func(v message.Value) (message.Value, error) { return coerce.To(v, kind) }, kind, nil
	}
	names := append(slices.Sorted(maps.Keys(encodings)), coerce.KindNames()...)
	hint := spelling.Hint(name, names)
	if hint == "" {
		hint = "; the choices are " + strings.Join(names, ", ")
	}
	return nil, message.KindNull, fmt.Errorf("unknown type %q%s", name, hint)
}

// exampleOf returns the value of a kind that converts to the most other kinds. Text and binary
// data have none, since they can convert to anything.
func exampleOf(kind message.Kind) (message.Value, bool) {
	switch {
	case kind == message.KindBool:
		return message.Bool(true), true
	case kind.Signed(), kind.Unsigned(), kind == message.KindFloat32, kind == message.KindFloat64, kind == message.KindDecimal:
		return message.Int64(1), true
	case kind == message.KindTimestamp:
		return message.Timestamp(time.Date(2000, time.January, 1, 0, 0, 0, 0, time.UTC)), true
	case kind == message.KindUUID:
		return message.UUID([16]byte{}), true
	case kind == message.KindArray:
		return message.Array(), true
	case kind == message.KindTable:
		return message.Table(), true
	default:
		return message.Value{}, false
	}
}

// checkConvertible fails if no value of one kind converts to the other.
func checkConvertible(from, to message.Kind) error {
	if v, ok := exampleOf(from); ok && to != message.KindNull {
		if _, err := coerce.To(v, to); err != nil {
			return fmt.Errorf("a value of type %s can never become %s", from, to)
		}
	}
	return nil
}
