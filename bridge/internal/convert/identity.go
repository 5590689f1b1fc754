package convert

import (
	"cmp"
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
	b := c.scratch[:0]
	switch {
	case c.KeyPrefix == "":
		return
	case t.In.Identity != "":
		b = appendTexts(b, "position", from.System, to.Name, t.In.Identity)
	case from.trustsID(original, to):
		b = appendTexts(b, "id", from.System, to.Name, original.ID, hopsHeader)
		b = appendContent(b, original)
	default:
		t.Unidentified = to.Policy.Delivery == foreignq.ExactlyOnce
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

// trustsID reports whether the configuration declares the producer's id of m unique.
func (s *Source) trustsID(m *message.Message, to *Target) bool {
	return to.Policy.Delivery == foreignq.ExactlyOnce && m.ID != "" && s.Traits.NoStableID == ""
}

func appendContent(b []byte, m *message.Message) []byte {
	b = binary.BigEndian.AppendUint32(b, crc32.Checksum(m.Body, castagnoli))
	return binary.BigEndian.AppendUint64(b, uint64(m.SentAt.UnixMicro()))
}

// LetterID returns an id for t's dead letter that is the same on every redelivery, or "" if a
// redelivery cannot be told from another message. The transfer need not have been converted.
func (s *Source) LetterID(t *Transfer) string {
	to, original := cmp.Or(t.Target, s.Target), t.In.Message
	b := appendTexts(nil, s.System, string(s.Role), s.Name, original.ID)
	if s.Role == RoleSubscription {
		b = appendTexts(b, to.System)
	}
	switch {
	case t.ReportTo != "":
		return ""
	case t.In.Identity != "": // an MSMQ sender chooses its own, so that alone must hide no other message
		b = binary.BigEndian.AppendUint32(appendTexts(b, "position", t.In.Identity), checksum(original.Body))
	case to != nil && !to.IsAnswer() && s.trustsID(original, to):
		b = appendContent(appendTexts(b, "id", to.Name, t.In.Route, original.Headers.Text(message.HeaderHops)), original)
	default:
		return ""
	}
	sum := sha256.Sum256(b)
	return hex.EncodeToString(sum[:8])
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
