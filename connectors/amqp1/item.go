package amqp1

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// The format codes of AMQP 1.0, part 1. The high four bits give the width.
const (
	codeDescribed  = 0x00
	codeNull       = 0x40
	codeTrue       = 0x41
	codeFalse      = 0x42
	codeUint0      = 0x43
	codeUlong0     = 0x44
	codeList0      = 0x45
	codeUbyte      = 0x50
	codeByte       = 0x51
	codeSmallUint  = 0x52
	codeSmallUlong = 0x53
	codeSmallInt   = 0x54
	codeSmallLong  = 0x55
	codeBoolean    = 0x56
	codeUshort     = 0x60
	codeShort      = 0x61
	codeUint       = 0x70
	codeInt        = 0x71
	codeFloat      = 0x72
	codeChar       = 0x73
	codeDecimal32  = 0x74
	codeUlong      = 0x80
	codeLong       = 0x81
	codeDouble     = 0x82
	codeTimestamp  = 0x83
	codeDecimal64  = 0x84
	codeDecimal128 = 0x94
	codeUUID       = 0x98
	codeBinary8    = 0xa0
	codeString8    = 0xa1
	codeSymbol8    = 0xa3
	codeList8      = 0xc0
	codeMap8       = 0xc1
	codeArray8     = 0xe0

	// wide turns a code with a one-byte size into that with a four-byte size.
	wide = 0x10
)

// The descriptors of the sections, and of the frames that are read here.
const (
	frameBegin                   = 0x11
	frameEnd                     = 0x17
	frameTransfer                = 0x14
	sectionHeader                = 0x70
	sectionDeliveryAnnotations   = 0x71
	sectionAnnotations           = 0x72
	sectionProperties            = 0x73
	sectionApplicationProperties = 0x74
	sectionData                  = 0x75
	sectionSequence              = 0x76
	sectionValue                 = 0x77
	sectionFooter                = 0x78
)

var symbolicDescriptors = map[string]uint64{
	"amqp:begin:list":                 frameBegin,
	"amqp:end:list":                   frameEnd,
	"amqp:transfer:list":              frameTransfer,
	"amqp:header:list":                sectionHeader,
	"amqp:delivery-annotations:map":   sectionDeliveryAnnotations,
	"amqp:message-annotations:map":    sectionAnnotations,
	"amqp:properties:list":            sectionProperties,
	"amqp:application-properties:map": sectionApplicationProperties,
	"amqp:data:binary":                sectionData,
	"amqp:amqp-sequence:list":         sectionSequence,
	"amqp:amqp-value:*":               sectionValue,
	"amqp:footer:map":                 sectionFooter,
}

var errTruncated = errors.New("a value is cut short")

// item is one encoded value. It shares the bytes that it was cut from.
type item struct {
	raw       []byte // all of it
	data      []byte // what follows the constructor and the size
	code      byte   // the narrow form, where there are two
	wide      bool
	described bool
}

// cutItem returns the first value in b, and what follows it.
func cutItem(b []byte) (it item, rest []byte, err error) {
	if it, rest, err = cutConstructor(b); err != nil {
		return item{}, nil, err
	}
	if it.data, rest, err = it.cutData(rest); err != nil {
		return item{}, nil, err
	}
	it.raw = b[:len(b)-len(rest)]
	return it, rest, nil
}

func cutConstructor(b []byte) (it item, rest []byte, err error) {
	for len(b) > 1 && b[0] == codeDescribed {
		it.described = true
		if _, b, err = itemOfCode(b[1]).cutData(b[2:]); err != nil {
			return item{}, nil, err
		}
	}
	if len(b) == 0 {
		return item{}, nil, errTruncated
	}
	plain := itemOfCode(b[0])
	plain.described = it.described
	return plain, b[1:], nil
}

func itemOfCode(code byte) item {
	if code >= codeBinary8 {
		return item{code: code &^ wide, wide: code&wide != 0}
	}
	return item{code: code}
}

func (it item) cutData(b []byte) (data, rest []byte, err error) {
	var size uint64
	switch {
	case it.code < codeNull:
		return nil, nil, fmt.Errorf("0x%02x is not the code of a type", it.code)
	case it.code < codeBinary8:
		size = [...]uint64{0, 1, 2, 4, 8, 16}[(it.code-codeNull)>>4]
	default:
		if size, b, err = it.cutSize(b); err != nil {
			return nil, nil, err
		}
	}
	if size > uint64(len(b)) {
		return nil, nil, errTruncated
	}
	return b[:size:size], b[size:], nil
}

// cutSize reads a size or a count.
func (it item) cutSize(b []byte) (n uint64, rest []byte, err error) {
	switch {
	case it.wide && len(b) >= 4:
		return uint64(binary.BigEndian.Uint32(b)), b[4:], nil
	case !it.wide && len(b) >= 1:
		return uint64(b[0]), b[1:], nil
	default:
		return 0, nil, errTruncated
	}
}

// cutDescribed returns the descriptor's number, or 0 if it has no known one, and the
// value of the first item in b.
func cutDescribed(b []byte) (descriptor uint64, value item, rest []byte, err error) {
	if len(b) == 0 || b[0] != codeDescribed {
		return 0, item{}, nil, errors.New("a section has no descriptor")
	}
	name, rest, err := cutItem(b[1:])
	if err != nil {
		return 0, item{}, nil, err
	}
	switch name.code {
	case codeSmallUlong, codeUlong:
		descriptor = name.unsigned()
	case codeSymbol8:
		descriptor = symbolicDescriptors[string(name.data)]
	}
	value, rest, err = cutItem(rest)
	return descriptor, value, rest, err
}

// unsigned returns the bits of a fixed-width item of at most eight bytes.
func (it item) unsigned() (n uint64) {
	for _, b := range it.data {
		n = n<<8 | uint64(b)
	}
	return n
}

func (it item) isList() bool { return it.code == codeList0 || it.code == codeList8 }

func (it item) isCompound() bool {
	return it.isList() || it.code == codeMap8 || it.code == codeArray8
}

// members walks the items of a list, map or array.
type members struct {
	rest    []byte
	left    uint64
	element item // the constructor that an array's items share
	array   bool
	err     error
}

func (it item) members() (m members) {
	if it.code == codeList0 {
		return m
	}
	m.left, m.rest, m.err = it.cutSize(it.data)
	if m.err == nil && it.code == codeArray8 {
		m.array = true
		m.element, m.rest, m.err = cutConstructor(m.rest)
	}
	const mostWithoutWidth = 255 // nulls and booleans can take no room in an array
	if m.left > uint64(len(m.rest))+mostWithoutWidth || it.code == codeMap8 && m.left%2 != 0 {
		m.err = fmt.Errorf("a count of %d does not fit its list, map or array", m.left)
	}
	return m
}

func (m *members) more() bool { return m.left > 0 && m.err == nil }

// next returns null past the end, as trailing fields may be left out, and after an error.
func (m *members) next() item {
	if !m.more() {
		return item{code: codeNull}
	}
	m.left--
	it := m.element
	if m.array {
		it.data, m.rest, m.err = it.cutData(m.rest)
	} else {
		it, m.rest, m.err = cutItem(m.rest)
	}
	if m.err != nil {
		return item{code: codeNull}
	}
	return it
}

// wellFormed reports whether a broker could parse the item, without building its value.
func (it item) wellFormed(depth int) bool {
	if it.code == codeBinary8 || it.code == codeString8 {
		return true // no need to copy it
	}
	if !it.isCompound() {
		_, err := it.scalar()
		return err == nil
	}
	m := it.members()
	for m.more() {
		if depth == 0 || !m.next().wellFormed(depth-1) {
			return false
		}
	}
	return m.err == nil && len(m.rest) == 0
}
