package embedded

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"sync"
	"time"

	"github.com/qbridge/qbridge/internal/wait"
)

// ListenOptions say where applications connect, and who may.
type ListenOptions struct {
	Address string
	TLS     *tls.Config      // nil for none
	Admit   func(Login) bool // nil admits everyone
}

// Login is what an application presents.
type Login struct {
	User     string `json:"user"`
	Password string `json:"pass"`
	Token    string `json:"auth_token"`
}

// Listener lets applications in. It greets each one itself, then relays it to the
// directory's server, so it works whichever process runs that server.
type Listener struct {
	server   *Server
	options  ListenOptions
	listener net.Listener
	stop     context.CancelFunc
	running  sync.WaitGroup
}

// Listen begins to accept applications. Close the Listener before the Server.
func (s *Server) Listen(ctx context.Context, options ListenOptions) (*Listener, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", options.Address)
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.WithoutCancel(ctx))
	l := &Listener{server: s, options: options, listener: listener, stop: stop}
	l.running.Go(func() { l.acceptLoop(ctx) })
	return l, nil
}

// Addr returns the address that applications connect to.
func (l *Listener) Addr() net.Addr { return l.listener.Addr() }

// Close stops listening and disconnects the applications.
func (l *Listener) Close() error {
	l.stop()
	err := l.listener.Close()
	l.running.Wait()
	return err
}

func (l *Listener) acceptLoop(ctx context.Context) {
	for ctx.Err() == nil {
		app, err := l.listener.Accept()
		if err != nil {
			wait.Sleep(ctx, 100*time.Millisecond) // out of descriptors, perhaps
			continue
		}
		l.running.Go(func() {
			if err := l.serve(ctx, app); err != nil {
				l.server.dir.Log.Debug("application turned away", "from", app.RemoteAddr(), "error", err)
			}
		})
	}
}

func (l *Listener) serve(ctx context.Context, app net.Conn) error {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	context.AfterFunc(ctx, func() { _ = app.Close() })
	inner, token, err := l.server.dial(ctx)
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { _ = inner.Close() })

	const greetingTime = 10 * time.Second
	slow := time.AfterFunc(greetingTime, hangUp)
	defer slow.Stop()
	fromServer := bufio.NewReader(inner)
	if err := l.announce(app, fromServer); err != nil {
		return err
	}
	outer := app
	if l.options.TLS != nil {
		outer = tls.Server(app, l.options.TLS)
	}
	const longestLogin = 16 << 10
	fromApp := bufio.NewReaderSize(outer, longestLogin)
	if err := l.logIn(inner, fromApp, token); err != nil {
		_, _ = io.WriteString(outer, "-ERR 'Authorization Violation'\r\n")
		return err
	}
	slow.Stop()

	// An application that has finished sending may still be owed answers.
	l.running.Go(func() {
		_, _ = fromApp.WriteTo(inner)
		if half, ok := inner.(*net.TCPConn); !ok || half.CloseWrite() != nil {
			hangUp()
		}
	})
	_, _ = fromServer.WriteTo(outer)
	return nil
}

func (l *Listener) announce(app io.Writer, fromServer *bufio.Reader) error {
	info, _, err := readOperation(fromServer, "INFO")
	if err != nil {
		return err
	}
	info["auth_required"] = strconv.AppendBool(nil, l.options.Admit != nil)
	info["tls_required"] = strconv.AppendBool(nil, l.options.TLS != nil)
	if address, ok := l.Addr().(*net.TCPAddr); ok {
		info["port"] = strconv.AppendInt(nil, int64(address.Port), 10)
	}
	return writeOperation(app, "INFO", info)
}

func (l *Listener) logIn(inner io.Writer, fromApp *bufio.Reader, token string) error {
	connect, text, err := readOperation(fromApp, "CONNECT")
	if err != nil {
		return err
	}
	var login Login
	if l.options.Admit != nil && (json.Unmarshal(text, &login) != nil || !l.options.Admit(login)) {
		return errors.New("wrong login")
	}
	for _, key := range []string{"user", "pass", "jwt", "nkey", "sig", "tls_required"} {
		delete(connect, key)
	}
	connect["auth_token"] = strconv.AppendQuote(nil, token)
	return writeOperation(inner, "CONNECT", connect)
}

func readOperation(r *bufio.Reader, name string) (fields map[string]json.RawMessage, text []byte, err error) {
	line, err := r.ReadSlice('\n')
	if err != nil {
		return nil, nil, err
	}
	if len(line) < len(name) || !bytes.EqualFold(line[:len(name)], []byte(name)) {
		return nil, nil, fmt.Errorf("expected %s", name)
	}
	text = line[len(name):]
	if json.Unmarshal(text, &fields) != nil || fields == nil {
		return nil, nil, fmt.Errorf("%s has no JSON object", name)
	}
	return fields, text, nil
}

func writeOperation(w io.Writer, name string, fields map[string]json.RawMessage) error {
	text, err := json.Marshal(fields)
	if err == nil {
		_, err = fmt.Fprintf(w, "%s %s\r\n", name, text)
	}
	return err
}
