package amqp1

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/qbridge/qbridge/connectors"
)

// go-amqp has no way to send or receive a message as bytes, and its own codec will
// not do for a bridge. It reads symbols as strings and reorders maps. On a decimal or
// a char it closes the link, so that the message blocks its queue and those ahead of
// it cannot be settled. This file gets the bytes past that codec, in both directions.

const (
	frameHeaderSize = 8
	maxFrameSize    = 64 << 10
)

// sealingConn puts the payload of each transfer frame that it reads into a data
// section. The library then gives a message's bytes as its Data, whatever they are.
type sealingConn struct {
	net.Conn
	in     *bufio.Reader
	frame  []byte
	unread []byte

	sessions map[uint16]*sealedSession     // by the broker's channel
	begun    atomic.Pointer[sealedSession] // the latest
}

// sealedSession says where a session's payloads go, if not to the library.
type sealedSession struct{ inflow atomic.Pointer[inflow] }

func newSealingConn(conn net.Conn) *sealingConn {
	return &sealingConn{Conn: conn, in: bufio.NewReaderSize(conn, 32<<10)}
}

func (c *sealingConn) Read(p []byte) (int, error) {
	if len(c.unread) == 0 {
		if err := c.readFrame(); err != nil {
			return 0, err
		}
		c.frame = c.seal(c.frame)
		c.unread = c.frame
	}
	n := copy(p, c.unread)
	c.unread = c.unread[n:]
	return n, nil
}

func (c *sealingConn) readFrame() error {
	header, err := c.in.Peek(frameHeaderSize)
	if err != nil {
		return err
	}
	size := binary.BigEndian.Uint32(header)
	if bytes.HasPrefix(header, []byte("AMQP")) {
		size = frameHeaderSize // the protocol's header
	}
	if size < frameHeaderSize || size > maxFrameSize {
		return fmt.Errorf("the server sent %q, which is not AMQP 1.0: check the port, and amqp:// against amqps://", header)
	}
	c.frame = slices.Grow(c.frame[:0], int(size))[:size]
	_, err = io.ReadFull(c.in, c.frame)
	return err
}

// seal leaves alone whatever is not a transfer with a payload.
func (c *sealingConn) seal(frame []byte) []byte {
	offset, isAMQP := 4*int(frame[4]), frame[5] == 0
	if !isAMQP || offset < frameHeaderSize || offset >= len(frame) {
		return frame
	}
	performative, _, payload, err := cutDescribed(frame[offset:])
	if err != nil {
		return frame
	}
	session := c.follow(performative, binary.BigEndian.Uint16(frame[6:]))
	if performative != frameTransfer || len(payload) == 0 {
		return frame
	}
	start := len(frame) - len(payload)
	if session != nil {
		if to := session.inflow.Load(); to != nil {
			frame = append(frame[:start], to.add(payload)...)
		}
	}
	section := appendSize(appendDescriptor(make([]byte, 0, 8), sectionData), codeBinary8, len(frame)-start)
	frame = slices.Insert(frame, start, section...)
	binary.BigEndian.PutUint32(frame, uint32(len(frame)))
	return frame
}

// follow returns the session that a frame belongs to, or nil.
func (c *sealingConn) follow(performative uint64, channel uint16) *sealedSession {
	switch performative {
	case frameBegin:
		if c.sessions == nil {
			c.sessions = map[uint16]*sealedSession{}
		}
		c.sessions[channel] = &sealedSession{}
		c.begun.Store(c.sessions[channel])
	case frameEnd:
		delete(c.sessions, channel)
	}
	return c.sessions[channel]
}

// unseal decodes a message that came through a sealingConn, and takes its bytes from it.
func (p product) unseal(m *amqp.Message, bridge string) connectors.Delivery {
	raw := m.GetData()
	if len(m.Data) > 1 {
		raw = bytes.Join(m.Data, nil)
	}
	m.Data = nil
	if m.Format != 0 {
		return undecodable(raw, fmt.Errorf("it has the vendor's format 0x%x", m.Format))
	}
	return p.decode(bridge, raw, time.Now())
}

// verbatim returns a message that the library writes as exactly these bytes.
func verbatim(pieces encoded) *amqp.Message {
	return &amqp.Message{Value: overwriteLike(amqp.Null{}.Marshal, pieces)}
}

// detached reports whether a sender's link has ended, which the library tells only to a
// send. It refuses this one for its long tag, but looks at the link first.
func detached(sender *amqp.Sender) bool {
	_, err := sender.SendWithReceipt(context.Background(), probeMessage, nil)
	_, ended := errors.AsType[*amqp.LinkError](err)
	return ended || endsSession(err)
}

var probeMessage = &amqp.Message{DeliveryTag: make([]byte, 33)}

// libraryBuffer is what the library hands to a value that writes itself. Its type is
// internal, so overwriteLike infers it from one of the library's own methods.
type libraryBuffer interface {
	Reset()
	Append([]byte)
	Detach() []byte
}

type overwrite[B libraryBuffer] struct {
	pieces encoded
	buffer B
	used   bool
}

func overwriteLike[B libraryBuffer](_ func(B) error, pieces encoded) *overwrite[B] {
	return &overwrite[B]{pieces: pieces}
}

// Marshal replaces the descriptor that the library has written so far.
func (o *overwrite[B]) Marshal(buffer B) error {
	buffer.Reset()
	for _, piece := range o.pieces {
		buffer.Append(piece)
	}
	o.buffer, o.used = buffer, true
	return nil
}

func (o *overwrite[B]) freeBuffer() {
	if o.used && o.pieces.size() > maxFrameSize {
		o.buffer.Detach()
	}
}

// sendVerbatim is for a sender that no other goroutine uses. Each sender would
// otherwise keep a buffer as large as its largest message.
func sendVerbatim(ctx context.Context, sender *amqp.Sender, pieces encoded) (amqp.SendReceipt, error) {
	m := verbatim(pieces)
	receipt, err := sender.SendWithReceipt(ctx, m, nil)
	if o, ok := m.Value.(interface{ freeBuffer() }); ok {
		o.freeBuffer()
	}
	return receipt, err
}
