package mqi

import (
	"encoding/binary"
	"errors"
	"unsafe"

	"github.com/ebitengine/purego"

	"github.com/qbridge/qbridge/internal/wire/mqmd"
)

// Completion codes.
const (
	completed            = 0
	completedWithWarning = 1
)

// Conn is a connection, and so one unit of work. Any goroutine may use it, but
// only one at a time. No call can be interrupted.
type Conn struct {
	library *Library
	handle  int32
	leave   func() // stops counting it among the users of its key store

	// The arguments of the current call live here so that calls allocate little.
	completion, reason, length int32
	descriptor                 [mqmd.Size2]byte
	get                        getOptions
	put                        putOptions
}

var hostLayout = mqmd.Layout{BigEndian: binary.NativeEndian.Uint16([]byte{0, 1}) == 1}

func (c *Conn) failure(call string) error { return &Error{Call: call, Reason: Reason(c.reason)} }

// result takes a warning for a failure: MQCMIT reports a rollback as one.
func (c *Conn) result(call string) error {
	if c.completion == completed {
		return nil
	}
	return c.failure(call)
}

// resultOrWarning is for calls that have done their work if they only warn.
func (c *Conn) resultOrWarning(call string) error {
	if c.completion == completedWithWarning {
		return nil
	}
	return c.result(call)
}

// Commit calls MQCMIT. After an error, the work may or may not be committed.
func (c *Conn) Commit() error {
	purego.SyscallN(c.library.cmit, uintptr(c.handle), uintptr(unsafe.Pointer(&c.completion)), uintptr(unsafe.Pointer(&c.reason)))
	return c.result("MQCMIT")
}

// Backout calls MQBACK.
func (c *Conn) Backout() error {
	purego.SyscallN(c.library.back, uintptr(c.handle), uintptr(unsafe.Pointer(&c.completion)), uintptr(unsafe.Pointer(&c.reason)))
	return c.result("MQBACK")
}

// Disconnect backs out and ends the connection. MQDISC commits, so a connection
// that lives and will not back out is left open: its messages stay held until the
// process ends, but none is lost.
func (c *Conn) Disconnect() {
	const attempts = 3
	for range attempts {
		if c.Backout() == nil {
			break
		}
	}
	if c.completion != completed && !Reason(c.reason).connectionGone() {
		return
	}
	defer c.leave()
	for range attempts {
		purego.SyscallN(c.library.disc, uintptr(unsafe.Pointer(&c.handle)), uintptr(unsafe.Pointer(&c.completion)), uintptr(unsafe.Pointer(&c.reason)))
		if c.resultOrWarning("MQDISC") == nil || Reason(c.reason).connectionGone() {
			return
		}
	}
}

// OpenOptions are the MQOO values.
type OpenOptions int32

// The options of Open, which always adds MQOO_FAIL_IF_QUIESCING.
const (
	InputShared    OpenOptions = 2 | noReadAhead
	InputExclusive OpenOptions = 4 | noReadAhead
	Browse         OpenOptions = 8 | noReadAhead
	Output         OpenOptions = 16
	Inquire        OpenOptions = 32

	noReadAhead = 524288
)

// Context says which context fields a put sets. Its values are the same among the
// options of MQOPEN and of MQPUT.
type Context int32

// The contexts.
const (
	DefaultContext  Context = 0
	IdentityContext Context = 1024
	AllContext      Context = 2048
)

// Options that MQOPEN, MQGET and MQPUT share.
const (
	syncpoint       = 2
	failIfQuiescing = 8192
)

// Name names a queue.
type Name struct {
	Queue        string
	QueueManager string // "" for the one that is connected
	Dynamic      string // the pattern of the new queue's name, if Queue is a model
}

func (n Name) descriptor() *objectDescriptor {
	const queue = 1
	od := &objectDescriptor{StrucID: id("OD  "), Version: 1, ObjectType: queue}
	setText(od.ObjectName[:], n.Queue)
	setText(od.ObjectQMgrName[:], n.QueueManager)
	setText(od.DynamicQName[:], n.Dynamic)
	return od
}

// Queue is an open queue.
type Queue struct {
	Name   string // as asked for, or that of the dynamic queue which Open made
	conn   *Conn
	handle int32
}

// Open calls MQOPEN.
func (c *Conn) Open(name Name, options OpenOptions) (*Queue, error) {
	q, od := &Queue{conn: c}, name.descriptor()
	purego.SyscallN(c.library.open, uintptr(c.handle), uintptr(unsafe.Pointer(od)), uintptr(options|failIfQuiescing),
		uintptr(unsafe.Pointer(&q.handle)), uintptr(unsafe.Pointer(&c.completion)), uintptr(unsafe.Pointer(&c.reason)))
	if err := c.resultOrWarning("MQOPEN"); err != nil {
		return nil, err
	}
	q.Name = getText(od.ObjectName[:])
	return q, nil
}

// Close calls MQCLOSE, which neither commits nor backs out.
func (q *Queue) Close() error {
	c := q.conn
	purego.SyscallN(c.library.close, uintptr(c.handle), uintptr(unsafe.Pointer(&q.handle)), 0,
		uintptr(unsafe.Pointer(&c.completion)), uintptr(unsafe.Pointer(&c.reason)))
	return c.resultOrWarning("MQCLOSE")
}

// Attribute selects an integer attribute of a queue.
type Attribute int32

// The attributes.
const (
	Depth              Attribute = 3
	DefaultPersistence Attribute = 5
	MaxLength          Attribute = 13
	MaxDepth           Attribute = 15
	DeliverySequence   Attribute = 16 // 0 is by priority
	OpenInputCount     Attribute = 17
	BackoutThreshold   Attribute = 22
)

// Inquire opens a queue, calls MQINQ, and closes it. An attribute that this type of queue lacks is -1.
func (c *Conn) Inquire(name Name, attributes ...Attribute) ([]int32, error) {
	q, err := c.Open(name, Inquire)
	if err != nil {
		return nil, err
	}
	values := make([]int32, len(attributes))
	purego.SyscallN(c.library.inq, uintptr(c.handle), uintptr(q.handle), uintptr(len(attributes)), uintptr(unsafe.Pointer(&attributes[0])),
		uintptr(len(values)), uintptr(unsafe.Pointer(&values[0])), 0, 0, uintptr(unsafe.Pointer(&c.completion)), uintptr(unsafe.Pointer(&c.reason)))
	return values, errors.Join(c.resultOrWarning("MQINQ"), q.Close())
}

func (c *Conn) preparePut(d *mqmd.Descriptor, context Context) {
	// Without this, a queue's settings can make the put asynchronous and hide its failure.
	const syncResponse = 131072
	d.Append(c.descriptor[:0], hostLayout, 2)
	c.put = putOptions{StrucID: id("PMO "), Version: 1, Options: syncpoint | failIfQuiescing | syncResponse | int32(context), Timeout: -1}
}

// Put calls MQPUT under syncpoint. The queue must be open for that context.
func (q *Queue) Put(d *mqmd.Descriptor, data []byte, context Context) error {
	c := q.conn
	c.preparePut(d, context)
	purego.SyscallN(c.library.put, uintptr(c.handle), uintptr(q.handle), uintptr(unsafe.Pointer(&c.descriptor)), uintptr(unsafe.Pointer(&c.put)),
		uintptr(len(data)), uintptr(unsafe.Pointer(unsafe.SliceData(data))), uintptr(unsafe.Pointer(&c.completion)), uintptr(unsafe.Pointer(&c.reason)))
	return c.resultOrWarning("MQPUT")
}

// Put1 calls MQPUT1 under syncpoint: it opens, puts and closes.
func (c *Conn) Put1(name Name, d *mqmd.Descriptor, data []byte, context Context) error {
	c.preparePut(d, context)
	purego.SyscallN(c.library.put1, uintptr(c.handle), uintptr(unsafe.Pointer(name.descriptor())), uintptr(unsafe.Pointer(&c.descriptor)),
		uintptr(unsafe.Pointer(&c.put)), uintptr(len(data)), uintptr(unsafe.Pointer(unsafe.SliceData(data))),
		uintptr(unsafe.Pointer(&c.completion)), uintptr(unsafe.Pointer(&c.reason)))
	return c.resultOrWarning("MQPUT1")
}
