package nats

import (
	"errors"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/qbridge/qbridge/connectors"
)

const (
	// A round stays well within what a stream lets wait for it.
	roundMessages = 8192
	roundBytes    = 16 << 20

	// A round of up to this much goes on the lane that quiet queues share.
	smallRound      = 32
	smallRoundBytes = 128 << 10
)

// sendRound sends some messages from the front, at least one, and returns their results.
func (k *sink) sendRound(waiting []*item) ([]*item, []error) {
	round := sameDestination(waiting)
	first := round[0]
	if first.stream == nil {
		k.use(k.link)
		return round, k.publishPlain(round)
	}
	if first.to.role == roleDead {
		defer k.system.overdraw()()
	}
	history, err := k.historyFor(first)
	if err != nil {
		return round[:1], []error{err}
	}
	round, duplicates := history.split(round)
	if duplicates {
		return round, connectors.Failed(len(round), connectors.ErrDuplicate)
	}
	round, results := k.store(round, history.inDoubt())
	history.record(round, results)
	return round, results
}

func sameDestination(waiting []*item) []*item {
	first := waiting[0]
	n, bytes := 1, first.size
	for ; n < min(len(waiting), roundMessages) && bytes < roundBytes && first.to.role != roleDead; n++ {
		it := waiting[n]
		if it.err != nil || it.done || it.stream != first.stream || (it.key == "") != (first.key == "") {
			break
		}
		bytes += it.size
	}
	return waiting[:n]
}

// store picks the way to publish. A fast batch keeps order at full speed, and an
// atomic one shares a sync to disk. Neither says which messages were duplicates.
func (k *sink) store(round []*item, duplicatesLikely bool) ([]*item, []error) {
	s := round[0].stream
	fast := s.config.AllowBatchPublish && !duplicatesLikely
	if isTopic := round[0].to.role == roleTopic; !fast || isTopic {
		n, err := k.fitting(s, round)
		// Each attempt reaches a topic's plain subscribers, so none is made in vain.
		if err == nil && n == 0 && isTopic {
			err = connectors.Mark(connectors.ErrFull, "stream %s is full", s.config.Name)
		}
		if err != nil {
			return round[:1], []error{err}
		}
		round = round[:max(n, 1)]
	}
	l := k.laneFor(round)
	if s.config.AllowAtomicPublish && !duplicatesLikely && round[0].to.role != roleTopic {
		atomic, n := s.mode.choose(len(round), k.system.settings.Embedded != nil)
		if round = round[:n]; atomic && k.suitsAtomic(round) {
			started := time.Now()
			results := k.publishAtomic(l, round)
			if results != nil {
				s.mode.observe(true, len(round), time.Since(started))
				return round, results
			}
			s.mode.refused()
		}
	}
	started := time.Now()
	results := k.publishEach(l, round, fast && len(round) > 1)
	if results[len(results)-1] == nil {
		s.mode.observe(false, len(round), time.Since(started))
	}
	return round, results
}

func (k *sink) laneFor(round []*item) *link {
	l := k.link
	if len(round) > smallRound || sizeOf(round) > smallRoundBytes {
		// It makes do with the shared lane if the server allows no more connections.
		if bulk, err := k.system.link(k.life, laneBulkWrite); err == nil && bulk.conn.MaxPayload() >= l.conn.MaxPayload() {
			l = bulk
		}
	}
	k.use(l)
	return l
}

func (k *sink) use(l *link) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.active = l
}

func sizeOf(round []*item) (bytes int64) {
	for _, it := range round {
		bytes += storedSize(it)
	}
	return bytes
}

// fitting returns how many messages a stream that refuses when full has room for.
// Sent beyond that, a later one could take the place that a consumer frees.
func (k *sink) fitting(s *stream, round []*item) (int, error) {
	config := &s.config
	if config.Discard != jetstream.DiscardNew {
		return len(round), nil
	}
	if config.DiscardNewPerSubject {
		round = round[:1]
	}
	n := s.fit(round)
	if n < len(round) {
		info, err := k.link.stream(k.life, config.Name)
		if err != nil || info.Config.MaxMsgs != config.MaxMsgs || info.Config.MaxBytes != config.MaxBytes {
			s.stale.Store(true)
			return 1, err
		}
		s.roomMessages, s.roomBytes = config.MaxMsgs-int64(info.State.Msgs), config.MaxBytes-int64(info.State.Bytes)
		n = s.fit(round)
	}
	s.roomMessages -= int64(n)
	s.roomBytes -= sizeOf(round[:n])
	return n, nil
}

func (s *stream) fit(round []*item) int {
	var bytes int64
	for n, it := range round {
		bytes += storedSize(it)
		if s.config.MaxMsgs > 0 && int64(n) >= s.roomMessages || s.config.MaxBytes > 0 && bytes > s.roomBytes {
			return n
		}
	}
	return len(round)
}

// suitsAtomic is false where the batch's own headers would make a message too large,
// or the account is nearly full: a server that runs out while it commits a batch
// stores part of it, and does not answer.
func (k *sink) suitsAtomic(round []*item) bool {
	const batchHeaders, margin = 160, 4
	limit := k.link.conn.MaxPayload()
	for _, it := range round {
		if int64(it.size+batchHeaders) > limit {
			return false
		}
	}
	s := round[0].stream
	if s.mode.noAccountInfo {
		return true
	}
	account, err := k.link.account(k.life)
	if err != nil {
		s.mode.noAccountInfo = errors.Is(err, connectors.ErrDenied)
		return false
	}
	most, used := account.Limits.MaxStore, account.Store
	s.mode.noAccountInfo = most <= 0
	return most <= 0 || most-int64(used) > margin*(sizeOf(round)+int64(len(round)*batchHeaders))
}
