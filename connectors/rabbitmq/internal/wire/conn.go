// Package wire is an AMQP 0-9-1 connection whose messages bypass the client library.
//
// amqp091-go logs in, sends heartbeats and makes every synchronous call. This
// package stands between it and the socket, and itself reads and writes the frames
// that carry or settle a message. The library would flush after each publish, drop
// the connection over one header that it cannot decode, buffer deliveries without
// bound, and report returns and confirms out of step with each other.
package wire

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// ErrClosed is the end of a channel or connection that this side closed.
var ErrClosed = errors.New("the connection to RabbitMQ is closed")

// ChannelError is the broker's reason for closing a channel.
type ChannelError struct {
	Code int // such as amqp.NotFound
	Text string
}

func (e *ChannelError) Error() string { return e.Text }

// ConnectionError is the broker's reason for closing a connection.
type ConnectionError ChannelError

func (e *ConnectionError) Error() string { return "RabbitMQ closed the connection: " + e.Text }

// Conn is a connection, safe for concurrent use.
type Conn struct {
	library   *amqp.Connection
	socket    net.Conn
	frameSize int
	silence   atomic.Int64 // how long the broker may say nothing, as a time.Duration
	lingering atomic.Int64 // channels that the broker has just closed
	wake      chan struct{}
	done      chan struct{}

	// The library does not tell a channel's number, so channels take turns to be
	// opened until their first frame has shown it.
	turn sync.Mutex

	mu       sync.Mutex
	opening  *Channel
	channels map[uint16]*Channel
	out      outbox
	blocked  string
	err      error
}

// Open logs in over socket, which it closes if that fails or ctx ends first.
func Open(ctx context.Context, socket net.Conn, config amqp.Config) (*Conn, error) {
	c := &Conn{socket: socket, wake: make(chan struct{}, 1), done: make(chan struct{}), channels: map[uint16]*Channel{}}
	go c.writeLoop()
	defer context.AfterFunc(ctx, func() { c.Abort(context.Cause(ctx)) })()

	const readAhead = 64 << 10
	library, err := amqp.Open(&tap{conn: c, in: bufio.NewReaderSize(watchedSocket{c}, readAhead)}, config)
	if err != nil {
		c.Abort(err)
		if ctx.Err() == nil && (errors.Is(err, amqp.ErrCredentials) || errors.Is(err, amqp.ErrSASL)) {
			return nil, err // the broker refuses a login by hanging up
		}
		return nil, c.Err()
	}
	c.library, c.frameSize = library, cmp.Or(library.Config.FrameSize, defaultFrameSize)
	c.silence.Store(int64(2 * library.Config.Heartbeat))
	_ = socket.SetReadDeadline(c.readDeadline()) // for the read that is under way
	return c, nil
}

func (c *Conn) readDeadline() time.Time {
	if silence := c.silence.Load(); silence > 0 {
		return time.Now().Add(time.Duration(silence))
	}
	return time.Time{}
}

// DefaultMaxProperties is MaxProperties on a broker with the default frame_max.
const DefaultMaxProperties = defaultFrameSize - frameOverhead - contentHeadSize

// MaxProperties is the most bytes that a message's properties may take.
func (c *Conn) MaxProperties() int { return c.frameSize - frameOverhead - contentHeadSize }

// Release is RabbitMQ's major version, or 0 if the broker is another product.
func (c *Conn) Release() (major int) {
	if c.library.Properties["product"] == "RabbitMQ" {
		_, _ = fmt.Sscanf(fmt.Sprint(c.library.Properties["version"]), "%d", &major)
	}
	return major
}

// IsLavinMQ reports whether the broker is that product.
func (c *Conn) IsLavinMQ() bool { return c.library.Properties["product"] == "LavinMQ" }

// Err says why the connection has ended, or is nil.
func (c *Conn) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.err
}

// InUse reports whether the connection has a channel.
func (c *Conn) InUse() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.channels) > 0
}

// Blocked says why the broker has stopped reading this connection, or is "".
func (c *Conn) Blocked() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.blocked
}

func (c *Conn) setBlocked(reason string) {
	c.mu.Lock()
	c.blocked = reason
	channels := slices.Collect(maps.Values(c.channels))
	c.mu.Unlock()
	for _, ch := range channels {
		ch.tellBlocked(reason)
	}
}

// Abort ends the connection and its channels at once. The first cause stands.
func (c *Conn) Abort(cause error) {
	c.mu.Lock()
	if c.err != nil {
		c.mu.Unlock()
		return
	}
	c.err, c.out = cause, outbox{}
	channels := slices.Collect(maps.Values(c.channels))
	c.mu.Unlock()
	close(c.done)
	go func() { _ = c.socket.Close() }() // closing TLS can block on its close alert
	for _, ch := range channels {
		ch.end(cause)
	}
}

func (c *Conn) lost(cause error) {
	var timeout net.Error
	if errors.As(cause, &timeout) && timeout.Timeout() {
		cause = errors.New("no heartbeat")
	}
	c.Abort(fmt.Errorf("lost the connection to RabbitMQ at %s: %w", c.socket.RemoteAddr(), cause))
}

// Close sends connection.close, unless the broker has blocked the connection or ctx ends first.
func (c *Conn) Close(ctx context.Context) {
	if c.Blocked() == "" {
		_ = await(ctx, c.library.Close)
	}
	c.Abort(ErrClosed)
}

// await runs a call of the library, none of which can be interrupted. If ctx ends
// first, f runs on.
func await(ctx context.Context, f func() error) error {
	result := make(chan error, 1)
	go func() { result <- f() }()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return fmt.Errorf("waiting for RabbitMQ: %w", context.Cause(ctx))
	}
}
