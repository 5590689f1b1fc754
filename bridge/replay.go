package bridge

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/qbridge/qbridge/bridge/internal/client"
	"github.com/qbridge/qbridge/bridge/internal/convert"
	"github.com/qbridge/qbridge/bridge/internal/deadletter"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/wait"
	"github.com/qbridge/qbridge/message"
)

const (
	// replayWindow is the most letters that are sent together.
	replayWindow = 256

	// unremovedLetters bounds the letters that a crash can leave sent but still parked. Destinations
	// remember as many deduplication keys.
	unremovedLetters = 4 * replayWindow
)

// ErrMayHaveArrived says that a replay has dropped a letter of an at-most-once queue, rather than risk a second copy.
var ErrMayHaveArrived = errors.New("it may have arrived, and its queue is at most once")

// replay is one run of Replay.
type replay struct {
	*Bridge
	ctx     context.Context // ends a little after the caller's, so that what was sent is confirmed
	cancel  context.CancelFunc
	stopped func() error // the Err of the caller's context
	choose  func(DeadLetter) bool
	done    func(DeadLetter, error)

	senders map[sourceKey]*replaySender
	removed map[string]bool // by id: a killed scan may have stored a letter twice

	// proven has the targets whose last attempt succeeded. Only those get letters in batches.
	proven map[*convert.Target]bool

	// partial has the targets where a subscriber has refused. They get no more, since each attempt would give the others a copy.
	partial map[*convert.Target]error
}

// replayed is a letter on its way.
type replayed struct {
	*deadletter.Letter
	transfer *convert.Transfer
	err      error
}

// sourceKey is what decides a letter's source.
type sourceKey struct {
	via               Role
	system, queue, to string
}

func (b *Bridge) newReplay(ctx context.Context, choose func(DeadLetter) bool, done func(DeadLetter, error)) *replay {
	r := &replay{
		Bridge: b, stopped: ctx.Err, choose: choose, done: done, senders: map[sourceKey]*replaySender{}, removed: map[string]bool{},
		proven: map[*convert.Target]bool{}, partial: map[*convert.Target]error{},
	}
	r.ctx, r.cancel = wait.Grace(ctx, client.CloseGrace)
	return r
}

func (r *replay) close() {
	for _, sender := range r.senders {
		sender.Close(context.WithoutCancel(r.ctx))
	}
	r.cancel()
}

// visit sends the chosen letters of each queue in their order.
func (r *replay) visit(letters []*deadletter.Letter, verdicts []DeadAction) {
	var chosen []*replayed
	var keys []sourceKey
	bySource := map[sourceKey][]*replayed{}
	for _, l := range letters {
		if r.removed[l.ID] || slices.ContainsFunc(chosen, func(other *replayed) bool { return other.ID == l.ID }) || !r.choose(l.Summary) {
			continue
		}
		key := sourceKey{l.Via, l.System, l.Queue, l.To}
		if bySource[key] == nil {
			keys = append(keys, key)
		}
		chosen = append(chosen, &replayed{Letter: l})
		bySource[key] = append(bySource[key], chosen[len(chosen)-1])
	}
	for _, key := range keys {
		r.sendAll(key, bySource[key])
	}
	for _, l := range chosen {
		r.done(l.Summary, l.err)
		if l.err == nil || errors.Is(l.err, message.ErrDiscarded) || errors.Is(l.err, ErrMayHaveArrived) {
			r.removed[l.ID] = true
		}
	}
	for i, l := range letters {
		if r.removed[l.ID] {
			verdicts[i] = DeadDrop
		}
	}
}

func (r *replay) sendAll(key sourceKey, letters []*replayed) {
	source, err := r.current.Load().sourceOf(letters[0].Letter)
	if err != nil {
		for _, l := range letters {
			l.err = err
		}
		return
	}
	if r.senders[key] == nil {
		r.senders[key] = r.newReplaySender(r.ctx, key, source.Target)
	}
	sender := r.senders[key]
	converter, _ := r.env.NewConverter(source, sender.keyPrefix)
	for len(letters) > 0 {
		together := letters[:min(r.batchSize(source.Target), len(letters))]
		letters = letters[len(together):]
		for _, l := range together {
			now := time.Now()
			l.transfer = convert.NewTransfer(l.Delivery(now), now)
			l.err = r.stopped()
			if l.err == nil {
				l.err = converter.Convert(r.ctx, []*convert.Transfer{l.transfer}, now)
			}
		}
		r.send(sender, together)
		r.recordOutcomes(source, together)
		if len(together) == 1 && together[0].err == nil && source.Target != nil {
			r.proven[source.Target] = true
		}
		connectors.NoteProgress(r.ctx)
	}
}

// batchSize is 1 where a failed batch would be costly: at-most-once letters in doubt are dropped,
// and an event that one subscriber refuses has reached the others.
func (r *replay) batchSize(to *convert.Target) int {
	switch {
	case !r.proven[to], to.AtMostOnce(), to.Via == RoleSubscription:
		return 1
	case to.Traits.MaxWindow > 0:
		return min(to.Traits.MaxWindow, replayWindow)
	default:
		return replayWindow
	}
}

// send tries the letters together, and then each that is left by itself, so that one's failure is not another's.
func (r *replay) send(sender *replaySender, letters []*replayed) {
	var transfers []*convert.Transfer
	for _, l := range letters {
		if l.err == nil && l.transfer.IsPending() {
			transfers = append(transfers, l.transfer)
		}
	}
	if len(transfers) > 1 {
		_ = r.deliver(sender, transfers...) // each that is left learns its own error
	}
	for _, l := range letters {
		if l.err == nil && l.transfer.IsPending() {
			l.err = r.deliver(sender, l.transfer)
			connectors.NoteProgress(r.ctx)
		}
	}
}

func (r *replay) deliver(sender *replaySender, transfers ...*convert.Transfer) error {
	to := transfers[0].Target
	if err := r.partial[to]; err != nil {
		return err
	}
	err := sender.deliver(r.ctx, transfers)
	if err != nil {
		delete(r.proven, to)
	}
	if errors.Is(err, connectors.ErrPartial) {
		r.partial[to] = err
	}
	return err
}

// recordOutcomes records what has left the dead-letter queue, and gives each other letter its error.
func (r *replay) recordOutcomes(source *convert.Source, letters []*replayed) {
	var ended []*convert.Transfer
	for _, l := range letters {
		switch t := l.transfer; {
		case errors.Is(l.err, ErrMayHaveArrived):
			ended = append(ended, t)
		case l.err != nil:
		case t.Fate == Delivered, t.Fate == Duplicate:
			t.Reason, ended = "replayed", append(ended, t)
		case t.Fate == Discarded:
			r.env.Spans.Record(source, []*convert.Transfer{t})
			l.err = r.recordFates(r.ctx, source, t)
			if l.err == nil {
				l.err = t.Err()
			}
		default:
			l.err = t.Err()
		}
	}
	r.env.Spans.Record(source, ended)
	if err := r.recordFates(r.ctx, source, ended...); err != nil {
		r.env.Log.Warn("the fates of replayed dead letters are missing from the journal", "queue", letters[0].Queue, "letters", len(ended), "error", err)
	}
}
