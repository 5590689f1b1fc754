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
}

func newSealingConn(conn net.Conn) *sealingConn {
	return &sealingConn{Conn: conn, in: bufio.NewReaderSize(conn, 32<<10)}
}

func (c *sealingConn) Read(p []byte) (int, error) {
	if len(c.unread) == 0 {
		if err := c.readFrame(); err != nil {
			return 0, err
		}
		c.frame = seal(c.frame)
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
func seal(frame []byte) []byte {
	offset, isAMQP := 4*int(frame[4]), frame[5] == 0
	if !isAMQP || offset < frameHeaderSize || offset >= len(frame) {
		return frame
	}
	performative, _, payload, err := cutDescribed(frame[offset:])
	if err != nil || performative != frameTransfer || len(payload) == 0 {
		return frame
	}
	section := appendSize(appendDescriptor(make([]byte, 0, 8), sectionData), codeBinary8, len(payload))
	frame = slices.Insert(frame, len(frame)-len(payload), section...)
	binary.BigEndian.PutUint32(frame, uint32(len(frame)))
	return frame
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
	return p.decodeFor(bridge, raw, time.Now())
}

// verbatim returns a message that the library writes as exactly these bytes.
func verbatim(pieces encoded) *amqp.Message {
	return &amqp.Message{Value: overwriteLike(amqp.Null{}.Marshal, pieces)}
}

// detached reports whether a sender's link has ended, which the library tells only to a
// send. It refuses this one for its long tag, but looks at the link first.
func detached(sender *amqp.Sender) bool {
	_, err := sender.SendWithReceipt(context.Background(), neverSent, nil)
	_, ended := errors.AsType[*amqp.LinkError](err)
	return ended || endsSession(err)
}

var neverSent = &amqp.Message{DeliveryTag: make([]byte, 33)}

// libraryBuffer is what the library hands to a value that writes itself. Its type is
// internal, so overwriteLike infers it from one of the library's own methods.
type libraryBuffer interface {
	Reset()
	Append([]byte)
}

type overwrite[B libraryBuffer] encoded

func overwriteLike[B libraryBuffer](_ func(B) error, pieces encoded) overwrite[B] {
	return overwrite[B](pieces)
}

// Marshal replaces the descriptor that the library has written so far.
func (o overwrite[B]) Marshal(buffer B) error {
	buffer.Reset()
	for _, piece := range o {
		buffer.Append(piece)
	}
	return nil
}
