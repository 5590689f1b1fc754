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
// text, padded with zero bytes, is that text; so none is "".
func (id ID) String() string {
	text := bytes.TrimRight(id[:], "\x00")
	if len(text) < len(id) && !bytes.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' }) {
		return string(text)
	}
	return hex.EncodeToString(id[:])
}

// CorrelID is the reverse of ID.String. As in JMS, the digits may follow "ID:",
// and other text is cut to 24 bytes.
func CorrelID(text string) ID {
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
		return CorrelID(text)
	}
	sum := sha256.Sum256([]byte(text))
	return ID(sum[:len(ID{})])
}

func fromHex(text string) (ID, bool) {
	var id ID
	digits := strings.TrimPrefix(text, "ID:")
	if len(digits) != 2*len(id) {
		return ID{}, false
	}
	if _, err := hex.Decode(id[:], []byte(digits)); err != nil {
		return ID{}, false
	}
	return id, true
}
