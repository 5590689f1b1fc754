package nats

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/qbridge/qbridge/connectors"
)

// A message that only just fitted its server is too large once it says why it was
// parked. Such a dead letter, header block and body, is stored in parts under
// <subject>.parts. An empty message then lists their sequence numbers:
//
//	Qbridge-Parts: 1 <size of the header block> <sequence> <sequence> ...
const (
	headerParts  = "Qbridge-Parts"
	partsVersion = "1"
	partsSuffix  = ".parts"
)

func (k *sink) largestIn(s *stream) int {
	limit := k.link.conn.MaxPayload()
	if s.config.MaxMsgSize > 0 {
		limit = min(limit, int64(s.config.MaxMsgSize))
	}
	return int(limit)
}

func (k *sink) needsParts(it *item) bool {
	return it.to.role == roleDead && (it.size > k.largestIn(it.stream) || it.size-len(it.body) > maxHeaderBlock)
}

func (k *sink) publishInParts(it *item) error {
	limit := k.largestIn(it.stream)
	if !anyCovers(it.stream.config.Subjects, it.subject+partsSuffix) {
		it.stream.suspect.Store(true)
		return connectors.Mark(connectors.ErrRejected, "a dead letter of %d bytes is too large for stream %s, which does not take in %s",
			it.size, it.stream.config.Name, it.subject+partsSuffix)
	}
	whole := append(make([]byte, 0, it.size), headerBlockStart...)
	for i := 0; i < len(it.pairs); i += 2 {
		whole = fmt.Appendf(whole, "%s: %s\r\n", it.pairs[i], it.pairs[i+1])
	}
	whole = append(whole, "\r\n"...)
	index := []string{partsVersion, strconv.Itoa(len(whole))}
	var stored []uint64
	store := func(w wire) error {
		t := k.publishTallied(k.link, []*item{{wire: w, to: it.to, stream: it.stream}}, false)
		if t.results[0] == nil {
			stored, index = append(stored, t.sequence), append(index, strconv.FormatUint(t.sequence, 10))
		}
		return t.results[0]
	}
	// Parts that no index lists are removed, unless the index may have been stored.
	discard := func(cause error) error {
		for _, sequence := range stored {
			if k.link.remove(k.life, it.stream.config.Name, sequence) != nil {
				break
			}
		}
		return cause
	}
	for part := range slices.Chunk(append(whole, it.body...), limit) {
		if err := store(wire{subject: it.subject + partsSuffix, body: part}); err != nil {
			return discard(err)
		}
	}
	err := store(wire{subject: it.subject, pairs: []string{headerParts, strings.Join(index, " ")}})
	if isClassified(err) {
		return discard(err)
	}
	return err
}

// joinParts returns the message that an index stands for, and its parts' sequence numbers.
func (l *link) joinParts(ctx context.Context, stream string, index *storedMessage, header nats.Header) (*storedMessage, []uint64, error) {
	words := strings.Fields(header.Get(headerParts))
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
	joined.Headers, joined.Data = whole[:size], whole[size:]
	return &joined, parts, nil
}
