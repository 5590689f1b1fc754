package amqp1

import (
	"encoding/hex"
	"strconv"

	"github.com/google/uuid"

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
		parsed, _ := uuid.Parse(text)
		id = message.UUID(parsed)
	case idBinary:
		b, _ := hex.DecodeString(text)
		id = message.Bytes(b)
	}
	if back, _ := idText(id); back != text { // which is so after any error above
		return message.String(text)
	}
	return id
}
