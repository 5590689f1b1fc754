package mqrt

import (
	"time"
	"unsafe"

	"github.com/qbridge/qbridge/connectors/msmq/internal/mqmsg"
	"github.com/qbridge/qbridge/internal/wire/srmp"
)

// PROPID_M_*.
const (
	propClass             = 1
	propID                = 2
	propCorrelation       = 3
	propPriority          = 4
	propDelivery          = 5
	propAcknowledge       = 6
	propJournal           = 7
	propAppSpecific       = 8
	propBody              = 9
	propBodySize          = 10
	propLabel             = 11
	propLabelLength       = 12
	propTimeToReach       = 13
	propTimeToReceive     = 14
	propResponse          = 15
	propResponseLength    = 16
	propAdmin             = 17
	propAdminLength       = 18
	propSentTime          = 31
	propArrivedTime       = 32
	propDestination       = 33
	propDestinationLength = 34
	propExtension         = 35
	propExtensionSize     = 36
	propConnectorType     = 38
	propTrace             = 41
	propBodyType          = 42
	propLookupID          = 60
	propDeadLetterQueue   = 67
)

// Bits of PROPID_M_JOURNAL.
const (
	journalFailure = 1
	journalSuccess = 2
)

// connectorType marks the acknowledgments that the bridge makes. Without one, MSMQ ignores a message's class.
var connectorType = [16]byte([]byte("qbridge.connects"))

// Send hands a message to the queue manager, and sets its ID. Success does not mean that it has reached its queue.
//
// All messages of a transaction get the time limits of the first. For such a message, deadLetterQueue may be the
// path name of a local transactional queue, to which Windows moves it if it is never received.
func (q *Queue) Send(m *mqmsg.Message, deadLetterQueue string, t *Transaction) error {
	var p properties
	defer p.release()
	var id [20]byte
	p.addBytes(propID, id[:])
	p.addBytes(propCorrelation, m.Correlation[:])
	p.addBytes(propBody, m.Body)
	p.addBytes(propExtension, m.Extension)
	p.addText(propLabel, m.Label)
	p.addText(propResponse, m.ResponseQueue)
	p.addText(propAdmin, m.AdminQueue)
	p.addText(propDeadLetterQueue, deadLetterQueue)
	p.addNumber(propAcknowledge, typeUint8, uint32(m.Acknowledge))
	p.addNumber(propDelivery, typeUint8, bitIf(m.Recoverable || t != nil, 1))
	p.addNumber(propJournal, typeUint8, bitIf(m.DeadLetter || deadLetterQueue != "", journalFailure)|bitIf(m.Journal, journalSuccess))
	p.addNumber(propTrace, typeUint8, bitIf(m.Trace, 1))
	p.addNumber(propAppSpecific, typeUint32, m.AppSpecific)
	p.addNumber(propBodyType, typeUint32, m.BodyType)
	if t == nil {
		p.addNumber(propPriority, typeUint8, uint32(m.Priority))
	}
	if !m.ExpiresAt.IsZero() {
		p.addNumber(propTimeToReceive, typeUint32, secondsUntil(m.ExpiresAt))
	}
	if !m.ReachBy.IsZero() {
		p.addNumber(propTimeToReach, typeUint32, secondsUntil(m.ReachBy))
	}
	if m.Class != srmp.ClassNormal {
		p.addNumber(propClass, typeUint16, uint32(m.Class))
		p.addGUID(propConnectorType, connectorType)
	}
	err := mqSendMessage.call(q.handle, uintptr(unsafe.Pointer(p.header())), t.argument())
	m.ID = srmp.IDFromBytes(id)
	return err
}

func bitIf(set bool, bit uint32) uint32 {
	if set {
		return bit
	}
	return 0
}

// secondsUntil rounds up, so that no message expires early.
func secondsUntil(t time.Time) uint32 {
	return uint32(min(max((time.Until(t)+time.Second-1)/time.Second, 1), 1<<31-1))
}
