// Package coerce changes the type of a message.Value. It never rounds, wraps or
// guesses: what does not fit is an error.
package coerce

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/google/uuid"

	"github.com/qbridge/qbridge/internal/text/clip"
	"github.com/qbridge/qbridge/message"
)

// KindNames lists the names that KindNamed knows.
func KindNames() []string {
	names := []string{"int", "float"}
	for kind := message.KindBool; kind <= message.KindUUID; kind++ {
		names = append(names, kind.String())
	}
	return names
}

// KindNamed finds a kind that text can be converted to.
func KindNamed(name string) (message.Kind, bool) {
	switch name {
	case "int":
		return message.KindInt64, true
	case "float":
		return message.KindFloat64, true
	}
	for kind := message.KindBool; kind <= message.KindUUID; kind++ {
		if kind.String() == name {
			return kind, true
		}
	}
	return message.KindNull, false
}

// To returns v as a value of the given kind.
func To(v message.Value, kind message.Kind) (message.Value, error) {
	if v.Kind() == kind {
		return v, nil
	}
	converted, ok := to(v, kind)
	if !ok {
		return message.Value{}, fmt.Errorf("%s is not %s", Brief(v), describe(kind))
	}
	return converted, nil
}

// Brief returns v for an error, which must stay short whatever a message holds.
func Brief(v message.Value) string {
	const limit = 64
	text := v.String()
	if len(text) > limit {
		return clip.Text(text, limit) + "..."
	}
	return text
}

// Raw returns the bytes of a binary value or UUID, and the text of any other.
func Raw(v message.Value) []byte {
	if v.Kind() == message.KindBytes || v.Kind() == message.KindUUID {
		return v.Bytes()
	}
	return []byte(v.Text())
}

func describe(kind message.Kind) string {
	switch {
	case kind.Signed():
		return fmt.Sprintf("a whole number from %d to %d", math.MinInt64>>(64-bits(kind)), math.MaxInt64>>(64-bits(kind)))
	case kind.Unsigned():
		return fmt.Sprintf("a whole number from 0 to %d", uint64(math.MaxUint64)>>(64-bits(kind)))
	case kind == message.KindBool:
		return "true or false"
	case kind == message.KindTimestamp:
		return "a time in RFC 3339 or in seconds since 1970"
	case kind == message.KindString, kind == message.KindSymbol:
		return "UTF-8 text"
	case kind == message.KindArray:
		return "an array"
	default:
		return "a " + kind.String()
	}
}

func bits(integer message.Kind) int {
	if integer.Signed() {
		return 8 << (integer - message.KindInt8)
	}
	return 8 << (integer - message.KindUint8)
}

func to(v message.Value, kind message.Kind) (message.Value, bool) {
	switch {
	case kind.Signed():
		n, err := strconv.ParseInt(wholeNumber(v), 10, bits(kind))
		return signed(n, kind), err == nil
	case kind.Unsigned():
		n, err := strconv.ParseUint(wholeNumber(v), 10, bits(kind))
		return unsigned(n, kind), err == nil
	}
	switch kind {
	case message.KindBool:
		b, err := strconv.ParseBool(trimmed(v))
		return message.Bool(b), err == nil
	case message.KindFloat32:
		f, err := strconv.ParseFloat(trimmed(v), 32)
		return message.Float32(float32(f)), err == nil
	case message.KindFloat64:
		f, err := strconv.ParseFloat(trimmed(v), 64)
		return message.Float64(f), err == nil
	case message.KindDecimal:
		return decimal(number(v))
	case message.KindTimestamp:
		return timestamp(number(v))
	case message.KindString:
		s, ok := text(v)
		return message.String(s), ok
	case message.KindSymbol:
		s, ok := text(v)
		return message.Symbol(s), ok
	case message.KindBytes:
		return message.Bytes(Raw(v)), true
	case message.KindUUID:
		return identifier(v)
	default:
		return message.Value{}, false
	}
}

// text reads binary data as UTF-8, because some clients have no string type for headers.
func text(v message.Value) (string, bool) {
	if v.Kind() == message.KindBytes {
		s := string(v.Bytes())
		return s, utf8.ValidString(s)
	}
	return v.Text(), true
}

func trimmed(v message.Value) string {
	s, _ := text(v)
	return strings.TrimSpace(s)
}

// number spells a float without an exponent.
func number(v message.Value) string {
	switch v.Kind() {
	case message.KindFloat32:
		return strconv.FormatFloat(v.Float(), 'f', -1, 32)
	case message.KindFloat64:
		return strconv.FormatFloat(v.Float(), 'f', -1, 64)
	default:
		return trimmed(v)
	}
}

func wholeNumber(v message.Value) string {
	if v.Kind() == message.KindTimestamp {
		return strconv.FormatInt(v.Time().Unix(), 10)
	}
	s := number(v)
	if whole, fraction, ok := strings.Cut(s, "."); ok && strings.Trim(fraction, "0") == "" {
		return whole
	}
	return s
}

func signed(n int64, kind message.Kind) message.Value {
	switch kind {
	case message.KindInt8:
		return message.Int8(int8(n))
	case message.KindInt16:
		return message.Int16(int16(n))
	case message.KindInt32:
		return message.Int32(int32(n))
	default:
		return message.Int64(n)
	}
}

func unsigned(n uint64, kind message.Kind) message.Value {
	switch kind {
	case message.KindUint8:
		return message.Uint8(uint8(n))
	case message.KindUint16:
		return message.Uint16(uint16(n))
	case message.KindUint32:
		return message.Uint32(uint32(n))
	default:
		return message.Uint64(n)
	}
}

func decimal(s string) (message.Value, bool) {
	whole, fraction, _ := strings.Cut(s, ".")
	digits, err := strconv.ParseInt(whole+fraction, 10, 32)
	signInFraction := strings.ContainsAny(fraction, "+-")
	return message.Decimal(int32(digits), uint8(len(fraction))), err == nil && !signInFraction && len(fraction) <= math.MaxUint8
}

func timestamp(s string) (message.Value, bool) {
	// A number beyond the year 9999 is likely milliseconds, taken for seconds.
	const firstSecond, lastSecond = -62135596800, 253402300799
	if seconds, err := strconv.ParseInt(s, 10, 64); err == nil {
		return message.Timestamp(time.Unix(seconds, 0)), seconds >= firstSecond && seconds <= lastSecond
	}
	at, err := time.Parse(time.RFC3339Nano, strings.Replace(s, " ", "T", 1)) // RFC 3339 allows either
	return message.Timestamp(at), err == nil
}

func identifier(v message.Value) (message.Value, bool) {
	if id, err := uuid.FromBytes(v.Bytes()); v.Kind() == message.KindBytes && err == nil {
		return message.UUID(id), true
	}
	id, err := uuid.Parse(trimmed(v))
	return message.UUID(id), err == nil
}
