package mqsim

import (
	"slices"
	"sync"
)

// Calls lists the MQI's calls, in the order of the library's verbs.
var Calls = []string{"MQCONNX", "MQDISC", "MQOPEN", "MQCLOSE", "MQGET", "MQPUT", "MQPUT1", "MQINQ", "MQCMIT", "MQBACK"}

// Reasons with effects of their own in a Fault.
const (
	BackedOut        = 2003 // the unit of work is rolled back; from MQCMIT it is only a warning
	ConnectionBroken = 2009 // the connection ends
)

// Fault makes one call fail.
type Fault struct {
	Call   string // one of Calls
	Skip   int    // how many such calls succeed first
	Reason int32

	// Performed lets the call do its work, and loses only its answer.
	Performed bool

	// Warning lets the call do its work and answer, with Reason as a warning.
	Warning bool

	fired chan struct{}
}

// Fail arms a fault, and returns a channel that is closed once it has struck.
func (qm *QueueManager) Fail(fault Fault) (fired <-chan struct{}) {
	qm.mu.Lock()
	defer qm.mu.Unlock()
	fault.fired = make(chan struct{})
	qm.faults = append(qm.faults, &fault)
	return fault.fired
}

// Refuse fails every put of data that matches, as an exit might. It replaces any earlier refusal.
func (qm *QueueManager) Refuse(matches func(data []byte) bool, reason int32) {
	qm.mu.Lock()
	defer qm.mu.Unlock()
	qm.refuses, qm.refusal = matches, reason
}

func (qm *QueueManager) dueFault(call string) *Fault {
	qm.calls[call]++
	for i, fault := range qm.faults {
		if fault.Call != call {
			continue
		}
		fault.Skip--
		if fault.Skip < 0 {
			qm.faults = slices.Delete(qm.faults, i, i+1)
			close(fault.fired)
			return fault
		}
	}
	return nil
}

// CallCount returns how often clients have made a call.
func (qm *QueueManager) CallCount(call string) int {
	qm.mu.Lock()
	defer qm.mu.Unlock()
	return qm.calls[call]
}

// Cut breaks every connection, which rolls back its work.
func (qm *QueueManager) Cut() {
	qm.mu.Lock()
	defer qm.mu.Unlock()
	for s := range qm.sessions {
		s.end()
	}
}

// Stop breaks every connection and refuses new ones until Resume. The queues keep
// their messages, and the test can still put and get.
func (qm *QueueManager) Stop() {
	qm.setStopped(true)
	qm.Cut()
}

// Resume accepts connections again.
func (qm *QueueManager) Resume() { qm.setStopped(false) }

func (qm *QueueManager) setStopped(stopped bool) {
	qm.mu.Lock()
	defer qm.mu.Unlock()
	qm.stopped = stopped
}

// Stall leaves every call unanswered until resume is called.
func (qm *QueueManager) Stall() (resume func()) {
	qm.mu.Lock()
	defer qm.mu.Unlock()
	stall := make(chan struct{})
	qm.stall = stall
	return sync.OnceFunc(func() {
		qm.mu.Lock()
		defer qm.mu.Unlock()
		qm.stall = nil
		close(stall)
	})
}

// Authority is a set of rights on a queue, by the open options that need them.
type Authority int32

// The authorities.
const (
	AuthorityGet     Authority = openInput
	AuthorityBrowse  Authority = openBrowse
	AuthorityPut     Authority = openOutput
	AuthorityInquire Authority = openInquire
	AuthoritySetID   Authority = setIdentity
	AuthoritySetAll  Authority = setAll
)

// Deny sets the rights that clients lack on a queue; 0 gives them all back.
func (qm *QueueManager) Deny(queue string, rights Authority) {
	qm.mu.Lock()
	defer qm.mu.Unlock()
	qm.denied[queue] = rights
}
