package msmq

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"
	"golang.org/x/sync/semaphore"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/wire/srmp"
)

// outgoingStreams are the streams that this process sends. Each has a GUID of its
// own, so that to Windows every pipe is a separate sender.
type outgoingStreams struct {
	store connectors.Store

	mu       sync.Mutex
	loaded   bool
	byKey    map[string]*outgoingStream
	bySource map[uuid.UUID]*outgoingStream
}

// get returns the stream under a key. Only the running bridge's streams are durable:
// a command must not disturb them.
func (o *outgoingStreams) get(ctx context.Context, key string, durable bool) (*outgoingStream, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	store := o.store
	if !durable {
		key, store = "command "+key, nil
	} else if err := o.load(ctx); err != nil {
		return nil, err
	}
	if o.byKey[key] == nil {
		o.add(store, key, outgoingRecord{Source: marked(uuid.New()), Number: srmp.FirstStreamNumber(time.Now())})
	}
	return o.byKey[key], nil
}

func (o *outgoingStreams) add(store connectors.Store, key string, state outgoingRecord) {
	s := &outgoingStream{store: store, key: key, state: state, posting: semaphore.NewWeighted(1)}
	o.byKey[key], o.bySource[state.Source] = s, s
}

func (o *outgoingStreams) load(ctx context.Context) error {
	if o.loaded || o.store == nil {
		return nil
	}
	keys, err := o.store.Keys(ctx, keyOutgoing)
	if err != nil {
		return err
	}
	for _, key := range keys {
		var state outgoingRecord
		if err := loadRecord(ctx, o.store, key, &state); err != nil {
			return err
		}
		o.add(o.store, key, state)
	}
	o.loaded = true
	return nil
}

// confirm saves a receipt even if no sink is open, because Windows may never repeat it.
func (o *outgoingStreams) confirm(ctx context.Context, receipt *srmp.StreamReceipt) (err error) {
	o.mu.Lock()
	if o.bySource[receipt.ID.Source] == nil {
		err = o.load(ctx)
	}
	s := o.bySource[receipt.ID.Source]
	o.mu.Unlock()
	if err != nil || s == nil {
		return err
	}
	return s.confirm(ctx, receipt)
}

// An outgoingStream numbers one pipe's messages for one queue. The receiver drops a
// number that it has seen, so a message with a Key keeps its number, on disk, from
// before it is first posted.
type outgoingStream struct {
	store connectors.Store // nil if it is not durable
	key   string

	// posting admits one sender at a time. A resent first message that overtook the start of
	// the next stream would be stored again.
	posting  *semaphore.Weighted
	lastPost time.Time

	mu      sync.Mutex
	state   outgoingRecord
	sink    *sink             // the last that sent
	first   []string          // the stored keys, as that found them
	attempt *attempt          // the one that sent the pending messages
	pending []*pendingMessage // in order of their numbers
}

// A pendingMessage is a numbered message that no receipt has covered yet.
type pendingMessage struct {
	message   *srmp.Message
	confirmed chan struct{}
}

func (m *pendingMessage) isConfirmed() bool {
	select {
	case <-m.confirmed:
		return true
	default:
		return false
	}
}

func (s *outgoingStream) save(ctx context.Context, state outgoingRecord) error {
	if s.store != nil {
		if err := saveRecord(ctx, s.store, s.key, &state); err != nil {
			return err
		}
	}
	s.state = state
	return nil
}

// number gives each transfer its place in the stream, or marks it as a repeat.
func (s *outgoingStream) number(ctx context.Context, k *sink, current *attempt, transfers []*transfer, receiptsTo string) error {
	keep := 2 * max(k.options.Window, streamWindow)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.sink != k {
		s.sink, s.first = k, slices.Clip(s.state.Stored)
	}
	if s.attempt != current { // what an earlier attempt left unconfirmed was reported as failed
		s.attempt, s.pending = current, nil
	}
	state, pending := s.state, slices.Clip(s.pending)
	state.Pending, state.Stored = maps.Clone(state.Pending), state.Stored[max(0, len(state.Stored)-keep):]
	changed := false
	for _, t := range transfers {
		previous := state.Confirmed
		if len(pending) > 0 {
			previous = pending[len(pending)-1].message.Stream.Current
		}
		if n := state.Pending[t.key]; n != 0 && n <= previous {
			t.repeat = true
			t.pending = pending[slices.IndexFunc(pending, func(m *pendingMessage) bool { return m.message.Stream.Current >= n })]
			continue
		}
		t.repeat = t.key != "" && (slices.Contains(state.Stored, t.key) || slices.Contains(s.first, t.key))
		if t.repeat {
			continue
		}
		if len(pending) > 0 && state.Assigned > math.MaxInt32 {
			return connectors.Mark(connectors.ErrFull, "the stream has used up its numbers, and starts anew once all its messages are confirmed")
		}
		t.message.Stream = state.position(t.key, previous, len(pending) == 0, receiptsTo)
		t.message.ID = srmp.ID{Source: state.Source, Number: state.Earlier + t.message.Stream.Current}
		t.pending = &pendingMessage{message: t.message, confirmed: make(chan struct{})}
		pending, changed = append(pending, t.pending), true
	}
	if !changed {
		return nil
	}
	if err := s.save(ctx, state); err != nil {
		return err
	}
	s.pending = pending
	return nil
}

// position returns the position of the message that follows the number previous.
func (r *outgoingRecord) position(key string, previous uint32, idle bool, receiptsTo string) *srmp.Stream {
	current := r.Pending[key]
	switch {
	case !idle:
	case r.Confirmed == r.Assigned, // all is confirmed, so the protocol wants a new stream
		r.ReceiptsTo != receiptsTo,    // the receiver has an address at which no receipt will arrive
		previous == 0 && current != 1: // without its first message, a stream may never have started
		r.Number, r.Earlier, r.ReceiptsTo = r.Number+1, r.Earlier+r.Assigned, receiptsTo
		r.Assigned, r.Confirmed, r.Pending = 0, 0, nil
		previous, current = 0, 0
	}
	if current == 0 {
		r.Assigned++
		current = r.Assigned
	}
	if current > previous+1 {
		// A receipt for this message says nothing of those that it passes over.
		maps.DeleteFunc(r.Pending, func(_ string, n uint32) bool { return n > previous && n < current })
	}
	if key != "" {
		if r.Pending == nil {
			r.Pending = map[string]uint32{}
		}
		r.Pending[key] = current
	}
	position := &srmp.Stream{ID: srmp.StreamID{Source: r.Source, Number: r.Number}, Current: current, Previous: previous}
	if current == 1 {
		position.ReceiptsTo = receiptsTo
	}
	return position
}

// withdraw forgets a message that could not be posted, and those behind it. Their keys keep their numbers.
func (s *outgoingStream) withdraw(m *pendingMessage) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if i := slices.Index(s.pending, m); i >= 0 {
		s.pending = s.pending[:i]
	}
}

func (s *outgoingStream) unconfirmed() []*pendingMessage {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.pending)
}

func (s *outgoingStream) confirm(ctx context.Context, receipt *srmp.StreamReceipt) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	state := s.state
	if receipt.ID.Number != state.Number || receipt.Last <= state.Confirmed || receipt.Last > state.Assigned {
		return nil
	}
	state.Confirmed, state.Pending, state.Stored = receipt.Last, maps.Clone(state.Pending), slices.Clip(state.Stored)
	byNumber := func(a, b string) int { return cmp.Compare(state.Pending[a], state.Pending[b]) }
	for _, key := range slices.SortedFunc(maps.Keys(state.Pending), byNumber) {
		if state.Pending[key] <= receipt.Last {
			state.Stored = append(state.Stored, key)
			delete(state.Pending, key)
		}
	}
	if err := s.save(ctx, state); err != nil {
		return err
	}
	for len(s.pending) > 0 && s.pending[0].message.Stream.Current <= receipt.Last {
		close(s.pending[0].confirmed)
		s.pending[0], s.pending = nil, s.pending[1:]
	}
	return nil
}

func (s *outgoingStream) receiptsTo() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.state.ReceiptsTo
}
