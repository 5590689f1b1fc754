package mqmd

import (
	"encoding/binary"
	"strconv"
	"strings"

	"github.com/google/uuid"
)

// A UUID, or MSMQ's id of a GUID and a number, is too long for an ID as text but fits as
// bytes: guidMark, a byte of the flags below, the GUID, and the number, big-endian.
const guidMark = "QB\xFF" // not UTF-8, so no text begins with it

// How the text was spelled.
const (
	upperCase = 1 << iota
	noHyphens
	inBraces
	afterURN
	afterJMS
	numbered
)

const (
	urnPrefix = "urn:uuid:"
	jmsPrefix = "ID:"
)

// fromGUID reports false unless spellGUID gives back exactly this text.
func fromGUID(text string) (id ID, ok bool) {
	if len(text) < 2*len(uuid.UUID{}) {
		return ID{}, false
	}
	spelled, number, hasNumber := strings.Cut(strings.TrimPrefix(text, jmsPrefix), `\`)
	guid, err := uuid.Parse(spelled)
	if err != nil {
		return ID{}, false
	}
	var flags byte
	// In the order of the flags.
	for i, set := range [...]bool{
		strings.ContainsAny(spelled, "ABCDEF"), !strings.Contains(spelled, "-"), spelled[0] == '{',
		strings.HasPrefix(spelled, urnPrefix), strings.HasPrefix(text, jmsPrefix), hasNumber,
	} {
		if set {
			flags |= 1 << i
		}
	}
	copy(id[:], guidMark)
	id[3] = flags
	copy(id[4:], guid[:])
	if hasNumber {
		n, _ := strconv.ParseUint(number, 10, 32) // a bad one is spelled otherwise
		binary.BigEndian.PutUint32(id[20:], uint32(n))
	}
	return id, id.spellGUID() == text
}

// asGUID is the reverse of fromGUID.
func (id ID) asGUID() (text string, ok bool) {
	if string(id[:len(guidMark)]) != guidMark {
		return "", false
	}
	text = id.spellGUID()
	again, ok := fromGUID(text)
	return text, ok && again == id
}

func (id ID) spellGUID() string {
	flags, text := id[3], uuid.UUID(id[4:20]).String()
	if flags&upperCase != 0 {
		text = strings.ToUpper(text)
	}
	if flags&noHyphens != 0 {
		text = strings.ReplaceAll(text, "-", "")
	}
	if flags&inBraces != 0 {
		text = "{" + text + "}"
	}
	if flags&afterURN != 0 {
		text = urnPrefix + text
	}
	if flags&afterJMS != 0 {
		text = jmsPrefix + text
	}
	if flags&numbered != 0 {
		text += `\` + strconv.FormatUint(uint64(binary.BigEndian.Uint32(id[20:])), 10)
	}
	return text
}
