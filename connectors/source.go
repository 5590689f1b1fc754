package connectors

import (
	"context"

	"github.com/qbridge/qbridge/message"
)

// Source reads one queue in order. One goroutine calls Receive while another
// calls Settle; Close comes after both have returned. After any error from
// either, other than the end of Receive's context, it is only closed.
//
// Messages that an earlier Source left unsettled, even by a crash, come first.
// The bridge may hold messages for hours, so a Source keeps its claim on them
// alive. Once the claim is lost, Receive and Settle fail.
type Source interface {
	// Receive waits for a message, then returns it with any others that are at
	// hand, never waiting for more. The slice is valid until the next Receive;
	// the messages are the caller's for good. When ctx ends, Receive returns
	// promptly and loses nothing, and the Source can still be used.
	//
	// A system that settles a whole transaction at a time makes Receive wait until
	// the last batch is settled.
	Receive(ctx context.Context, demand Demand) ([]Delivery, error)

	// Settle removes for good the oldest n messages that were received and not yet
	// settled. It need not wait for the broker's answer, except with
	// SourceOptions.ConfirmSettle.
	Settle(ctx context.Context, n int) error

	// Close makes sure that the broker has every settlement, and gives back the
	// other messages in order. It returns when ctx ends, whatever the broker does.
	Close(ctx context.Context) error
}

// Rechecker is a Source that can look again at what OpenSource and Provision checked.
type Rechecker interface {
	// Recheck fails if the Source should no longer be read: another consumer has joined, or
	// a binding is gone and cannot be restored. The bridge then finishes what is in flight,
	// closes the Source, and provisions and opens it anew. It calls Recheck every ten
	// seconds, or less often if the pipe is one of thousands that are idle. That is beside Receive and
	// Settle, and must cost little. It ignores an error that is InDoubt, since Receive reports a lost connection.
	Recheck(ctx context.Context) error
}

// Redeliverer is a Source that can tell what it costs to give a message back.
type Redeliverer interface {
	// RedeliversFreely reports that no delivery limit applies, so that the pipe needs no slow start.
	RedeliversFreely() bool
}

// VolatileSource is a Source that may find at its opening that nothing stores its messages, though its address is not Volatile.
type VolatileSource interface {
	IsVolatile() bool
}

// Demand bounds a Receive. Whatever it says of bytes, one message is allowed.
type Demand struct {
	// The most that this call may return. It stops at the message that reaches Bytes.
	Messages int
	Bytes    int64

	// The most that the Source should hold in all, unsettled and prefetched, since each such message is
	// redelivered if the pipe stops. Window starts at 1, except for a Redeliverer, and multiplies as the
	// destination confirms. It shrinks when the destination refuses or slows down. Otherwise both change
	// slowly. WindowBytes reserves nothing: every idle pipe is offered the same bytes. See Budget.
	Window      int
	WindowBytes int64
}

// SourceOptions configure a Source.
type SourceOptions struct {
	// Application makes the Source act as an ordinary consumer, for the receive
	// command: it shares the queue with others. Otherwise OpenSource fails with
	// ErrBusy if anyone else consumes the queue, unless its address says "shared".
	Application bool

	// OnDemand, with Application, is for a reader that may want no more messages after any
	// Settle. The Source then asks the broker for messages only in Receive, and leaves an
	// auto-delete queue in place.
	OnDemand bool

	// ConfirmSettle makes Settle return only once the broker has the settlement, so that
	// the messages do not come again. At-most-once pipes settle before they send.
	ConfirmSettle bool

	// OnDropped, if set, is told from any goroutine of messages that the Source lost
	// before Receive could return them.
	OnDropped func(messages int64)

	// OnGap, if set, is called from any goroutine when a Source whose address stores nothing is
	// disconnected, and so misses an unknown number of messages.
	OnGap func(cause error)

	// OnBlocked, if set, is told from Recheck why the queue can deliver nothing though the Source is sound, and "" when it can again.
	OnBlocked func(reason string)

	// Budget is set for a pipe. BudgetOf reads it.
	Budget Budget
}

// Delivery is a message as a Source read it, after message.Unpack.
type Delivery struct {
	Message *message.Message

	// Fault says why the native message could not be understood. It is parked, so
	// Message holds all of it that can be kept.
	Fault error

	// Identity is the same on every redelivery of this message, and on no other
	// message of this queue, even if the queue is made anew. It is the system's
	// own: a producer's message id does not belong here.
	Identity string

	// Redeliveries is how often the system has delivered the message before, or 1 if it says only that it has. With
	// no Identity, a Source must set it if the system can undo a settlement, as in a crash or at a change of leader.
	Redeliveries int

	// NearLimit, if set, says that the system may discard the message if it goes back a few
	// more times: "it has used 15 of its 20 deliveries". Unless the destination confirms it
	// at the first attempt, the bridge parks it with that reason, along with any unsettled
	// message before it.
	NearLimit string

	// Reserved is the room in the Budget that the Source held for the message, and now passes on.
	Reserved int64

	// Route is the routing key or subject that the message was sent with.
	Route string

	// AddressedTo is set on a connector queue where the system itself says which queue a
	// message is for. It lists the Keys that the stand-in's address may have, the
	// most specific first.
	AddressedTo []string

	// Token is set on BridgeQueues.Replies if the return address held one; see also Forwarder.
	Token string

	// Answer is set where the sender's system dictates the form of a reply.
	Answer *Answer

	// Reports is set where the sender asked for reports in its system's own way.
	// It leaves out those that the system has issued, or will issue, by itself.
	// The bridge reads message.HeaderReport; a connector does not.
	//
	// A native report that a Source reads gets message.HeaderFeedback.
	Reports *Reports
}
