package mqmd

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"strings"
)

// ID is a MsgId, CorrelId or GroupId. All zeroes means none.
type ID [24]byte

// String returns the id as 48 hexadecimal digits. An id that is shorter printable
// text, padded with zero bytes, is that text; so none is "". One that holds a GUID is
// spelled as that was.
func (id ID) String() string {
	if text, ok := id.asGUID(); ok {
		return text
	}
	text := bytes.TrimRight(id[:], "\x00")
	if len(text) < len(id) && !bytes.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' }) {
		return string(text)
	}
	return hex.EncodeToString(id[:])
}

// JMS returns the id as JMS shows bytes.
func (id ID) JMS() string { return jmsPrefix + hex.EncodeToString(id[:]) }

// CorrelID is the reverse of ID.String, and otherwise like JMSID.
func CorrelID(text string) ID {
	if id, ok := fromGUID(text); ok {
		return id
	}
	return JMSID(text)
}

// JMSID returns the bytes that IBM's JMS client gives a correlation id or a group id:
// 48 digits, which may follow "ID:", or else the text cut to 24 bytes.
func JMSID(text string) ID {
	id, ok := fromHex(text)
	if !ok {
		copy(id[:], text)
	}
	return id
}

// MsgID is like CorrelID, but gives a digest of long text, so that ids that begin
// alike stay distinct.
func MsgID(text string) ID {
	if _, ok := fromHex(text); ok || len(text) <= len(ID{}) {
		return JMSID(text)
	}
	if id, ok := fromGUID(text); ok {
		return id
	}
	sum := sha256.Sum256([]byte(text))
	return ID(sum[:len(ID{})])
}

func fromHex(text string) (ID, bool) {
	var id ID
	digits := strings.TrimPrefix(text, jmsPrefix)
	if len(digits) != 2*len(id) {
		return ID{}, false
	}
	if _, err := hex.Decode(id[:], []byte(digits)); err != nil {
		return ID{}, false
	}
	return id, true
}
