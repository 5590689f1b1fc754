package msmq

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/wire/srmp"
	"github.com/qbridge/qbridge/message"
)

// A sink posts one message at a time: HTTP has no other way to keep their order.
type sink struct {
	system  *system
	options connectors.SinkOptions

	mu      sync.Mutex
	attempt *attempt // nil between attempts
}

// An attempt lasts as long as a sink has any receipt open, and after a failure until the next Probe.
type attempt struct {
	open    int
	latches map[string]*connectors.Latch // of the queues that have failed, by Key
}

// A transfer is one message of a batch, on its way.
type transfer struct {
	to      *address
	key     string
	waits   bool // if it is too large
	report  bool
	message *srmp.Message
	result  error

	write *spoolWrite // of a dead letter
	reply *awaitedReply

	stream  *outgoingStream
	pending *pendingMessage
	repeat  bool
}

func (s *system) OpenSink(_ context.Context, options connectors.SinkOptions) (connectors.Sink, error) {
	return &sink{system: s, options: options}, nil
}

func (*system) SizeLimit(context.Context, connectors.Address) (connectors.SizeLimit, error) {
	return connectors.SizeLimit{Bytes: srmp.MaxSize, Setting: "MSMQ's fixed limit"}, nil
}

func (k *sink) Probe(ctx context.Context, to connectors.Address) error {
	k.mu.Lock()
	if k.attempt != nil && k.attempt.open == 0 {
		k.attempt = nil
	}
	k.mu.Unlock()
	switch a := to.(*address); {
	case a.role == roleDead:
		_, err := k.system.spool(ctx, a)
		return err
	case a.role != roleHome:
		return nil
	default:
		return k.system.client.probe(ctx, a.postTo)
	}
}

func (*sink) Close(context.Context) error { return nil }

func (k *sink) Send(ctx context.Context, batch []connectors.Outgoing) connectors.Receipt {
	r := &receipt{sink: k, attempt: k.join(), transfers: make([]transfer, len(batch))}
	var streamed []*transfer // a run of messages for one transactional queue
	now := time.Now()
	for i := range batch {
		out, t := &batch[i], &r.transfers[i]
		t.to, t.key, t.waits = out.To.(*address), out.DedupKey, out.WaitIfTooLarge
		if t.to.role == roleDead {
			k.park(ctx, t, out)
			continue
		}
		_, t.report = out.Message.Headers.Get(message.HeaderFeedback)
		t.message, _, t.result = encode(out, now)
		t.result = connectors.HoldTooLarge(t.waits, t.result)
		held := errors.Is(t.result, connectors.ErrAwaitsLimit)
		if t.result != nil && !held {
			continue
		}
		if len(streamed) > 0 && (held || streamed[0].to.Key() != t.to.Key()) {
			k.sendStreamed(ctx, r.attempt, streamed)
			streamed = nil
		}
		if held {
			k.fail(r.attempt, t.to, t.result)
			continue
		}
		if t.to.Transactional {
			streamed = append(streamed, t)
			continue
		}
		t.result = cmp.Or(ctx.Err(), k.failure(r.attempt, t.to))
		if t.result == nil {
			t.message.ID = k.system.nextID()
			t.result = connectors.HoldTooLarge(t.waits, k.deliver(ctx, t))
			k.fail(r.attempt, t.to, t.result)
		}
	}
	if len(streamed) > 0 {
		k.sendStreamed(ctx, r.attempt, streamed)
	}
	return r
}

// park stores a dead letter in its neutral form, which none of MSMQ's limits touch.
func (k *sink) park(ctx context.Context, t *transfer, out *connectors.Outgoing) {
	sp, err := k.system.spool(ctx, t.to)
	if err != nil {
		t.result = err
		return
	}
	m := out.Message.Clone() // the write may outlast the caller's context
	t.write = sp.add(&m, out.DedupKey)
}

// deliver sends a message that belongs to no stream. Like a native sender's queue
// manager, it takes a message for a stand-in even while the bridge is not running.
func (k *sink) deliver(ctx context.Context, t *transfer) error {
	m, target := t.message, t.to.postTo
	if t.to.getsReceipts() && !m.IsReceipt() {
		return k.postForReceipt(ctx, t.to, m)
	}
	if err := k.askForReceipt(ctx, t); err != nil {
		return err
	}
	if m.CommitmentReceipt != nil && t.to.commitmentsTo != "" {
		target = t.to.commitmentsTo
	}
	if target != "" {
		switch err := k.post(ctx, target, m); {
		case !errors.Is(err, errUnreachable):
			return err
		case t.to.role == roleCaller && ctx.Err() == nil && k.system.settings.isElsewhere(target):
			// One caller's computer must hold up no other caller. The bridge parks a reply at once
			// for ErrFull, whereas for ErrUnavailable all replies would wait for a leader's election.
			return connectors.Mark(connectors.ErrFull, "the caller's computer cannot be reached: %w", err)
		case !t.to.served():
			return err
		}
	}
	a := &arrival{At: time.Now().UTC()}
	a.ContentType, a.entity = m.Marshal()
	if t.to.served() {
		return k.system.spoolRequest(ctx, t.to, a, m)
	}
	return k.system.accept(ctx, a, m)
}

// post tells the bridge of each answer, since a batch takes as many round trips as it has messages.
func (k *sink) post(ctx context.Context, queueURL string, m *srmp.Message) error {
	err := k.system.client.post(ctx, queueURL, m)
	if err == nil && k.options.OnProgress != nil {
		k.options.OnProgress()
	}
	return err
}

func (k *sink) join() *attempt {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.attempt == nil {
		k.attempt = &attempt{latches: map[string]*connectors.Latch{}}
	}
	k.attempt.open++
	return k.attempt
}

func (k *sink) leave(current *attempt) {
	k.mu.Lock()
	defer k.mu.Unlock()
	current.open--
	if current.open == 0 && len(current.latches) == 0 {
		k.attempt = nil
	}
}

func (k *sink) failure(current *attempt, to *address) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if len(current.latches) == 0 || current.latches[to.Key()] == nil {
		return nil
	}
	return current.latches[to.Key()].Err()
}

func (k *sink) fail(current *attempt, to *address, err error) {
	// A caller's queue that is gone fails each of its replies by itself.
	if err == nil || to.role == roleCaller && errors.Is(err, connectors.ErrNoQueue) {
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	latch := cmp.Or(current.latches[to.Key()], new(connectors.Latch))
	_ = latch.Note(err)
	if latch.Err() != nil {
		current.latches[to.Key()] = latch
	}
}

type receipt struct {
	sink      *sink
	attempt   *attempt
	transfers []transfer
}

func (r *receipt) Wait(ctx context.Context) (results []error) {
	defer r.sink.leave(r.attempt)
	var inDoubt error // why the wait for a stream receipt ended
	for i := range r.transfers {
		t := &r.transfers[i]
		switch {
		case t.reply != nil:
			t.result = r.sink.awaitReply(ctx, t)
		case t.result != nil:
		case t.write != nil:
			t.result = t.write.wait(ctx)
			r.sink.system.forgetSpool(ctx, t.to, t.result)
		case t.pending != nil && !t.pending.isConfirmed():
			if inDoubt == nil {
				inDoubt = r.sink.awaitReceipt(ctx, t)
			}
			t.result = inDoubt
			r.sink.fail(r.attempt, t.to, inDoubt)
		}
		if t.result == nil && t.repeat {
			t.result = connectors.ErrDuplicate
		}
		if t.result != nil {
			if results == nil {
				results = make([]error, len(r.transfers))
			}
			results[i] = t.result
		}
	}
	return results
}
