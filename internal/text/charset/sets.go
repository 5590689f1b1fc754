package charset

import (
	"fmt"
	"sync"
	"unicode/utf8"

	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
)

// The character sets that other packages name directly.
var (
	UTF8 = &Charset{name: "utf-8", ccsids: []int{1208}, codec: utf8Codec{}}

	// UTF16 obeys a byte order mark, and is big-endian without one. It writes one.
	UTF16   = &Charset{name: "utf-16", ccsids: []int{1204}, codec: utf16Codec{unicode.BigEndian, unicode.UseBOM}}
	UTF16BE = &Charset{name: "utf-16be", ccsids: []int{1200, 1201, 13488, 17584}, codec: utf16Codec{unicode.BigEndian, unicode.IgnoreBOM}}
	UTF16LE = &Charset{name: "utf-16le", ccsids: []int{1202, 1203}, codec: utf16Codec{unicode.LittleEndian, unicode.IgnoreBOM}}

	// UTF16DefaultLE is like UTF16, but little-endian without a mark. No name or CCSID finds it.
	UTF16DefaultLE = &Charset{name: "utf-16", ccsids: []int{1204}, codec: utf16Codec{unicode.LittleEndian, unicode.UseBOM}}

	// IBM500 is international EBCDIC, the default of a z/OS queue manager.
	IBM500 = ebcdic("ibm500", 500, charmap.CodePage037, international)
)

var all = []*Charset{
	UTF8, UTF16, UTF16BE, UTF16LE,
	{name: "iso-8859-1", ccsids: []int{819}, aliases: []string{"latin1", "l1"}, codec: singleByte(charmap.ISO8859_1)},
	{name: "us-ascii", ccsids: []int{367}, aliases: []string{"ascii"}, codec: singleByte(charmap.ISO8859_1, sevenBits())},
	{name: "iso-8859-2", ccsids: []int{912}, aliases: []string{"latin2"}, codec: singleByte(charmap.ISO8859_2)},
	{name: "iso-8859-5", ccsids: []int{915}, codec: singleByte(charmap.ISO8859_5)},
	{name: "iso-8859-9", ccsids: []int{920}, aliases: []string{"latin5"}, codec: singleByte(charmap.ISO8859_9)},
	{name: "iso-8859-15", ccsids: []int{923}, aliases: []string{"latin9"}, codec: singleByte(charmap.ISO8859_15)},
	{name: "windows-1250", ccsids: []int{1250, 5346}, codec: singleByte(charmap.Windows1250)},
	{name: "windows-1251", ccsids: []int{1251, 5347}, codec: singleByte(charmap.Windows1251)},
	{name: "windows-1252", ccsids: []int{1252, 5348}, codec: singleByte(charmap.Windows1252)},
	{name: "ibm437", ccsids: []int{437}, codec: singleByte(charmap.CodePage437)},
	{name: "ibm850", ccsids: []int{850}, codec: singleByte(charmap.CodePage850)},
	{name: "ibm852", ccsids: []int{852}, codec: singleByte(charmap.CodePage852)},
	{name: "ibm00858", ccsids: []int{858}, codec: singleByte(charmap.CodePage858)},
	{name: "ibm866", ccsids: []int{866}, codec: singleByte(charmap.CodePage866)},
	ebcdic("ibm037", 37, charmap.CodePage037),
	ebcdic("ibm273", 273, charmap.CodePage037, german),
	IBM500,
	ebcdic("ibm1047", 1047, charmap.CodePage1047),
	ebcdic("ibm01140", 1140, charmap.CodePage1140),
	ebcdic("ibm01141", 1141, charmap.CodePage1140, german),
	ebcdic("ibm01148", 1148, charmap.CodePage1140, international),
}

// Where national EBCDIC pages differ from page 37, and their euro variants from 1140.
var (
	international = patch{0x4A: '[', 0x4F: '!', 0x5A: ']', 0x5F: '^', 0xB0: '¢', 0xBA: '¬', 0xBB: '|'}
	german        = patch{
		0x43: '{', 0x4A: 'Ä', 0x4F: '!', 0x59: '~', 0x5A: 'Ü', 0x5F: '^', 0x63: '[', 0x6A: 'ö', 0x7C: '§', 0xA1: 'ß', 0xB0: '¢',
		0xB5: '@', 0xBA: '¬', 0xBB: '|', 0xC0: 'ä', 0xCC: '¦', 0xD0: 'ü', 0xDC: '}', 0xE0: 'Ö', 0xEC: '\\', 0xFC: ']',
	}
)

func ebcdic(name string, ccsid int, base *charmap.Charmap, patches ...patch) *Charset {
	return &Charset{name: name, ccsids: []int{ccsid}, ebcdic: true, codec: singleByte(base, patches...)}
}

func sevenBits() patch {
	p := patch{}
	for b := utf8.RuneSelf; b <= 0xFF; b++ {
		p[byte(b)] = undefined
	}
	return p
}

var byName = sync.OnceValue(func() map[string]*Charset {
	names := map[string]*Charset{}
	for _, c := range all {
		for _, name := range append([]string{c.name}, c.aliases...) {
			names[fold(name)] = c
		}
		for _, ccsid := range c.ccsids {
			for _, prefix := range []string{"", "cp", "ibm", "ccsid"} {
				for _, width := range []int{1, 3, 5} {
					names[fmt.Sprintf("%s%0*d", prefix, width, ccsid)] = c
				}
			}
		}
	}
	return names
})
