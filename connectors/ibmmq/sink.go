package ibmmq

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/ibmmq/internal/mqi"
	"github.com/qbridge/qbridge/internal/wire/mqmd"
)

// sink borrows a connection for each Send, so an idle one holds none.
type sink struct {
	system  *system
	options connectors.SinkOptions
	writer  *writer // nil until it is needed
	latch   connectors.Latch
}

// A put is one message, ready for MQPUT.
type put struct {
	to         *address
	descriptor mqmd.Descriptor
	data       []byte
	key        string
	waits      bool  // if it is too large
	fault      error // why it could not be made ready

	contextOptional bool // it loses nothing if MQ sets the context
}

func (s *sink) Probe(ctx context.Context, destination connectors.Address) error {
	s.latch.Reset()
	to := destination.(*address)
	if to.role == roleReply {
		return nil
	}
	_, err := query(ctx, s.system.pool, func(c *connection) (struct{}, error) { return struct{}{}, s.probe(c, to) })
	return err
}

func (s *sink) probe(c *connection, to *address) error {
	if err := c.closeIdle(time.Now()); err != nil {
		return err
	}
	if err := c.tryOutput(to); err != nil || !s.options.Deduplicate || to.role == roleDead {
		return err
	}
	return newDedupLog(s.system.stateQueue, s.options).probe(c)
}

func (c *connection) tryOutput(to *address) error {
	needed := to.context()
	if to.role == roleDead || to.contextOptional {
		needed = mqi.DefaultContext
	}
	return putError(to, needed, c.try(to.name(), mqi.Output|mqi.OpenOptions(needed)))
}

// Send waits for the outcome: a put and a commit are both round trips.
func (s *sink) Send(ctx context.Context, batch []connectors.Outgoing) connectors.Receipt {
	if err := s.latch.Err(); err != nil {
		return connectors.Failed(len(batch), err)
	}
	puts, now := make([]put, len(batch)), time.Now()
	for i := range batch {
		puts[i] = s.prepare(&batch[i], now)
	}
	if s.writer == nil {
		s.writer = &writer{limit: maxUnit, dedup: newDedupLog(s.system.stateQueue, s.options), onProgress: s.options.OnProgress}
	}
	w := s.writer
	results, err := borrow(ctx, s.system.pool, func(c *connection) (connectors.Results, error) { return w.write(ctx, c, puts) })
	if err != nil {
		s.writer = nil // it may still be at work
	}
	if results == nil {
		results = connectors.Failed(len(batch), err)
	}
	for i, result := range results {
		if blocksLater(&puts[i], result) {
			_ = s.latch.Note(result)
		}
	}
	if !slices.ContainsFunc(results, func(result error) bool { return result != nil }) {
		return connectors.Results(nil)
	}
	return results
}

func (s *sink) prepare(out *connectors.Outgoing, now time.Time) put {
	d, err := newDraft(out, now)
	if err != nil {
		return put{fault: err}
	}
	p := put{to: d.to, key: out.DedupKey, waits: out.WaitIfTooLarge}
	p.descriptor, p.data = d.wire(now)
	p.contextOptional = d.to.contextOptional && !setsIdentity(&p.descriptor, d.to)
	switch {
	case len(p.data) > mqi.MaxMessageLength:
		p.fault = connectors.Mark(connectors.ErrTooLarge, "the message has %d bytes, and IBM MQ allows %d", len(p.data), mqi.MaxMessageLength)
	case d.to.role == roleReply && d.to.Queue == s.system.stateQueue.Queue:
		p.fault = connectors.Mark(connectors.ErrRejected, "the reply address %s is one of the bridge's own queues", d.to)
	}
	return p
}

// blocksLater reports whether a message with this result must arrive before those behind it.
func blocksLater(p *put, result error) bool {
	switch connectors.Classify(result) {
	case connectors.ClassStored, connectors.ClassDuplicate, connectors.ClassRejected:
		return false
	case connectors.ClassNoQueue:
		return p.to.role != roleReply // its caller has gone
	default:
		return true
	}
}

func (*sink) Close(context.Context) error { return nil }

// writer puts messages in units of work.
type writer struct {
	limit         int // messages in one unit
	dedup         *dedupLog
	onProgress    func() // or nil
	needsNewLimit bool   // a message waits for a limit that only a new connection would see raised
}

// write returns a result for each put. With an error, a unit of work may be open.
func (w *writer) write(ctx context.Context, c *connection, puts []put) (connectors.Results, error) {
	results := connectors.Failed(len(puts), connectors.ErrBehind)
	for start := 0; start < len(puts); {
		end := min(start+w.limit, len(puts))
		unit, err := w.commitUnit(ctx, c, puts[start:end])
		if mqi.ReasonOf(err) == mqi.SyncpointLimitReached && end-start > 1 {
			w.limit = (end - start) / 2
			err = c.Backout()
			if err == nil {
				continue
			}
		}
		if failed, ok := errors.AsType[unexplained](err); ok && c.blameMessage(ctx, failed) {
			continue
		}
		if err != nil {
			copy(results[start:], connectors.Failed(len(puts)-start, err))
			return results, err
		}
		last := start + copy(results[start:], unit) - 1
		if blocksLater(&puts[last], results[last]) {
			break
		}
		start = end
	}
	if w.needsNewLimit {
		return results, errChannelLimit
	}
	return results, nil
}

// commitUnit puts up to the first message that holds up the rest, and commits.
// Its error is of no class.
func (w *writer) commitUnit(ctx context.Context, c *connection, puts []put) (results []error, err error) {
	keyed := slices.ContainsFunc(puts, func(p put) bool { return p.key != "" })
	if keyed {
		if err := w.dedup.begin(c); err != nil {
			return nil, err
		}
	}
	for i := range puts {
		result := w.putOnce(c, &puts[i])
		if ctx.Err() != nil {
			return nil, noAnswer(ctx) // the bridge has moved on, and may be sending these again
		}
		if w.onProgress != nil {
			w.onProgress()
		}
		if connectors.InDoubt(result) {
			return nil, unexplained{result, &puts[i]}
		}
		w.needsNewLimit = w.needsNewLimit || puts[i].waits && slices.Contains(overChannelLimit, mqi.ReasonOf(result))
		result = connectors.HoldTooLarge(puts[i].waits, result)
		results = append(results, result)
		if blocksLater(&puts[i], result) {
			break
		}
	}
	if keyed {
		return results, w.dedup.commit(c)
	}
	if err := c.Commit(); err != nil {
		return nil, fmt.Errorf("cannot commit: %w", err)
	}
	return results, nil
}

func (w *writer) putOnce(c *connection, p *put) error {
	switch {
	case p.fault != nil:
		return p.fault
	case p.key != "" && w.dedup.has(p.key):
		return connectors.ErrDuplicate
	}
	err := c.put(p)
	if err == nil && p.key != "" {
		w.dedup.add(p.key)
	}
	return err
}

func (c *connection) put(p *put) error {
	if p.to.role == roleReply || p.to.role == roleDead {
		return c.putOne(p)
	}
	putWith := func(context mqi.Context) error {
		return putError(p.to, context, c.use(opening{p.to.name(), mqi.Output | mqi.OpenOptions(context)}, func(q *mqi.Queue) error {
			return q.Put(&p.descriptor, p.data, context)
		}))
	}
	// MQ logs each open that it denies, so a queue that is open without context is not asked again.
	if !p.contextOptional || c.queues[opening{p.to.name(), mqi.Output}] == nil {
		if err := putWith(p.to.context()); !p.contextOptional || mqi.ReasonOf(err) != mqi.NotAuthorized {
			return err
		}
	}
	return putWith(mqi.DefaultContext)
}

// putOne is for addresses that nobody configures, so it falls back to the context that they allow.
func (c *connection) putOne(p *put) error {
	wanted := p.to.context()
	for {
		err := c.Put1(p.to.name(), &p.descriptor, p.data, wanted)
		switch reason := mqi.ReasonOf(err); {
		case reason == mqi.NotAuthorized && wanted == mqi.AllContext:
			wanted = mqi.IdentityContext
		case reason == mqi.NotAuthorized && wanted == mqi.IdentityContext:
			wanted = mqi.DefaultContext
		case reason == mqi.PersistentNotAllowed && p.to.role == roleReply && p.descriptor.Persistence != 0:
			p.descriptor.Persistence = 0 // a temporary queue
		default:
			return putError(p.to, wanted, err)
		}
	}
}
