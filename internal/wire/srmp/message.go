// Package srmp reads and writes the messages of MSMQ's HTTP transport, the
// SOAP Reliable Messaging Protocol of [MC-MQSRM]. It does no I/O.
//
// [Message.Marshal] writes the byte layout that Windows writes. [Parse] also
// accepts the variations that the specification allows or shows.
package srmp

import (
	"encoding/binary"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"
)

// Limits of MSMQ itself.
const (
	MaxSize     = 4 << 20 // bytes in a message, properties included
	MaxLabel    = 249     // UTF-16 code units
	MaxPriority = 7

	DefaultPriority = 3
)

// A Class says whether a message is an application's own or an acknowledgment, and of what.
type Class uint16

// The classes that SRMP and the bridge give a meaning to.
const (
	ClassNormal            Class = 0x0000
	ClassReachedQueue      Class = 0x0002
	ClassOrderAck          Class = 0x00FF
	ClassReceived          Class = 0x4000
	ClassBadDestination    Class = 0x8000
	ClassDeleted           Class = 0x8001
	ClassReachQueueTimeout Class = 0x8002
	ClassQueueDeleted      Class = 0xC000
	ClassQueuePurged       Class = 0xC001
	ClassReceiveTimeout    Class = 0xC002
	ClassTimeoutAtSender   Class = 0xC003
)

// Negative reports whether the class tells of a failure.
func (c Class) Negative() bool { return c&0x8000 != 0 }

// A Message is one SRMP request: an application's message or a receipt.
// A zero deadline means never.
type Message struct {
	To            string // URL of the destination queue
	ID            ID
	Label         string
	ResponseQueue string // a URL, or "MSMQ:" and a format name

	SentAt    time.Time
	ExpiresAt time.Time // time to be received
	ReachBy   time.Time // time to reach the queue

	Durable  bool
	Requests ReceiptRequests
	Stream   *Stream // set on transactional messages

	StreamReceipt     *StreamReceipt
	DeliveryReceipt   *Receipt
	CommitmentReceipt *Receipt

	Class         Class
	Priority      uint8
	Journal       bool
	DeadLetter    bool
	Trace         bool
	Correlation   [20]byte
	ConnectorType uuid.UUID
	AppSpecific   uint32
	BodyType      uint32
	HashAlgorithm uint32

	Body      []byte
	Extension []byte

	// Note is the text of the bridge's own entry in the SOAP header, which MSMQ ignores.
	Note string

	// UnknownPart names an attachment that has no field here. It is never written.
	UnknownPart string

	// Unreadable describes the first optional property that could not be read. Parse does not
	// fail for one, since the sender would then delete the message. It is never written.
	Unreadable string
}

// IsReceipt reports whether m tells of another message.
func (m *Message) IsReceipt() bool {
	return m.StreamReceipt != nil || m.DeliveryReceipt != nil || m.CommitmentReceipt != nil
}

// ReceiptRequests are the acknowledgments that a sender asks for, and the
// administration queues that they go to.
type ReceiptRequests struct {
	DeliveryTo   string
	CommitmentTo string
	Positive     bool // a commitment receipt when the message is read
	Negative     bool // a commitment receipt when it never will be
}

// Stream places a transactional message in its sender's sequence.
type Stream struct {
	ID       StreamID
	Current  uint32
	Previous uint32 // the last number really sent before Current
	// ReceiptsTo is set on the message that starts the stream.
	ReceiptsTo string
}

// A StreamReceipt confirms that a stream is stored up to and including Last.
type StreamReceipt struct {
	ID   StreamID
	Last uint32
}

// A Receipt tells what became of the message For.
type Receipt struct {
	For      ID
	At       time.Time
	Negative bool
}

// An ID names a message by its sender's queue manager and a counter.
type ID struct {
	Source uuid.UUID
	Number uint32
}

// Anonymous is the id of a message whose sender gave none. Such messages are never repeats of each other.
var Anonymous = ID{Number: 1}

// String gives the form that MSMQ's own programming interfaces show: guid\number.
func (id ID) String() string {
	return id.Source.String() + `\` + strconv.FormatUint(uint64(id.Number), 10)
}

// ParseID reads what [ID.String] writes.
func ParseID(s string) (ID, error) {
	source, number, _ := strings.Cut(s, `\`)
	return newID(source, number)
}

func newID(source, number string) (ID, error) {
	guid, err := uuid.Parse(source)
	if err != nil {
		return ID{}, err
	}
	n, err := strconv.ParseUint(number, 10, 32)
	return ID{guid, uint32(n)}, err
}

// Bytes gives the id as it appears in another message's correlation id.
func (id ID) Bytes() (b [20]byte) {
	guid := WindowsOrder(id.Source)
	copy(b[:], guid[:])
	binary.LittleEndian.PutUint32(b[16:], id.Number)
	return b
}

// IDFromBytes reverses [ID.Bytes].
func IDFromBytes(b [20]byte) ID {
	return ID{WindowsOrder([16]byte(b[:16])), binary.LittleEndian.Uint32(b[16:])}
}

// WindowsOrder swaps a GUID between its printed order and its order in Windows' memory.
func WindowsOrder(g [16]byte) [16]byte {
	g[0], g[1], g[2], g[3] = g[3], g[2], g[1], g[0]
	g[4], g[5] = g[5], g[4]
	g[6], g[7] = g[7], g[6]
	return g
}

// A StreamID names one sequence of a sender. Later sequences have higher numbers.
type StreamID struct {
	Source uuid.UUID
	Number uint64
}

func (id StreamID) String() string {
	return "uid:" + id.Source.String() + `\` + strconv.FormatUint(id.Number, 10)
}

// ParseStreamID reads what [StreamID.String] writes.
func ParseStreamID(s string) (StreamID, error) {
	source, number, _ := strings.Cut(strings.TrimPrefix(s, "uid:"), `\`)
	guid, err := uuid.Parse(source)
	if err != nil {
		return StreamID{}, fmt.Errorf(`want uid:GUID\number: %w`, err)
	}
	n, err := strconv.ParseUint(number, 10, 64)
	return StreamID{guid, n}, err
}

const (
	dateLayout  = "20060102T150405"
	labelPrefix = "MSMQ:"

	// OrderAckLabel is the label of every stream receipt.
	OrderAckLabel = "QM Ordering Ack"
)

// Never is the last second that MSMQ can count, and stands for no deadline.
var Never = time.Unix(1<<31-1, 0).UTC()
