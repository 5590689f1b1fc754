package mqrt

import (
	"runtime"
	"slices"
	"unicode/utf16"
	"unsafe"
)

// The variant types that MSMQ uses.
const (
	typeNull   = 1
	typeUint8  = 17
	typeUint16 = 18
	typeUint32 = 19
	typeUint64 = 21
	typeText   = 31
	typeGUID   = 72
	typeBytes  = 0x1000 | typeUint8
)

// A variant is a PROPVARIANT. It holds a number or an address in value, or a vector's length there and its address in elements.
type variant struct {
	kind            uint16
	_               [3]uint16
	value, elements uint64
}

// propertyHeader is MQMSGPROPS, and each other structure of that shape.
type propertyHeader struct {
	count    uint32
	ids      *uint32
	variants *variant
	statuses *uint32
}

// properties are those of one call. They pin the memory that they point to until release.
type properties struct {
	ids      []uint32
	variants []variant
	pins     runtime.Pinner
}

func (p *properties) add(id uint32, v variant) {
	p.ids, p.variants = append(p.ids, id), append(p.variants, v)
}

func (p *properties) addNumber(id uint32, kind uint16, n uint32) {
	p.add(id, variant{kind: kind, value: uint64(n)})
}

// ask adds properties for which MSMQ chooses the type, and allocates any memory.
func (p *properties) ask(ids ...uint32) {
	for _, id := range ids {
		p.add(id, variant{kind: typeNull})
	}
}

func (p *properties) pin(first unsafe.Pointer) uint64 {
	p.pins.Pin(first)
	return uint64(uintptr(first))
}

// addBytes leaves out an empty vector.
func (p *properties) addBytes(id uint32, data []byte) {
	if len(data) > 0 {
		p.add(id, variant{kind: typeBytes, value: uint64(len(data)), elements: p.pin(unsafe.Pointer(&data[0]))})
	}
}

func (p *properties) addGUID(id uint32, guid [16]byte) {
	p.add(id, variant{kind: typeGUID, value: p.pin(unsafe.Pointer(&guid))})
}

// addText leaves out an empty text.
func (p *properties) addText(id uint32, text string) {
	if text != "" {
		p.add(id, variant{kind: typeText, value: p.pin(unsafe.Pointer(wide(text)))})
	}
}

// addTextBuffer adds room for a text, and the property that holds its length.
func (p *properties) addTextBuffer(id, lengthID uint32, buffer []uint16) {
	buffer[0] = 0
	p.add(id, variant{kind: typeText, value: p.pin(unsafe.Pointer(&buffer[0]))})
	p.addNumber(lengthID, typeUint32, uint32(len(buffer)))
}

func (p *properties) header() *propertyHeader {
	return &propertyHeader{count: uint32(len(p.ids)), ids: &p.ids[0], variants: &p.variants[0]}
}

func (p *properties) release() {
	p.pins.Unpin()
	p.ids, p.variants = p.ids[:0], p.variants[:0]
}

func (p *properties) get(id uint32) *variant { return &p.variants[slices.Index(p.ids, id)] }

// number ignores the bytes beyond a type's own, which MSMQ need not have cleared.
func (p *properties) number(id uint32) uint32 {
	switch v := p.get(id); v.kind {
	case typeUint8:
		return uint32(uint8(v.value))
	case typeUint16:
		return uint32(uint16(v.value))
	default:
		return uint32(v.value)
	}
}

// takeText copies and frees a text that MSMQ has allocated, as takeTexts and takeGUID do for their types.
func (v *variant) takeText() string {
	if v.kind != typeText {
		return ""
	}
	return takeWide(*(**uint16)(unsafe.Pointer(&v.value)))
}

func (v *variant) takeTexts() (texts []string) {
	first := *(***uint16)(unsafe.Pointer(&v.elements))
	if v.kind == typeNull || first == nil {
		return nil
	}
	for _, text := range unsafe.Slice(first, uint32(v.value)) {
		texts = append(texts, takeWide(text))
	}
	free(unsafe.Pointer(first))
	return texts
}

func (v *variant) takeGUID() (guid [16]byte) {
	if allocated := *(**[16]byte)(unsafe.Pointer(&v.value)); v.kind == typeGUID && allocated != nil {
		guid = *allocated
		free(unsafe.Pointer(allocated))
	}
	return guid
}

func takeWide(first *uint16) string {
	if first == nil {
		return ""
	}
	defer free(unsafe.Pointer(first))
	length := 0
	for *(*uint16)(unsafe.Add(unsafe.Pointer(first), 2*length)) != 0 {
		length++
	}
	return narrow(unsafe.Slice(first, length))
}

func free(memory unsafe.Pointer) { _ = mqFreeMemory.call(uintptr(memory)) } // it returns nothing

func wide(text string) *uint16 { return &utf16.Encode([]rune(text + "\x00"))[0] }

func narrow(units []uint16) string {
	if end := slices.Index(units, 0); end >= 0 {
		units = units[:end]
	}
	return string(utf16.Decode(units))
}
