package amqp1

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/qbridge/qbridge/connectors"
)

const (
	dialTimeout = 10 * time.Second

	// silenceLimit is how long a broker may send nothing, or leave a request
	// unanswered, before its connection is given up.
	silenceLimit = 30 * time.Second
)

type connection struct {
	*amqp.Conn
	socket  net.Conn
	sealing *sealingConn
	product product
	version string

	// attaching admits one new session at a time. The library reuses the channel of a
	// session that the broker has ended before it has answered that end.
	attaching sync.Mutex

	managementTurn chan struct{} // held by whoever uses management
	management     *link         // nil until it is needed

	transformer sync.Once // sets warnings
	warnings    []string

	sessions int // guarded by the pool
}

func (c *connection) ended() bool {
	select {
	case <-c.Done():
		return true
	default:
		return false
	}
}

// abort ends the connection, and every call that waits on it, at once.
func (c *connection) abort() { _ = c.socket.Close() }

// callOrAbort makes a request that is never abandoned, which would leave the library
// out of step with the broker. If no answer comes, it ends the connection.
func (c *connection) callOrAbort(request func(context.Context) error) error {
	watchdog := time.AfterFunc(silenceLimit, c.abort)
	err := request(context.Background())
	if !watchdog.Stop() {
		return fmt.Errorf("the broker did not answer for %v", silenceLimit)
	}
	return err
}

// dial connects to the first server that answers.
func (s *settings) dial(ctx context.Context) (*connection, error) {
	var failure error
	for _, server := range s.servers {
		c, err := s.dialServer(ctx, server)
		if err == nil {
			return c, nil
		}
		err = fmt.Errorf("connecting to %s: %w", server.Host, err)
		if failure != nil {
			err = fmt.Errorf("%w; %w", failure, err)
		}
		failure = err
	}
	return nil, failure
}

func (s *settings) dialServer(ctx context.Context, server *url.URL) (*connection, error) {
	ctx, cancel := context.WithTimeout(ctx, silenceLimit)
	defer cancel()
	login, err := s.login(server)
	if err != nil {
		return nil, err
	}
	socket, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "tcp", server.Host)
	if err != nil {
		return nil, err
	}
	c := &connection{socket: socket, managementTurn: make(chan struct{}, 1)}
	if err := s.handshake(ctx, c, server, login); err != nil {
		c.abort()
		return nil, s.explainHandshake(err, server)
	}
	c.product, c.version = productOf(c.Properties())
	if c.product == rabbitMQ && strings.HasPrefix(c.version, "3.") {
		c.abort()
		return nil, fmt.Errorf("the AMQP 1.0 plugin of RabbitMQ %s confirms messages that reach no queue: use kind: rabbitmq, or RabbitMQ 4", c.version)
	}
	return c, nil
}

func (s *settings) handshake(ctx context.Context, c *connection, server *url.URL, login amqp.SASLType) (err error) {
	conn := c.socket
	if server.Scheme == "amqps" {
		config, err := s.TLS.Client()
		if err != nil {
			return err
		}
		config.ServerName = cmp.Or(config.ServerName, server.Hostname())
		conn = tls.Client(conn, config)
	}
	c.sealing = newSealingConn(conn)
	c.Conn, err = amqp.NewConn(ctx, c.sealing, &amqp.ConnOptions{
		HostName:     s.hostname(server),
		SASLType:     login,
		IdleTimeout:  silenceLimit,
		MaxFrameSize: maxFrameSize,
		Properties:   map[string]any{"product": "qbridge"},
	})
	return err
}

func (s *settings) login(server *url.URL) (amqp.SASLType, error) {
	switch s.mechanism(server) {
	case saslNone:
		return nil, nil
	case saslAnonymous:
		return amqp.SASLTypeAnonymous(), nil
	case saslExternal:
		return amqp.SASLTypeExternal(""), nil
	}
	password, err := s.ReadPassword()
	inURL, _ := server.User.Password()
	return amqp.SASLTypePlain(s.user(server), cmp.Or(string(password), inURL)), err
}

// explainHandshake goes by the library's words, as its errors here have no types.
func (s *settings) explainHandshake(err error, server *url.URL) error {
	mechanism := strings.ToUpper(s.mechanism(server))
	switch text := err.Error(); {
	case strings.Contains(text, "auth failed"):
		who := ""
		if s.mechanism(server) == saslPlain {
			who = fmt.Sprintf(" as %q", s.user(server))
		}
		return connectors.Mark(connectors.ErrDenied, "the broker refused the %s login%s", mechanism, who)
	case strings.Contains(text, "no supported auth mechanism"):
		return fmt.Errorf("the broker does not offer SASL %s: %w", mechanism, err)
	case strings.Contains(text, "unexpected protocol"):
		return fmt.Errorf("the server does not speak AMQP 1.0, or differs on whether to use SASL: %w", err)
	case strings.Contains(text, "PerformClose"), errors.Is(err, io.EOF), errors.Is(err, syscall.ECONNRESET):
		return fmt.Errorf("the server hung up (%w): check the virtual host %q, the login's right to it, and amqp:// against amqps://",
			err, s.hostname(server))
	default:
		return err
	}
}
