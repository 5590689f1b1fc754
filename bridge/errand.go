package bridge

import (
	"cmp"
	"errors"
	"sync"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/message"
)

// target is somewhere that messages go, and how.
type target struct {
	via      Role // of the sources that lead here; RoleReplies for any answer to a sender
	name     string
	system   *system
	address  connectors.Address
	traits   connectors.Traits
	policy   *foreignq.Policy
	audience []string // for a topic, every system that gets its events
}

func newTarget(via Role, name string, s *system, address connectors.Address, policy *foreignq.Policy) *target {
	return &target{via: via, name: name, system: s, address: address, traits: address.Traits(), policy: policy}
}

// onUnroutable says what becomes of a message that no queue takes.
func (t *target) onUnroutable(m *message.Message) foreignq.Action {
	switch {
	case t.via == RoleReplies && m.Persistent && !t.traits.Temporary && !t.traits.Volatile:
		return foreignq.Park
	case t.via == RoleReplies, t.via == RoleSubscription:
		return cmp.Or(t.policy.OnUnroutable, foreignq.Drop)
	case t.traits.RoutesPerMessage && t.via == RoleStandIn:
		return cmp.Or(t.policy.OnUnroutable, foreignq.Park)
	default:
		return cmp.Or(t.policy.OnUnroutable, foreignq.Wait)
	}
}

// mustExist reports whether the absence of the whole address is an outage, as
// opposed to a reason to give up on a message.
func (t *target) mustExist() bool {
	return t.via != RoleReplies && cmp.Or(t.policy.OnUnroutable, foreignq.Wait) == foreignq.Wait
}

// errand is one message on its way through a pipe.
type errand struct {
	in      connectors.Delivery // never changed: it is what gets parked
	size    int64
	takenAt time.Time
	digest  digest // only for a journal

	conversion

	fate       Fate
	reason     string
	unroutable bool // the fate stands only if a probe finds no outage
	owesPark   bool
	owesReport bool
	journaled  bool

	halvedInVain bool // each further try would leave one more half in the dead-letter queue

	reportTo string // set if the errand is itself a report that the bridge made
}

// conversion is made anew for every attempt, since time and the catalog move on.
type conversion struct {
	target  *target
	message message.Message
	out     connectors.Outgoing
	reports *connectors.Reports // what the sender asked for
	caller  *caller             // to be given a return address

	unidentified, unanswerable bool
}

var spareErrands = sync.Pool{New: func() any { return new(errand) }}

func newErrand(d connectors.Delivery, now time.Time) *errand {
	e, _ := spareErrands.Get().(*errand)
	e.in, e.size, e.takenAt = d, int64(d.Message.Size()), now
	return e
}

// recycle keeps the room for headers, which is most of what a conversion allocates.
func (e *errand) recycle() {
	headers := e.message.Headers[:0]
	clear(headers[:cap(headers)])
	*e = errand{}
	e.message.Headers = headers
	spareErrands.Put(e)
}

func (e *errand) done() bool { return e.fate != pending && !e.owesPark && !e.owesReport }

func (e *errand) end(fate Fate, reason string) {
	e.fate, e.reason = fate, reason
	e.owesReport = e.wantedReport() != connectors.NoReport
}

func (e *errand) park(reason string) {
	e.end(Parked, reason)
	e.owesPark = true
}

func (e *errand) expire() {
	e.end(Expired, "expired at "+e.message.ExpiresAt.UTC().Format(time.RFC3339))
	e.owesPark = e.target.policy.OnExpiry != foreignq.Drop
}

// reopen takes back a fate.
func (e *errand) reopen() {
	e.fate, e.reason, e.unroutable, e.owesPark, e.owesReport = pending, "", false, false, false
}

// judge gives e the fate that the result of sending it calls for. It reports false
// if the pipe must stop and mend something.
func (e *errand) judge(result error) bool {
	t := e.target
	switch {
	case result == nil:
		e.end(Delivered, "")
	case errors.Is(result, connectors.ErrDuplicate):
		e.end(Duplicate, "")
	case errors.Is(result, connectors.ErrBehind):
		return false
	case errors.Is(result, connectors.ErrRejected) && t.via != RoleDead:
		e.park(result.Error())
	case errors.Is(result, connectors.ErrNoQueue):
		return e.judgeUnroutable(result)
	// A retry would hold up other callers' replies, or reach a topic's other subscribers again.
	case errors.Is(result, connectors.ErrFull) && (t.via == RoleReplies || t.via == RoleSubscription),
		errors.Is(result, connectors.ErrDenied) && t.via == RoleReplies:
		e.park(result.Error())
	case inDoubt(result) && t.policy.Delivery == foreignq.AtMostOnce:
		e.end(Dropped, "at most once, and it may have arrived: "+result.Error())
		return false
	default:
		return false
	}
	return true
}

func (e *errand) judgeUnroutable(result error) bool {
	switch e.target.onUnroutable(&e.message) {
	case foreignq.Park:
		e.park(result.Error())
	case foreignq.Drop:
		e.end(Dropped, result.Error())
	case foreignq.Wait:
		return false
	}
	e.unroutable = e.target.via != RoleReplies
	return true
}

// inDoubt reports whether an error has no class, so that its outcome is unknown.
func inDoubt(err error) bool {
	for _, class := range [...]error{
		connectors.ErrRejected, connectors.ErrFull, connectors.ErrNoQueue,
		connectors.ErrDenied, connectors.ErrBehind, connectors.ErrDuplicate,
	} {
		if errors.Is(err, class) {
			return false
		}
	}
	return err != nil
}
