package deadletter

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/qbridge/qbridge/bridge/internal/client"
	"github.com/qbridge/qbridge/bridge/internal/convert"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/message"
)

// orphanAge is how long the parts of a letter may take to be written. Older parts with no
// first part were left by a crash.
const orphanAge = 30 * time.Second

// tombstoneBatch is the most letters that a crash can leave replayed and not removed, where the queue is append-only.
const tombstoneBatch = 32

// Queue is the dead-letter queue of one system. It is safe for concurrent use.
type Queue struct {
	system   *client.System
	scanning chan struct{} // keeps two scans from hiding letters from each other
}

// NewQueue returns the queue without touching it.
func NewQueue(system *client.System) *Queue {
	return &Queue{system: system, scanning: make(chan struct{}, 1)}
}

func (q *Queue) outgoing(m message.Message) *convert.Transfer {
	return convert.NewOutgoing(q.system.Target(convert.RoleDead, "", q.system.Dead.Address), m)
}

func (q *Queue) lock(ctx context.Context) (unlock func(), err error) {
	select {
	case q.scanning <- struct{}{}:
		return func() { <-q.scanning }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Visitor sets the verdict on each of some letters, which is Keep at first.
type Visitor func([]*Letter, []connectors.Verdict)

// Scan visits this bridge's letters, oldest first, and reports whether visit stopped it.
func (q *Queue) Scan(ctx context.Context, visit Visitor) (stopped bool, err error) {
	if _, ok := q.system.Connector.(connectors.Scanner); !ok {
		return false, nil // the system is only sent to, so nothing is parked there
	}
	unlock, err := q.lock(ctx)
	if err != nil {
		return true, err
	}
	defer unlock()
	s := scan{Queue: q, visit: visit, parts: map[string]map[int][]byte{}, orphans: map[string]*Letter{}}
	err = s.run(ctx)
	if errors.Is(err, connectors.ErrNoQueue) {
		err = nil
	}
	return s.stopped, err
}

// scan is one reading of the queue.
type scan struct {
	*Queue
	visit   Visitor
	stopped bool

	tombstones map[string]bool
	parts      map[string]map[int][]byte // of letters whose first part is still to come
	orphans    map[string]*Letter        // for each of those, the letter to show if its first part never comes
	early      []*connectors.Delivery    // first parts that came before their others, as a scan of a quorum queue can leave them
	leftovers  []string                  // the keys of removed letters of which something remains
}

func (s *scan) run(ctx context.Context) error {
	if s.appendOnly() {
		s.tombstones = map[string]bool{}
		err := s.each(ctx, func(key string, d *connectors.Delivery) connectors.Verdict {
			if d.Message.Headers.Text(headerRemoved) != "" {
				s.tombstones[key] = true
			}
			return connectors.Keep
		})
		if err != nil {
			return err
		}
	}
	err := connectors.ScanBatches(ctx, s.system.Connector, s.system.Dead.Address, func(batch []connectors.Delivery, verdicts []connectors.Verdict) (err error) {
		s.readBatch(batch, verdicts)
		if s.appendOnly() && len(s.leftovers) >= tombstoneBatch {
			err, s.leftovers = s.writeTombstones(ctx, s.leftovers), nil
		}
		return err
	})
	for _, first := range s.early {
		if !s.stopped && err == nil {
			s.visitPassed(s.joined(keyOf(first), first))
		}
	}
	if err == nil {
		s.visitOrphans()
	}
	return errors.Join(err, s.removeAll(ctx, s.leftovers))
}

func (s *scan) readBatch(batch []connectors.Delivery, verdicts []connectors.Verdict) {
	var letters []*Letter
	var places []int
	for i := range batch {
		d := &batch[i]
		if !s.owns(d) {
			continue
		}
		if key := keyOf(d); s.tombstones[key] {
			verdicts[i] = connectors.Remove // the system may be able to cut off the oldest
		} else if l := s.read(key, d); l != nil {
			letters, places = append(letters, l), append(places, i)
		}
	}
	for i, verdict := range s.visitAll(letters) {
		_, count := position(batch[places[i]].Message.Headers)
		if verdict&connectors.Remove != 0 && (count > 1 || s.appendOnly()) {
			s.leftovers = append(s.leftovers, letters[i].key())
		}
		if s.appendOnly() {
			verdict &^= connectors.Remove
		}
		verdicts[places[i]] = verdict
	}
}

// read returns the letter that a message completes, or nil.
func (s *scan) read(key string, d *connectors.Delivery) *Letter {
	switch n, count := position(d.Message.Headers); {
	case n == 0:
	case n > 1:
		if s.parts[key] == nil {
			s.parts[key], s.orphans[key] = map[int][]byte{}, decode(s.system.Name, d)
		}
		s.parts[key][n] = d.Message.Body
	case len(s.parts[key]) < count-1:
		s.early = append(s.early, new(*d))
	default:
		return s.joined(key, d)
	}
	return nil
}

func (s *scan) joined(key string, first *connectors.Delivery) *Letter {
	_, count := position(first.Message.Headers)
	l := join(s.system.Name, first, count, s.parts[key])
	delete(s.parts, key)
	delete(s.orphans, key)
	return l
}

func (s *scan) visitAll(letters []*Letter) []connectors.Verdict {
	verdicts := make([]connectors.Verdict, len(letters))
	if len(letters) > 0 {
		s.visit(letters, verdicts)
		s.stopped = connectors.Stops(verdicts)
	}
	return verdicts
}

// visitPassed visits a letter that the scan is already past, so its removal takes a second pass.
func (s *scan) visitPassed(l *Letter) {
	if s.visitAll([]*Letter{l})[0]&connectors.Remove != 0 {
		s.leftovers = append(s.leftovers, l.key())
	}
}

// visitOrphans shows parts that belong to no letter, so that they can be dropped.
func (s *scan) visitOrphans() {
	for _, l := range slices.SortedFunc(maps.Values(s.orphans), func(a, b *Letter) int { return a.At.Compare(b.At) }) {
		if !s.stopped && time.Since(l.At) > orphanAge {
			l.Reason = "left over from parking or removing a large message, and safe to drop: " + l.Reason
			l.markDamaged(errIncomplete)
			s.visitPassed(l)
		}
	}
}

func (q *Queue) appendOnly() bool { return q.system.Dead.Address.Traits().AppendOnly }

// each visits the messages that carry this bridge's name.
func (q *Queue) each(ctx context.Context, visit func(key string, d *connectors.Delivery) connectors.Verdict) error {
	return connectors.ScanBatches(ctx, q.system.Connector, q.system.Dead.Address, connectors.OneByOne(func(d connectors.Delivery) (connectors.Verdict, error) {
		connectors.NoteProgress(ctx)
		if !q.owns(&d) {
			return connectors.Keep, nil
		}
		return visit(keyOf(&d), &d), nil
	}))
}

func (q *Queue) owns(d *connectors.Delivery) bool {
	return d.Message.Headers.Text(headerBridge) == q.system.Env.Bridge
}

func (q *Queue) remove(ctx context.Context, key string) error {
	unlock, err := q.lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	return q.removeAll(ctx, []string{key})
}

// removeAll removes every part of the letters with the keys.
func (q *Queue) removeAll(ctx context.Context, keys []string) error {
	if len(keys) == 0 {
		return nil
	}
	if q.appendOnly() {
		return q.writeTombstones(ctx, keys)
	}
	slices.Sort(keys)
	return q.each(ctx, func(key string, _ *connectors.Delivery) connectors.Verdict {
		if _, found := slices.BinarySearch(keys, key); found {
			return connectors.Remove
		}
		return connectors.Keep
	})
}

// writeTombstones outlasts ctx, since the letters may have been replayed already.
func (q *Queue) writeTombstones(ctx context.Context, keys []string) error {
	ctx = context.WithoutCancel(ctx)
	sender := client.NewOneOffSender(ctx, func(string) *client.System { return q.system })
	defer sender.Close(ctx)
	tombstones := make([]*convert.Transfer, len(keys))
	for i, key := range keys {
		l := Letter{Summary: Summary{ID: key, At: time.Now()}, bridge: q.system.Env.Bridge}
		tombstones[i] = q.outgoing(l.envelope(headerRemoved, "true"))
	}
	return sender.Deliver(tombstones...)
}
