package msmq

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/wire/srmp"
)

const dialLimit = 10 * time.Second

// errUnreachable marks a post that was never sent.
var errUnreachable = errors.New("no connection")

// A client posts messages. It follows no redirect and uses no proxy, so a post
// reaches only the host that was checked.
type client struct {
	settings  *settings
	transport *http.Transport

	// One probe of a server answers for all its queues, for probeLife.
	probes    singleflight.Group
	probeLife time.Duration
	reached   sync.Map // of host:port
}

func newClient(s *settings) *client {
	c := &client{settings: s, probeLife: time.Second}
	c.transport = &http.Transport{
		DialContext:         func(ctx context.Context, _, hostPort string) (net.Conn, error) { return c.dial(ctx, hostPort, false) },
		DialTLSContext:      func(ctx context.Context, _, hostPort string) (net.Conn, error) { return c.dial(ctx, hostPort, true) },
		DisableCompression:  true,
		MaxConnsPerHost:     32,
		MaxIdleConnsPerHost: 32,
		IdleConnTimeout:     time.Minute, // less than IIS's own limit
	}
	return c
}

func (c *client) dial(ctx context.Context, hostPort string, secure bool) (net.Conn, error) {
	conn, err := c.connect(ctx, hostPort, secure)
	if err != nil {
		c.reached.Delete(hostPort)
		return nil, connectors.Mark(errUnreachable, "%w", err)
	}
	return conn, nil
}

func (c *client) connect(ctx context.Context, hostPort string, secure bool) (net.Conn, error) {
	dialer := &net.Dialer{Timeout: dialLimit}
	if !secure {
		return dialer.DialContext(ctx, "tcp", hostPort)
	}
	config, err := cmp.Or(c.settings.PostTLS, c.settings.TLS).Client()
	if err != nil {
		return nil, err
	}
	// IIS asks for a client certificate only once it has seen the path.
	config.Renegotiation = tls.RenegotiateOnceAsClient
	return (&tls.Dialer{NetDialer: dialer, Config: config}).DialContext(ctx, "tcp", hostPort)
}

// probe only connects: SRMP has no request that leaves a queue as it is.
func (c *client) probe(ctx context.Context, queueURL string) error {
	to, err := srmp.ParseQueueURL(queueURL)
	if err != nil {
		return err
	}
	hostPort := net.JoinHostPort(to.Hostname(), portOf(&to.URL))
	if _, lately := c.reached.Load(hostPort); lately {
		return nil
	}
	outcome := c.probes.DoChan(to.Scheme+hostPort, func() (any, error) {
		conn, err := c.dial(context.WithoutCancel(ctx), hostPort, to.Scheme == "https")
		if err != nil {
			return nil, fmt.Errorf("connect to MSMQ: %w", err)
		}
		c.reached.Store(hostPort, true)
		time.AfterFunc(c.probeLife, func() { c.reached.Delete(hostPort) })
		return nil, conn.Close()
	})
	select {
	case result := <-outcome:
		return result.Err
	case <-ctx.Done():
		return fmt.Errorf("connect to MSMQ at %s: %w", hostPort, ctx.Err())
	}
}

// post returns nil if the answer is 200.
func (c *client) post(ctx context.Context, queueURL string, m *srmp.Message) error {
	to, err := srmp.ParseQueueURL(queueURL)
	if err != nil {
		return connectors.Mark(connectors.ErrNoQueue, "%w", err)
	}
	contentType, entity := m.Marshal()
	request := srmp.NewRequest(ctx, to, contentType, entity)
	if err := c.logIn(request); err != nil {
		return err
	}
	response, err := c.transport.RoundTrip(request)
	if err != nil {
		return fmt.Errorf("post to %s: %w", to.Host, err)
	}
	defer response.Body.Close()
	said, _ := io.ReadAll(io.LimitReader(response.Body, 4096)) // the status is the answer
	if response.StatusCode == http.StatusOK {
		return nil
	}
	answer := fmt.Sprintf("%s answered %d for the queue %s", to.Host, response.StatusCode, to.Name)
	if strings.HasPrefix(response.Header.Get("Content-Type"), "text/plain") && len(said) > 0 {
		answer += fmt.Sprintf(" (%.200q)", strings.TrimSpace(string(said)))
	}
	return refusal(response.StatusCode, answer)
}

// logIn gives the password to the server of url, and to no other.
func (c *client) logIn(request *http.Request) error {
	s := c.settings
	user := cmp.Or(s.User, s.urlLogin.Username())
	if user == "" || !sameServer(request.URL, s.remote) || request.URL.Scheme != s.remote.Scheme {
		return nil
	}
	password, err := s.ReadPassword()
	inURL, _ := s.urlLogin.Password()
	request.SetBasicAuth(user, cmp.Or(string(password), inURL))
	return err
}

func refusal(status int, answer string) error {
	switch status {
	case http.StatusBadRequest: // the bridge writes nothing malformed, which leaves these causes
		return connectors.Mark(connectors.ErrNoQueue, "%s: it does not exist, or it and its address disagree on transactional, "+
			"or Windows does not know the host's name in the URL as its own", answer)
	case http.StatusNotFound, http.StatusMethodNotAllowed, http.StatusNotImplemented:
		return connectors.Mark(connectors.ErrNoQueue, "%s: is MSMQ's HTTP support installed there?", answer)
	case http.StatusUnauthorized, http.StatusForbidden, http.StatusProxyAuthRequired:
		return connectors.Mark(connectors.ErrDenied, "%s: check the login, the client certificate and IIS's rules", answer)
	case http.StatusRequestEntityTooLarge:
		return connectors.Mark(connectors.ErrTooLarge, "%s: the message is too large for IIS, whose uploadReadAheadSize also counts if it asks for client certificates", answer)
	case http.StatusServiceUnavailable:
		return connectors.Mark(connectors.ErrUnavailable, "%s: its web server or its queue manager is not running", answer)
	case http.StatusInternalServerError, http.StatusTooManyRequests:
		return connectors.Mark(connectors.ErrFull, "%s: its quota is full, or it cannot store messages now", answer)
	default:
		return errors.New(answer)
	}
}
