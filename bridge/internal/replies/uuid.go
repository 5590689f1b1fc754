package replies

import (
	"context"
	"crypto/subtle"
	"encoding/binary"
	"encoding/hex"
	"strings"
	"time"

	"github.com/qbridge/qbridge/message"
)

// The token for a request's id has a second form, for brokers that show responders only an id that is a UUID:
//
//	5 bytes   the record's position
//	1 byte    the caller's index in the record
//	10 bytes  the start of the token's proof, of which 74 bits remain
//
// The other six bits are those of a version 1 UUID, because Artemis's client sets them so in any id that it reads.
const (
	uuidClaim    = 6
	uuidTextSize = 36
)

// uuid returns "" if the place does not fit. Every index does, as a batch has at most 256 messages.
func (r *record) uuid(index int) string {
	if r.position >= 1<<40 || index >= 1<<8 {
		return ""
	}
	var id [16]byte
	binary.BigEndian.PutUint64(id[:], r.position<<24|uint64(index)<<16)
	token := r.tokenBytes(index, inID)
	copy(id[uuidClaim:], token[tokenClaim:])
	id[6], id[8] = id[6]&0x0f|0x10, id[8]&0x3f|0x80
	return message.UUID(id).Text()
}

// uuidPlace returns the place that text claims, if it has the form of record.uuid and this system is given those.
func (s *store) uuidPlace(text string) (place uint64, ok bool) {
	const versionDigit = 14
	if !s.uuids || len(text) != uuidTextSize || text[versionDigit] != '1' {
		return 0, false
	}
	id, err := hex.DecodeString(strings.ReplaceAll(text, "-", ""))
	if err != nil || len(id) != 16 {
		return 0, false
	}
	return placeOf(binary.BigEndian.Uint64(id)>>24, int(id[uuidClaim-1])), true
}

func (s *store) findUUID(ctx context.Context, text string, place uint64, now time.Time) (*caller, error) {
	return s.at(ctx, place, now, func(r *record, who *caller) bool {
		return who.forwarder == "" && subtle.ConstantTimeCompare([]byte(r.uuid(int(place&0xffff))), []byte(strings.ToLower(text))) == 1
	})
}
