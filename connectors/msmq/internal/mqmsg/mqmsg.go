// Package mqmsg holds an MSMQ message as its properties, whichever transport carries it.
package mqmsg

import (
	"time"

	"github.com/qbridge/qbridge/internal/wire/srmp"
)

// Acknowledge is the set of acknowledgments that a sender asks for, as PROPID_M_ACKNOWLEDGE has it.
type Acknowledge uint8

// The acknowledgments.
const (
	PositiveArrival Acknowledge = 1 << iota
	PositiveReceive
	NegativeArrival
	NegativeReceive
)

// A Message is an application's message, or an acknowledgment of the message whose id is its Correlation.
//
// Queues are given by format name. One that was read from HTTP is as the envelope has it: a URL, or "MSMQ:" and a
// format name. A zero deadline means never.
type Message struct {
	ID            srmp.ID // MSMQ sets it
	Class         srmp.Class
	Destination   string // the transport sets it
	ResponseQueue string
	AdminQueue    string
	Acknowledge   Acknowledge

	SentAt    time.Time
	ExpiresAt time.Time // time to be received
	ReachBy   time.Time // time to reach the queue

	Recoverable   bool
	Transactional bool
	Journal       bool
	DeadLetter    bool
	Trace         bool
	Priority      uint8

	Label       string
	Correlation [20]byte
	AppSpecific uint32
	BodyType    uint32
	Body        []byte
	Extension   []byte

	// Only HTTP has these two.
	CommitmentQueue string // takes acknowledgments of receipt, if AdminQueue does not
	Note            string // the bridge's own entry in the SOAP header
}

// IsAcknowledgment reports whether m tells what became of another message.
func (m *Message) IsAcknowledgment() bool {
	return m.Class == srmp.ClassReachedQueue || m.Class == srmp.ClassReceived || m.Class.Negative()
}
