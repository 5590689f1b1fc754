package rabbitmq

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/rabbitmq/internal/wire"
)

const (
	defaultHeartbeat      = 10 * time.Second
	defaultConnectTimeout = 10 * time.Second

	// RabbitMQ holds a silent reader's messages for up to three heartbeats, and a successor must have them within 10 s.
	replaceableHeartbeat = 3 * time.Second
)

// node is one parsed URL.
type node struct {
	amqp.URI
	hasLogin  bool
	heartbeat time.Duration // 0 unless the URL gives one
}

// parseNode passes on none of the parsers' errors, which quote the password.
func parseNode(text connectors.URL) (node, error) {
	if !strings.HasPrefix(string(text), "amqp://") && !strings.HasPrefix(string(text), "amqps://") {
		return node{}, errors.New("url must begin amqp:// or amqps://")
	}
	u, err := url.Parse(string(text))
	if err != nil || strings.Contains(u.RawQuery+u.Fragment, "@") || strings.Contains(u.EscapedPath(), "@") {
		return node{}, errors.New(`url cannot be read: percent-encode any "@", "/", "#", "?" or "%" in its password or virtual host`)
	}
	uri, err := amqp.ParseURI(u.String())
	if err != nil || uri.Port > 65535 {
		return node{}, errors.New("url has a port, heartbeat, connection_timeout or channel_max that is not a number in range")
	}
	for _, mechanism := range uri.AuthMechanism {
		if m := strings.ToUpper(mechanism); m != "PLAIN" && m != "EXTERNAL" {
			return node{}, errors.New("the url's auth_mechanism must be plain or external")
		}
	}
	seconds, _ := strconv.Atoi(u.Query().Get("heartbeat")) // ParseURI has checked it
	return node{URI: uri, hasLogin: u.User != nil, heartbeat: time.Duration(seconds) * time.Second}, nil
}

func (n node) secure() bool { return n.Scheme == "amqps" }
func (n node) addr() string { return net.JoinHostPort(n.Host, strconv.Itoa(n.Port)) }

func (s *settings) login(n node) (user, password string, err error) {
	secret, err := s.ReadPassword()
	return cmp.Or(s.User, n.Username), cmp.Or(string(secret), n.Password), err
}

// certificates are those under "tls", or else those in the URL's query.
func (s *settings) certificates(n node) *connectors.TLS {
	return cmp.Or(s.TLS, &connectors.TLS{
		CAFile: connectors.Path(n.CACertFile), CertFile: connectors.Path(n.CertFile), KeyFile: connectors.Path(n.KeyFile),
		ServerName: n.ServerName,
	})
}

func (s *settings) mechanisms(n node) ([]amqp.Authentication, error) {
	user, password, err := s.login(n)
	plain, external := &amqp.PlainAuth{Username: user, Password: password}, &amqp.ExternalAuth{}
	var mechanisms []amqp.Authentication
	for _, name := range n.AuthMechanism {
		if strings.EqualFold(name, external.Mechanism()) {
			mechanisms = append(mechanisms, external)
		} else {
			mechanisms = append(mechanisms, plain)
		}
	}
	switch {
	case mechanisms != nil:
		return mechanisms, err
	case n.secure() && s.certificates(n).CertFile != "" && !n.hasLogin && s.Login == connectors.Login{}:
		return []amqp.Authentication{external, plain}, err
	default:
		return []amqp.Authentication{plain}, err
	}
}

func (s *system) connectionName(purpose string) string {
	return fmt.Sprintf("%s %s (%s)", s.env.Bridge, s.env.Instance, purpose)
}

// dial tries each node once, beginning with the last that answered.
func (s *system) dial(ctx context.Context, purpose string) (*wire.Conn, error) {
	nodes := s.settings.nodes
	name := s.connectionName(purpose)
	var failures error
	for i, first := 0, int(s.lastNode.Load()); i < len(nodes); i++ {
		at := (first + i) % len(nodes)
		n := nodes[at]
		if s.env.Replaceable {
			n.heartbeat = cmp.Or(n.heartbeat, replaceableHeartbeat)
		}
		conn, err := s.settings.dial(ctx, n, name)
		if err == nil {
			s.lastNode.Store(int64(at))
			return conn, nil
		}
		if failures != nil {
			err = fmt.Errorf("%w; %w", failures, err)
		}
		failures = err
	}
	return nil, failures
}

func (s *settings) dial(ctx context.Context, n node, name string) (*wire.Conn, error) {
	limit := cmp.Or(time.Duration(n.ConnectionTimeout)*time.Millisecond, defaultConnectTimeout)
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("no answer in %v", limit))
	defer cancel()
	mechanisms, err := s.mechanisms(n)
	if err != nil {
		return nil, err
	}
	socket, err := s.openSocket(ctx, n)
	if err != nil {
		return nil, fmt.Errorf("cannot reach RabbitMQ at %s: %w", n.addr(), err)
	}
	conn, err := wire.Open(ctx, socket, amqp.Config{
		SASL: mechanisms, Vhost: n.Vhost, Heartbeat: cmp.Or(n.heartbeat, defaultHeartbeat), ChannelMax: n.ChannelMax, Locale: "en_US",
		Properties: amqp.Table{"product": "qbridge", "connection_name": name},
	})
	var dismissal *wire.ConnectionError
	switch {
	case errors.Is(err, amqp.ErrCredentials), errors.Is(err, amqp.ErrSASL):
		return nil, connectors.Mark(connectors.ErrDenied, "RabbitMQ at %s refused the login: check the user and its password or certificate", n.addr())
	case errors.As(err, &dismissal) && dismissal.Code == amqp.NotAllowed:
		return nil, connectors.Mark(connectors.ErrDenied, "RabbitMQ at %s refused the connection: %s", n.addr(), dismissal.Text)
	case err != nil:
		return nil, fmt.Errorf("cannot log in to RabbitMQ at %s: %w", n.addr(), err)
	}
	return conn, nil
}

func (s *settings) openSocket(ctx context.Context, n node) (net.Conn, error) {
	if !n.secure() {
		return new(net.Dialer).DialContext(ctx, "tcp", n.addr())
	}
	config, err := s.certificates(n).Client()
	if err != nil {
		return nil, err
	}
	return (&tls.Dialer{Config: config}).DialContext(ctx, "tcp", n.addr())
}
