package mqrt

import (
	"time"
	"unsafe"

	"github.com/qbridge/qbridge/connectors/msmq/internal/mqmsg"
	"github.com/qbridge/qbridge/internal/wire/srmp"
)

// A LookupID names a message within its queue. None is zero.
type LookupID uint64

// A Position says which message to look at. There is none beside a message that has left the queue.
type Position struct {
	action uintptr
	id     LookupID
}

// The ends of a queue.
var (
	First = Position{action: 0x40000014}
	Last  = Position{action: 0x40000018}
)

// At is the message with the id.
func At(id LookupID) Position { return Position{0x40000010, id} }

// After is the message behind it.
func After(id LookupID) Position { return Position{0x40000011, id} }

// Before is the message ahead of it.
func Before(id LookupID) Position { return Position{0x40000012, id} }

// The other actions.
const (
	receiveByID = 0x40000020
	peekCurrent = 0x80000000
	peekNext    = 0x80000001
)

// A Summary is what can be learnt of a message at little cost. Its LookupID is zero if there was no message.
type Summary struct {
	LookupID    LookupID
	Class       srmp.Class
	Correlation [20]byte
	Arrived     time.Time
}

func (s *Summary) ask(p *properties) {
	p.addNumber(propLookupID, typeUint64, 0)
	p.addNumber(propClass, typeUint16, 0)
	p.addNumber(propArrivedTime, typeUint32, 0)
	p.addBytes(propCorrelation, s.Correlation[:])
}

func (s *Summary) fill(p *properties) {
	s.LookupID, s.Class = LookupID(p.get(propLookupID).value), srmp.Class(p.number(propClass))
	s.Arrived = time.Unix(int64(p.number(propArrivedTime)), 0).UTC()
}

// summarise makes a call that reads a message's summary.
func summarise(call func(*properties) error) (Summary, error) {
	var p properties
	defer p.release()
	var s Summary
	s.ask(&p)
	if err := call(&p); err != nil {
		return Summary{}, unlessAbsent(err)
	}
	s.fill(&p)
	return s, nil
}

func unlessAbsent(err error) error {
	if code := CodeOf(err); code == messageNotFound || code == alreadyReceived || code == timedOut {
		return nil
	}
	return err
}

func (q *Queue) lookUp(at Position, p *properties, t *Transaction) error {
	return mqReceiveMessageByLookupID.call(q.handle, uintptr(at.id), at.action, uintptr(unsafe.Pointer(p.header())), 0, 0, t.argument())
}

func (q *Queue) peek(action, cursor uintptr, wait time.Duration) (Summary, error) {
	return summarise(func(p *properties) error {
		return mqReceiveMessage.call(q.handle, uintptr(wait.Milliseconds()), action, uintptr(unsafe.Pointer(p.header())), 0, 0, cursor, 0)
	})
}

// Peek describes a message, and leaves it in the queue.
func (q *Queue) Peek(at Position) (Summary, error) {
	return summarise(func(p *properties) error { return q.lookUp(at, p, nil) })
}

// Await returns when the queue has a message, or after the limit.
func (q *Queue) Await(limit time.Duration) error {
	_, err := q.peek(peekCurrent, 0, limit)
	return err
}

// Remove receives a message and discards it. It reports false if the message had left already.
func (q *Queue) Remove(id LookupID, t *Transaction) (bool, error) {
	s, err := summarise(func(p *properties) error { return q.lookUp(Position{receiveByID, id}, p, t) })
	return s.LookupID != 0, err
}

// Walk visits the messages up to the one that is last now, until visit reports false. Anyone may remove messages meanwhile.
func (q *Queue) Walk(visit func(Summary) (goOn bool, err error)) error {
	last, err := q.Peek(Last)
	if last.LookupID == 0 {
		return err
	}
	var cursor uintptr
	if err := mqCreateCursor.call(q.handle, uintptr(unsafe.Pointer(&cursor))); err != nil {
		return err
	}
	defer func() { _ = mqCloseCursor.call(cursor) }() // it goes with its queue in any case
	for action := uintptr(peekCurrent); ; action = peekNext {
		s, err := q.peek(action, cursor, 0)
		if s.LookupID == 0 {
			return err
		}
		if goOn, err := visit(s); err != nil || !goOn || s.LookupID == last.LookupID {
			return err
		}
	}
}

// Stored is a message in a queue. Its Transactional and ReachBy are not set.
type Stored struct {
	mqmsg.Message
	LookupID LookupID
	Arrived  time.Time
}

// A readBuffer has room for the parts of a message whose size varies.
type readBuffer struct {
	properties
	body, extension              []byte
	bodySize, extensionSize      uint32
	label                        [srmp.MaxLabel + 1]uint16
	response, admin, destination []uint16
}

// keptSize is the room for a body, and for an extension, that a Queue keeps between reads.
const keptSize = 16 << 10

// Read returns a whole message, and leaves it in the queue. It returns nil if there is none.
func (q *Queue) Read(at Position) (*Stored, error) {
	return q.ReadIf(at, func(int64) bool { return true })
}

// ReadIf asks mayAllocate before it takes memory for a large message, and returns nil on a no.
func (q *Queue) ReadIf(at Position, mayAllocate func(bytes int64) bool) (*Stored, error) {
	const firstLength, attempts = 128, 100
	b := &q.buffer
	if b.body == nil {
		b.body, b.extension = make([]byte, keptSize), make([]byte, keptSize)
		b.response, b.admin, b.destination = make([]uint16, firstLength), make([]uint16, firstLength), make([]uint16, firstLength)
	}
	body, extension := b.body, b.extension
	defer func() { b.body, b.extension = body, extension }()
	for attempt := 1; ; attempt++ { // another message may have taken the position since the last
		m, err := q.readOnce(at)
		if code := CodeOf(err); code != bufferOverflow && code != nameOverflow || attempt == attempts {
			return m, unlessAbsent(err)
		}
		if size := int64(b.bodySize) + int64(b.extensionSize); size > keptSize && !mayAllocate(size) {
			return nil, nil
		}
		b.body, b.extension = withRoom(b.body, b.bodySize), withRoom(b.extension, b.extensionSize)
	}
}

// readOnce makes room for the format names, if it had too little.
func (q *Queue) readOnce(at Position) (*Stored, error) {
	b := &q.buffer
	defer b.release()
	var summary Summary
	var id [20]byte
	summary.ask(&b.properties)
	b.addBytes(propID, id[:])
	b.addBytes(propBody, b.body)
	b.addBytes(propExtension, b.extension)
	b.addTextBuffer(propLabel, propLabelLength, b.label[:])
	b.addTextBuffer(propResponse, propResponseLength, b.response)
	b.addTextBuffer(propAdmin, propAdminLength, b.admin)
	b.addTextBuffer(propDestination, propDestinationLength, b.destination)
	for _, id := range [...]uint32{propPriority, propDelivery, propAcknowledge, propJournal, propTrace} {
		b.addNumber(id, typeUint8, 0)
	}
	for _, id := range [...]uint32{propBodySize, propExtensionSize, propBodyType, propAppSpecific, propSentTime, propTimeToReceive} {
		b.addNumber(id, typeUint32, 0)
	}
	err := q.lookUp(at, &b.properties, nil)
	b.bodySize, b.extensionSize = b.number(propBodySize), b.number(propExtensionSize)
	if err != nil {
		b.response, b.admin = withRoom(b.response, b.number(propResponseLength)), withRoom(b.admin, b.number(propAdminLength))
		b.destination = withRoom(b.destination, b.number(propDestinationLength))
		return nil, err
	}
	summary.fill(&b.properties)
	m := &Stored{LookupID: summary.LookupID, Arrived: summary.Arrived, Message: mqmsg.Message{
		ID: srmp.IDFromBytes(id), Class: summary.Class, Correlation: summary.Correlation, Label: narrow(b.label[:]),
		Destination: narrow(b.destination), ResponseQueue: narrow(b.response), AdminQueue: narrow(b.admin),
		Acknowledge: mqmsg.Acknowledge(b.number(propAcknowledge)), Priority: uint8(b.number(propPriority)),
		Recoverable: b.number(propDelivery) != 0, Trace: b.number(propTrace) != 0,
		Journal: b.number(propJournal)&journalSuccess != 0, DeadLetter: b.number(propJournal)&journalFailure != 0,
		AppSpecific: b.number(propAppSpecific), BodyType: b.number(propBodyType), SentAt: time.Unix(int64(b.number(propSentTime)), 0).UTC(),
		Body: detach(b.body, b.bodySize), Extension: detach(b.extension, b.extensionSize),
	}}
	// A reader is told the time that remains.
	if expiry := time.Now().Add(time.Duration(b.number(propTimeToReceive)) * time.Second); expiry.Before(srmp.Never.Add(-time.Minute)) {
		m.ExpiresAt = expiry.UTC()
	}
	return m, nil
}

// detach copies out of a buffer that is kept.
func detach(buffer []byte, size uint32) []byte {
	if len(buffer) > keptSize {
		return buffer[:size]
	}
	return append([]byte(nil), buffer[:size]...)
}

// withRoom believes no size that MSMQ could not hold.
func withRoom[T byte | uint16](buffer []T, size uint32) []T {
	if size > uint32(len(buffer)) && size <= 2*srmp.MaxSize {
		return make([]T, size)
	}
	return buffer
}
