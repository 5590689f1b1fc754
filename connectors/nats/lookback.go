package nats

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/qbridge/qbridge/connectors"
)

// These bound the search of a stream in which others have written much. Where there are
// receipts, it covers only the messages that they do not account for.
const (
	fullSearchTime  = 10 * time.Second
	briefSearchTime = 500 * time.Millisecond
)

// search reads a stream backwards, a range at a time, for one pipe's keys.
type search struct {
	link           *link
	stream, filter string
	prefix         string // of the pipe's message ids
	parallel       uint64 // how many whole messages are fetched at once
	onProgress     func() // or nil
	timeLimit      time.Time

	mu    sync.Mutex
	found map[uint64]digest // by sequence number
}

// lookBack returns the last keys that the pipe stored from a sequence number on, oldest
// first, so far as the stream still holds their messages.
func (k *sink) lookBack(ctx context.Context, a *address, info *jetstream.StreamInfo, from uint64, want int, limit time.Duration) ([]digest, error) {
	if info.State.Msgs == 0 || from > info.State.LastSeq {
		return nil, nil
	}
	s := &search{
		link: k.link, stream: info.Config.Name, filter: filterIn(&info.Config, a), prefix: keyPrefix + k.options.Pipe,
		onProgress: k.options.OnProgress, timeLimit: time.Now().Add(limit), found: map[uint64]digest{},
	}
	const maxParallel, bytesAtOnce = 16, 4 << 20
	s.parallel = min(max(bytesAtOnce/(info.State.Bytes/info.State.Msgs+1), 1), maxParallel)
	if min(info.State.Msgs, info.State.LastSeq-from) > smallRound {
		if bulk, err := k.system.link(ctx, bulkReadConn); err == nil {
			s.link = bulk
		}
	}
	switch err := s.run(ctx, info, from, want); {
	case errors.Is(err, errSearchTimeUp) && limit == briefSearchTime:
	case errors.Is(err, errSearchTimeUp), errors.Is(err, connectors.ErrDenied), errors.Is(err, errors.ErrUnsupported):
		k.link.log.Warn("cannot look back far enough: a message stored before the stream's duplicate window may be stored again",
			"stream", s.stream, "error", err)
	case err != nil:
		return nil, err
	}
	var keys []digest
	for _, sequence := range slices.Sorted(maps.Keys(s.found)) {
		keys = append(keys, s.found[sequence])
	}
	return keys, nil
}

var errSearchTimeUp = errors.New("the search takes too long")

func (s *search) run(ctx context.Context, info *jetstream.StreamInfo, from uint64, want int) error {
	const shortestRange, farthest = 1024, 1 << 20
	headersOnly := info.Config.Retention == jetstream.LimitsPolicy && info.State.Msgs > smallRound
	oldest := max(from, info.State.FirstSeq, max(info.State.LastSeq, farthest)-farthest+1)
	length := uint64(max(want, shortestRange))
	for last := info.State.LastSeq; last >= oldest; length *= 2 {
		first := max(oldest, max(last, length)-length+1)
		before := len(s.found)
		var err error
		if headersOnly {
			err = s.browse(ctx, first, last)
			headersOnly = !cannotBrowse(err)
		}
		if !headersOnly {
			err = s.getNewestFirst(ctx, first, last)
		}
		if now := len(s.found); err != nil || now >= want || now > 0 && now == before || first == oldest {
			return err
		}
		if time.Now().After(s.timeLimit) {
			return errSearchTimeUp
		}
		last = first - 1
	}
	return nil
}

func (s *search) note(m *storedMessage) {
	if s.onProgress != nil {
		s.onProgress()
	}
	id := m.Header.Get(headerMsgID)
	key, _, _ := strings.Cut(strings.TrimPrefix(id, keyPrefix), ".")
	if d, ok := digestOf(key); ok && strings.HasPrefix(id, s.prefix) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.found[m.Sequence] = d
	}
}

func (s *search) browse(ctx context.Context, first, last uint64) error {
	config := jetstream.ConsumerConfig{FilterSubject: s.filter, HeadersOnly: true, OptStartSeq: first}
	return s.link.browse(ctx, s.stream, config, browseBatch, func(m *storedMessage) bool {
		s.note(m)
		return m.Sequence < last
	})
}

// getNewestFirst makes sure that a search which runs out of time has the keys that matter most.
func (s *search) getNewestFirst(ctx context.Context, first, last uint64) error {
	const piece = 256
	for {
		start := max(first, max(last, piece)-piece+1)
		if err := s.getEach(ctx, start, last); err != nil || start == first {
			return err
		}
		if time.Now().After(s.timeLimit) {
			return errSearchTimeUp
		}
		last = start - 1
	}
}

// getEach asks for the messages one by one, in several goroutines that each skip gaps.
func (s *search) getEach(ctx context.Context, first, last uint64) error {
	group, ctx := errgroup.WithContext(ctx)
	length := (last-first)/s.parallel + 1
	for start := first; start <= last; start += length {
		group.Go(func() error {
			for next := start; next <= min(start+length-1, last); {
				m, err := s.link.get(ctx, s.stream, next, s.filter)
				if m == nil {
					return err
				}
				s.note(m)
				next = m.Sequence + 1
			}
			return nil
		})
	}
	return group.Wait()
}
