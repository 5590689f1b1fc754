package convert

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"hash/crc32"

	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/message"
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// identify gives the message the id that all its copies share, and the key by which
// the destination stores only one of them.
//
// A producer's id is unique only by declaration, and stays the same when a move brings the
// message back. So the key also covers everything else that tells two such visits apart.
func (c *Converter) identify(t *Transfer, hopsHeader string) {
	from, to, original := c.Source, t.Target, t.In.Message
	exactlyOnce := to.Policy.Delivery == foreignq.ExactlyOnce
	b := c.scratch[:0]
	switch {
	case c.KeyPrefix == "":
		return
	case t.In.Identity != "":
		b = appendTexts(b, "position", from.System, to.Name, t.In.Identity)
	case exactlyOnce && original.ID != "" && from.Traits.NoStableID == "":
		b = appendTexts(b, "id", from.System, to.Name, original.ID, hopsHeader)
		b = binary.BigEndian.AppendUint32(b, crc32.Checksum(original.Body, castagnoli))
		b = binary.BigEndian.AppendUint64(b, uint64(original.SentAt.UnixMicro()))
	default:
		t.Unidentified = exactlyOnce
		return
	}
	sum := sha256.Sum256(b)
	c.scratch = hex.AppendEncode(append(b[:0], c.KeyPrefix...), sum[:16])
	key := string(c.scratch)
	t.Message.Headers.Add(message.HeaderID, message.String(key[len(c.KeyPrefix):]))
	if to.Deduplicates() {
		t.Out.DedupKey = key
	}
}

// checksum ties a header to one message, since frameworks copy headers onto new ones.
func checksum(body []byte, texts ...string) uint32 {
	return crc32.Update(crc32.Checksum(appendTexts(nil, texts...), castagnoli), castagnoli, body)
}

func appendTexts(b []byte, texts ...string) []byte {
	for _, text := range texts {
		b = append(binary.AppendUvarint(b, uint64(len(text))), text...)
	}
	return b
}
