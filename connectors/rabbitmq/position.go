package rabbitmq

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/qbridge/qbridge/connectors"
)

const (
	positionVersion = 1

	// Beyond so many spans, the closest are joined. What lies between them then crosses twice.
	maxSpans = 1024
)

// streamPosition says what the bridge has yet to carry from a stream: MovedBack, and all from Next on. It is
// stored in Env.SharedStore, as JSON. Copies share MovedBack, so that never changes in place.
// A message's own offset rides in its extension, as rabbitmq.offset.<Stream>.
type streamPosition struct {
	Version int    `json:"version"`
	Stream  string `json:"stream"` // random, and another for a stream that is made anew
	Next    int64  `json:"next"`
	Sum     uint32 `json:"sum,omitempty"` // of the message before Next, if that is known

	// MovedBack are the messages that a move back took from their home unread. Turn counts such
	// moves, so that the home does not take them for duplicates when they come again.
	MovedBack []span `json:"returned,omitempty"`
	Turn      int    `json:"turn,omitempty"`

	gaps
}

// gaps are what has been missed so far, as in connectors.Offsets.
type gaps struct {
	Lost       int64 `json:"lost,omitempty"`
	Unreadable int64 `json:"unreadable,omitempty"`
	Single     int64 `json:"single,omitempty"`
	Replaced   bool  `json:"replaced,omitempty"`
}

// span is the offsets from From up to End, which is not one of them.
type span struct {
	From int64 `json:"from"`
	End  int64 `json:"end"`
}

func newPosition(next int64) streamPosition {
	return streamPosition{Version: positionVersion, Stream: rand.Text()[:12], Next: next}
}

// oldest is the first offset that is yet to be carried.
func (p *streamPosition) oldest() int64 {
	if len(p.MovedBack) > 0 {
		return p.MovedBack[0].From
	}
	return p.Next
}

// skipTo gives up all before an offset, and returns how many of those were yet to be carried.
func (p *streamPosition) skipTo(offset int64) (skipped int64) {
	for len(p.MovedBack) > 0 && p.MovedBack[0].From < offset {
		first, rest := p.MovedBack[0], p.MovedBack[1:]
		skipped += min(first.End, offset) - first.From
		if first.End > offset {
			rest = append([]span{{offset, first.End}}, rest...)
		}
		p.MovedBack = rest
	}
	if offset > p.Next {
		skipped, p.Next, p.Sum = skipped+offset-p.Next, offset, 0
	}
	return skipped
}

// miss skips to offset, and counts the gap. What lies before first, the stream's oldest message, was lost to
// retention. The rest is the stream's own records or compressed batches, and AMQP 0-9-1 does not tell which.
func (p *streamPosition) miss(offset, first int64) {
	lost := p.skipTo(min(first, offset))
	if unreadable := p.skipTo(offset); lost+unreadable == 1 {
		p.Single++
	} else {
		p.Lost, p.Unreadable = p.Lost+lost, p.Unreadable+unreadable
	}
}

// pass moves beyond a message.
func (p *streamPosition) pass(e *entry) {
	p.skipTo(e.offset + 1)
	if p.Next == e.offset+1 {
		p.Sum = e.sum()
	}
}

// takeBack has messages carried again.
func (p *streamPosition) takeBack(offsets []int64) {
	spans := slices.Clone(p.MovedBack)
	for _, offset := range offsets {
		if offset < p.Next {
			spans = append(spans, span{offset, offset + 1})
		}
	}
	slices.SortFunc(spans, func(a, b span) int { return cmp.Compare(a.From, b.From) })
	for gap := int64(0); gap == 0 || len(spans) > maxSpans; gap = 2*gap + 1 {
		joined := spans[:0]
		for _, s := range spans {
			if last := len(joined) - 1; last >= 0 && s.From <= joined[last].End+gap {
				joined[last].End = max(joined[last].End, s.End)
			} else {
				joined = append(joined, s)
			}
		}
		spans = joined
	}
	p.MovedBack, p.Turn = spans, p.Turn+1
}

func (p *streamPosition) isValid() bool {
	var end int64
	for _, s := range p.MovedBack {
		if s.From < end || s.End <= s.From {
			return false
		}
		end = s.End
	}
	return p.Version == positionVersion && p.Stream != "" && p.Next >= end
}

var errNoState = connectors.Mark(errors.ErrUnsupported, "a stream can be read only by a bridge that has a state, in which to keep its offset")

func positionKey(queue string) string { return "stream " + queue }

// loadPosition returns one of Version 0 if there is none.
func (s *system) loadPosition(ctx context.Context, queue string) (p streamPosition, _ error) {
	if s.env.SharedStore == nil {
		return p, errNoState
	}
	data, err := s.env.SharedStore.Get(ctx, positionKey(queue))
	if err != nil {
		return p, fmt.Errorf("cannot read from the state how far stream %q has been read: %w", queue, err)
	}
	if data != nil && (json.Unmarshal(data, &p) != nil || !p.isValid()) {
		return streamPosition{}, fmt.Errorf("the state's record of how far stream %q has been read is damaged, or from a later release", queue)
	}
	return p, nil
}

func (s *system) savePosition(ctx context.Context, queue string, p *streamPosition) error {
	data, err := json.Marshal(p)
	if err == nil {
		err = s.env.SharedStore.Put(ctx, positionKey(queue), data)
	}
	if err != nil {
		return fmt.Errorf("cannot record in the state how far stream %q has been read: %w", queue, err)
	}
	return nil
}
