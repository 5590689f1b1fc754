package nats

import (
	"errors"
	"strconv"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/qbridge/qbridge/connectors"
)

const (
	// A round stays well within what a stream lets wait for it.
	roundMessages = 8192
	roundBytes    = 16 << 20

	// A round of up to this much goes on the connection that quiet queues share.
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
	if first.stream.silent.Load() {
		return round, connectors.Failed(len(round), connectors.Mark(connectors.ErrUnavailable, "stream %s does not answer", first.stream.config.Name))
	}
	if first.to.role == roleDead {
		defer k.system.overdraw()()
	}
	history, err := k.historyOf(first)
	if err != nil {
		return round[:1], []error{err}
	}
	round, duplicates := history.split(round)
	if duplicates {
		return round, connectors.Failed(len(round), connectors.ErrDuplicate)
	}
	round, results := k.store(round, history)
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
func (k *sink) store(round []*item, history *keyHistory) ([]*item, []error) {
	s, to := round[0].stream, round[0].to
	batches := !history.inDoubt() && !k.sharesSubject(s)
	fast := s.config.AllowBatchPublish && batches
	if !fast || to.role == roleTopic || evicts(&s.config, to) {
		var err error
		if round, err = k.fitting(round); err != nil {
			return round, []error{err}
		}
	}
	l := k.linkFor(round)
	if s.config.AllowAtomicPublish && batches && to.role != roleTopic {
		atomic, n := s.mode.choose(len(round), k.system.settings.Embedded != nil || sparesReceipts(round, history))
		round = round[:n]
		if atomic && k.suitsAtomic(round) {
			started := time.Now()
			results := k.publishAtomic(l, round, history.receiptLog())
			if results != nil {
				s.mode.observe(true, len(round), time.Since(started))
				return round, results
			}
			s.mode.refused()
		}
	}
	started := time.Now()
	results := k.publishEach(l, round, fast && len(round) > 1, history.receiptLog())
	if results[len(results)-1] == nil {
		s.mode.observe(false, len(round), time.Since(started))
	}
	return round, results
}

// sparesReceipts reports whether an atomic batch is the cheaper way: a cluster stages it in memory, and then
// replicates one receipt for all of it. From far away, its limit on messages would cost more than that saves.
func sparesReceipts(round []*item, history *keyHistory) bool {
	const nearby = 10 * time.Millisecond
	s := round[0].stream
	return s.inCluster && s.mode.roundTrip < nearby && len(round) >= sample && history.receiptLog() != nil
}

// sharesSubject reports whether a stream in another domain has answered too. Each message
// then needs an answer of its own, since only that names the stream.
func (k *sink) sharesSubject(s *stream) bool {
	shared := s.shared.Load()
	if shared && !s.warnedOfSharing {
		s.warnedOfSharing = true
		k.link.log.Warn("a stream in another domain takes in the same subject, and stores a copy of each message", "stream", s.config.Name)
	}
	return shared
}

func (k *sink) linkFor(round []*item) *link {
	l := k.link
	if len(round) > smallRound || sizeOf(round) > smallRoundBytes {
		// It makes do with the shared connection if the server allows no more connections.
		if bulk, err := k.system.link(k.life, bulkWriteConn); err == nil && bulk.conn.MaxPayload() >= l.conn.MaxPayload() {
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
	tier := tierOf(account, s.config.Replicas)
	most, used := tier.Limits.MaxStore, tier.Store
	if s.config.Storage == jetstream.MemoryStorage {
		most, used = tier.Limits.MaxMemory, tier.Memory
	}
	s.mode.noAccountInfo = most <= 0
	needed := (sizeOf(round) + int64(len(round)*batchHeaders)) * int64(max(s.config.Replicas, 1))
	return most <= 0 || most-int64(used) > margin*needed
}

// tierOf returns the limits that apply to a stream with so many replicas.
func tierOf(account *jetstream.AccountInfo, replicas int) jetstream.Tier {
	if tier, tiered := account.Tiers["R"+strconv.Itoa(max(replicas, 1))]; tiered {
		return tier
	}
	return account.Tier
}
