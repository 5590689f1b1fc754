// Package msmqpeer plays a Windows computer with MSMQ's HTTP support, for tests.
// It follows the sender's and the receiver's rules of [MC-MQSRM],
// keeps its queues in memory, and fails on cue.
//
//	windows, err := msmqpeer.Start(msmqpeer.Options{})
//	defer windows.Close()
//	windows.CreateQueue("invoices") // the bridge's "url" is windows.URL()
//	windows.Send(msmqpeer.Message{To: msmqpeer.QueueURL(listen, "orders"), Body: body})
//	invoice, err := windows.Receive(ctx, "invoices")
package msmqpeer

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/qbridge/qbridge/internal/wire/srmp"
)

// Message is a message with all its MSMQ properties.
type Message = srmp.Message

// Options shape a Peer. Its timers are far shorter than those of Windows.
type Options struct {
	ServerTLS *tls.Config // nil serves plain HTTP
	ClientTLS *tls.Config

	RetryAfter  time.Duration // a failed post; default 50 ms
	ResendAfter time.Duration // a stream with no receipt; default 500 ms

	// SilentOnRepeats sends no stream receipt for a message that is stored
	// already, which is the letter of the specification.
	SilentOnRepeats bool
}

// Peer is a queue manager. It is safe for concurrent use.
type Peer struct {
	options Options
	guid    uuid.UUID
	addr    string
	server  *http.Server
	client  *http.Client
	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup

	mu       sync.Mutex
	changed  chan struct{} // closed and replaced at every change
	counter  uint32
	queues   map[string]*queue
	outgoing map[outgoingKey]*outgoingQueue
	seen     map[srmp.ID]bool
	dead     []Message
	faults   faults
}

// Start starts a queue manager that has no queues yet, on a free loopback port.
func Start(options Options) (*Peer, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	options.RetryAfter = cmp.Or(options.RetryAfter, 50*time.Millisecond)
	options.ResendAfter = cmp.Or(options.ResendAfter, 500*time.Millisecond)
	p := &Peer{
		options: options, guid: uuid.New(), addr: listener.Addr().String(),
		client:  &http.Client{Timeout: time.Minute, Transport: &http.Transport{TLSClientConfig: options.ClientTLS, DisableCompression: true}},
		changed: make(chan struct{}),
		queues:  map[string]*queue{}, outgoing: map[outgoingKey]*outgoingQueue{}, seen: map[srmp.ID]bool{},
	}
	if options.ServerTLS != nil {
		listener = tls.NewListener(listener, options.ServerTLS)
	}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	p.server = &http.Server{Handler: http.HandlerFunc(p.serve), ReadHeaderTimeout: time.Minute}
	p.workers.Go(func() { _ = p.server.Serve(listener) }) // it ends with Close
	return p, nil
}

// Close stops the queue manager, and forgets what it has not sent.
func (p *Peer) Close() {
	p.change(p.cancel)
	_ = p.server.Close()
	p.workers.Wait()
	p.client.CloseIdleConnections()
}

// Addr returns the host:port on which p listens.
func (p *Peer) Addr() string { return p.addr }

// URL returns the value for a bridge's "url".
func (p *Peer) URL() string {
	if p.options.ServerTLS != nil {
		return "https://" + p.addr + "/msmq"
	}
	return "http://" + p.addr + "/msmq"
}

// QueueURL returns the URL of one of p's own queues, as a response or administration queue.
func (p *Peer) QueueURL(name string) string { return p.URL() + "/private$/" + name }

// QueueURL returns the URL of a private queue at host:port, such as a bridge's "listen".
func QueueURL(hostPort, name string) string { return "http://" + hostPort + "/msmq/private$/" + name }

func (p *Peer) change(f func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	f()
	p.announce()
}

func (p *Peer) announce() {
	close(p.changed)
	p.changed = make(chan struct{})
}

// await calls done under the lock, at first and after each change, until it reports true.
func (p *Peer) await(ctx context.Context, done func() bool) error {
	for {
		p.mu.Lock()
		ok, changed := done(), p.changed
		p.mu.Unlock()
		if ok {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		case <-p.ctx.Done():
			return errors.New("the queue manager is closed")
		}
	}
}
