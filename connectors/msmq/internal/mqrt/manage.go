package mqrt

import (
	"cmp"
	"math"
	"unsafe"

	"github.com/google/uuid"

	"github.com/qbridge/qbridge/internal/wire/srmp"
)

// PROPID_Q_*.
const (
	propQueueType         = 102
	propQueuePath         = 103
	propQueueJournal      = 104
	propQueueQuota        = 105
	propQueueLabel        = 108
	propQueueAuthenticate = 111
	propQueuePrivacy      = 112
	propQueueTransaction  = 113
)

// PROPID_MGMT_* and PROPID_PC_DS_ENABLED.
const (
	propActiveQueues  = 1
	propPrivateQueues = 2
	propKind          = 3
	propLocation      = 4
	propMessageCount  = 7
	propBytesInQueue  = 8
	propHasDirectory  = 5802
)

const (
	// MaxQueueLabel is in UTF-16 code units.
	MaxQueueLabel = 124

	kilobyte       = 1024
	noQuota        = math.MaxUint32
	privacyOfBody  = 2
	formatNameRoom = 512
)

// QueueProperties describe a queue.
type QueueProperties struct {
	PathName      string
	Type          uuid.UUID
	Label         string
	Transactional bool
	Quota         int64 // bytes; 0 for none

	// Create sets none of these.
	Journal, NeedsSignature, NeedsEncryption bool
}

// Create makes a queue. With anyoneSends, every account may send to it, as may computers outside the domain.
func Create(q QueueProperties, anyoneSends bool) error {
	descriptor, err := newSecurityDescriptor(anyoneSends)
	if err != nil {
		return err
	}
	var p properties
	defer p.release()
	p.addText(propQueuePath, q.PathName)
	p.addText(propQueueLabel, q.Label)
	p.addGUID(propQueueType, srmp.WindowsOrder(q.Type))
	p.addNumber(propQueueTransaction, typeUint8, bitIf(q.Transactional, 1))
	p.addNumber(propQueueQuota, typeUint32, cmp.Or(uint32(q.Quota/kilobyte), noQuota))
	formatName, length := new([formatNameRoom]uint16), uint32(formatNameRoom)
	return mqCreateQueue.call(uintptr(descriptor), uintptr(unsafe.Pointer(p.header())), uintptr(unsafe.Pointer(formatName)), uintptr(unsafe.Pointer(&length)))
}

// Delete removes a queue with its messages. Like Describe, it takes a direct format name only for a local private queue.
func Delete(formatName string) error {
	return mqDeleteQueue.call(uintptr(unsafe.Pointer(wide(formatName))))
}

// Describe asks the directory about a public queue. It cannot describe a private queue on another computer.
func Describe(formatName string) (QueueProperties, error) {
	var p properties
	p.ask(propQueuePath, propQueueLabel, propQueueType)
	for _, id := range [...]uint32{propQueueTransaction, propQueueJournal, propQueueAuthenticate} {
		p.addNumber(id, typeUint8, 0)
	}
	p.addNumber(propQueueQuota, typeUint32, 0)
	p.addNumber(propQueuePrivacy, typeUint32, 0)
	if err := mqGetQueueProperties.call(uintptr(unsafe.Pointer(wide(formatName))), uintptr(unsafe.Pointer(p.header()))); err != nil {
		return QueueProperties{}, err
	}
	q := QueueProperties{
		PathName: p.get(propQueuePath).takeText(), Label: p.get(propQueueLabel).takeText(), Type: srmp.WindowsOrder(p.get(propQueueType).takeGUID()),
		Transactional: p.number(propQueueTransaction) != 0, Journal: p.number(propQueueJournal) != 0,
		NeedsSignature: p.number(propQueueAuthenticate) != 0, NeedsEncryption: p.number(propQueuePrivacy) == privacyOfBody,
	}
	if quota := p.number(propQueueQuota); quota != noQuota {
		q.Quota = max(int64(quota)*kilobyte, 1)
	}
	return q, nil
}

// FormatNameOf returns the PUBLIC= or PRIVATE= name for a path name.
func FormatNameOf(pathName string) (string, error) {
	formatName, length := new([formatNameRoom]uint16), uint32(formatNameRoom)
	err := mqPathNameToFormatName.call(uintptr(unsafe.Pointer(wide(pathName))), uintptr(unsafe.Pointer(formatName)), uintptr(unsafe.Pointer(&length)))
	return narrow(formatName[:]), err
}

func manage(object string, ids ...uint32) (*properties, error) {
	p := new(properties)
	p.ask(ids...)
	return p, mqMgmtGetInfo.call(0, uintptr(unsafe.Pointer(wide(object))), uintptr(unsafe.Pointer(p.header())))
}

// Usage is what a queue holds on this computer, what open transactions have received included.
type Usage struct {
	Messages, Bytes int64
	Outgoing        bool // the messages are on their way to another computer
	System          bool // it is a dead-letter queue or the journal of this computer
}

// UsageOf fails, with QueueNotActive or Unspecified, for a queue that is empty and that nobody has open.
func UsageOf(formatName string) (Usage, error) {
	p, err := manage("QUEUE="+formatName, propMessageCount, propBytesInQueue, propLocation, propKind)
	if err != nil {
		return Usage{}, err
	}
	return Usage{
		Messages: int64(p.number(propMessageCount)), Bytes: int64(p.number(propBytesInQueue)),
		Outgoing: p.get(propLocation).takeText() == "REMOTE", System: p.get(propKind).takeText() == "MACHINE",
	}, nil
}

// ActiveQueues returns the format names of the queues that hold a message or are open, outgoing ones included.
func ActiveQueues() ([]string, error) { return listOfMachine(propActiveQueues) }

// PrivateQueues returns the path names of this computer's private queues.
func PrivateQueues() ([]string, error) { return listOfMachine(propPrivateQueues) }

func listOfMachine(id uint32) ([]string, error) {
	p, err := manage("MACHINE", id)
	if err != nil {
		return nil, err
	}
	return p.get(id).takeTexts(), nil
}

// PublicQueues returns the path names of all the public queues in the directory. A workgroup has none.
func PublicQueues() (pathNames []string, err error) {
	var p properties
	p.ask(propHasDirectory)
	if err := mqGetPrivateComputerInformation.call(0, uintptr(unsafe.Pointer(p.header()))); err != nil || uint16(p.number(propHasDirectory)) == 0 {
		return nil, err
	}
	columns := struct {
		count uint32
		ids   *uint32
	}{1, new(uint32(propQueuePath))}
	var query uintptr
	if err := mqLocateBegin.call(0, 0, uintptr(unsafe.Pointer(&columns)), 0, uintptr(unsafe.Pointer(&query))); err != nil {
		return nil, err
	}
	defer func() { _ = mqLocateEnd.call(query) }() // the answer is complete
	for page := new([64]variant); ; {
		count := uint32(len(page))
		if err := mqLocateNext.call(query, uintptr(unsafe.Pointer(&count)), uintptr(unsafe.Pointer(page))); err != nil || count == 0 {
			return pathNames, err
		}
		for i := range count {
			pathNames = append(pathNames, page[i].takeText())
		}
	}
}
