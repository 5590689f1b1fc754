package ibmmq

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/testing/mqsim"
	"github.com/qbridge/qbridge/message"
)

func simulated(qm *mqsim.QueueManager) settings {
	return settings{
		QueueManager: qm.Name, Channel: mqsim.Channel, Hosts: []string{qm.Address}, Library: connectors.Path(qm.Library),
		Login: connectors.Login{User: mqsim.User, Password: mqsim.Password},
	}
}

func validated(t testing.TB, s settings) *settings {
	t.Helper()
	if problems := s.Validate(); len(problems) > 0 {
		t.Fatal(problems)
	}
	return &s
}

func resolved(t testing.TB, s *settings, use connectors.Use, a address) *address {
	t.Helper()
	empty := s.NewAddress(use).(*address)
	a.settings, a.role = empty.settings, empty.role
	if problems := a.Resolve(""); len(problems) > 0 {
		t.Fatal(problems)
	}
	return &a
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, fragments ...string) {
	t.Helper()
	if err == nil || slices.ContainsFunc(fragments, func(f string) bool { return !strings.Contains(err.Error(), f) }) {
		t.Errorf("got the error %v, want one with %q", err, fragments)
	}
}

// rig is a system on a simulated queue manager, which has the bridge's own queues,
// the local queues IN and OUT, and FAR.ORDERS, which leads to XMITQ.
type rig struct {
	*mqsim.QueueManager
	t        *testing.T
	settings *settings
	system   connectors.System
	own      connectors.BridgeQueues
}

func newRig(t *testing.T, options mqsim.Options) *rig {
	t.Helper()
	t.Parallel()
	r := &rig{QueueManager: mqsim.Start(t, options), t: t}
	r.DefineOwn("qbridge", "one")
	r.Define("IN", "OUT")
	r.MQSC("DEFINE QLOCAL(XMITQ) USAGE(XMITQ)\nDEFINE QREMOTE(FAR.ORDERS) RNAME(ORDERS) RQMNAME(FAR) XMITQ(XMITQ)\n")
	s := simulated(r.QueueManager)
	s.TransmissionQueues = []string{"XMITQ"}
	r.settings = validated(t, s)
	r.system = open(t, r.settings)
	r.own = connectors.BridgeQueuesOf(r.settings, connectors.BridgeQueueNames{Dead: "qbridge.dead", Connector: "qbridge.connector", Replies: "qbridge.replies"})
	return r
}

func open(t *testing.T, s *settings) connectors.System {
	system := s.Open(connectors.Env{Bridge: "qbridge"})
	t.Cleanup(func() { _ = system.Close(context.Background()) })
	return system
}

func (r *rig) ctx() context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	r.t.Cleanup(cancel)
	return ctx
}

func (r *rig) home(a address) *address { return resolved(r.t, r.settings, connectors.UseHome, a) }

func (r *rig) standIn(queue string) *address {
	return resolved(r.t, r.settings, connectors.UseStandIn, address{Queue: queue})
}

func (r *rig) transmissionQueue() connectors.Address { return r.own.ConnectorQueues[1] }

func (r *rig) source(from connectors.Address) connectors.Source {
	r.t.Helper()
	source, err := r.system.OpenSource(r.ctx(), from, connectors.SourceOptions{})
	must(r.t, err)
	r.t.Cleanup(func() { _ = source.Close(context.Background()) })
	return source
}

var plenty = connectors.Demand{Messages: 1000, Bytes: 64 << 20}

// take receives and settles one message.
func (r *rig) take(from connectors.Address) connectors.Delivery {
	r.t.Helper()
	source := r.source(from)
	batch, err := source.Receive(r.ctx(), connectors.Demand{Messages: 1})
	must(r.t, err)
	must(r.t, source.Settle(r.ctx(), 1))
	must(r.t, source.Close(r.ctx()))
	return batch[0]
}

// send uses a new sink, and returns a result for each message.
func (r *rig) send(batch ...connectors.Outgoing) []error {
	r.t.Helper()
	sink, err := r.system.OpenSink(r.ctx(), connectors.SinkOptions{Pipe: "0badcafe", Window: 256})
	must(r.t, err)
	if results := sink.Send(r.ctx(), batch).Wait(r.ctx()); results != nil {
		return results
	}
	return make([]error, len(batch))
}

// deliver sends a message to OUT, and returns it as an application gets it.
func (r *rig) deliver(a address, m *message.Message) mqsim.Message {
	r.t.Helper()
	a.Queue = "OUT"
	must(r.t, r.send(connectors.Outgoing{To: r.home(a), Message: m})[0])
	return r.Get("OUT")
}

func numbered(to connectors.Address, first, last int) (batch []connectors.Outgoing) {
	for n := first; n <= last; n++ {
		batch = append(batch, connectors.Outgoing{To: to, Message: &message.Message{Body: []byte(strconv.Itoa(n))}})
	}
	return batch
}

func (r *rig) wantNumbers(queue string, first, last int) {
	r.t.Helper()
	messages := r.Browse(queue)
	if len(messages) != last-first+1 {
		r.t.Fatalf("%s holds %d messages, want %d to %d", queue, len(messages), first, last)
	}
	for i, m := range messages {
		if string(m.Body) != strconv.Itoa(first+i) {
			r.t.Fatalf("%s holds %q where %d belongs", queue, m.Body, first+i)
		}
	}
}
