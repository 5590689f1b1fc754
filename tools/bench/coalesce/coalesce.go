// Package coalesce dials RabbitMQ so that many publishes share a write. The client library flushes after each.
package coalesce

import (
	"net"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"
)

// mostWaiting is how many bytes may wait before Write does.
const mostWaiting = 256 << 10

// Dial connects to the broker at url.
func Dial(url string) (*amqp.Connection, error) {
	return amqp.DialConfig(url, amqp.Config{Dial: func(network, addr string) (net.Conn, error) {
		socket, err := net.Dial(network, addr)
		if err != nil {
			return nil, err
		}
		c := &conn{Conn: socket}
		c.changed.L = &c.mu
		go c.writeLoop()
		return c, nil
	}})
}

// conn writes at once if the socket is free. What gathers during one write goes in the next.
type conn struct {
	net.Conn

	mu      sync.Mutex
	changed sync.Cond
	waiting []byte
	err     error
}

func (c *conn) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.waiting) > mostWaiting && c.err == nil {
		c.changed.Wait()
	}
	if c.err != nil {
		return 0, c.err
	}
	c.waiting = append(c.waiting, p...)
	c.changed.Broadcast()
	return len(p), nil
}

func (c *conn) writeLoop() {
	var writing []byte
	for {
		c.mu.Lock()
		for len(c.waiting) == 0 && c.err == nil {
			c.changed.Wait()
		}
		writing, c.waiting = c.waiting, writing[:0]
		ended := c.err != nil
		c.changed.Broadcast()
		c.mu.Unlock()
		if ended {
			return
		}
		if _, err := c.Conn.Write(writing); err != nil {
			c.fail(err)
		}
	}
}

func (c *conn) fail(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.err = err
	c.changed.Broadcast()
}

func (c *conn) Close() error {
	c.fail(net.ErrClosed)
	return c.Conn.Close()
}
