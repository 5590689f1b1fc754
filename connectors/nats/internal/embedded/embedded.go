// Package embedded runs nats-server, with JetStream, inside the process.
//
// A directory has one server at a time: that of the process which holds its lock.
// Any other process joins that server over loopback, and takes its place when it
// is gone. So a command works the same whether or not the bridge is running.
package embedded

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/qbridge/qbridge/internal/wait"
)

// Options describe a server. If the directory has one already, only Dir counts.
type Options struct {
	Dir string

	// MaxBytes is what all streams together may hold before they refuse messages.
	// Zero allows three quarters of the free disk.
	MaxBytes int64

	Log *slog.Logger // nil discards
}

// Server is a handle on a directory's server. It is safe for concurrent use.
type Server struct {
	dir    *directory
	closed atomic.Bool
}

var errClosed = errors.New("the embedded server is closed")

// directories holds those that are open in this process, by real path.
var directories = struct {
	sync.Mutex
	open map[string]*directory
}{open: map[string]*directory{}}

// Open starts the directory's server, or joins the one that runs. It creates the
// directory if need be. The server confirms a message only once it is on disk.
func Open(ctx context.Context, options Options) (*Server, error) {
	if options.Log == nil {
		options.Log = slog.New(slog.DiscardHandler)
	}
	path, err := realPath(options.Dir)
	if err != nil {
		return nil, explain(options.Dir, err)
	}
	options.Dir = path

	directories.Lock()
	dir := directories.open[path]
	if dir == nil {
		dir = newDirectory(options)
		directories.open[path] = dir
	}
	dir.handles++
	directories.Unlock()

	s := &Server{dir: dir}
	conn, _, err := s.dial(ctx)
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	_ = conn.Close() // it only proved that the server is there
	return s, nil
}

func realPath(dir string) (string, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	path, err := filepath.Abs(dir)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(path)
}

// Connect returns a new connection, which the caller closes before the Server.
// Reconnecting starts a server here if the other process has gone or a disk error has stopped this one.
func (s *Server) Connect(ctx context.Context, options ...nats.Option) (*nats.Conn, error) {
	conn, token, err := s.dial(ctx)
	if err != nil {
		return nil, err
	}
	d := &dialer{server: s, first: conn, token: token}
	nc, err := nats.Connect("", append(options, nats.InProcessServer(d), nats.TokenHandler(d.currentToken))...)
	if err != nil {
		_ = conn.Close()
		return nil, explain(s.dir.Dir, err)
	}
	return nc, nil
}

// dialer finds the directory's present server at each attempt to connect.
type dialer struct {
	server *Server

	mu    sync.Mutex
	first net.Conn
	token string
}

func (d *dialer) InProcessConn() (conn net.Conn, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	conn, d.first = d.first, nil
	if conn == nil {
		conn, d.token, err = d.server.dial(context.Background())
	}
	return conn, err
}

func (d *dialer) currentToken() string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.token
}

func (s *Server) dial(ctx context.Context) (conn net.Conn, token string, err error) {
	const timeout = time.Minute // for another process to recover its streams
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for {
		conn, token, err = s.dir.dial(ctx, &s.closed)
		if !errors.Is(err, errNotServing) {
			return conn, token, explain(s.dir.Dir, err)
		}
		if !wait.Sleep(ctx, 25*time.Millisecond) {
			return nil, "", explain(s.dir.Dir, fmt.Errorf("%w: %w", err, ctx.Err()))
		}
	}
}

// Capacity returns how many bytes all streams together may hold, or 0 if that is not known.
func (s *Server) Capacity() int64 { return s.dir.capacity.Load() }

// Overdraw lets the streams hold somewhat more than MaxBytes until done is called.
// A message at the head of a full queue could otherwise never be set aside.
func (s *Server) Overdraw() (done func()) {
	s.dir.overdraw(+1)
	return func() { s.dir.overdraw(-1) }
}

// Close gives up the handle. The last one stops the server and frees the lock.
func (s *Server) Close() error {
	if s.closed.Swap(true) {
		return nil
	}
	directories.Lock()
	defer directories.Unlock()
	s.dir.handles--
	if s.dir.handles > 0 {
		return nil
	}
	delete(directories.open, s.dir.Dir)
	return explain(s.dir.Dir, s.dir.close())
}

func explain(dir string, err error) error {
	switch {
	case err == nil:
		return nil
	case diskIsFull(err.Error()):
		return fmt.Errorf("directory %s: the disk is full: %w", dir, err)
	default:
		return fmt.Errorf("directory %s: %w", dir, err)
	}
}
