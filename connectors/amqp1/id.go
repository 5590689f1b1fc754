package amqp1

import (
	"encoding/hex"
	"strconv"
	"strings"

	"github.com/qbridge/qbridge/message"
)

// The types that an id may have, other than string.
const (
	idUlong  = "ulong"
	idUUID   = "uuid"
	idBinary = "binary"
)

// idText returns an id as other systems show it, and its type unless that is string.
func idText(id message.Value) (text, idType string) {
	switch id.Kind() {
	case message.KindUint64:
		return id.Text(), idUlong
	case message.KindUUID:
		return id.Text(), idUUID
	case message.KindBytes:
		return hex.EncodeToString(id.Bytes()), idBinary
	default:
		return id.Text(), ""
	}
}

// typedID undoes idText. If the text cannot have come from that type, the id is a string.
func typedID(text, idType string) message.Value {
	if text == "" {
		return message.Value{}
	}
	var id message.Value
	switch idType {
	case idUlong:
		n, _ := strconv.ParseUint(text, 10, 64)
		id = message.Uint64(n)
	case idUUID:
		if b, _ := hex.DecodeString(strings.ReplaceAll(text, "-", "")); len(b) == 16 {
			id = message.UUID([16]byte(b))
		}
	case idBinary:
		b, _ := hex.DecodeString(text)
		id = message.Bytes(b)
	}
	if back, _ := idText(id); back != text { // which is so after any error above
		return message.String(text)
	}
	return id
}
