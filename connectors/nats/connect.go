package nats

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/nats/internal/embedded"
	"github.com/qbridge/qbridge/internal/text"
)

const connectTimeout = 5 * time.Second

// connect makes one attempt. The client library does not reconnect for us: it
// would hide that messages in flight were lost.
func (s *system) connect(kind connKind) (*link, error) {
	l := newLink(s)
	options := []nats.Option{
		nats.Name(fmt.Sprintf("%s %s (%s)", s.env.Bridge, s.env.Instance, connNames[kind])),
		nats.NoReconnect(),
		nats.Timeout(connectTimeout),
		nats.PingInterval(7 * time.Second),
		nats.FlusherTimeout(time.Minute),
		nats.ReconnectOnFlusherError(),
		nats.SkipSubjectValidation(), // every subject has been checked
		nats.CustomInboxPrefix(s.settings.InboxPrefix),
		nats.ErrorHandler(l.onError),
		nats.ClosedHandler(l.onClosed),
	}
	switch kind {
	case readConn:
		options = append(options, nats.NoEcho()) // see announce
	case bulkWriteConn:
		options = append(options, nats.WriteBufferSize(256<<10))
	case stateConn:
		options = append(options, stateOptions(&l.dialer)...)
	default:
	}
	var err error
	if s.settings.Embedded != nil {
		l.conn, err = s.connectEmbedded(options)
	} else {
		l.conn, err = s.connectRemote(&l.dialer, options)
	}
	if err != nil {
		l.end(err)
		return nil, err
	}
	ctx, cancel := context.WithTimeout(s.life, 2*connectTimeout)
	defer cancel()
	if err := l.start(ctx); err != nil {
		l.close(err)
		return nil, err
	}
	return l, nil
}

func (s *system) connectEmbedded(options []nats.Option) (*nats.Conn, error) {
	server, err := s.embeddedServer(s.life)
	if err != nil {
		return nil, err
	}
	return server.Connect(s.life, options...)
}

func (s *system) connectRemote(d *dialer, options []nats.Option) (*nats.Conn, error) {
	security, err := s.settings.securityOptions()
	if err != nil {
		return nil, err
	}
	servers := strings.Join(s.settings.servers, ",")
	conn, err := nats.Connect(servers, append(append(options, security...), nats.SetCustomDialer(d))...)
	switch {
	case err == nil:
		return conn, nil
	case errors.Is(err, nats.ErrAuthorization), errors.Is(err, nats.ErrAuthExpired), errors.Is(err, nats.ErrAuthRevoked):
		return nil, connectors.Mark(connectors.ErrDenied, "%s refused the login: %w", servers, err)
	case errors.Is(err, nats.ErrNoServers) && d.lastError() != nil:
		err = d.lastError()
	}
	return nil, fmt.Errorf("cannot connect to %s: %w", servers, err)
}

// securityOptions read their files now, to report a bad one, and again at each reconnection.
func (s *settings) securityOptions() (options []nats.Option, err error) {
	login, err := s.readLogin()
	if err != nil {
		return nil, err
	}
	current := func() embedded.Login {
		if renewed, err := s.readLogin(); err == nil {
			return renewed
		}
		return login
	}
	switch {
	case s.CredsFile != "":
		options = append(options, nats.UserCredentials(string(s.CredsFile)))
	case s.NKeyFile != "":
		option, err := nats.NkeyOptionFromSeed(string(s.NKeyFile))
		if err != nil {
			return nil, fmt.Errorf("nkey_file: %w", err)
		}
		options = append(options, option)
	case login.User != "":
		options = append(options, nats.UserInfoHandler(func() (string, string) { return login.User, current().Password }))
	case login.Token != "":
		options = append(options, nats.TokenHandler(func() string { return current().Token }))
	}
	if s.TLS == nil {
		return options, nil
	}
	config, err := s.TLS.Client()
	if err != nil {
		return nil, err
	}
	return append(options, nats.Secure(config), s.renewCertificates), nil
}

func (s *settings) renewCertificates(o *nats.Options) error {
	if s.TLS.CertFile != "" {
		o.TLSCertCB = func() (tls.Certificate, error) {
			return tls.LoadX509KeyPair(string(s.TLS.CertFile), string(s.TLS.KeyFile))
		}
	}
	if s.TLS.CAFile != "" {
		o.RootCAsCB = func() (*x509.CertPool, error) {
			config, err := s.TLS.Client()
			if err != nil {
				return nil, err
			}
			return config.RootCAs, nil
		}
	}
	return nil
}

// readLogin returns the user and password, or the token, as they are now.
func (s *settings) readLogin() (embedded.Login, error) {
	password, err := s.ReadPassword()
	login := embedded.Login{User: s.User, Password: string(password), Token: string(s.Token)}
	if s.TokenFile != "" {
		data, err := os.ReadFile(string(s.TokenFile))
		if err != nil {
			return login, fmt.Errorf("token_file: %w", err)
		}
		login.Token = strings.TrimSpace(text.Decode(data))
	}
	if s.urlLogin == nil || login.Token != "" {
		return login, err
	}
	urlPassword, hasPassword := s.urlLogin.Password()
	login.Password = cmp.Or(login.Password, urlPassword)
	switch {
	case login.User != "":
	case hasPassword || login.Password != "":
		login.User = s.urlLogin.Username()
	default:
		login.Token = s.urlLogin.Username()
	}
	return login, err
}

// dialer keeps what the client library does not give out: why a dial failed, and
// the socket, to close when a write is stuck on it.
type dialer struct {
	life context.Context

	mu     sync.Mutex
	socket net.Conn
	err    error
}

func (d *dialer) Dial(network, address string) (net.Conn, error) {
	socket, err := (&net.Dialer{Timeout: connectTimeout}).DialContext(d.life, network, address)
	d.mu.Lock()
	defer d.mu.Unlock()
	d.socket, d.err = socket, err
	return socket, err
}

func (d *dialer) noteError(_ *nats.Conn, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.err = err
}

func (d *dialer) lastError() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.err
}

func (d *dialer) hangUp() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.socket != nil {
		_ = d.socket.Close() // it may be closed already
	}
}
