package convert

import (
	"cmp"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
)

// action is what the result of a send calls for.
type action uint8

const (
	deliver    action = iota + 1
	duplicate         // the destination had it already
	retry             // hold it, and all behind it, and send it again
	park              // move it to the dead-letter queue
	drop              // count it as dropped, and go on once the destination has recovered
	unroutable        // as on_unroutable says
)

// decisions has an action for every class of result and every kind of target. An answer is a
// reply or report. It is parked where others are retried, so that one caller holds up no other.
var decisions = [connectors.Classes]struct{ queue, atMostOnce, answer, deadLetter action }{
	connectors.ClassStored:      {deliver, deliver, deliver, deliver},
	connectors.ClassDuplicate:   {duplicate, duplicate, duplicate, duplicate},
	connectors.ClassInDoubt:     {retry, drop, retry, retry},
	connectors.ClassBehind:      {retry, retry, retry, retry},
	connectors.ClassRejected:    {park, park, park, retry},
	connectors.ClassNoQueue:     {unroutable, unroutable, unroutable, retry},
	connectors.ClassFull:        {retry, retry, park, retry},
	connectors.ClassUnavailable: {retry, retry, retry, retry},
	connectors.ClassPartial:     {retry, drop, park, retry},
	connectors.ClassDenied:      {retry, retry, park, retry},
	connectors.ClassBusy:        {retry, retry, park, retry},
	connectors.ClassUnreadable:  {retry, retry, park, retry},
}

func (t *Transfer) actionFor(class connectors.Class) action {
	switch row := &decisions[class]; {
	case t.Target.Via == RoleDead:
		return row.deadLetter
	case t.Target.IsAnswer():
		return row.answer
	case t.Target.AtMostOnce():
		return row.atMostOnce
	default:
		return row.queue
	}
}

// Decide sets t's outcome from the result of sending it. It reports false if the pipe must stop
// sending until the destination has recovered.
func (t *Transfer) Decide(result error) (goOn bool) {
	class := connectors.Classify(result)
	t.MayHaveArrived = t.MayHaveArrived || class == connectors.ClassInDoubt
	switch t.actionFor(class) {
	case deliver:
		t.Fate = Delivered
	case duplicate:
		t.Fate = Duplicate
	case park:
		t.Park(result.Error())
	case unroutable:
		return t.decideUnroutable(result)
	case drop:
		t.Drop("at most once: " + result.Error())
		return false
	case retry:
		if class != connectors.ClassBehind {
			t.NoteFailure(result)
		}
		return false
	}
	return true
}

func (t *Transfer) decideUnroutable(result error) (goOn bool) {
	switch t.onUnroutable() {
	case foreignq.Park:
		t.Park(result.Error())
	case foreignq.Drop:
		t.Drop(result.Error())
	case foreignq.Wait:
		t.NoteFailure(result)
		return false
	}
	t.Unroutable = !t.Target.IsAnswer()
	return true
}

// onUnroutable says what becomes of a message that no queue takes.
func (t *Transfer) onUnroutable() foreignq.Action {
	switch to := t.Target; {
	case to.IsAnswer() && t.Message.Persistent && !to.Traits.Temporary && !to.Traits.Volatile:
		return foreignq.Park
	case to.IsAnswer(), to.Via == RoleSubscription:
		return cmp.Or(to.Policy.OnUnroutable, foreignq.Drop)
	case to.Traits.RoutesPerMessage:
		return cmp.Or(to.Policy.OnUnroutable, foreignq.Park)
	default:
		return cmp.Or(to.Policy.OnUnroutable, foreignq.Wait)
	}
}
