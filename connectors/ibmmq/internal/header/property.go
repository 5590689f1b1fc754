package header

import (
	"encoding/hex"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/qbridge/qbridge/message"
)

func typed(dataType, text string) message.Value {
	var v message.Value
	var err error
	trimmed := strings.Trim(text, space)
	integer := func(bits int) (n int64) {
		n, err = strconv.ParseInt(trimmed, 10, bits)
		return n
	}
	float := func(bits int) (f float64) {
		f, err = strconv.ParseFloat(trimmed, bits)
		return f
	}
	switch dataType {
	case "boolean":
		var b bool
		b, err = strconv.ParseBool(trimmed)
		v = message.Bool(b)
	case "bin.hex":
		var b []byte
		b, err = hex.DecodeString(trimmed)
		v = message.Bytes(b)
	case "i1":
		v = message.Int8(int8(integer(8)))
	case "i2":
		v = message.Int16(int16(integer(16)))
	case "i4":
		v = message.Int32(int32(integer(32)))
	case "i8", "int":
		v = message.Int64(integer(64))
	case "r4":
		v = message.Float32(float32(float(32)))
	case "r8":
		v = message.Float64(float(64))
	default:
		return message.String(text)
	}
	if err != nil {
		return message.String(text)
	}
	return v
}

var dataTypes = map[message.Kind]string{
	message.KindInt8: "i1", message.KindInt16: "i2", message.KindInt32: "i4", message.KindInt64: "i8",
	message.KindFloat32: "r4", message.KindFloat64: "r8",
}

func untyped(v message.Value) (dataType, text string) {
	switch v.Kind() {
	case message.KindBool:
		if v.Bool() {
			return "boolean", "1"
		}
		return "boolean", "0"
	case message.KindBytes:
		return "bin.hex", strings.ToUpper(hex.EncodeToString(v.Bytes()))
	default:
		return dataTypes[v.Kind()], v.Text()
	}
}

// FitValue returns the nearest value that a property can hold, or false if there is none.
func FitValue(v message.Value) (message.Value, bool) {
	switch kind := v.Kind(); {
	case kind == message.KindNull, kind == message.KindBool, kind == message.KindBytes, kind.Signed():
		return v, true
	case kind.Unsigned() && v.Uint() <= math.MaxInt64:
		return message.Int64(v.Int()), true
	case kind == message.KindFloat32 || kind == message.KindFloat64:
		if f := v.Float(); !math.IsNaN(f) && !math.IsInf(f, 0) {
			return v, true
		}
	}
	text := v.Text()
	return message.String(text), Printable(text)
}

// Printable reports whether XML allows text, and would read it back unchanged.
func Printable(text string) bool {
	return utf8.ValidString(text) && !strings.ContainsFunc(text, func(r rune) bool {
		return r < ' ' && r != '\t' && r != '\n' || r == 0xFFFE || r == 0xFFFF
	})
}

var selectorWords = []string{"NULL", "TRUE", "FALSE", "NOT", "AND", "OR", "BETWEEN", "LIKE", "IN", "IS", "ESCAPE"}

// FitName returns the nearest name that an application's property can have, or
// false if there is none. It is a Java identifier, as selectors and the property calls
// require. Names that MQ or JMS reserve get an underscore in front.
func FitName(name string) (string, bool) {
	const longest = 4095 - len("usr._")
	if name == "" || len(name) > longest {
		return "", false
	}
	name = strings.Map(func(r rune) rune {
		if isLetter(r) || r >= '0' && r <= '9' {
			return r
		}
		return '_'
	}, name)
	start := name[:min(3, len(name))]
	if name[0] != '_' && !isLetter(rune(name[0])) || strings.EqualFold(start, "jms") || strings.EqualFold(start, "xml") ||
		slices.ContainsFunc(selectorWords, func(word string) bool { return strings.EqualFold(word, name) }) {
		name = "_" + name
	}
	return name, true
}

// IsElementName reports whether a folder, group or property outside usr can have a name.
func IsElementName(name string) bool {
	return name != "" && (isLetter(rune(name[0])) || name[0] == '_') &&
		!strings.ContainsFunc(name, func(r rune) bool { return !isLetter(r) && (r < '0' || r > '9') && r != '_' && r != '-' })
}

func isLetter(r rune) bool { return r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z' }
