package msmq

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/wire/srmp"
)

// A sink posts one message at a time: HTTP has no other way to keep their order.
type sink struct {
	system  *system
	options connectors.SinkOptions

	mu    sync.Mutex
	round *round // nil between rounds
}

// A round lasts as long as a sink has any receipt open, and after a failure until
// the next Probe. Within it, nothing more is sent to a queue that has failed.
type round struct {
	open   int
	failed map[string]bool // by the address's Key
}

var errBehind = connectors.Mark(connectors.ErrBehind, "not sent, because an earlier message to the queue failed")

// A parcel is one message of a batch, on its way.
type parcel struct {
	to      *address
	key     string
	message *srmp.Message
	result  error

	write *spoolWrite // of a dead letter

	stream *outgoingStream
	flight *flight
	repeat bool
}

func (s *system) OpenSink(_ context.Context, options connectors.SinkOptions) (connectors.Sink, error) {
	return &sink{system: s, options: options}, nil
}

func (k *sink) Probe(ctx context.Context, to connectors.Address) error {
	k.mu.Lock()
	if k.round != nil && k.round.open == 0 {
		k.round = nil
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
	r := &receipt{sink: k, round: k.join(), parcels: make([]parcel, len(batch))}
	var streamed []*parcel // a run of messages for one transactional queue
	now := time.Now()
	for i := range batch {
		out, p := &batch[i], &r.parcels[i]
		p.to, p.key = out.To.(*address), out.DedupKey
		if p.to.role == roleDead {
			k.park(ctx, p, out)
			continue
		}
		if p.message, _, p.result = encode(out, now); p.result != nil {
			continue
		}
		if len(streamed) > 0 && streamed[0].to.Key() != p.to.Key() {
			k.sendStreamed(ctx, r.round, streamed)
			streamed = nil
		}
		if p.to.Transactional {
			streamed = append(streamed, p)
		} else if p.result = cmp.Or(ctx.Err(), k.failure(r.round, p.to)); p.result == nil {
			p.message.ID = k.system.nextID()
			if p.result = k.deliver(ctx, p); !errors.Is(p.result, connectors.ErrRejected) {
				k.fail(r.round, p.to, p.result)
			}
		}
	}
	if len(streamed) > 0 {
		k.sendStreamed(ctx, r.round, streamed)
	}
	return r
}

// park stores a dead letter in its neutral form, which none of MSMQ's limits touch.
func (k *sink) park(ctx context.Context, p *parcel, out *connectors.Outgoing) {
	var sp *spool
	if sp, p.result = k.system.spool(ctx, p.to); p.result == nil {
		m := out.Message.Clone() // the write may outlast the caller's patience
		p.write = sp.add(&m, out.DedupKey)
	}
}

// deliver sends a message that belongs to no stream. Like a native sender's queue
// manager, it takes a message for a stand-in even while the bridge is not running.
func (k *sink) deliver(ctx context.Context, p *parcel) error {
	m, target := p.message, p.to.postTo
	if m.CommitmentReceipt != nil && p.to.commitmentsTo != "" {
		target = p.to.commitmentsTo
	}
	if target != "" {
		switch err := k.post(ctx, target, m); {
		case !errors.Is(err, errUnreachable):
			return err
		case p.to.role == roleCaller && ctx.Err() == nil && k.system.settings.isElsewhere(target):
			// One caller's computer is no outage of the system, and must hold up no other caller.
			return connectors.Mark(connectors.ErrFull, "the caller's computer cannot be reached: %w", err)
		case !p.to.served():
			return err
		}
	}
	a := &arrival{At: time.Now().UTC()}
	a.ContentType, a.entity = m.Marshal()
	if p.to.served() {
		return k.system.spoolRequest(ctx, p.to, a, m)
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

func (k *sink) join() *round {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.round == nil {
		k.round = new(round)
	}
	k.round.open++
	return k.round
}

func (k *sink) leave(r *round) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if r.open--; r.open == 0 && len(r.failed) == 0 {
		k.round = nil
	}
}

func (k *sink) failure(r *round, to *address) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if len(r.failed) > 0 && r.failed[to.Key()] {
		return errBehind
	}
	return nil
}

func (k *sink) fail(r *round, to *address, err error) {
	// A caller's queue that is gone fails each of its replies by itself.
	if err == nil || to.role == roleCaller && errors.Is(err, connectors.ErrNoQueue) {
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if r.failed == nil {
		r.failed = map[string]bool{}
	}
	r.failed[to.Key()] = true
}

type receipt struct {
	sink    *sink
	round   *round
	parcels []parcel
}

func (r *receipt) Wait(ctx context.Context) (results []error) {
	defer r.sink.leave(r.round)
	var inDoubt error // why the wait for a stream receipt ended
	for i := range r.parcels {
		p := &r.parcels[i]
		switch {
		case p.result != nil:
		case p.write != nil:
			p.result = p.write.wait(ctx)
			r.sink.system.forgetSpool(ctx, p.to, p.result)
		case p.flight != nil && !p.flight.isConfirmed():
			if inDoubt == nil {
				inDoubt = r.sink.awaitReceipt(ctx, p)
			}
			p.result = inDoubt
			r.sink.fail(r.round, p.to, inDoubt)
		}
		if p.result == nil && p.repeat {
			p.result = connectors.ErrDuplicate
		}
		if p.result != nil {
			if results == nil {
				results = make([]error, len(r.parcels))
			}
			results[i] = p.result
		}
	}
	return results
}
