package amqp1

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/qbridge/qbridge/message"
)

// A map of the types that a JMS MapMessage can hold is a JSON object on other systems. Its names are sorted, since
// brokers reorder them. Where JSON alone would not give each value its type back, fieldMapTypes has a letter for each.

const (
	jsonType = "application/json"

	// maxMapEntries keeps the letters within what other systems allow a header.
	maxMapEntries = 10_000
)

// The letters are stored in extensions, so they never change.
const (
	typeEvident = '-' // null, a boolean, a string, a double, or the narrower of int and long that holds it
	typeByte    = 'b'
	typeShort   = 's'
	typeLong    = 'l'
	typeFloat   = 'f'
	typeChar    = 'c'
	typeBinary  = 'x'
)

// mapAsJSON reports false for any value but such a map.
func mapAsJSON(body item) (text []byte, types string, ok bool) {
	if body.code != codeMap8 || body.described {
		return nil, "", false
	}
	entries, values := body.members(), map[string]item{}
	for entries.more() {
		key, value := entries.next(), entries.next()
		if _, repeated := values[string(key.data)]; repeated || key.code != codeString8 || !key.simple() || len(values) == maxMapEntries {
			return nil, "", false
		}
		values[string(key.data)] = value
	}
	text, letters := []byte{'{'}, make([]byte, len(values))
	for i, name := range slices.Sorted(maps.Keys(values)) {
		if i > 0 {
			text = append(text, ',')
		}
		text, letters[i] = appendJSON(append(appendQuoted(text, name), ':'), values[name])
		if letters[i] == 0 {
			return nil, "", false
		}
	}
	if bytes.Count(letters, []byte{typeEvident}) == len(letters) {
		letters = nil
	}
	return append(text, '}'), string(letters), entries.err == nil && len(entries.rest) == 0
}

// appendJSON returns the letter 0 for a value that has no place in a map.
func appendJSON(b []byte, it item) (_ []byte, letter byte) {
	v, err := it.scalar()
	switch kind := v.Kind(); {
	case it.code == codeChar && !it.described && utf8.ValidRune(rune(it.unsigned())):
		return appendQuoted(b, v.Text()), typeChar
	case err != nil || !it.simple():
		return b, 0
	case kind == message.KindNull:
		return append(b, "null"...), typeEvident
	case kind == message.KindString:
		return appendQuoted(b, v.Text()), typeEvident
	case kind == message.KindBytes:
		return appendQuoted(b, v.Text()), typeBinary
	default:
		return appendNumber(b, v)
	}
}

func appendNumber(b []byte, v message.Value) (_ []byte, letter byte) {
	text := v.Text()
	switch v.Kind() {
	case message.KindBool, message.KindInt32:
		letter = typeEvident
	case message.KindInt8:
		letter = typeByte
	case message.KindInt16:
		letter = typeShort
	case message.KindInt64:
		letter = typeEvident
		if v.Int() == int64(int32(v.Int())) {
			letter = typeLong
		}
	case message.KindFloat32, message.KindFloat64:
		if math.IsNaN(v.Float()) || math.IsInf(v.Float(), 0) {
			return b, 0
		}
		letter = typeEvident
		if v.Kind() == message.KindFloat32 {
			letter = typeFloat
		}
		if !strings.ContainsAny(text, ".e") {
			text += ".0"
		}
	}
	return append(b, text...), letter
}

func appendQuoted(b []byte, s string) []byte {
	quoted := bytes.NewBuffer(b)
	encoder := json.NewEncoder(quoted)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(s) // a string always encodes
	return quoted.Bytes()[:quoted.Len()-1]
}

// jsonAsMap returns the value section for a JSON object, or nil for any other text.
func jsonAsMap(text []byte, types string) []byte {
	var values map[string]json.RawMessage
	if !utf8.Valid(text) || json.Unmarshal(text, &values) != nil || values == nil || len(values) > maxMapEntries {
		return nil
	}
	if len(values) == 0 {
		return append(appendDescriptor(nil, sectionValue), codeMap8, 1, 0)
	}
	if len(types) != len(values) {
		types = strings.Repeat(string(typeEvident), len(values))
	}
	b, start := openSection(make([]byte, 0, 2*len(text)), sectionValue, codeMap8)
	for i, name := range slices.Sorted(maps.Keys(values)) {
		b = appendSized(b, codeString8, name)
		if v := evidentValue(values[name]); types[i] == typeChar && v.Kind() == message.KindString && utf8.RuneCountInString(v.Text()) == 1 {
			char, _ := utf8.DecodeRuneInString(v.Text())
			b = binary.BigEndian.AppendUint32(append(b, codeChar), uint32(char))
		} else {
			b = appendValue(b, withType(v, types[i]))
		}
	}
	return closeSection(b, start, 2*len(values))
}

// evidentValue leaves as JSON text what a map cannot hold: an array, an object, or a number that is too large.
func evidentValue(raw json.RawMessage) message.Value {
	text := string(raw)
	switch raw[0] {
	case 'n':
		return message.Value{}
	case 't', 'f':
		return message.Bool(raw[0] == 't')
	case '"':
		_ = json.Unmarshal(raw, &text) // it has been parsed once already
		return message.String(text)
	}
	if n, err := strconv.ParseInt(text, 10, 64); err == nil && n == int64(int32(n)) {
		return message.Int32(int32(n))
	} else if err == nil {
		return message.Int64(n)
	}
	if f, err := strconv.ParseFloat(text, 64); err == nil && strings.ContainsAny(text, ".eE") {
		return message.Float64(f)
	}
	return message.String(text)
}

// withType leaves alone a value that the type cannot hold.
func withType(v message.Value, letter byte) message.Value {
	switch whole := v.Kind() == message.KindInt32; {
	case letter == typeByte && whole && v.Int() == int64(int8(v.Int())):
		return message.Int8(int8(v.Int()))
	case letter == typeShort && whole && v.Int() == int64(int16(v.Int())):
		return message.Int16(int16(v.Int()))
	case letter == typeLong && whole:
		return message.Int64(v.Int())
	case letter == typeFloat && v.Kind() == message.KindFloat64:
		if f, err := strconv.ParseFloat(v.Text(), 32); err == nil {
			return message.Float32(float32(f))
		}
	case letter == typeBinary && v.Kind() == message.KindString:
		if b, err := base64.StdEncoding.DecodeString(v.Text()); err == nil {
			return message.Bytes(b)
		}
	}
	return v
}

// withMapBody returns the value section of a message in the form of a map, and the message as it will be read back,
// which the extension must describe. If the body is no JSON object, it returns nil and m.
func withMapBody(m *message.Message) (section []byte, _ *message.Message) {
	section = jsonAsMap(m.Body, m.Native.Text(fieldMapTypes))
	if section == nil {
		return nil, m
	}
	_, value, _, _ := cutDescribed(section)
	back := m.Clone()
	body, types, _ := mapAsJSON(value)
	back.Body = body
	back.Native.Delete(fieldMapTypes)
	if types != "" {
		back.Native.Add(fieldMapTypes, message.String(types))
	}
	return section, &back
}
