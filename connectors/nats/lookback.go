package nats

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/qbridge/qbridge/connectors"
)

// lookBackTime bounds the search of a stream in which others have written much.
const lookBackTime = 10 * time.Second

// search reads a stream backwards, a stretch at a time, for one pipe's keys.
type search struct {
	link           *link
	stream, filter string
	prefix         string // of the pipe's message ids
	strands        uint64 // how many whole messages are fetched at once
	onProgress     func() // or nil

	mu    sync.Mutex
	found map[digest]struct{}
}

// lookBack returns the last keys that the pipe stored, so far as the stream still
// holds their messages. That outlasts the stream's own duplicate window.
func (k *sink) lookBack(it *item, want int) (map[digest]struct{}, error) {
	info, err := k.link.stream(k.life, it.stream.config.Name)
	if err != nil || info.State.Msgs == 0 {
		return nil, err
	}
	s := &search{
		link: k.link, stream: info.Config.Name, filter: filterIn(&info.Config, it.to),
		prefix: keyPrefix + k.options.Pipe, found: map[digest]struct{}{}, onProgress: k.options.OnProgress,
	}
	const mostStrands, bytesAtOnce = 16, 4 << 20
	s.strands = min(max(bytesAtOnce/(info.State.Bytes/info.State.Msgs+1), 1), mostStrands)
	if info.State.Msgs > smallRound {
		if bulk, err := k.system.link(k.life, laneBulkRead); err == nil {
			s.link = bulk
		}
	}
	ctx, cancel := context.WithTimeout(k.life, lookBackTime)
	defer cancel()
	err = s.run(ctx, info, want)
	switch {
	case k.life.Err() == nil && ctx.Err() != nil, errors.Is(err, connectors.ErrDenied):
		k.link.log.Warn("cannot look back far enough: a message stored before the stream's duplicate window may be stored again",
			"stream", s.stream, "error", err)
	case err != nil:
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	found := s.found
	s.found = nil
	return found, nil
}

func (s *search) run(ctx context.Context, info *jetstream.StreamInfo, want int) error {
	const shortestStretch, farthest = 1024, 1 << 20
	// On other streams, a consumer would count as a reader of the messages.
	headersOnly := info.Config.Retention == jetstream.LimitsPolicy && info.State.Msgs > smallRound
	oldest := max(info.State.FirstSeq, max(info.State.LastSeq, farthest)-farthest+1)
	stretch := uint64(max(want, shortestStretch))
	for last := info.State.LastSeq; last >= oldest; stretch *= 2 {
		first := max(oldest, max(last, stretch)-stretch+1)
		before := s.count()
		var err error
		if headersOnly {
			err = s.consume(ctx, first, last)
			_, refused := errors.AsType[*jetstream.APIError](err)
			headersOnly = !refused && !errors.Is(err, connectors.ErrDenied)
		}
		if !headersOnly {
			err = s.getNewestFirst(ctx, first, last)
		}
		if now := s.count(); err != nil || now >= want || now > 0 && now == before {
			return err
		}
		last = first - 1
	}
	return nil
}

func (s *search) count() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.found)
}

func (s *search) note(header nats.Header) {
	if s.onProgress != nil {
		s.onProgress()
	}
	id := header.Get(headerMsgID)
	if d, ok := digestOf(strings.TrimPrefix(id, keyPrefix)); ok && strings.HasPrefix(id, s.prefix) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.found != nil {
			s.found[d] = struct{}{}
		}
	}
}

// getNewestFirst makes sure that a search which runs out of time has the keys that matter most.
func (s *search) getNewestFirst(ctx context.Context, first, last uint64) error {
	for piece := uint64(256); last >= first; piece *= 2 {
		start := max(first, max(last, piece)-piece+1)
		if err := s.getEach(ctx, start, last); err != nil {
			return err
		}
		last = start - 1
	}
	return nil
}

// getEach asks for the messages one by one, in several strands that each skip gaps.
func (s *search) getEach(ctx context.Context, first, last uint64) error {
	group, ctx := errgroup.WithContext(ctx)
	length := (last-first)/s.strands + 1
	for start := first; start <= last; start += length {
		group.Go(func() error {
			for next := start; next <= min(start+length-1, last); {
				m, err := s.link.get(ctx, s.stream, next, s.filter)
				if m == nil {
					return err
				}
				s.note(m.header())
				next = m.Sequence + 1
			}
			return nil
		})
	}
	return group.Wait()
}

// consume reads the headers through a short-lived consumer, which is far faster.
func (s *search) consume(ctx context.Context, first, last uint64) error {
	c, err := s.link.createConsumer(ctx, s.stream, jetstream.ConsumerConfig{
		Name: "qbridge-look-back-" + rand.Text(), FilterSubject: s.filter, HeadersOnly: true,
		DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: first, AckPolicy: jetstream.AckNonePolicy,
		InactiveThreshold: lookBackTime, MemoryStorage: true, Replicas: 1,
	})
	if err != nil {
		return err
	}
	defer func() { _ = s.link.deleteConsumer(ctx, s.stream, c.Name) }() // else it expires
	if c.NumPending == 0 {
		return nil
	}
	const batch = 4096
	more := make(chan bool, 1) // after each batch: is there more to read?
	received, finished := 0, false
	inbox := s.link.conn.NewInbox()
	sub, err := s.link.subscribe(ctx, inbox, "", func(m *nats.Msg) {
		if finished {
			return
		}
		p, isDelivery := parsePosition(m.Reply)
		s.note(m.Header)
		received++
		if finished = !isDelivery || p.behind == 0 || p.stream >= last; finished || received%batch == 0 {
			more <- !finished
		}
	})
	if err != nil {
		return err
	}
	defer func() { _ = sub.Unsubscribe() }() // it fails only on a connection that is gone
	request := &nats.Msg{
		Subject: s.link.apiPrefix + "CONSUMER.MSG.NEXT." + s.stream + "." + c.Name, Reply: inbox,
		Data: fmt.Appendf(nil, `{"batch":%d,"expires":%d}`, batch, lookBackTime),
	}
	for goOn := true; goOn; {
		if err := s.link.publish(request); err != nil {
			return err
		}
		select {
		case goOn = <-more:
		case <-s.link.life.Done():
			return context.Cause(s.link.life)
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}
