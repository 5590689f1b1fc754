package mqi

import (
	"bytes"
	"errors"
	"time"
	"unsafe"

	"github.com/ebitengine/purego"

	"github.com/qbridge/qbridge/internal/wire/mqmd"
)

// Mode says what a get does with a message.
type Mode int32

// The modes. Take is always under syncpoint.
const (
	Take        Mode = syncpoint
	BrowseFirst Mode = 16 | noSyncpoint
	BrowseNext  Mode = 32 | noSyncpoint

	noSyncpoint = 4
)

// Selector picks messages. Its zero fields match any.
type Selector struct {
	MsgID, CorrelID mqmd.ID
	Token           [16]byte
}

// Exact reports whether s can match only one message. Ids need not be unique.
func (s Selector) Exact() bool { return s.Token != [16]byte{} }

// Message is a message that was got. Its data is the caller's.
type Message struct {
	mqmd.Descriptor
	Data  []byte
	Token [16]byte
}

// Selector returns the Selector that finds m again.
func (m *Message) Selector() Selector { return Selector{Token: m.Token} }

// Buffer is room for messages, which grows as they need. The zero Buffer is ready.
type Buffer struct {
	room []byte

	// MayGrow, if set, is asked first. On a no, Get fails with ErrNoRoom and leaves the message.
	MayGrow func(length int) bool
}

// ErrNoRoom says that a Buffer was not allowed to grow.
var ErrNoRoom = errors.New("there is no room for the next message")

const (
	firstRoom = 4 << 10
	largeRoom = 1 << 20 // handed over with its message, rather than copied and kept
)

// Shrink lets go of the memory that past messages needed.
func (b *Buffer) Shrink() {
	if len(b.room) > firstRoom {
		b.room = nil
	}
}

// Get calls MQGET, with no conversion and with any properties as an MQRFH2. It
// fails with NoMessage if none comes within wait, and never truncates.
func (q *Queue) Get(buffer *Buffer, mode Mode, selector Selector, wait time.Duration) (Message, error) {
	c := q.conn
	if buffer.room == nil {
		buffer.room = make([]byte, firstRoom)
	}
	for {
		c.prepareGet(mode, selector, wait)
		room := buffer.room
		purego.SyscallN(c.library.get, uintptr(c.handle), uintptr(q.handle), uintptr(unsafe.Pointer(&c.descriptor)), uintptr(unsafe.Pointer(&c.get)),
			uintptr(len(room)), uintptr(unsafe.Pointer(&room[0])), uintptr(unsafe.Pointer(&c.length)),
			uintptr(unsafe.Pointer(&c.completion)), uintptr(unsafe.Pointer(&c.reason)))
		length := int(c.length)
		if Reason(c.reason) == truncationRefused && length > len(room) && length <= 2*MaxMessageLength {
			if buffer.MayGrow != nil && !buffer.MayGrow(length) {
				return Message{}, ErrNoRoom
			}
			// No more than is needed: a buffer beyond the channel's limit is itself refused.
			buffer.room = make([]byte, length)
			continue
		}
		// After any other warning the message has been got, and would only come again with the same one.
		if c.resultOrWarning("MQGET") != nil || Reason(c.reason) == truncationRefused || length < 0 || length > len(room) {
			return Message{}, c.failure("MQGET")
		}
		d, err := mqmd.Parse(c.descriptor[:], 0)
		m := Message{Descriptor: d, Data: room[:length:length], Token: c.get.MsgToken}
		if len(room) >= largeRoom && length > len(room)/2 {
			buffer.room = nil
		} else {
			m.Data = bytes.Clone(m.Data)
		}
		return m, err
	}
}

// prepareGet starts afresh each time, because MQGET selects by what it last wrote.
func (c *Conn) prepareGet(mode Mode, selector Selector, wait time.Duration) {
	const (
		waits, forceRFH2                      = 1, 33554432
		matchMsgID, matchCorrelID, matchToken = 1, 2, 32
	)
	d := mqmd.New()
	d.MsgID, d.CorrelID = selector.MsgID, selector.CorrelID
	d.Append(c.descriptor[:0], hostLayout, 2)
	c.get = getOptions{
		StrucID: id("GMO "), Version: 3, Options: int32(mode) | failIfQuiescing | forceRFH2,
		Statuses: id("    "), MsgToken: selector.Token, ReturnedLength: -1,
	}
	if wait > 0 {
		c.get.Options, c.get.WaitInterval = c.get.Options|waits, int32(wait.Milliseconds())
	}
	if selector.MsgID != (mqmd.ID{}) {
		c.get.MatchOptions |= matchMsgID
	}
	if selector.CorrelID != (mqmd.ID{}) {
		c.get.MatchOptions |= matchCorrelID
	}
	if selector.Exact() {
		c.get.MatchOptions |= matchToken
	}
}
