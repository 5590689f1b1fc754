package nats

import (
	"context"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"
)

// Earlier releases stored a dead letter that was too large, header block and body, in parts
// under <subject>.parts. An empty message on the subject lists their sequence numbers:
//
//	Qbridge-Parts: 1 <size of the header block> <sequence> <sequence> ...
const (
	headerParts  = "Qbridge-Parts"
	partsVersion = "1"
	partsSuffix  = ".parts"
)

// joinParts returns the message that an index stands for, and its parts' sequence numbers.
func (l *link) joinParts(ctx context.Context, stream string, index *storedMessage) (*storedMessage, []uint64, error) {
	words := strings.Fields(index.Header.Get(headerParts))
	if len(words) < 3 || words[0] != partsVersion {
		return index, nil, nil
	}
	var whole []byte
	var parts []uint64
	for _, word := range words[2:] {
		sequence, _ := strconv.ParseUint(word, 10, 64)
		if sequence == 0 || len(parts) > 0 && sequence <= parts[len(parts)-1] {
			return index, nil, nil
		}
		part, err := l.get(ctx, stream, sequence, "")
		if err != nil || part == nil || part.Subject != index.Subject+partsSuffix {
			return index, nil, err
		}
		whole, parts = append(whole, part.Data...), append(parts, sequence)
	}
	size, _ := strconv.Atoi(words[1])
	if size < 0 || size > len(whole) {
		return index, nil, nil
	}
	joined := *index
	joined.Header, _ = nats.DecodeHeadersMsg(whole[:size])
	joined.Data = whole[size:]
	return &joined, parts, nil
}
