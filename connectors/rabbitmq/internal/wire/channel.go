package wire

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

var errStrayReply = errors.New("RabbitMQ sent a reply that no call had asked for")

// Content is a message on the wire.
type Content struct {
	Exchange, Key string
	Redelivered   bool
	Tag           uint64
	Remaining     uint32 // in answer to Get: how many messages are left in the queue
	Properties    string // encoded, from the property flags on
	Body          []byte
}

// Handler hears what the broker says on a channel, in the order in which it was
// said. Its functions hold up the whole connection, and any may be nil.
type Handler struct {
	Announced func(bodySize, propertiesSize int) Diversion // before a large body; nil has it read into memory
	Delivered func(Content)                                // to a consumer, or in answer to Get
	Empty     func()                                       // the other answer to Get
	Cancelled func()                                       // the broker has ended a consumer
	Returned  func(Content)
	Confirmed func(tag uint64, multiple, stored bool)
	Blocked   func(reason string) // "" when the broker reads again
	Ended     func(cause error)   // called once, whoever ends the channel
}

// Diversion takes a body in pieces, which leaves Content.Body nil.
type Diversion interface {
	Append(piece []byte) error

	// Abandon follows an error from Append. It appends all earlier pieces to dst.
	Abandon(dst []byte, why error) ([]byte, error)
}

// Channel is a channel, safe for concurrent use.
type Channel struct {
	conn     *Conn
	handler  Handler
	numbered func() // lets the next channel be opened

	calling sync.Mutex // the library takes one call at a time
	library *amqp.Channel

	// Guarded by conn.mu. Nothing is written once err is set, for the number may be another channel's by then.
	number uint16
	err    error

	incoming assembly // belongs to the reader
}

// Channel opens a channel. It fails with amqp.ErrChannelMax if the connection has no room.
func (c *Conn) Channel(ctx context.Context, handler Handler) (*Channel, error) {
	ch := &Channel{conn: c, handler: handler}
	if reason := c.Blocked(); reason != "" {
		ch.tellBlocked(reason)
	}
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	ch.calling.Lock()
	if err := await(ctx, ch.open); err != nil {
		c.mu.Lock()
		ch.err = cmp.Or(ch.err, err) // the handler hears nothing, since it may be used for another channel
		c.mu.Unlock()
		_ = ch.Close(ctx)
		return nil, err
	}
	return ch, nil
}

func (ch *Channel) open() (err error) {
	defer ch.calling.Unlock()
	c := ch.conn
	c.turn.Lock()
	ch.numbered = sync.OnceFunc(c.turn.Unlock)
	defer ch.numbered()
	c.awaitRoom()
	c.mu.Lock()
	c.opening = ch
	c.mu.Unlock()
	if ch.library, err = c.library.Channel(); err != nil {
		return cmp.Or(c.Err(), err)
	}
	return nil
}

// lingerTime is how long the broker may go on counting a channel that it has closed.
const lingerTime = 200 * time.Millisecond

// awaitRoom waits while lingering channels could take the connection past its limit, for which the broker closes it.
func (c *Conn) awaitRoom() {
	for c.lingering.Load() > 0 {
		c.mu.Lock()
		used := len(c.channels) + int(c.lingering.Load())
		c.mu.Unlock()
		if used < int(c.library.Config.ChannelMax) {
			return
		}
		time.Sleep(lingerTime / 20)
	}
}

// linger counts a channel that has ended for a while longer.
func (c *Conn) linger() {
	c.lingering.Add(1)
	time.AfterFunc(lingerTime, func() { c.lingering.Add(-1) })
}

// Conn returns the channel's connection.
func (ch *Channel) Conn() *Conn { return ch.conn }

// Err says why the channel has ended, or is nil.
func (ch *Channel) Err() error {
	ch.conn.mu.Lock()
	defer ch.conn.mu.Unlock()
	return cmp.Or(ch.err, ch.conn.err)
}

func (ch *Channel) tellBlocked(reason string) {
	if ch.handler.Blocked != nil {
		ch.handler.Blocked(reason)
	}
}

func (ch *Channel) end(cause error) {
	c := ch.conn
	c.mu.Lock()
	first := ch.err == nil
	if first {
		ch.err = cause
	}
	if c.channels[ch.number] == ch {
		delete(c.channels, ch.number)
	}
	c.mu.Unlock()
	if first && ch.handler.Ended != nil {
		ch.handler.Ended(cause)
	}
}

// Call has f make synchronous calls. If ctx ends first f runs on, so read what f
// writes only after a success.
func (ch *Channel) Call(ctx context.Context, f func(*amqp.Channel) error) error {
	return await(ctx, func() error {
		ch.calling.Lock()
		defer ch.calling.Unlock()
		err := f(ch.library)
		if err == nil {
			return nil
		}
		if errors.Is(err, amqp.ErrCommandInvalid) { // each later call would take its predecessor's reply for its own
			ch.conn.Abort(errStrayReply)
		}
		return cmp.Or(ch.Err(), err)
	})
}

// Close returns once the broker has handled all that was written. If ctx ends
// first, the channel still closes.
func (ch *Channel) Close(ctx context.Context) error {
	return await(ctx, func() error {
		ch.calling.Lock()
		defer ch.calling.Unlock()
		ch.end(ErrClosed)
		if ch.library == nil {
			return nil
		}
		if err := ch.library.Close(); err != nil {
			return cmp.Or(ch.conn.Err(), err)
		}
		return nil
	})
}

// Publication is a message to publish. Its Body must not change afterwards.
type Publication struct {
	Exchange, Key string
	Mandatory     bool
	Properties    []byte
	Body          []byte
}

// Publish queues a message, which may wait for Flush. It never blocks.
func (ch *Channel) Publish(p *Publication) error {
	c := ch.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := cmp.Or(ch.err, c.err); err != nil {
		return err
	}
	b := appendMethod(c.out.tail(), ch.number, basicPublish, 5+len(p.Exchange)+len(p.Key))
	b = appendShort(appendShort(append(b, 0, 0), p.Exchange), p.Key)
	b = append(b, bit(p.Mandatory), frameEnd)

	b = appendHead(b, frameHead{frameHeader, ch.number, contentHeadSize + len(p.Properties)})
	b = binary.BigEndian.AppendUint64(append(b, 0, classBasic, 0, 0), uint64(len(p.Body)))
	c.out.open = append(append(b, p.Properties...), frameEnd)

	for rest := p.Body; len(rest) > 0; {
		n := min(len(rest), c.frameSize-frameOverhead)
		c.out.open = appendHead(c.out.open, frameHead{frameBody, ch.number, n})
		c.out.appendBody(rest[:n])
		c.out.open = append(c.out.open, frameEnd)
		rest = rest[n:]
	}
	if len(c.out.sealed) > 0 {
		c.flush()
	}
	return nil
}

// Flush starts to write all that is queued.
func (ch *Channel) Flush() { ch.conn.flush() }

// Ack settles a delivery, and with multiple all before it.
func (ch *Channel) Ack(tag uint64, multiple bool) error {
	var arguments [9]byte
	binary.BigEndian.PutUint64(arguments[:], tag)
	arguments[8] = bit(multiple)
	return ch.send(basicAck, arguments[:])
}

// Commit commits a transaction of acks, without waiting. The library's TxCommit would get no answer.
func (ch *Channel) Commit() error { return ch.send(txCommit, nil) }

// Get asks for one message of a queue, to be acknowledged.
func (ch *Channel) Get(queue string) error {
	return ch.send(basicGet, append(appendShort([]byte{0, 0}, queue), 0))
}

func (ch *Channel) send(m method, arguments []byte) error {
	c := ch.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := cmp.Or(ch.err, c.err); err != nil {
		return err
	}
	c.out.open = append(append(appendMethod(c.out.tail(), ch.number, m, len(arguments)), arguments...), frameEnd)
	c.flush()
	return nil
}
