package message

import (
	"encoding/base64"
	"encoding/binary"
	"hash/crc32"
	"slices"
	"strings"
)

// The format is specified in docs/extension.md and pinned by testdata/extension.
const extensionVersion = "1."

const (
	entryProperty = 1
	entryHeader   = 2
	entryNative   = 3
)

type extension struct {
	properties []carriedProperty
	headers    []carriedHeader
	native     Fields
}

// A guard is the checksum of the native header or property that was written in place of a value in the extension.
// If it no longer matches, an application has changed the native one, and the extension's value is stale.
type carriedProperty struct {
	property Property
	value    Value
	guarded  bool
	guard    uint32
}

type carriedHeader struct {
	name    string
	values  []Value
	shown   bool
	shownAs string
	guard   uint32
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// bodySum ties an extension to one body.
type bodySum struct {
	crc  uint32
	size uint64
}

func sumOf(body []byte) bodySum {
	return bodySum{crc32.Checksum(body, castagnoli), uint64(len(body))}
}

func guardOf(values ...Value) uint32 {
	b := make([]byte, 0, 48) // enough for a time
	for _, v := range values {
		b = appendText(b, v.Text())
	}
	return crc32.Checksum(b, castagnoli)
}

// needed is false if all that the extension would say is that some property,
// which the system fills in by itself, was absent.
func (e *extension) needed() bool {
	return len(e.headers) > 0 || len(e.native) > 0 ||
		slices.ContainsFunc(e.properties, func(c carriedProperty) bool { return c.value.kind != KindNull })
}

func (e *extension) encode(body []byte) string {
	sum := sumOf(body)
	b := binary.BigEndian.AppendUint32(make([]byte, 0, 128), sum.crc)
	b = binary.AppendUvarint(b, sum.size)
	entry := make([]byte, 0, 64)
	for _, c := range e.properties {
		entry = appendGuard(append(entry[:0], byte(c.property.position())), c.guarded, c.guard)
		entry = appendValue(entry, c.value)
		b = appendEntry(b, entryProperty, entry)
	}
	for _, h := range e.headers {
		entry = appendGuard(appendText(entry[:0], h.name), h.shown, h.guard)
		if h.shown {
			entry = appendText(entry, h.shownAs)
		}
		for _, v := range h.values {
			entry = appendValue(entry, v)
		}
		b = appendEntry(b, entryHeader, entry)
	}
	for _, f := range e.native {
		entry = appendValue(appendText(entry[:0], f.Name), f.Value)
		b = appendEntry(b, entryNative, entry)
	}
	return string(base64.RawStdEncoding.AppendEncode(append(make([]byte, 0, 128), extensionVersion...), b))
}

func appendEntry(b []byte, tag byte, entry []byte) []byte {
	return append(binary.AppendUvarint(append(b, tag), uint64(len(entry))), entry...)
}

func appendGuard(b []byte, present bool, guard uint32) []byte {
	if !present {
		return append(b, 0)
	}
	return binary.BigEndian.AppendUint32(append(b, 1), guard)
}

func decodeExtension(text string) (extension, bodySum, bool) {
	encoded, ok := strings.CutPrefix(text, extensionVersion)
	raw, err := base64.RawStdEncoding.DecodeString(encoded)
	if !ok || err != nil {
		return extension{}, bodySum{}, false
	}
	var ext extension
	r := reader{rest: string(raw)}
	sum := bodySum{crc: r.uint32(), size: r.uvarint()}
	for r.more() {
		tag := r.byte()
		entry := reader{rest: r.text()}
		ext.decodeEntry(tag, &entry)
		r.failed = r.failed || entry.failed
	}
	if r.failed {
		return extension{}, bodySum{}, false
	}
	return ext, sum, true
}

// decodeEntry passes over entries and properties that a later release added.
func (e *extension) decodeEntry(tag byte, r *reader) {
	switch tag {
	case entryProperty:
		position := int(r.byte())
		if position >= len(propertyNames) {
			return
		}
		c := carriedProperty{property: 1 << position}
		c.guarded, c.guard = r.guard()
		c.value = r.value(MaxDepth)
		e.properties = append(e.properties, c)
	case entryHeader:
		h := carriedHeader{name: r.text()}
		h.shown, h.guard = r.guard()
		if h.shown {
			h.shownAs = r.text()
		}
		for r.more() {
			h.values = append(h.values, r.value(MaxDepth))
		}
		e.headers = append(e.headers, h)
	case entryNative:
		e.native.Add(r.text(), r.value(MaxDepth))
	}
}
