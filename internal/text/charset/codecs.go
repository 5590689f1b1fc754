package charset

import (
	"encoding/binary"
	"sync"
	"unicode/utf16"
	"unicode/utf8"

	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
)

type utf8Codec struct{}

func (utf8Codec) encode(text []byte) ([]byte, int) { return text, noFault }

func (utf8Codec) decode(src []byte) ([]byte, int) {
	if utf8.Valid(src) {
		return src, noFault
	}
	for at := 0; ; {
		r, size := utf8.DecodeRune(src[at:])
		if r == utf8.RuneError && size == 1 {
			return nil, at
		}
		at += size
	}
}

type utf16Codec struct {
	order unicode.Endianness
	mark  unicode.BOMPolicy
}

func (c utf16Codec) encode(text []byte) ([]byte, int) {
	dst, _ := unicode.UTF16(c.order, c.mark).NewEncoder().Bytes(text) // it has every character
	return dst, noFault
}

// RFC 2781 makes these part of the character set "utf-16".
var byteOrderMarks = map[string]unicode.Endianness{"\xFE\xFF": unicode.BigEndian, "\xFF\xFE": unicode.LittleEndian}

// decode is not the library's, which would silently put U+FFFD for a lone surrogate or an odd byte.
func (c utf16Codec) decode(src []byte) ([]byte, int) {
	order, at := c.order, 0
	if marked, found := byteOrderMarks[string(src[:min(len(src), 2)])]; found && c.mark == unicode.UseBOM {
		order, at = marked, 2
	}
	unit := binary.BigEndian.Uint16
	if order == unicode.LittleEndian {
		unit = binary.LittleEndian.Uint16
	}
	text := make([]byte, 0, len(src))
	for ; at < len(src); at += 2 {
		if len(src)-at < 2 {
			return nil, at
		}
		r := rune(unit(src[at:]))
		if utf16.IsSurrogate(r) {
			if len(src)-at < 4 {
				return nil, at
			}
			r = utf16.DecodeRune(r, rune(unit(src[at+2:])))
			if r == utf8.RuneError {
				return nil, at
			}
			at += 2
		}
		text = utf8.AppendRune(text, r)
	}
	return text, noFault
}

// undefined marks a byte that stands for no character.
const undefined = utf8.RuneError

// A patch gives some bytes of a code page other meanings.
type patch map[byte]rune

type byteTables struct {
	runes [256]rune
	bytes map[rune]byte
}

// A singleByteCodec builds its tables on first use.
type singleByteCodec func() *byteTables

func singleByte(base *charmap.Charmap, patches ...patch) singleByteCodec {
	return sync.OnceValue(func() *byteTables {
		t := &byteTables{bytes: make(map[rune]byte, 256)}
		for b := range t.runes {
			r := base.DecodeByte(byte(b))
			for _, p := range patches {
				if patched, ok := p[byte(b)]; ok {
					r = patched
				}
			}
			t.runes[b] = r
			if r != undefined {
				t.bytes[r] = byte(b)
			}
		}
		return t
	})
}

func (c singleByteCodec) decode(src []byte) ([]byte, int) {
	runes, text := &c().runes, make([]byte, 0, len(src))
	for at, b := range src {
		if runes[b] == undefined {
			return nil, at
		}
		text = utf8.AppendRune(text, runes[b])
	}
	return text, noFault
}

func (c singleByteCodec) encode(text []byte) ([]byte, int) {
	table, dst := c().bytes, make([]byte, 0, len(text))
	for at, r := range string(text) {
		b, ok := table[r]
		if !ok {
			return nil, at
		}
		dst = append(dst, b)
	}
	return dst, noFault
}
