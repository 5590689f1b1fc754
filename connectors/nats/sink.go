package nats

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/routing"
)

var (
	errSinkClosed   = errors.New("the sink is closed")
	errCallerSilent = errors.New("a caller's stream does not answer")
	errNotOwned     = errors.New("this instance no longer owns the queue")
)

// sink publishes in rounds: all that is waiting goes out together, and the next
// round starts when this one is confirmed. A lone message leaves at once, a backlog
// leaves in large batches, and nothing overtakes a message that a stream refused.
type sink struct {
	system  *system
	link    *link
	options connectors.SinkOptions
	life    context.Context // its cause is the error of whatever is still in doubt
	fail    context.CancelCauseFunc
	targets targets

	latch        connectors.Latch
	payloadAsked time.Time // see followMaxPayload; only Send uses it

	mu      sync.Mutex
	queue   []*item
	working bool

	// Only the work goroutine uses these, and Probe while that is idle.
	histories map[string]*keyHistory // by stream
	header    headerMap
	active    *link // the connection of the present round; guarded by mu
}

// item is a message on its way. Its receipt guards err and done.
type item struct {
	wire
	to      *address
	stream  *stream // nil for a plain subject
	key     string
	digest  digest // of the key
	size    int    // headers and body, as the server counts
	waits   bool   // if it is too large
	receipt *receipt
	err     error
	done    bool
}

func (s *system) OpenSink(ctx context.Context, options connectors.SinkOptions) (connectors.Sink, error) {
	l, err := s.link(ctx, writeConn)
	if err != nil {
		return nil, err
	}
	k := &sink{system: s, link: l, options: options, targets: targets{link: l}}
	k.life, k.fail = context.WithCancelCause(l.life)
	return k, nil
}

func (k *sink) Probe(ctx context.Context, to connectors.Address) error {
	if k.life.Err() != nil {
		return context.Cause(k.life)
	}
	k.latch.Reset()
	a := addressOf(to)
	if err := k.link.checkPublish(ctx, a.filter()); err != nil {
		return err
	}
	streams, err := k.targets.probe(ctx, a)
	for i := 0; i < len(streams) && err == nil && k.options.Deduplicate && a.role != roleDead && a.role != roleCaller; i++ {
		_, err = k.historyFor(ctx, a, streams[i])
	}
	return err
}

func (k *sink) Send(ctx context.Context, batch []connectors.Outgoing) connectors.Receipt {
	for _, life := range [...]context.Context{k.life, ctx} {
		if life.Err() != nil {
			return connectors.Failed(len(batch), context.Cause(life))
		}
	}
	r := &receipt{sink: k, items: make([]item, len(batch)), done: make(chan struct{})}
	k.targets.batchBegan = time.Now()
	var arena []string
	var missing *address // no message passes one whose fixed destination is missing
	var missingErr error
	for i := range batch {
		if i == 0 {
			const usualProperties = 3
			arena = make([]string, 0, 2*len(batch)*(min(len(batch[0].Message.Headers), 16)+usualProperties))
		}
		it := &r.items[i]
		it.receipt, it.to, it.waits = r, addressOf(batch[i].To), batch[i].WaitIfTooLarge
		if it.to == missing {
			it.err = missingErr
			continue
		}
		it.err = k.prepare(ctx, it, &batch[i], &arena)
		if it.err != nil && !mayBeOvertaken(it) {
			missing, missingErr = it.to, it.err
		}
	}
	k.enqueue(r)
	return r
}

func (k *sink) prepare(ctx context.Context, it *item, out *connectors.Outgoing, arena *[]string) error {
	subject, err := it.to.subjectFor(out.Message.Route)
	if err != nil {
		return err
	}
	if it.stream, err = k.targets.find(ctx, it.to, subject, out.Message.ReplyTo != ""); err != nil {
		return err
	}
	if it.wire, err = encode(out, subject, it.stream != nil, arena); err != nil {
		return err
	}
	it.size = it.headerSize() + len(it.body)
	if it.stream != nil {
		it.key = out.DedupKey
		it.digest, _ = digestOf(it.key)
	}
	if it.waits {
		k.followMaxPayload(it.size)
	}
	return connectors.HoldTooLarge(it.waits, k.targets.checkSize(ctx, it))
}

// mayBeOvertaken reports whether later messages may pass one that has failed.
func mayBeOvertaken(it *item) bool {
	class := connectors.Classify(it.err)
	return class == connectors.ClassRejected ||
		it.to.role == roleCaller && (class != connectors.ClassInDoubt || errors.Is(it.err, errCallerSilent)) ||
		class == connectors.ClassNoQueue && routing.HasWildcard(it.to.Subject)
}

func (k *sink) enqueue(r *receipt) {
	k.mu.Lock()
	defer k.mu.Unlock()
	r.pending = len(r.items)
	if r.pending == 0 {
		close(r.done)
	}
	k.queue = slices.Grow(k.queue, len(r.items))
	for i := range r.items {
		k.queue = append(k.queue, &r.items[i])
	}
	if !k.working {
		k.working = true
		go k.work()
	}
}

func (k *sink) work() {
	for {
		waiting := k.next()
		if waiting == nil {
			return
		}
		round, results := k.sendRound(waiting)
		k.record(round, results)
	}
}

// next finishes the messages at the front that are not to be sent, and returns the rest.
func (k *sink) next() []*item {
	k.mu.Lock()
	defer k.mu.Unlock()
	for len(k.queue) > 0 {
		switch it := k.queue[0]; {
		case it.done:
		case it.err != nil:
			k.finish(it, it.err)
		case k.latch.Err() != nil:
			k.finish(it, k.latch.Err())
		case k.life.Err() != nil:
			k.finish(it, context.Cause(k.life))
		default:
			return k.queue
		}
		k.queue[0], k.queue = nil, k.queue[1:]
	}
	k.queue, k.working = nil, false
	return nil
}

// errNotSent is the result of a message that a round did not store and that has
// not itself been refused.
var errNotSent = errors.New("not sent")

func (k *sink) record(round []*item, results []error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for i, it := range round {
		if !errors.Is(results[i], errNotSent) {
			k.finish(it, results[i])
		}
	}
}

func (k *sink) finish(it *item, err error) {
	err = connectors.HoldTooLarge(it.waits, err)
	it.err, it.done = err, true
	r := it.receipt
	if err != nil {
		r.failed = true
		if !mayBeOvertaken(it) {
			_ = k.latch.Note(err) // it returns err
		}
	}
	r.pending--
	if r.pending == 0 {
		close(r.done)
	}
}

func (k *sink) Close(context.Context) error {
	k.fail(errSinkClosed)
	return nil
}

// receipt is the outcome of one Send. The sink's mutex guards it.
type receipt struct {
	sink    *sink
	items   []item
	pending int
	failed  bool
	done    chan struct{}
}

func (r *receipt) Wait(ctx context.Context) []error {
	k := r.sink
	select {
	case <-r.done:
	case <-k.life.Done():
	case <-ctx.Done():
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if r.pending == 0 && !r.failed {
		return nil
	}
	if r.pending > 0 && k.life.Err() == nil {
		k.fail(fmt.Errorf("NATS has not confirmed: %w", context.Cause(ctx)))
		if k.active != nil {
			k.active.suspect()
		}
	}
	results := make([]error, len(r.items))
	for i := range r.items {
		results[i] = r.items[i].err
		if !r.items[i].done && results[i] == nil {
			results[i] = context.Cause(k.life)
		}
	}
	return results
}
