package wire

import (
	"bytes"
	"net"
	"sync"

	"github.com/qbridge/qbridge/internal/wait"
)

const (
	blockSize = 64 << 10
	copyLimit = 8 << 10 // a longer piece of a body is written from where it lies
)

type block [blockSize]byte

var blocks = sync.Pool{New: func() any { return new(block) }}

// outbox holds whole frames that wait for the socket.
type outbox struct {
	sealed net.Buffers
	open   []byte // follows sealed
	blocks []*block
}

// tail returns open, with room for a small message.
func (o *outbox) tail() []byte {
	if cap(o.open)-len(o.open) < copyLimit+copyLimit/2 {
		o.seal()
		fresh, _ := blocks.Get().(*block)
		o.blocks, o.open = append(o.blocks, fresh), fresh[:0]
	}
	return o.open
}

func (o *outbox) seal() {
	if len(o.open) > 0 {
		o.sealed, o.open = append(o.sealed, o.open), o.open[len(o.open):]
	}
}

func (o *outbox) appendBody(piece []byte) {
	if len(piece) <= copyLimit {
		o.open = append(o.open, piece...)
		return
	}
	o.seal()
	o.sealed = append(o.sealed, piece)
}

func (o *outbox) reset() {
	for _, b := range o.blocks {
		blocks.Put(b)
	}
	clear(o.sealed)
	clear(o.blocks)
	*o = outbox{sealed: o.sealed[:0], blocks: o.blocks[:0]}
}

func (c *Conn) flush() { wait.Signal(c.wake) }

// writeLoop is the only goroutine that writes to the socket. Frames queued during one write go out together in the next.
func (c *Conn) writeLoop() {
	var writing outbox
	var rest net.Buffers
	for {
		select {
		case <-c.wake:
		case <-c.done:
			return
		}
		c.mu.Lock()
		writing, c.out = c.out, writing
		c.mu.Unlock()

		writing.seal()
		rest = writing.sealed
		if _, err := rest.WriteTo(c.socket); err != nil {
			c.lost(err)
			return
		}
		writing.reset()
	}
}

var protocolHeader = []byte("AMQP\x00\x00\x09\x01")

// Write takes the library's bytes, and queues each frame once it is whole.
func (t *tap) Write(p []byte) (int, error) {
	c := t.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err != nil {
		return 0, c.err
	}
	defer c.flush()
	if len(t.partial) == 0 && bytes.Equal(p, protocolHeader) {
		c.out.open = append(c.out.tail(), p...)
		return len(p), nil
	}
	t.partial = append(t.partial, p...)
	for len(t.partial) >= frameHeadSize {
		head := parseHead(t.partial)
		size := head.size + frameOverhead
		if len(t.partial) < size {
			break
		}
		payload := arguments{rest: t.partial[frameHeadSize:size]}
		if head.kind == frameMethod && payload.method() == channelOpen {
			c.opening.number, c.channels[head.channel] = head.channel, c.opening
			c.opening.numbered()
		}
		c.out.open = append(c.out.tail(), t.partial[:size]...)
		t.partial = t.partial[size:]
	}
	return len(p), nil
}
