// Package mqsim is a simulated IBM MQ queue manager behind the real C interface,
// for tests only. The unchanged bridge loads a small shared library in place of
// IBM's, which passes each MQI call to a QueueManager in the test's process, so the
// queues outlive a killed bridge. It is strict where MQ is documented to be, but it
// is no evidence of what a real queue manager does.
//
//	qm := mqsim.Start(t, mqsim.Options{})
//	qm.DefineOwn("qbridge", "test")       // the bridge's name and instance
//	qm.Define("ORDERS")
//	config := "systems:\n  host: " + qm.YAML()
//	qm.Put("ORDERS", mqsim.Text("hello"))
//	got := qm.Get("INVOICES")
package mqsim

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

// What a client needs to connect.
const (
	Channel  = "BRIDGE.SVRCONN"
	User     = "bridge"
	Password = "simulated-passw0rd"
)

// ModelQueue makes temporary dynamic queues.
const ModelQueue = "SYSTEM.DEFAULT.MODEL.QUEUE"

// Options configure a queue manager.
type Options struct {
	Name           string // default QM1
	Mainframe      bool   // it writes its headers big-endian and in EBCDIC
	MaxUncommitted int    // MAXUMSGS; default 10,000
}

// QueueManager is a running queue manager. Its methods are safe for concurrent use.
type QueueManager struct {
	Name    string
	Address string // host:port
	Library string // the shared library's path

	t       testing.TB
	options Options
	serving sync.WaitGroup

	mu       sync.Mutex
	queues   map[string]*queue
	sessions map[*session]bool
	serial   uint64
	stopped  bool
	stall    chan struct{} // closed to resume; nil if calls are answered
	faults   []*Fault
	refuses  func(data []byte) bool // or nil
	refusal  reason
	calls    map[string]int
	denied   map[string]Authority

	lastConnection Connection
}

// Start starts a queue manager, which stops when the test ends.
func Start(t testing.TB, options Options) *QueueManager {
	t.Helper()
	library, err := compileLibrary()
	if err != nil {
		t.Fatal(err)
	}
	options.MaxUncommitted = cmp.Or(options.MaxUncommitted, 10_000)
	qm := &QueueManager{
		Name: cmp.Or(options.Name, "QM1"), Library: library, t: t, options: options,
		queues: map[string]*queue{}, sessions: map[*session]bool{}, calls: map[string]int{}, denied: map[string]Authority{},
	}
	qm.DefineQueue(Queue{Name: ModelQueue, Model: true})
	t.Cleanup(func() {
		qm.Stop()
		qm.serving.Wait()
	})
	qm.Address = qm.listen("tcp", "127.0.0.1:0")
	return qm
}

// ListenLocally also accepts connections that name no channel: local bindings, and
// those through a CCDT. The client's environment must have MQSIM_SOCKET=path.
func (qm *QueueManager) ListenLocally() (path string) {
	dir, err := os.MkdirTemp("", "mqsim") //nolint:usetesting // a test's own directory can be too long for a socket's name
	if err != nil {
		qm.t.Fatal(err)
	}
	qm.t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return qm.listen("unix", filepath.Join(dir, "socket"))
}

func (qm *QueueManager) listen(network, address string) string {
	listener, err := new(net.ListenConfig).Listen(qm.t.Context(), network, address)
	if err != nil {
		qm.t.Fatal(err)
	}
	qm.t.Cleanup(func() { _ = listener.Close() })
	qm.serving.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			qm.serving.Go(func() { qm.serve(conn) })
		}
	})
	return listener.Addr().String()
}

// YAML returns the system's configuration on one line, with any further keys,
// such as "transmission_queue: XMITQ".
func (qm *QueueManager) YAML(more ...string) string {
	keys := fmt.Sprintf("kind: ibmmq, queue_manager: %s, channel: %s, hosts: [%q], user: %s, password: %s, library: %q",
		qm.Name, Channel, qm.Address, User, Password, qm.Library)
	return "{" + strings.Join(append([]string{keys}, more...), ", ") + "}"
}

// Connection is what a client gave to MQCONNX.
type Connection struct {
	Options                                      int32
	Channel, User, CCDT                          string
	CipherSpec, PeerName                         string
	KeyRepository, KeyPassword, CertificateLabel string
}

// LastConnection describes the latest connection that was accepted.
func (qm *QueueManager) LastConnection() Connection {
	qm.mu.Lock()
	defer qm.mu.Unlock()
	return qm.lastConnection
}

// Connections returns the number of connections that are open.
func (qm *QueueManager) Connections() int {
	qm.mu.Lock()
	defer qm.mu.Unlock()
	return len(qm.sessions)
}
