package replies

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"
)

// AnswerLog is a Log that also remembers which callers have had an answer.
type AnswerLog interface {
	// NoteAnswer does not wait, so a crash may lose the note.
	NoteAnswer(place uint64)

	// Scan visits the records and the notes, oldest first.
	Scan(ctx context.Context, record func(position uint64, data []byte) error, answer func(place uint64)) error
}

func (s *store) noteAnswer(who *caller) {
	if log, ok := s.log.(AnswerLog); ok {
		log.NoteAnswer(who.place)
	}
}

// answerKey replaces a request's place in an answer note, where the reply came through a forwarding
// queue for one address and its record was not looked up. The top bit, which no place has, marks it.
func answerKey(forwarder, echoed string) uint64 { return hashOf(forwarder, echoed) | 1<<63 }

// answerKeys returns every key that a reply to the request may be noted by.
func (c *caller) answerKeys() []uint64 {
	if c.forwarder == "" || len(c.keys) > 0 {
		return nil
	}
	return []uint64{answerKey(c.forwarder, c.seenID), answerKey(c.forwarder, c.seenCorrelationID)}
}

// Waiting is a reply address with requests that are not answered yet.
type Waiting struct {
	ReplyTo  string
	Requests int
	Until    time.Time // when the last of their return addresses expires
}

// WaitingOn returns the addresses on a system whose requests have crossed, and have had no answer.
func WaitingOn(ctx context.Context, log Log, system string, now time.Time) ([]Waiting, error) {
	scanner, ok := log.(AnswerLog)
	if !ok {
		return nil, fmt.Errorf("the return addresses cannot be listed: %w", errors.ErrUnsupported)
	}
	// A request that was sent again, or has crossed twice, has several return addresses and uses one.
	type request struct{ replyTo, id, correlationID string }
	open, copies, byKey := map[uint64]*caller{}, map[request][]uint64{}, map[uint64][]uint64{}
	err := scanner.Scan(ctx, func(position uint64, data []byte) error {
		r, err := decodeRecord(position, data)
		if err != nil {
			return fmt.Errorf("return address %d: %w", position, err)
		}
		for _, who := range r.callers {
			if who.system == system && now.Before(who.expires) {
				open[who.place] = who
				for _, key := range who.answerKeys() {
					byKey[key] = append(byKey[key], who.place)
				}
				if same := (request{who.replyTo, who.id, who.correlationID}); who.id+who.correlationID != "" {
					copies[same] = append(copies[same], who.place)
				}
			}
		}
		return nil
	}, func(place uint64) {
		for key := place; open[place] == nil && len(byKey[key]) > 0; {
			place, byKey[key] = byKey[key][0], byKey[key][1:]
		}
		if who := open[place]; who != nil {
			same := request{who.replyTo, who.id, who.correlationID}
			for _, earlier := range append(copies[same], place) {
				if earlier <= place || who.answerKeys() != nil { // a key does not tell the copies apart
					delete(open, earlier)
				}
			}
			delete(copies, same)
		}
	})

	byAddress := map[string]Waiting{}
	for _, who := range open {
		to := cmp.Or(who.replyTo, who.reportsTo)
		w := byAddress[to]
		w.ReplyTo, w.Requests = to, w.Requests+1
		if who.expires.After(w.Until) {
			w.Until = who.expires
		}
		byAddress[to] = w
	}
	return slices.SortedFunc(maps.Values(byAddress), func(a, b Waiting) int { return cmp.Compare(a.ReplyTo, b.ReplyTo) }), err
}
