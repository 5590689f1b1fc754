package kafka

import (
	"context"
	"crypto/rand"
	"errors"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/wait"
)

// source reads some partitions of one topic. It is no member of its group: it commits from outside.
type source struct {
	system  *system
	address *address
	topic   *topic
	group   string
	confirm bool
	budget  connectors.Budget
	cursors []*cursor
	news    chan struct{}   // wakes Receive
	life    context.Context // ends with Close
	stop    context.CancelFunc

	// Owned by Receive.
	current    *chunk
	records    []*kgo.Record // what is left of current's batch
	batchEnd   position
	decoded    int64 // room in the budget for what the batch has grown by
	willGrow   int64 // the part of needs that is for that
	deliveries []connectors.Delivery
	taken      []step

	mu     sync.Mutex
	queue  []*chunk
	queued int64 // bytes in queue
	needs  int64 // bytes for which there was no room, and for which Receive waits
	ahead  int64 // the most that one fetch should bring; 0 while nothing is wanted
	steps  []step
	ended  error // why no more is fetched; Receive returns it once all is settled
	fault  error // why nothing more may be read or committed
	commits
}

// chunk is a part of one partition that has been fetched.
type chunk struct {
	*fetched
	cursor   *cursor
	reserved int64
}

// step is a message that is not settled yet, or a stretch of markers and aborted records behind one.
type step struct {
	cursor    *cursor
	next      int64
	epoch     int32
	isMessage bool
}

func (s *system) OpenSource(ctx context.Context, from connectors.Address, options connectors.SourceOptions) (connectors.Source, error) {
	a := addressOf(from)
	t, err := s.topic(ctx, a.Topic, 0)
	if err != nil {
		return nil, err
	}
	if options.Application {
		return s.joinGroup(a, t)
	}
	if err := s.checkVacant(ctx, a); err != nil {
		return nil, err
	}
	src := &source{
		system: s, address: a, topic: t, group: a.group(s.env.Bridge),
		confirm: options.ConfirmSettle, budget: connectors.BudgetOf(options), news: make(chan struct{}, 1),
		commits: commits{turn: make(chan struct{}, 1), reader: shortID(), inherited: map[int32]position{}},
	}
	var starts []*start
	for _, partition := range t.numbers(a) {
		if _, err := t.leader(partition); err != nil {
			return nil, err
		}
		where := &start{system: s, address: a, topic: t, group: src.group, partition: partition}
		if err := where.checkUnclaimed(ctx); err != nil {
			return nil, err
		}
		starts = append(starts, where)
	}
	if err := src.fence(ctx); err != nil {
		return nil, err
	}
	for _, where := range starts {
		at, err := where.find(ctx)
		if err != nil {
			return nil, err
		}
		src.cursors = append(src.cursors, newCursor(src, where, at))
		src.inherited[where.partition] = where.stored
	}
	if err := src.commitFenced(ctx, src.settledPositions(true)); err != nil {
		return nil, err
	}
	src.life, src.stop = context.WithCancel(s.life)
	src.saveCopies(ctx)
	if a.Group != "" {
		s.saveMemo(ctx, a, memo{Group: a.Group})
	}
	for i, where := range starts {
		s.ousted.Delete(copyKey(src.group, t, where.partition))
		if where.lost > 0 {
			s.env.Log.Warn("records were deleted before the bridge had read them", "topic", t.name, "partition", where.partition, "records", where.lost)
			if options.OnDropped != nil {
				options.OnDropped(where.lost)
			}
		}
		s.attach(src.cursors[i], t)
	}
	return src, nil
}

func shortID() string { return rand.Text()[:10] }

func (*source) RedeliversFreely() bool { return true }

func (s *source) Receive(ctx context.Context, demand connectors.Demand) ([]connectors.Delivery, error) {
	clear(s.deliveries)
	s.deliveries = s.deliveries[:0]
	for {
		if err := s.want(demand); err != nil {
			return nil, err
		}
		s.take(demand)
		s.mu.Lock()
		s.steps = append(s.steps, s.taken...)
		s.advance(0)
		needs, ended := s.needs, s.ended
		if len(s.steps) > 0 || len(s.queue) > 0 {
			ended = nil // what is in flight can still be delivered, and may be gone from Kafka
		}
		s.mu.Unlock()
		switch {
		case len(s.deliveries) > 0:
			return s.deliveries, nil
		case ended != nil:
			return nil, ended
		case needs > 0:
			if err := s.reserve(ctx, needs); err != nil {
				return nil, err
			}
			continue
		}
		select {
		case <-s.news:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// want lets the fetchers read ahead as far as the demand allows.
func (s *source) want(demand connectors.Demand) error {
	const leastAhead = 4 << 10
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ahead == 0 {
		s.wakeFetchers()
	}
	s.ahead, s.window = min(max(demand.WindowBytes/4, leastAhead), partitionBytes), int64(demand.Window)
	return s.fault
}

// take decodes what is at hand into s.deliveries and s.taken.
func (s *source) take(demand connectors.Demand) {
	s.taken = s.taken[:0]
	for bytes := int64(0); len(s.deliveries) < demand.Messages && (bytes < demand.Bytes || bytes == 0) && s.nextRecord(); {
		r := s.records[0]
		s.records = s.records[1:]
		d := decode(r, s.topic.id, s.address.role)
		s.deliveries, bytes = append(s.deliveries, d), bytes+max(int64(d.Message.Size()), 1)
		s.pass(r.Offset+1, r.LeaderEpoch, true)
	}
}

func (s *source) pass(next int64, epoch int32, isMessage bool) {
	if c := s.current.cursor; next > c.received.offset {
		c.received.offset, c.received.epoch = next, epoch
		s.taken = append(s.taken, step{c, next, epoch, isMessage})
	}
}

// nextRecord reports whether s.records has one, once it has passed over all that is no message.
func (s *source) nextRecord() bool {
	for len(s.records) == 0 {
		s.records = nil
		if s.current != nil {
			s.pass(s.batchEnd.offset, s.batchEnd.epoch, false)
			s.releaseDecoded()
		}
		if (s.current == nil || len(s.current.data) == 0) && !s.nextChunk() {
			return false
		}
		if !s.decodeBatch() {
			return false
		}
	}
	return true
}

// decodeBatch reports false if the next batch is damaged, or has grown to more than there is room for.
func (s *source) decodeBatch() bool {
	c, before := s.current.cursor, len(s.current.data)
	var err error
	if s.records, s.batchEnd, err = s.current.next(s.topic, c.partition, readCommitted); err != nil {
		s.Spill()
		s.end(err)
		return false
	}
	size := int64(before - len(s.current.data))
	growth := footprint(s.records) - size
	switch {
	case growth <= s.decoded, growth <= s.budget.Standing():
	case s.budget.TryReserve(growth - s.decoded):
		s.decoded = growth
	default:
		s.Spill()
		s.mu.Lock()
		defer s.mu.Unlock()
		s.needs, s.willGrow, c.refused = size+growth, growth, true
		return false
	}
	return true
}

// footprint estimates the memory that decoded records take.
func footprint(records []*kgo.Record) int64 {
	const perRecord, perHeader = 200, 48
	size := len(records) * perRecord
	for _, r := range records {
		size += len(r.Key) + len(r.Value)
		for i := range r.Headers {
			size += perHeader + len(r.Headers[i].Key) + len(r.Headers[i].Value)
		}
	}
	return int64(size)
}

func (s *source) releaseDecoded() {
	if s.decoded > 0 {
		s.budget.Release(s.decoded)
		s.decoded = 0
	}
}

func (s *source) nextChunk() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current != nil {
		s.budget.Release(s.current.reserved)
	}
	s.current = nil
	if len(s.queue) == 0 {
		return false
	}
	s.current, s.queue[0] = s.queue[0], nil
	s.queue, s.queued = s.queue[1:], s.queued-int64(len(s.current.data))
	s.wakeFetchers()
	return true
}

// reserve waits for room, for the chunk that had none to be fetched again.
func (s *source) reserve(ctx context.Context, bytes int64) error {
	if err := s.budget.Reserve(ctx, bytes); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.decoded, bytes = s.decoded+s.willGrow, bytes-s.willGrow
	s.needs, s.willGrow = 0, 0
	for _, c := range s.cursors {
		if c.refused {
			c.reserved, c.refused, bytes = c.reserved+bytes, false, 0
		}
	}
	s.wakeFetchers()
	return nil
}

// Spill forgets what was fetched ahead, since Kafka still has it.
func (s *source) Spill() {
	s.releaseDecoded()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current != nil {
		s.budget.Release(s.current.reserved)
	}
	for _, c := range s.queue {
		s.budget.Release(c.reserved)
	}
	for _, c := range s.cursors {
		s.budget.Release(c.reserved)
		c.from, c.reserved = c.received, 0
	}
	s.current, s.records, s.queue, s.queued, s.ahead = nil, nil, nil, 0, 0
}

// end stops the fetching.
func (s *source) end(why error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended == nil {
		s.ended = why
	}
	wait.Signal(s.news)
}

var errMorePartitions = connectors.Mark(connectors.ErrUnavailable, "the topic has new partitions")

// Recheck renews the claim on the partitions, which fails if the group has gained a member.
func (s *source) Recheck(ctx context.Context) error {
	const copyInterval = time.Minute
	if err := s.commit(ctx, true); err != nil && !errors.Is(err, connectors.ErrUnavailable) {
		return err
	}
	if time.Since(s.copiedAt) > copyInterval {
		s.saveCopies(ctx)
	}
	if s.address.partition == everyPartition {
		if t, err := s.system.topic(ctx, s.topic.name, 0); err == nil && len(t.partitions) > len(s.cursors) {
			return errMorePartitions
		}
	}
	return nil
}

func (s *source) Close(ctx context.Context) error {
	s.end(errClosed)
	s.Spill()
	for _, c := range s.cursors {
		s.system.detach(c)
	}
	s.saveCopies(ctx) // first, since Kafka may be down
	err := s.commit(ctx, false)
	if err == nil {
		s.awaitVisible(ctx)
	}
	s.fail(errClosed)
	s.stop()
	return err
}
