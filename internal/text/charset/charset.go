// Package charset finds character sets by IANA name or IBM CCSID and converts
// text between them. Conversion is strict: what cannot be converted is an
// error, never a substitute character.
package charset

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

// Charset is one character set. There is one value for each, so pointers can
// be compared.
type Charset struct {
	name    string
	ccsids  []int
	aliases []string
	ebcdic  bool
	codec   codec
}

// A codec converts between a character set and valid UTF-8. On failure it
// returns the offset in src of the fault, and otherwise noFault.
type codec interface {
	decode(src []byte) (text []byte, fault int)
	encode(text []byte) (dst []byte, fault int)
}

const noFault = -1

// ByName finds a character set by its IANA name, a common alias or its CCSID
// in decimal. Case and punctuation are ignored.
func ByName(name string) (*Charset, bool) {
	c, ok := byName()[fold(name)]
	return c, ok
}

// ByCCSID finds a character set by IBM's coded character set identifier.
func ByCCSID(ccsid int) (*Charset, bool) {
	for _, c := range all {
		if slices.Contains(c.ccsids, ccsid) {
			return c, true
		}
	}
	return nil, false
}

// Names lists the preferred name of every character set.
func Names() []string {
	names := make([]string, len(all))
	for i, c := range all {
		names[i] = c.name
	}
	return names
}

// Name returns the IANA name in lower case, as a content type carries it.
func (c *Charset) Name() string { return c.name }

// CCSID returns the identifier by which IBM systems usually know c.
func (c *Charset) CCSID() int { return c.ccsids[0] }

// EBCDIC reports whether c belongs to the EBCDIC family.
func (c *Charset) EBCDIC() bool { return c.ebcdic }

// SingleByte reports whether c is a code page, with one byte for each character.
func (c *Charset) SingleByte() bool {
	_, single := c.codec.(singleByteCodec)
	return single
}

// Decode converts data from c to UTF-8. The result may share memory with data.
func (c *Charset) Decode(data []byte) ([]byte, error) {
	text, fault := c.codec.decode(data)
	if fault != noFault {
		return nil, fmt.Errorf("byte %#02x at offset %d is not valid %s", data[fault], fault, c.name)
	}
	return text, nil
}

// Encode converts text from UTF-8 to c. The result may share memory with text.
func (c *Charset) Encode(text []byte) ([]byte, error) {
	if _, err := UTF8.Decode(text); err != nil {
		return nil, err
	}
	data, fault := c.codec.encode(text)
	if fault != noFault {
		r, _ := utf8.DecodeRune(text[fault:])
		return nil, fmt.Errorf("%s has no character %#U", c.name, r)
	}
	return data, nil
}

// Convert transcodes data. The result may share memory with data.
func Convert(data []byte, from, to *Charset) ([]byte, error) {
	text, err := from.Decode(data)
	switch {
	case err != nil:
		return nil, err
	case from == to:
		return data, nil
	}
	return to.Encode(text)
}

func fold(name string) string {
	return strings.Map(func(r rune) rune {
		if strings.ContainsRune("-_ .:", r) {
			return -1
		}
		return r
	}, strings.ToLower(name))
}
