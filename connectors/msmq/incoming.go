package msmq

import (
	"context"
	"fmt"
	"hash/crc32"
	"sync"
	"time"

	"github.com/qbridge/qbridge/internal/wait"
	"github.com/qbridge/qbridge/internal/wire/srmp"
)

// How long a silent stream is remembered.
const (
	streamLife      = 365 * 24 * time.Hour
	replyStreamLife = 24 * time.Hour
)

// incomingStreams lets one request at a time work on a stream. The state itself is
// only in the store, so senders cost no memory.
type incomingStreams [64]sync.Mutex

func (locks *incomingStreams) lock(key string) (unlock func()) {
	mu := &locks[crc32.ChecksumIEEE([]byte(key))%uint32(len(locks))]
	mu.Lock()
	return mu.Unlock
}

// acceptStreamed spools a transactional message if it is the next of its stream.
// Any other is ignored with a 200: the sender keeps each until a receipt covers it.
//
// A crash between the spool and the state leaves no duplicate: the spool knows the
// resent message while it holds it, and advanceStream saves the state before the message is removed.
func (s *system) acceptStreamed(ctx context.Context, queue *address, a *arrival, m *srmp.Message) error {
	stream := m.Stream
	key, until := streamKey(queue, a, m)
	unlock := s.incoming.lock(key)
	defer unlock()
	var state incomingRecord
	if err := loadRecord(ctx, s.env.Store, key, &state); err != nil {
		return err
	}
	known := state.Last > 0
	// The number must grow, or a late copy of an old stream's first message would be taken again.
	// A stream whose first messages expired at the sender starts at a later number.
	if stream.Previous == 0 && stream.ReceiptsTo != "" && (!known || stream.ID.Number > state.Number) {
		state, known = incomingRecord{Number: stream.ID.Number, ReceiptsTo: stream.ReceiptsTo}, true
	}
	if !known || stream.ID.Number != state.Number {
		if !known || stream.ID.Number > state.Number {
			s.warn("ignored a transactional MSMQ message", fmt.Errorf("the start of the stream %s into %s has not come", stream.ID, queue.Queue))
		}
		return nil
	}
	if stream.Current > state.Last && stream.Previous <= state.Last {
		a.ReceiptsTo, state.Last, state.Until = state.ReceiptsTo, stream.Current, until
		if err := s.spoolRequest(ctx, queue, a, m); err != nil {
			return err
		}
		if err := saveRecord(ctx, s.env.Store, key, &state); err != nil {
			return err
		}
	}
	// A repeat means that the last receipt was lost, so it gets one too.
	s.receipts.send(srmp.NewStreamReceipt(state.ReceiptsTo, m.To, stream.ID, state.Last))
	return nil
}

// streamKey says where a stream's state is kept, and until when.
func streamKey(queue *address, a *arrival, m *srmp.Message) (key string, until time.Time) {
	key = keyIncoming + m.Stream.ID.Source.String() + "/" + destinationOf(m) + "/" + queue.Key()
	if a.Token != "" {
		return key, a.At.Add(replyStreamLife)
	}
	return key, a.At.Add(streamLife)
}

// advanceStream makes sure that a stream's saved state has reached that of a spooled message.
func (s *system) advanceStream(ctx context.Context, key string, spooled incomingRecord) error {
	unlock := s.incoming.lock(key)
	defer unlock()
	var state incomingRecord
	if err := loadRecord(ctx, s.env.Store, key, &state); err != nil {
		return err
	}
	if state.Number > spooled.Number || state.Number == spooled.Number && state.Last >= spooled.Last {
		return nil
	}
	return saveRecord(ctx, s.env.Store, key, &spooled)
}

// sweep removes the records whose time is up, now and then, until the system closes.
func (s *system) sweep() {
	for {
		for _, prefix := range [...]string{keyIncoming, keyTemporary} {
			keys, _ := s.env.Store.Keys(s.ctx, prefix) // what fails now is swept next time
			for _, key := range keys {
				s.sweepRecord(key)
			}
		}
		if !wait.Sleep(s.ctx, time.Hour) {
			return
		}
	}
}

func (s *system) sweepRecord(key string) {
	ctx, cancel := context.WithTimeout(s.ctx, workLimit)
	defer cancel()
	unlock := s.incoming.lock(key)
	defer unlock()
	var r expiring
	if loadRecord(ctx, s.env.Store, key, &r) == nil && !r.Until.IsZero() && r.Until.Before(time.Now()) {
		_ = s.env.Store.Delete(ctx, key)
	}
}
