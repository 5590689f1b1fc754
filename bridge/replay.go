package bridge

import (
	"context"
	"errors"
	"time"

	"github.com/qbridge/qbridge/bridge/internal/client"
	"github.com/qbridge/qbridge/bridge/internal/convert"
	"github.com/qbridge/qbridge/bridge/internal/deadletter"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/internal/wait"
	"github.com/qbridge/qbridge/message"
)

// replayWindow is the most letters that are sent together, and so that a crash can repeat.
const replayWindow = 256

// replay is one run of Replay.
type replay struct {
	*Bridge
	ctx     context.Context // ends a little after the caller's, so that what was sent is confirmed
	cancel  context.CancelFunc
	stopped func() error // the caller's
	sender  *client.Sender
	choose  func(DeadLetter) bool
	done    func(DeadLetter, error)

	// Letters go together only where the last attempt succeeded.
	proven map[*convert.Target]bool

	// No more go where a subscriber has refused, since each attempt would give the other subscribers a copy.
	partial map[*convert.Target]error
}

// replayed is a letter on its way.
type replayed struct {
	*deadletter.Letter
	transfer *convert.Transfer
	err      error
}

// way is what decides a letter's source.
type way struct {
	via       Role
	queue, to string
}

func (b *Bridge) newReplay(ctx context.Context, choose func(DeadLetter) bool, done func(DeadLetter, error)) *replay {
	options := connectors.SinkOptions{Pipe: "00000000", Window: replayWindow}
	r := &replay{Bridge: b, stopped: ctx.Err, choose: choose, done: done, proven: map[*convert.Target]bool{}, partial: map[*convert.Target]error{}}
	r.ctx, r.cancel = wait.Grace(ctx, client.CloseGrace)
	r.sender = client.NewSender(r.ctx, b.current.System, options, func(*client.System, string) {})
	return r
}

func (r *replay) close() {
	r.sender.Close(context.WithoutCancel(r.ctx))
	r.cancel()
}

// visit sends the chosen letters of each queue in their order.
func (r *replay) visit(letters []*deadletter.Letter, verdicts []DeadAction) {
	chosen := make([]*replayed, len(letters))
	var ways []way
	byWay := map[way][]*replayed{}
	for i, l := range letters {
		if !r.choose(l.Summary) {
			continue
		}
		w := way{l.Via, l.Queue, l.To}
		if byWay[w] == nil {
			ways = append(ways, w)
		}
		chosen[i] = &replayed{Letter: l}
		byWay[w] = append(byWay[w], chosen[i])
	}
	for _, w := range ways {
		r.sendAll(byWay[w])
	}
	for i, l := range chosen {
		if l == nil {
			continue
		}
		r.done(l.Summary, l.err)
		if l.err == nil || errors.Is(l.err, message.ErrDiscarded) {
			verdicts[i] = DeadDrop
		}
	}
}

// sendAll is for letters that have one way.
func (r *replay) sendAll(letters []*replayed) {
	source, err := r.current.Load().sourceOf(letters[0].Letter)
	if err != nil {
		for _, l := range letters {
			l.err = err
		}
		return
	}
	converter, _ := r.env.NewConverter(source, "")
	for len(letters) > 0 {
		together := letters[:min(r.width(source.Target), len(letters))]
		letters = letters[len(together):]
		for _, l := range together {
			now := time.Now()
			l.transfer = convert.NewTransfer(l.Delivery(now), now)
			l.err = r.stopped()
			if l.err == nil {
				l.err = converter.Convert(r.ctx, []*convert.Transfer{l.transfer}, now)
			}
		}
		r.send(together)
		r.conclude(source, together)
		if len(together) == 1 && together[0].err == nil && source.Target != nil {
			r.proven[source.Target] = true
		}
		connectors.NoteProgress(r.ctx)
	}
}

// width is 1 where a failure among many would repeat too much: a replay has no deduplication
// keys, and each event that one subscriber refuses has reached the others.
func (r *replay) width(to *convert.Target) int {
	switch {
	case !r.proven[to], to.AtMostOnce(), to.Policy.Delivery == foreignq.ExactlyOnce, to.Via == RoleSubscription:
		return 1
	case to.Traits.MaxWindow > 0:
		return min(to.Traits.MaxWindow, replayWindow)
	default:
		return replayWindow
	}
}

// send tries the letters together, and then each that is left by itself, so that one's failure is not another's.
func (r *replay) send(letters []*replayed) {
	var transfers []*convert.Transfer
	for _, l := range letters {
		if l.err == nil && l.transfer.IsPending() {
			transfers = append(transfers, l.transfer)
		}
	}
	if len(transfers) > 1 {
		_ = r.deliver(transfers...) // each that is left learns its own error
	}
	for _, l := range letters {
		if l.err == nil && l.transfer.IsPending() {
			l.err = r.deliver(l.transfer)
			connectors.NoteProgress(r.ctx)
		}
	}
}

func (r *replay) deliver(transfers ...*convert.Transfer) error {
	to := transfers[0].Target
	if err := r.partial[to]; err != nil {
		return err
	}
	err := r.sender.Deliver(transfers...)
	if err != nil {
		delete(r.proven, to)
	}
	if errors.Is(err, connectors.ErrPartial) {
		r.partial[to] = err
	}
	return err
}

// conclude records what has left the dead-letter queue, and gives each other letter its error.
func (r *replay) conclude(source *convert.Source, letters []*replayed) {
	var arrived []*convert.Transfer
	for _, l := range letters {
		switch t := l.transfer; {
		case l.err != nil:
		case t.Fate == Delivered, t.Fate == Duplicate:
			t.Reason, arrived = "replayed", append(arrived, t)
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
	r.env.Spans.Record(source, arrived)
	if err := r.recordFates(r.ctx, source, arrived...); err != nil {
		r.env.Log.Warn("the fates of replayed dead letters are missing from the journal", "queue", letters[0].Queue, "letters", len(arrived), "error", err)
	}
}
