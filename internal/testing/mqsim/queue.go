package mqsim

import (
	"cmp"
	"container/list"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/qbridge/qbridge/internal/wire/mqmd"
)

// Queue is a queue's definition.
type Queue struct {
	Name         string
	MaxDepth     int // default 999,999,999
	MaxLength    int // default 4 MiB
	Persistent   bool
	Transmission bool
	Model        bool

	BackoutThreshold int

	// With RemoteManager, it is a remote queue definition; if RemoteName is then
	// empty, a queue manager alias.
	RemoteName, RemoteManager, TransmissionQueue string
}

type queue struct {
	Queue
	messages  list.List // of *stored, in the order of delivery
	taken     int       // of those, how many an open unit of work has got
	readers   int
	exclusive bool
	temporary bool
	deleted   bool
	arrival   chan struct{} // closed, and replaced, when a message becomes available
}

type stored struct {
	mqmd.Descriptor
	data     []byte
	serial   uint64
	deadline time.Time
	queue    *queue
	element  *list.Element
	hidden   bool // put or got by an open unit of work
}

func (q *queue) depth() int { return q.messages.Len() - q.taken }

func (q *queue) wake() {
	close(q.arrival)
	q.arrival = make(chan struct{})
}

func (q *queue) insert(m *stored) {
	m.queue = q
	for e := q.messages.Back(); e != nil; e = e.Prev() {
		if messageAt(e).Priority >= m.Priority {
			m.element = q.messages.InsertAfter(m, e)
			return
		}
	}
	m.element = q.messages.PushFront(m)
}

func messageAt(e *list.Element) *stored {
	m, _ := e.Value.(*stored)
	return m
}

func (m *stored) remove() { m.queue.messages.Remove(m.element) }

// descriptor has the time that is left.
func (m *stored) descriptor() mqmd.Descriptor {
	d := m.Descriptor
	if !m.deadline.IsZero() {
		d.Expiry = int32(max(time.Until(m.deadline)/(100*time.Millisecond), 1))
	}
	return d
}

// Define defines local queues.
func (qm *QueueManager) Define(names ...string) {
	for _, name := range names {
		qm.DefineQueue(Queue{Name: name, Persistent: true})
	}
}

// DefineOwn defines the queues of a bridge with that name and instance.
func (qm *QueueManager) DefineOwn(bridge, instance string) {
	for _, name := range []string{"dead", "connector", "state", "replies", "replies." + instance} {
		qm.Define(strings.ReplaceAll(bridge+"."+name, "-", "_"))
	}
}

// Queues counts the queues, temporary ones included.
func (qm *QueueManager) Queues() int {
	qm.mu.Lock()
	defer qm.mu.Unlock()
	return len(qm.queues)
}

// DefineQueue defines a queue, or alters one and keeps its messages.
func (qm *QueueManager) DefineQueue(definition Queue) {
	qm.mu.Lock()
	defer qm.mu.Unlock()
	qm.define(definition)
}

func (qm *QueueManager) define(definition Queue) *queue {
	definition.MaxDepth, definition.MaxLength = cmp.Or(definition.MaxDepth, mqmd.MaxNumber), cmp.Or(definition.MaxLength, 4<<20)
	q := qm.queues[definition.Name]
	if q == nil {
		q = &queue{arrival: make(chan struct{})}
		qm.queues[definition.Name] = q
	}
	q.Queue = definition
	return q
}

// Temporary makes a temporary dynamic queue, which lasts until Delete.
func (qm *QueueManager) Temporary() (name string) {
	qm.mu.Lock()
	defer qm.mu.Unlock()
	return qm.defineTemporary("AMQ.*").Name
}

func (qm *QueueManager) defineTemporary(pattern string) *queue {
	qm.serial++
	q := qm.define(Queue{Name: strings.Replace(pattern, "*", strconv.FormatUint(1<<60+qm.serial, 16), 1)})
	q.temporary = true
	return q
}

// Delete deletes a queue with its messages, even if it is open.
func (qm *QueueManager) Delete(name string) {
	qm.mu.Lock()
	defer qm.mu.Unlock()
	qm.delete(qm.queues[name])
}

func (qm *QueueManager) delete(q *queue) {
	if q != nil && !q.deleted {
		q.deleted = true
		q.wake()
		delete(qm.queues, q.Name)
	}
}

var (
	definePattern    = regexp.MustCompile(`^DEFINE (QLOCAL|QREMOTE)\(`)
	parameterPattern = regexp.MustCompile(`(\w+)\((?:'([^']*)'|([^)]*))\)`)
)

// MQSC runs the DEFINE QLOCAL and DEFINE QREMOTE commands in a script, and passes
// over its comments and SET AUTHREC commands.
func (qm *QueueManager) MQSC(script string) {
	qm.t.Helper()
	for line := range strings.Lines(regexp.MustCompile(`\+\n *`).ReplaceAllString(script, "")) {
		command := definePattern.FindStringSubmatch(line)
		if command == nil {
			line = strings.TrimSpace(line)
			if line != "" && line[0] != '*' && !strings.HasPrefix(line, "SET AUTHREC ") {
				qm.t.Fatalf("not MQSC: %s", line)
			}
			continue
		}
		p := map[string]string{}
		for _, match := range parameterPattern.FindAllStringSubmatch(line, -1) {
			p[match[1]] = strings.TrimSpace(match[2] + strings.ToUpper(match[3]))
		}
		maxDepth, _ := strconv.Atoi(cmp.Or(p["MAXDEPTH"], "5000"))
		maxLength, _ := strconv.Atoi(p["MAXMSGL"])
		qm.DefineQueue(Queue{
			Name: p[command[1]], MaxDepth: maxDepth, MaxLength: maxLength, Persistent: p["DEFPSIST"] == "YES", Transmission: p["USAGE"] == "XMITQ",
			RemoteName: p["RNAME"], RemoteManager: p["RQMNAME"], TransmissionQueue: p["XMITQ"],
		})
	}
}

// route is where an opened name leads.
type route struct {
	opened, target            *queue
	remoteName, remoteManager string // if target is a transmission queue on the way
}

func (qm *QueueManager) resolve(name, manager string) (route, reason) {
	remote := manager != "" && manager != qm.Name
	opened := qm.queues[name]
	if remote {
		opened = qm.queues[manager]
	}
	switch {
	case remote && opened != nil && opened.Transmission:
		return route{opened, opened, name, manager}, 0
	case remote && (opened == nil || opened.RemoteManager == "" || opened.RemoteName != ""):
		return route{}, unknownRemoteManager
	case opened == nil:
		return route{}, unknownObjectName
	case opened.RemoteManager == "":
		return route{opened: opened, target: opened}, 0
	}
	target := qm.queues[cmp.Or(opened.TransmissionQueue, opened.RemoteManager)]
	switch {
	case target == nil:
		return route{}, unknownTransmissionQueue
	case !target.Transmission:
		return route{}, transmissionUsageError
	}
	return route{opened, target, cmp.Or(opened.RemoteName, name), opened.RemoteManager}, 0
}
