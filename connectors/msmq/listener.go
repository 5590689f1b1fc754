package msmq

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"mime"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/wire/srmp"
)

// What senders may cost the listener.
const (
	maxEntity         = srmp.MaxSize + 16<<10 // MSMQ's limit is on its binary form, which SOAP outgrows a little
	maxBytesBeingRead = 64 << 20
	maxConnections    = 1024
	maxHeaderBytes    = 16 << 10
	requestLimit      = 2 * time.Minute
	silenceLimit      = 10 * time.Second // for the headers, and between two reads of the entity
	idleLimit         = 6 * time.Minute  // Windows closes an idle connection after 5
)

// Listen implements connectors.Listener.
func (s *system) Listen(ctx context.Context) error {
	if s.settings.Listen == "" {
		return nil
	}
	if s.env.Store == nil || s.env.Spool == nil {
		return errNoState
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.server != nil {
		_ = s.server.Close() // a sink opened it for its receipts
	}
	if _, err := s.open(ctx, s.settings.Listen); err != nil {
		return err
	}
	s.listening, s.receiptsAt = true, s.settings.advertised
	go s.sweep()
	return nil
}

// receiptDirectory returns where stream receipts reach this process. A command
// gets a port of its own, since the configured one is the running bridge's.
func (s *system) receiptDirectory(ctx context.Context) (directory *url.URL, listening bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.receiptsAt == nil {
		host, _, _ := net.SplitHostPort(s.settings.Listen) // validated
		port, err := s.open(ctx, net.JoinHostPort(host, "0"))
		if err != nil {
			return nil, false, err
		}
		s.receiptsAt = s.settings.listenerDirectory(s.settings.advertised.Hostname(), port)
	}
	return s.receiptsAt, s.listening, nil
}

func (s *system) open(ctx context.Context, hostPort string) (port string, err error) {
	var secure *tls.Config
	if s.settings.servesTLS() {
		if secure, err = s.settings.TLS.Server(); err != nil {
			return "", err
		}
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", hostPort)
	if err != nil {
		return "", fmt.Errorf("listen for MSMQ senders: %w", err)
	}
	_, port, _ = net.SplitHostPort(listener.Addr().String()) // a TCP address has one
	if secure != nil {
		listener = tls.NewListener(listener, secure)
	}
	var connections atomic.Int32
	server := &http.Server{
		Handler: http.HandlerFunc(s.serve), MaxHeaderBytes: maxHeaderBytes,
		ReadHeaderTimeout: s.silenceLimit, ReadTimeout: requestLimit, WriteTimeout: requestLimit + workLimit, IdleTimeout: idleLimit,
		ErrorLog: log.New(serverLog{s}, "", 0),
		ConnState: func(conn net.Conn, state http.ConnState) {
			if state == http.StateClosed {
				connections.Add(-1)
			} else if state == http.StateNew && connections.Add(1) > maxConnections {
				_ = conn.Close()
			}
		},
	}
	s.server = server
	// Close frees the port only once Serve has begun.
	begun := make(chan struct{})
	server.BaseContext = func(net.Listener) context.Context {
		close(begun)
		return s.ctx
	}
	go func() { _ = server.Serve(listener) }() // it ends with Close
	<-begun
	return port, nil
}

// serverLog takes what net/http has to say, which is mostly failed handshakes.
type serverLog struct{ system *system }

func (l serverLog) Write(line []byte) (int, error) {
	text := strings.TrimSpace(string(line))
	if _, cause, ok := strings.Cut(strings.TrimPrefix(text, "http: "), ": "); ok {
		text = cause // without the client's port, which differs each time
	}
	if text != io.EOF.Error() {
		l.system.warn("a connection to the MSMQ listener failed", errors.New(text))
	}
	return len(line), nil
}

// serve answers 400 only for what it has stored or is no MSMQ message, because the
// sender then deletes it. After a 500 it keeps the message and tries again.
func (s *system) serve(w http.ResponseWriter, r *http.Request) {
	status, err := s.handle(w, r)
	if err == nil {
		return
	}
	s.warn(fmt.Sprintf("answered %d to an MSMQ sender", status), err)
	// Closing keeps the messages that the sender has pipelined behind this one from overtaking it.
	w.Header().Set("Connection", "close")
	http.Error(w, publicReason(status, err), status)
}

// publicReason hides the details of the bridge's own errors from the sender; they are logged.
func publicReason(status int, err error) string {
	if status == http.StatusInternalServerError && !errors.Is(err, connectors.ErrNoQueue) && !errors.Is(err, connectors.ErrDenied) {
		return "the bridge cannot store the message now"
	}
	return err.Error()
}

func (s *system) handle(w http.ResponseWriter, r *http.Request) (status int, err error) {
	client, _ := netip.ParseAddrPort(r.RemoteAddr) // the zero address is in no network
	contentType := r.Header.Get("Content-Type")
	switch {
	case !s.settings.allowsClient(client.Addr()):
		return http.StatusInternalServerError, connectors.Mark(connectors.ErrDenied, "%s is not in allowed_networks", client.Addr())
	case r.Method != http.MethodPost:
		w.Header().Set("Allow", http.MethodPost)
		return http.StatusMethodNotAllowed, errors.New("this is an MSMQ listener, which takes only POST")
	case r.Header.Get("Origin") != "":
		return http.StatusForbidden, errors.New("web pages may not post messages")
	case r.ContentLength > maxEntity:
		return http.StatusRequestEntityTooLarge, errTooLarge
	case !isSRMP(contentType) && !isFromMSMQ(r):
		return http.StatusBadRequest, fmt.Errorf("the content type %.60q is neither multipart/related nor text/xml", contentType)
	}
	entity, reserved, err := s.readEntity(w, r)
	defer s.reading.Release(reserved)
	if errors.Is(err, errTooLarge) {
		return http.StatusRequestEntityTooLarge, err
	} else if err != nil {
		return http.StatusInternalServerError, err
	}
	a := &arrival{At: time.Now().UTC(), ContentType: contentType, entity: entity, sender: client.Addr()}
	m := a.parse()
	if a.fault != nil && !isFromMSMQ(r) {
		return http.StatusBadRequest, a.fault
	}
	if len(m.Body)+len(m.Extension) > srmp.MaxSize {
		return http.StatusRequestEntityTooLarge, errTooLarge
	}
	// A sender that hangs up must not leave a message spooled and its stream's state unsaved.
	ctx, cancel := context.WithTimeout(s.ctx, workLimit)
	defer cancel()
	if a.fault != nil {
		return s.acceptUnparsed(ctx, r, a, m)
	}
	return http.StatusInternalServerError, s.accept(ctx, a, m)
}

var errTooLarge = errors.New("the message is larger than MSMQ's 4 MiB")

func isSRMP(contentType string) bool {
	media, _, _ := strings.Cut(contentType, ";")
	media, _, _ = mime.ParseMediaType(media) // "" if it cannot be read
	return media == "multipart/related" || media == "text/xml"
}

// readEntity reserves memory as bytes come, so that a mere Content-Length costs little.
func (s *system) readEntity(w http.ResponseWriter, r *http.Request) (entity []byte, reserved int64, err error) {
	control, end := http.NewResponseController(w), time.Now().Add(requestLimit)
	most := maxEntity + 1
	if r.ContentLength >= 0 {
		most = int(r.ContentLength) + 1
	}
	for {
		if len(entity) == int(reserved) {
			more := min(max(len(entity), 16<<10), most-len(entity))
			if !s.reading.TryAcquire(int64(more)) {
				return nil, reserved, errors.New("too many large messages are arriving at once")
			}
			entity, reserved = slices.Grow(entity, more), reserved+int64(more)
		}
		_ = control.SetReadDeadline(time.Now().Add(min(s.silenceLimit, time.Until(end)))) // on a closed connection the read fails too
		n, err := r.Body.Read(entity[len(entity):reserved])
		entity = entity[:len(entity)+n]
		switch {
		case len(entity) > maxEntity:
			return nil, reserved, errTooLarge
		case errors.Is(err, io.EOF):
			return entity, reserved, nil
		case err != nil:
			return nil, reserved, errors.New("the request broke off, or came too slowly")
		}
	}
}

// accept returns nil if the sender is to get 200.
func (s *system) accept(ctx context.Context, a *arrival, m *srmp.Message) error {
	if final := m.CommitmentReceipt; m.StreamReceipt != nil && final != nil && final.Negative {
		// It does not say that the message was ever stored.
		s.warn("MSMQ has discarded a transactional message", fmt.Errorf("the final receipt of %s has the class %#x", final.For, uint16(m.Class)))
		return nil
	}
	if m.StreamReceipt != nil {
		return s.outgoing.confirm(ctx, m.StreamReceipt)
	}
	to, err := srmp.ParseQueueURL(m.To)
	if err != nil {
		return connectors.Mark(connectors.ErrNoQueue, "%w", err)
	}
	queue, token := s.route(to.Name)
	a.Token = token
	switch {
	case m.DeliveryReceipt != nil && (token != "" || strings.EqualFold(to.Name, receiptQueue)): // only a sink asks for these
		s.awaited.take(m.DeliveryReceipt.For)
		return nil
	case queue == nil && isTemporary(to.Name):
		return s.acceptTemporary(ctx, to.Name, a, m)
	case queue == nil:
		return connectors.Mark(connectors.ErrNoQueue, "the bridge has no queue named %.130q", to.Name)
	case m.Stream != nil:
		return s.acceptStreamed(ctx, queue, a, m)
	default:
		return s.spoolRequest(ctx, queue, a, m)
	}
}
