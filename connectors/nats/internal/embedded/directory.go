package embedded

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gofrs/flock"
	"github.com/nats-io/nats-server/v2/server"
)

const (
	lockFile       = "server.lock"
	contactFile    = "server.json"
	contactVersion = 1

	// MaxPayload is the largest message: JetStream's files take records of 32 MiB.
	MaxPayload = 31 << 20

	// restAfterFault is how long a server stays down after a disk error.
	restAfterFault = 2 * time.Second
)

var errNotServing = errors.New("another process holds the lock but does not answer")

// contact tells other processes how to join the server.
type contact struct {
	Version  int    `json:"version"`
	Port     int    `json:"port"`
	Token    string `json:"token"`
	Capacity int64  `json:"capacity,omitempty"`
}

func (c contact) dial(ctx context.Context) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort("127.0.0.1", strconv.Itoa(c.Port)))
}

// directory is this process's part in a directory: its server, or none.
type directory struct {
	Options
	handles  int          // guarded by directories
	capacity atomic.Int64 // of the server last started or joined

	mu         sync.Mutex
	lock       *flock.Flock
	server     *server.Server
	contact    contact
	overdrafts int
	fault      error
	faultAt    time.Time
	refusedAt  time.Time // when the server last refused a message; zero once it has room again
}

func newDirectory(options Options) *directory {
	return &directory{Options: options, lock: flock.New(filepath.Join(options.Dir, lockFile))}
}

func (d *directory) dial(ctx context.Context, closed *atomic.Bool) (net.Conn, string, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if closed.Load() {
		return nil, "", errClosed
	}
	if d.server == nil {
		if d.fault != nil && time.Since(d.faultAt) < restAfterFault {
			return nil, "", d.fault
		}
		locked, err := d.lock.TryLock()
		if err != nil {
			return nil, "", fmt.Errorf("cannot lock it: %w", err)
		}
		if !locked {
			return d.join(ctx)
		}
		if err := d.start(); err != nil {
			d.fault, d.faultAt = err, time.Now()
			return nil, "", errors.Join(err, d.stop())
		}
	}
	// A socket has buffers, which an in-process pipe lacks, so writers never wait for readers.
	conn, err := d.contact.dial(ctx)
	return conn, d.contact.Token, err
}

func (d *directory) join(ctx context.Context) (net.Conn, string, error) {
	data, err := os.ReadFile(filepath.Join(d.Dir, contactFile))
	if errors.Is(err, fs.ErrPermission) {
		return nil, "", fmt.Errorf("another user's process serves it: %w", err)
	}
	var c contact
	if err != nil || json.Unmarshal(data, &c) != nil {
		return nil, "", errNotServing
	}
	if c.Version != contactVersion {
		return nil, "", fmt.Errorf("another release serves it: %s has version %d, not %d", contactFile, c.Version, contactVersion)
	}
	conn, err := c.dial(ctx)
	if err != nil {
		return nil, "", errNotServing
	}
	d.capacity.Store(c.Capacity)
	return conn, c.Token, nil
}

func (d *directory) start() error {
	if err := errors.Join(d.removeContact(), removeLeftovers(d.Dir)); err != nil {
		return err
	}
	d.contact = contact{Version: contactVersion, Token: rand.Text()}
	s, err := server.NewServer(&server.Options{
		Host:              "127.0.0.1",
		Port:              server.RANDOM_PORT,
		Authorization:     d.contact.Token,
		AuthTimeout:       30,
		NoSigs:            true,
		MaxPayload:        MaxPayload,
		JetStream:         true,
		JetStreamMaxStore: d.MaxBytes + d.overdraft(),
		StoreDir:          d.Dir,
		SyncAlways:        true,
	})
	if err != nil {
		return err
	}
	d.server = s
	log := &logger{log: d.Log.With("dir", d.Dir), onFault: func(err error) { go d.halt(s, err) }, onRefusal: func() { go d.noteRefusal(s) }}
	s.SetLogger(log, false, false)
	s.Start()
	if err := log.fatal(); err != nil {
		return fmt.Errorf("cannot start the embedded server: %w", err)
	}
	address, listening := s.Addr().(*net.TCPAddr)
	if !listening {
		return errors.New("the embedded server does not listen")
	}
	d.contact.Port = address.Port
	// The server passes over a stream that it cannot read. One made anew in its
	// place would overwrite whatever could still be rescued.
	if health := s.Healthz(nil); health.Error != "" {
		return fmt.Errorf("it is damaged: %s%s; restore it from a backup, or move it aside to start empty",
			health.Error, log.lastWarning())
	}
	if err := d.applyLimit(); err != nil {
		return err
	}
	if config := s.JetStreamConfig(); config != nil {
		d.contact.Capacity = cmp.Or(d.MaxBytes, config.MaxStore)
	}
	d.capacity.Store(d.contact.Capacity)
	return d.writeContact()
}

func (d *directory) writeContact() error {
	data, err := json.Marshal(d.contact)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(d.Dir, contactFile), append(data, '\n'), 0o600)
}

func (d *directory) removeContact() error {
	if err := os.Remove(filepath.Join(d.Dir, contactFile)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (d *directory) overdraft() int64 {
	if d.MaxBytes == 0 {
		return 0
	}
	return max(d.MaxBytes/8, min(d.MaxBytes, MaxPayload)+1<<20)
}

func (d *directory) overdraw(change int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.overdrafts += change
	if err := d.applyLimit(); err != nil {
		d.Log.Debug("cannot change the embedded server's limit", "dir", d.Dir, "error", err)
	}
}

func (d *directory) applyLimit() error {
	if d.server == nil || d.MaxBytes == 0 {
		return nil
	}
	const none = -1
	limits := server.JetStreamAccountLimits{
		MaxStore: d.MaxBytes, MaxMemory: d.MaxBytes, MaxStreams: none, MaxConsumers: none,
		MaxAckPending: none, MemoryMaxStreamBytes: none, StoreMaxStreamBytes: none,
	}
	if config := d.server.JetStreamConfig(); config != nil {
		limits.MaxMemory = min(limits.MaxMemory, config.MaxMemory)
	}
	if d.overdrafts > 0 {
		limits.MaxStore += d.overdraft()
	}
	return d.server.GlobalAccount().UpdateJetStreamLimits(map[string]server.JetStreamAccountLimits{"": limits})
}

// halt stops a server that a disk error has frozen. The next dial starts another.
func (d *directory) halt(s *server.Server, cause error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.server == s {
		d.fault, d.faultAt = cause, time.Now()
		d.Log.Error("the embedded server stops, and will be started again", "error", errors.Join(explain(d.Dir, cause), d.stop()))
	}
}

func (d *directory) close() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.stop()
}

func (d *directory) stop() (err error) {
	if d.server != nil {
		err = d.removeContact()
		d.server.Shutdown()
		d.server.WaitForShutdown()
		d.server, d.refusedAt = nil, time.Time{}
	}
	return errors.Join(err, d.lock.Unlock())
}
