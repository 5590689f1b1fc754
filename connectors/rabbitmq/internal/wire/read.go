package wire

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"slices"
)

// These are far above what RabbitMQ allows, and only keep a wrong peer from choosing an allocation.
const (
	maxFrame = 64 << 20
	maxBody  = 1 << 30

	trustedBody = 16 << 20 // room for more is made once so much has arrived

	announcedBody = 32 << 10 // the smallest that Handler.Announced hears of
)

var errProtocol = errors.New("the peer does not speak AMQP 0-9-1 (is the port right, and should the URL begin amqps://?)")

// tap is the socket as the library sees it.
type tap struct {
	conn    *Conn
	in      *bufio.Reader
	frame   []byte // the last frame that was read, other than one of a body that goes to memory
	unread  []byte // what the library has yet to take of it
	partial []byte // the start of a frame that the library is writing
}

// watchedSocket fails a read when the broker's heartbeats stop.
type watchedSocket struct{ conn *Conn }

func (s watchedSocket) Read(p []byte) (int, error) {
	if deadline := s.conn.readDeadline(); !deadline.IsZero() {
		_ = s.conn.socket.SetReadDeadline(deadline) // a closed socket fails the read as well
	}
	return s.conn.socket.Read(p)
}

func (t *tap) Close() error {
	t.conn.Abort(ErrClosed)
	return nil
}

// Read handles frames until it meets one for the library.
func (t *tap) Read(p []byte) (int, error) {
	for len(t.unread) == 0 {
		if err := t.readFrame(); err != nil {
			t.conn.lost(err)
			return 0, err
		}
	}
	n := copy(p, t.unread)
	t.unread = t.unread[n:]
	return n, nil
}

func (t *tap) readFrame() error {
	start, err := t.in.Peek(frameHeadSize)
	if err != nil {
		return err
	}
	head := parseHead(start)
	if head.size > maxFrame || head.size < 0 || head.kind > frameHeartbeat {
		return errProtocol
	}
	t.conn.mu.Lock()
	ch := t.conn.channels[head.channel] // nil once it has ended
	t.conn.mu.Unlock()
	if head.kind == frameBody && (ch == nil || ch.incoming.diversion == nil) {
		return t.readBody(ch, head.size)
	}

	size := head.size + frameOverhead
	if cap(t.frame) < size {
		t.frame = make([]byte, size)
	}
	t.frame = t.frame[:size]
	if _, err := io.ReadFull(t.in, t.frame); err != nil {
		return err
	}
	payload := arguments{rest: t.frame[frameHeadSize : size-1]}
	switch {
	case t.frame[size-1] != frameEnd:
		return errProtocol
	case head.kind == frameBody:
		return ch.divert(payload.rest)
	case head.kind == frameHeader:
		return ch.readHeader(&payload)
	case head.kind == frameMethod && t.readMethod(ch, &payload):
		t.unread = t.frame
	}
	if payload.short {
		return errProtocol
	}
	return nil
}

// readMethod reports whether the library needs the frame.
func (t *tap) readMethod(ch *Channel, a *arguments) bool {
	switch m := a.method(); m {
	case basicDeliver, basicGetOK, basicGetEmpty, basicReturn, basicAck, basicNack:
		if ch != nil {
			ch.readBasic(m, a)
		}
		return false
	case txCommitOK:
		return false
	case basicCancel:
		if ch != nil && ch.handler.Cancelled != nil {
			ch.handler.Cancelled()
		}
	case channelClose:
		t.conn.linger()
		if ch != nil {
			ch.end(&ChannelError{Code: int(a.uint16()), Text: string(a.text())})
		}
	case connectionClose:
		t.conn.Abort(&ConnectionError{Code: int(a.uint16()), Text: string(a.text())})
	case connectionBlocked:
		t.conn.setBlocked(fmt.Sprintf("RabbitMQ has blocked publishers: %s", a.text()))
	case connectionUnblocked:
		t.conn.setBlocked("")
	}
	return true
}

// assembly is a message whose frames are arriving.
type assembly struct {
	Content
	size     int
	complete func(Content)

	diversion Diversion // if set, it has the body so far
	diverted  int
}

func (ch *Channel) readBasic(m method, a *arguments) {
	in := &ch.incoming
	switch m {
	case basicAck, basicNack:
		if ch.handler.Confirmed != nil {
			ch.handler.Confirmed(a.uint64(), a.bit(), m == basicAck)
		}
		return
	case basicGetEmpty:
		if ch.handler.Empty != nil {
			ch.handler.Empty()
		}
		return
	case basicReturn:
		a.uint16()
		a.text()
		in.complete = ch.handler.Returned
	case basicDeliver:
		a.text() // the consumer's tag
		fallthrough
	default:
		in.Tag, in.Redelivered, in.complete = a.uint64(), a.bit(), ch.handler.Delivered
	}
	// These seldom change from one message to the next.
	if exchange := a.text(); string(exchange) != in.Exchange {
		in.Exchange = string(exchange)
	}
	if key := a.text(); string(key) != in.Key {
		in.Key = string(key)
	}
	if m == basicGetOK {
		in.Remaining = uint32(a.uint16())<<16 | uint32(a.uint16())
	}
}

func (ch *Channel) readHeader(a *arguments) error {
	if ch == nil {
		return nil
	}
	a.take(4)
	size := a.uint64()
	if a.short || size > maxBody {
		return errProtocol
	}
	in := &ch.incoming
	in.size, in.Properties, in.Body, in.diversion, in.diverted = int(size), string(a.rest), nil, nil, 0
	if size >= announcedBody && ch.handler.Announced != nil {
		in.diversion = ch.handler.Announced(in.size, len(in.Properties))
	}
	if in.diversion == nil {
		in.Body = make([]byte, 0, min(size, trustedBody))
	}
	in.finishIfWhole()
	return nil
}

// divert goes on in memory if the diversion fails, and ends only the channel if it cannot.
func (ch *Channel) divert(piece []byte) error {
	in := &ch.incoming
	if in.diverted+len(piece) > in.size {
		return errProtocol
	}
	if failure := in.diversion.Append(piece); failure != nil {
		body, err := in.diversion.Abandon(make([]byte, 0, in.size), failure)
		if err != nil {
			ch.end(err)
			return nil //nolint:nilerr // the connection is still usable
		}
		in.Body, in.diversion, in.diverted = append(body, piece...), nil, 0
	} else {
		in.diverted += len(piece)
	}
	in.finishIfWhole()
	return nil
}

func (t *tap) readBody(ch *Channel, size int) error {
	if ch == nil {
		_, err := t.in.Discard(size + frameOverhead)
		return err
	}
	in := &ch.incoming
	have := len(in.Body)
	if in.Body == nil || have+size > in.size {
		return errProtocol
	}
	if have+size > cap(in.Body) {
		in.Body = slices.Grow(in.Body, in.size-have)
	}
	_, _ = t.in.Discard(frameHeadSize) // it was peeked at
	in.Body = in.Body[:have+size]
	if _, err := io.ReadFull(t.in, in.Body[have:]); err != nil {
		return err
	}
	if end, err := t.in.ReadByte(); err != nil {
		return err
	} else if end != frameEnd {
		return errProtocol
	}
	in.finishIfWhole()
	return nil
}

func (in *assembly) finishIfWhole() {
	if len(in.Body)+in.diverted < in.size {
		return
	}
	if in.complete != nil {
		in.complete(in.Content)
	}
	in.Properties, in.Body, in.complete, in.diversion = "", nil, nil, nil
}
