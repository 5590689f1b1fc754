package convert

import (
	"crypto/sha256"
	"errors"
	"strings"
	"sync"
	"time"
	"unicode"

	"go.opentelemetry.io/otel/trace"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/text/clip"
	"github.com/qbridge/qbridge/message"
)

// Fate is how a message's way through a pipe ended. The journal stores these values.
type Fate string

// The fates.
const (
	Pending   Fate = ""
	Delivered Fate = "delivered"
	Parked    Fate = "parked"
	Expired   Fate = "expired"
	Duplicate Fate = "duplicate"
	Dropped   Fate = "dropped"
	Discarded Fate = "discarded"
)

// Transfer is one message on its way through a pipe. One goroutine at a time owns it.
type Transfer struct {
	In      connectors.Delivery // never changed, since it is what gets parked
	Size    int64
	TakenAt time.Time

	ReportTo string // if it is a report that the bridge made, the address as the sender wrote it

	Conversion
	Outcome

	Failure        error // why the last attempt failed, unless only an earlier message did
	Failures       int
	MayHaveArrived bool // an attempt ended in doubt

	Settled, Reported, Journaled bool

	TraceID trace.TraceID // of its span, once it has one

	// These are set only for a journal.
	Fingerprint uint64
	BodyHash    [sha256.Size]byte
}

// Conversion is made anew for every attempt, since time passes and the catalog changes.
type Conversion struct {
	Target  *Target
	Message message.Message
	Out     connectors.Outgoing

	Unidentified bool // it should arrive exactly once, and has nothing to be recognised by
	Unanswerable bool // it lost its reply address or its report

	hops hops
}

// Outcome is what became of a transfer.
type Outcome struct {
	Fate       Fate
	Reason     string
	NeedsPark  bool // its dead letter is not confirmed yet
	Unroutable bool // no queue took it; a probe must still rule out an outage
}

var spare = sync.Pool{New: func() any { return new(Transfer) }}

// NewTransfer returns the transfer for a message that was taken from a source.
func NewTransfer(d connectors.Delivery, now time.Time) *Transfer {
	t, _ := spare.Get().(*Transfer)
	t.In, t.Size, t.TakenAt = d, int64(d.Message.Size()), now
	return t
}

// NewOutgoing returns a transfer that is ready to send, for a message that the bridge made.
func NewOutgoing(to *Target, m message.Message) *Transfer {
	t := &Transfer{Size: int64(m.Size()), TakenAt: time.Now()}
	t.Target, t.Message = to, m
	t.In.Message, t.Out = &t.Message, connectors.Outgoing{To: to.Address, Message: &t.Message}
	return t
}

// Recycle lets NewTransfer use t again, with its room for headers, which is most of what a conversion allocates.
func (t *Transfer) Recycle() {
	headers := t.Message.Headers[:0]
	clear(headers[:cap(headers)])
	*t = Transfer{}
	t.Message.Headers = headers
	spare.Put(t)
}

// IsPending reports whether t is still to be sent.
func (t *Transfer) IsPending() bool { return t.Fate == Pending }

// IsFinal reports whether t is at its destination, in the dead-letter queue, dropped or discarded.
func (t *Transfer) IsFinal() bool { return t.Fate != Pending && !t.NeedsPark }

// Park sends t to the dead-letter queue.
func (t *Transfer) Park(reason string) { t.fail(Parked, reason, true) }

// Drop gives up on t.
func (t *Transfer) Drop(reason string) { t.fail(Dropped, reason, false) }

// stopByRule gives t the outcome that an error of its rules calls for.
func (t *Transfer) stopByRule(err error) {
	if errors.Is(err, message.ErrDiscarded) {
		t.fail(Discarded, err.Error(), false)
	} else {
		t.Park(err.Error())
	}
}

// Err returns the reason as an error, which wraps message.ErrDiscarded if a rule discarded the message.
func (o *Outcome) Err() error {
	if o.Fate == Discarded {
		return connectors.Mark(message.ErrDiscarded, "%s", o.Reason)
	}
	return errors.New(o.Reason)
}

func (t *Transfer) fail(fate Fate, reason string, park bool) {
	reason = oneLine(reason)
	if t.MayHaveArrived {
		reason += "; it may have arrived, since an attempt to send it got no answer"
	}
	t.Outcome = Outcome{Fate: fate, Reason: reason, NeedsPark: park}
}

// oneLine makes a reason, which may quote a message, fit for a header and a log.
func oneLine(reason string) string {
	const limit = 900
	return clip.Text(strings.TrimSpace(strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, reason)), limit)
}

// NoteFailure records why an attempt to send t failed.
func (t *Transfer) NoteFailure(err error) {
	t.Failure = err
	t.Failures++
}

// Leading returns the longest run of first transfers that pass the test.
func Leading(transfers []*Transfer, test func(*Transfer) bool) []*Transfer {
	for i, t := range transfers {
		if !test(t) {
			return transfers[:i]
		}
	}
	return transfers
}

// Filter returns the transfers that pass the test, or nil.
func Filter(transfers []*Transfer, test func(*Transfer) bool) (passed []*Transfer) {
	for _, t := range transfers {
		if test(t) {
			passed = append(passed, t)
		}
	}
	return passed
}
