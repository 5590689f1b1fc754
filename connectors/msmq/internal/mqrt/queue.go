package mqrt

import "unsafe"

// Access is what a queue is opened for.
type Access struct{ mode, share uintptr }

// The ways to open a queue. An exclusive one fails with SharingViolation while anyone has
// the queue open for receiving, and keeps others from opening it so.
var (
	ForSend             = Access{0x02, 0}
	ForPeek             = Access{0x20, 0}
	ForReceive          = Access{0x01, 0}
	ForExclusivePeek    = Access{0x20, 1}
	ForExclusiveReceive = Access{0x01, 1}
)

// A Queue is an open queue. Its methods are safe for concurrent use, except Close and those that read a whole message.
type Queue struct {
	handle uintptr
	buffer readBuffer
}

// Open takes a format name. It succeeds for a queue on another computer, whether or not that exists.
func Open(formatName string, access Access) (*Queue, error) {
	q := new(Queue)
	if err := mqOpenQueue.call(uintptr(unsafe.Pointer(wide(formatName))), access.mode, access.share, uintptr(unsafe.Pointer(&q.handle))); err != nil {
		return nil, err
	}
	return q, nil
}

// Close accepts a Queue that is nil or closed.
func (q *Queue) Close() {
	if q != nil && q.handle != 0 {
		_ = mqCloseQueue.call(q.handle) // it fails only for a handle that is gone already
		q.handle = 0
	}
}

// Places in ITransaction's table of methods.
const (
	methodRelease = 2
	methodCommit  = 3
	methodAbort   = 4
)

// A Transaction is one of MSMQ's internal ones, which Windows aborts if the process ends. Nil stands for none.
type Transaction struct{ object unsafe.Pointer }

// Begin starts a transaction, which must be ended with Commit or Abort.
func Begin() (*Transaction, error) {
	t := new(Transaction)
	if err := mqBeginTransaction.call(uintptr(unsafe.Pointer(&t.object))); err != nil {
		return nil, err
	}
	return t, nil
}

// Commit returns once the work is on disk. After an error, it may have been done or not.
func (t *Transaction) Commit() error { return t.end(methodCommit) }

// Abort does nothing after Commit.
func (t *Transaction) Abort() { _ = t.end(methodAbort) } // the release aborts it too

func (t *Transaction) end(method int) error {
	if t == nil || t.object == nil {
		return nil
	}
	err := callMethod(t.object, method)
	_ = callMethod(t.object, methodRelease) // it returns a count
	t.object = nil
	return err
}

func (t *Transaction) argument() uintptr {
	if t == nil {
		return 0
	}
	return uintptr(t.object)
}
