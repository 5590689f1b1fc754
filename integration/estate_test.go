//go:build !noibmmq

package integration

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/qbridge/qbridge/internal/testing/mqsim"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

// estateKinds are five kinds of system, and NATS again with plain subjects in the place of streams.
var estateKinds = []string{"rabbitmq", "nats", "core", "ibmmq", "amqp1", "msmq"}

// estate is one bridge between two systems of each kind: senders are on near-KIND, and consumers on far-KIND. The queue
// on.KIND lives on far-KIND and is foreign in every near system, on IBM MQ through a transmission queue.
//
// Its rules reject the label "refuse", make "late" expire, and turn any other label into "mapped".
type estate struct {
	*site
	kinds     []string
	bridge    *process
	near, far map[string]native
	homes     map[string]mailbox
	vhosts    map[string]*testbroker.VHost // by system
	names     atomic.Int32
}

const estateRules = `
mappings:
  estate:
    - {reject: refused by a rule, when: 'label == "refuse"'}
    - {set: expires_at, value: "2001-01-01T00:00:00Z", when: 'label == "late"'}
    - {set: label, value: mapped}
`

// newEstate adds the given queues to the catalog. The test creates their homes, and then calls launch. The kind "kafka"
// is there only on request, since it takes two nodes of its own.
func newEstate(t *testing.T, moreQueues string, moreKinds ...string) *estate {
	e := &estate{near: map[string]native{}, far: map[string]native{}, homes: map[string]mailbox{}, vhosts: map[string]*testbroker.VHost{}}
	e.kinds = slices.Concat(estateKinds, moreKinds)
	var systems, queues strings.Builder
	for _, kind := range e.kinds {
		var near, far string
		e.near[kind], near = e.startSystem(t, "near", kind)
		e.far[kind], far = e.startSystem(t, "far", kind)
		fmt.Fprintf(&systems, "  near-%s: %s\n  far-%[1]s: %[3]s\n", kind, near, far)
	}
	for _, kind := range e.kinds {
		name, addresses := "on."+kind, "addresses: {near-core: {core: true}}"
		if kind == "core" {
			addresses = "addresses: {near-core: {core: true}, far-core: {core: true}}, delivery: at-most-once"
		}
		fmt.Fprintf(&queues, "  %s: {home: far-%s, foreign_in: [near-%s], mapping: estate, %s}\n", name, kind, strings.Join(e.kinds, ", near-"), addresses)
		e.homes[kind] = e.far[kind].durable(t, name)
		e.vhosts["near-rabbitmq"].Declare(name, nil)
		e.vhosts["near-amqp1"].Declare(name, nil)
		nativeAs[mqNative](e.near["ibmmq"]).qm.DefineQueue(mqsim.Queue{Name: name, RemoteName: name, RemoteManager: "BRIDGE", TransmissionQueue: "XMITQ"})
	}
	e.site = newSite(t, "instance: one\nsystems:\n%squeues:\n%s%s%s", &systems, &queues, moreQueues, estateRules)
	return e
}

func (e *estate) launch() {
	e.bridge = e.start()
	e.awaitRunning()
}

func (e *estate) startSystem(t *testing.T, side, kind string) (_ native, yaml string) {
	switch kind {
	case "rabbitmq", "amqp1":
		vhost := testbroker.NewVHost(t)
		e.vhosts[side+"-"+kind], yaml = vhost, fmt.Sprintf("{kind: %s, url: %q}", kind, vhost.URL)
		vhost.Declare("qbridge.dead", nil)
		vhost.Declare("qbridge.replies.one", nil)
		if kind == "amqp1" {
			return newAMQP1Native(t, vhost), yaml
		}
		return rabbitNative{vhost.Channel()}, yaml
	case "nats", "core":
		server := testbroker.StartNATS(t)
		_, js := server.Connect()
		return natsNative{js: js, plain: kind == "core"}, fmt.Sprintf("{kind: nats, url: %q}", server.URL)
	case "kafka":
		node := testbroker.StartKafka(t, testbroker.KafkaOptions{})
		return kafkaNative{Kafka: node.Kafka}, fmt.Sprintf("{kind: kafka, brokers: [%q]}", node.Addr)
	case "ibmmq":
		qm := mqsim.Start(t, mqsim.Options{Name: strings.ToUpper(side)})
		qm.DefineOwn("qbridge", "one")
		qm.DefineQueue(mqsim.Queue{Name: "XMITQ", Transmission: true})
		return mqNative{qm}, qm.YAML("transmission_queue: XMITQ")
	default:
		_, windows := msmqPeer(t)
		listen := testbroker.FreeAddr(t)
		return msmqNative{windows, listen}, fmt.Sprintf("{kind: msmq, listen: %q, url: %q}", listen, windows.URL())
	}
}

func nativeAs[T native](application native) T {
	concrete, _ := application.(T)
	return concrete
}

// mailbox makes a queue of a new name on a near system.
func (e *estate) mailbox(t *testing.T, kind string) mailbox {
	return e.near[kind].durable(t, fmt.Sprint("answers", e.names.Add(1)))
}

// fates counts what became of messages.
type fates struct{ Delivered, Parked, Dropped, Unanswerable int }

// fatesOn sums the pipes with a role that read from a system, once they have nothing in flight.
func (s *site) fatesOn(system, role string) (sum fates) {
	s.t.Helper()
	testbroker.Eventually(s.t, func() error {
		var status struct {
			Pipes []struct {
				fates
				From, Role string
				InFlight   int `json:"in_flight"`
			}
		}
		noError(s.t, s.get("/api/v1/status", &status))
		sum = fates{}
		for _, p := range status.Pipes {
			if p.From != system || p.Role != role {
				continue
			}
			if p.InFlight > 0 {
				return fmt.Errorf("a pipe has messages in flight: %+v", p)
			}
			sum = fates{sum.Delivered + p.Delivered, sum.Parked + p.Parked, sum.Dropped + p.Dropped, sum.Unanswerable + p.Unanswerable}
		}
		return nil
	})
	return sum
}

// watchFates returns a function that waits for so many more messages to meet a fate, and demands just those fates.
func (s *site) watchFates(t *testing.T, system, role string) func(want fates) {
	before := s.fatesOn(system, role)
	return func(want fates) {
		t.Helper()
		var got fates
		testbroker.Eventually(t, func() error {
			now := s.fatesOn(system, role)
			got = fates{now.Delivered - before.Delivered, now.Parked - before.Parked, now.Dropped - before.Dropped, now.Unanswerable - before.Unanswerable}
			if got.Delivered+got.Parked+got.Dropped < want.Delivered+want.Parked+want.Dropped {
				return fmt.Errorf("the fates are %+v, want %+v", got, want)
			}
			before = now
			return nil
		})
		if got != want {
			t.Errorf("the fates are %+v, want %+v", got, want)
		}
	}
}
