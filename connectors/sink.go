package connectors

import (
	"context"
	"slices"

	"github.com/qbridge/qbridge/message"
)

// Sink sends to any addresses on one system, in order. One goroutine at a time
// calls Send, while another waits on the receipts, oldest first. Close comes after
// both have returned. Every call returns promptly when its context ends, whatever
// the broker does; the bridge keeps the time limits.
//
// After a failure the bridge waits for every open receipt, calls Probe, then sends
// the failed messages again, at first one at a time: a Sink that cannot tell which
// message broke its channel can tell then. After an error that is InDoubt, that is on
// a new Sink. After any other, it is on the same Sink.
//
// Where the system allows it, no message overtakes one that failed. A Latch does that.
type Sink interface {
	// Send starts to send a batch, and does not wait for confirmations unless the
	// system leaves no choice. Nothing stays in a buffer waiting for a later Send.
	// It packs each message with message.Pack and changes none. The batch stays
	// valid until its receipt's Wait returns, and ctx until then or a time-out.
	Send(ctx context.Context, batch []Outgoing) Receipt

	Close(ctx context.Context) error
}

// Prober is a Sink that can look at a destination before anything is sent.
type Prober interface {
	// Probe returns the error that a Send to the address is known to meet, without
	// sending anything. The bridge takes no message until it passes, so slow preparation
	// belongs here and not in the first Send. An idle pipe probes again every few seconds,
	// and that must cost little. Probe never overlaps Send or an open receipt.
	Probe(ctx context.Context, to Address) error
}

// Probe passes, unless the sink is a Prober.
func Probe(ctx context.Context, sink Sink, to Address) error {
	if p, ok := sink.(Prober); ok {
		return p.Probe(ctx, to)
	}
	return nil
}

// Receipt is the future outcome of one Send.
type Receipt interface {
	// Wait returns one result for each message, or nil if all were stored. A nil
	// result means that the system has confirmed the message. When ctx ends, the
	// messages still in doubt get an error of no class. Wait is called at most once.
	Wait(ctx context.Context) []error
}

// Results is a Receipt whose outcome is known already.
type Results []error

// Wait implements Receipt.
func (r Results) Wait(context.Context) []error { return r }

// Failed returns the results of a batch of n that failed as a whole.
func Failed(n int, err error) Results { return slices.Repeat(Results{err}, n) }

// SinkOptions configure a Sink.
type SinkOptions struct {
	// Pipe names the sender in 8 hexadecimal digits. It is the same after a
	// restart and on every instance, and begins every Outgoing.DedupKey.
	Pipe string

	// Window is the most messages that the pipe can have in flight.
	Window int

	// Deduplicate is set if messages may come with a DedupKey, so that Probe can prepare.
	Deduplicate bool

	// OnBlocked, if set, is told when the system announces that it has stopped
	// taking messages, and told "" when it resumes. No time limit runs meanwhile.
	OnBlocked func(reason string)

	// OnProgress, if set, is called from any goroutine as the system answers during
	// a long Probe, or long work before a confirmation. The time limit starts anew.
	OnProgress func()

	// Owned, if set, reports whether this instance still holds the pipe's lease. A Sink that queues
	// messages with a DedupKey checks it before writing them, and fails them if it is false: the
	// process may have been frozen for longer than the system remembers their keys.
	Owned func() bool
}

// Outgoing is a message and its destination.
type Outgoing struct {
	To      Address
	Message *message.Message

	// DedupKey, if set, is 40 hexadecimal digits that are the same whenever this
	// message is sent again. If a message with this key was stored, the result is
	// ErrDuplicate. That must hold across crashes and long outages, for at least
	// the pipe's last 2 × SinkOptions.Window keys. A Sink also keeps until Close the keys that it found at
	// its start, since any number of new messages may overtake a redelivery. When in doubt, store it again.
	DedupKey string

	// WaitIfTooLarge keeps later messages behind this one if it is over a size limit. The Sink passes
	// its result through HoldTooLarge, and finds a limit that was raised when it is sent again.
	WaitIfTooLarge bool

	// TrustUser lets Message.User become the authenticated identity.
	TrustUser bool

	// TokenAsUUID, if set, is a shorter form of the token in Message.ID. A Sink writes it as the id
	// where responders could not return the token, and a Source gives it back as the same text.
	TokenAsUUID string

	// Reports asks the system to report on the message itself: on its receipt by
	// a consumer, and on its expiry in the queue. Reports.To is a return address.
	// A Sink asks for no other report, whatever the message's native fields say.
	Reports *Reports

	// ReportOf is the original, if this is a report that the bridge made. Any
	// message with message.HeaderFeedback is written as a native report, where the
	// system has those.
	ReportOf *message.Message
}

// SendOne sends a message and waits for its confirmation.
func SendOne(ctx context.Context, sink Sink, out Outgoing) error {
	if results := sink.Send(ctx, []Outgoing{out}).Wait(ctx); results != nil {
		return results[0]
	}
	return nil
}
