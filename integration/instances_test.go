//go:build unix

package integration

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

const sharedState = "state: {system: near}\n"

// instance is one of the bridges that run on a fleet's file. It reaches "far" through a proxy of its own.
type instance struct {
	*site
	bridge *process
	proxy  *testbroker.Proxy
}

// fleet has the systems "near" and "far", on NATS, and "legacy", on RabbitMQ.
type fleet struct {
	*twoNATS
	legacy *testbroker.VHost
}

// newFleet takes further systems, and the rest of the configuration. It provisions the queues.
func newFleet(t *testing.T, rest string, env ...string) fleet {
	t.Helper()
	f := fleet{newTwoNATS(t, ""), testbroker.NewVHost(t)}
	f.env = append(env, "HTTP="+f.http, "FAR="+f.farServer.URL)
	f.configure(`http: ${HTTP}
systems:
  near: {kind: nats, url: %q}
  far: {kind: nats, url: "${FAR}"}
  legacy: {kind: rabbitmq, url: "%s"}
%s`, f.nearServer.URL, f.legacy.URL, rest)
	f.mustRun("provision")
	return f
}

func (f fleet) add(env ...string) *instance {
	f.t.Helper()
	s := *f.site
	in := &instance{site: &s, proxy: testbroker.NewProxy(f.t, f.farServer.Addr)}
	s.http = testbroker.FreeAddr(f.t)
	s.env = slices.Concat(s.env, env, []string{"HTTP=" + s.http, "FAR=" + in.proxy.URL(f.farServer.URL)})
	in.bridge = s.start()
	return in
}

// runs returns the catalog's queues that have a running pipe here.
func (in *instance) runs() (queues []string) {
	for _, p := range in.pipes() {
		if p.To != "" && p.State == "running" {
			queues = append(queues, p.Queue)
		}
	}
	return queues
}

func (in *instance) delivered(queue string) (n int) {
	for _, p := range in.pipes() {
		if p.Queue == queue {
			n += p.Delivered
		}
	}
	return n
}

// awaitShares waits until each instance runs so many queues, and no two run the same.
func awaitShares(t *testing.T, each int, instances ...*instance) {
	t.Helper()
	testbroker.Eventually(t, func() error {
		var all []string
		for i, in := range instances {
			queues := in.runs()
			if len(queues) != each {
				return fmt.Errorf("instance %d runs %v, want %d queues", i, queues, each)
			}
			all = append(all, queues...)
		}
		if slices.Sort(all); len(slices.Compact(slices.Clone(all))) != len(all) {
			return fmt.Errorf("a queue runs twice: %v", all)
		}
		return nil
	})
}

// sendIdentified sends first to last to the queue's stand-in, which is on "legacy" if its name says so.
func (f fleet) sendIdentified(queue string, first, last int) {
	f.t.Helper()
	if !strings.HasSuffix(queue, "legacy") {
		sendNATSNumbers(f.t, f.near, queue, first, last)
		return
	}
	var messages []amqp.Publishing
	for _, n := range numbersFrom(first, last) {
		messages = append(messages, amqp.Publishing{MessageId: strconv.Itoa(n), Body: []byte(strconv.Itoa(n))})
	}
	f.legacy.Publish(queue, messages...)
}

// wantArrived demands 1 to last at the home, once the instance has nothing more to send there.
func (f fleet) wantArrived(in *instance, queue string, last int) {
	f.t.Helper()
	storedOn(f.t, f.far, queue, last)
	in.awaitPipe(queue, func(p pipeStatus) bool { return p.InFlight == 0 })
	wantNumbers(f.t, storedNumbers(f.t, f.far, queue, last), 1, last)
}

var fourQueues = []string{"a-legacy", "b-near", "c-legacy", "d-near"}

const fourQueuesToFar = `confirm_timeout: 5m
queues:
  a-legacy: {home: far, foreign_in: [legacy], window: 8, delivery: exactly-once}
  b-near: {home: far, foreign_in: [near], window: 8}
  c-legacy: {home: far, foreign_in: [legacy], window: 8, delivery: exactly-once}
  d-near: {home: far, foreign_in: [near], window: 8}
`

func TestAnotherInstanceTakesOver(t *testing.T) {
	t.Parallel()
	for name, signal := range map[string]syscall.Signal{"stopped": syscall.SIGTERM, "killed": syscall.SIGKILL, "frozen": syscall.SIGSTOP} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const backlog = 300
			f := newFleet(t, sharedState+fourQueuesToFar)
			owner := f.add()
			awaitShares(t, 4, owner)
			heir := f.add()
			awaitShares(t, 2, owner, heir)

			owned := owner.runs()
			owner.proxy.Delay(300 * time.Millisecond) // so that it has stored messages which it has not settled
			for _, queue := range fourQueues {
				f.sendIdentified(queue, 1, backlog)
			}
			for _, queue := range owned {
				storedOn(t, f.far, queue, 1)
			}
			owner.bridge.signal(signal)
			struck := time.Now()
			for _, queue := range owned {
				heir.awaitPipe(queue, func(p pipeStatus) bool { return p.Taken > 0 })
				t.Logf("%s resumed after %v", queue, time.Since(struck).Round(100*time.Millisecond))
			}

			switch signal {
			case syscall.SIGTERM:
				owner.bridge.wait().want(0)
			case syscall.SIGSTOP: // it wakes with messages in hand, while the heir is at work on them
				owner.proxy.Heal()
				owner.bridge.signal(syscall.SIGCONT)
				owner.bridge.awaitLog("pipe standby", 3)
			default:
			}
			for _, queue := range fourQueues {
				f.sendIdentified(queue, backlog+1, backlog+50)
			}
			if signal == syscall.SIGSTOP {
				awaitShares(t, 2, owner, heir)
				owner.bridge.stop()
			}
			for _, queue := range fourQueues {
				f.wantArrived(heir, queue, backlog+50)
			}
		})
	}
}

func TestAnOwnerFrozenForLongerThanTheDuplicateWindowRepeatsNothing(t *testing.T) {
	t.Parallel()
	const window = 100 * time.Millisecond
	f := newFleet(t, sharedState+"confirm_timeout: 5m\n"+ordersToFar)
	noError(t, f.far.DeleteStream(t.Context(), "orders"))
	natsStream(t, f.far, jetstream.StreamConfig{Name: "orders", Duplicates: window})
	owner := f.add()
	sendNATSNumbers(t, f.near, "orders", 1, 1)
	owner.awaitSettled("orders", 1, 0)
	heir := f.add()

	// The owner freezes while it awaits one confirmation, with more messages ready to follow it.
	owner.proxy.Delay(2 * time.Second)
	sendNATSNumbers(t, f.near, "orders", 2, 2)
	storedOn(t, f.far, "orders", 2)
	sendNATSNumbers(t, f.near, "orders", 3, 20)
	owner.awaitPipe("orders", func(p pipeStatus) bool { return p.Taken == 20 })
	owner.bridge.signal(syscall.SIGSTOP)
	natsAwaitEmpty(t, f.near, "orders")
	time.Sleep(10 * window)

	owner.proxy.Heal()
	owner.bridge.signal(syscall.SIGCONT)
	owner.awaitState("orders", "standby", "owned by")
	sendNATSNumbers(t, f.near, "orders", 21, 21)
	f.wantArrived(heir, "orders", 21)
}

func TestInstancesThatDisagreeAboutTheHomePassNothingRound(t *testing.T) {
	t.Parallel()
	const toFar, toNear = sharedState + ordersToFar, sharedState + "queues:\n  orders: {home: near, foreign_in: [far]}\n"
	old := newTwoNATS(t, toFar)
	old.provisionAndStart()
	old.awaitState("orders", "running", "")
	rolledOut := *old
	rolledOut.site = newSite(t, "")
	rolledOut.reconfigure(toNear)
	rolledOut.start()
	rolledOut.awaitState("orders", "standby", "owned by")

	sendNATSNumbers(t, old.near, "orders", 1, 100)
	old.awaitSettled("orders", 100, 0)
	wantNumbers(t, storedNumbers(t, old.far, "orders", 100), 1, 100)
	if p := rolledOut.awaitState("orders", "standby", ""); p.Taken > 0 {
		t.Fatalf("both directions ran: %+v", p)
	}

	old.reconfigure(toNear)
	natsAwaitEmpty(t, old.far, "orders")
	wantNumbers(t, storedNumbers(t, old.near, "orders", 100), 1, 100)
}

func TestAReplyReturnsThroughAnotherInstance(t *testing.T) {
	t.Parallel()
	f := newFleet(t, sharedState+"queues:\n  prices: {home: far, foreign_in: [legacy]}\n")
	first := f.add()
	f.legacy.Declare("answers", nil)
	f.legacy.Publish("prices", amqp.Publishing{ReplyTo: "answers", CorrelationId: "c1"})
	request := storedOn(t, f.far, "prices", 1)[0]
	first.bridge.stop()

	f.writeFile("qbridge.yaml", strings.Replace(f.readFile("qbridge.yaml"), sharedState, "instance: second\nstate: {system: near, dir: elsewhere}\n", 1))
	f.add()
	_, err := f.far.Publish(t.Context(), request.Header.Get("Reply-To"), []byte("9.99"))
	noError(t, err)
	if answer := f.legacy.Take("answers", 1)[0]; string(answer.Body) != "9.99" || answer.CorrelationId != "c1" {
		t.Errorf("the answer is %q, to %q", answer.Body, answer.CorrelationId)
	}
}

func TestPauseMoveAndVerifyReachBothInstances(t *testing.T) {
	t.Parallel()
	f := newFleet(t, sharedState+`queues:
  orders: {home: legacy, foreign_in: [near], journal: true, window: 1000}
  refunds: {home: far, foreign_in: [near], journal: true}
`)
	one, other := f.add(), f.add()
	awaitShares(t, 1, one, other)
	if one.runs()[0] == "refunds" {
		one, other = other, one
	}

	one.mustRun("pause", "refunds")
	other.awaitState("refunds", "paused", "")
	sendNATSNumbers(t, f.near, "refunds", 1, 10)
	one.run("verify", "refunds").want(1, "10 waiting")
	one.mustRun("resume", "refunds")
	natsAwaitEmpty(t, f.near, "refunds")
	wantNumbers(t, storedNumbers(t, f.far, "refunds", 10), 1, 10)

	// For a while the stand-in has none ready and a whole window unsettled.
	const backlog = 2000
	sendRabbitNumbers(f.legacy, "orders", 1, backlog)
	one.proxy.Delay(400 * time.Millisecond)
	other.proxy.Delay(400 * time.Millisecond)
	bystander := *other.site
	bystander.env = append(slices.Clone(other.env), "FAR="+f.farServer.URL)
	bystander.run("move", "orders", "--to", "far", "--provision").want(0, "done")
	if settled := one.delivered("orders") + other.delivered("orders"); settled != backlog {
		t.Fatalf("move was done with %d of %d settled", settled, backlog)
	}
	wantNumbers(t, storedNumbers(t, f.far, "orders", 0), 1, backlog)
	bystander.run("verify", "orders").want(0, "taken 2000 = delivered 2000", "2000 found")
	bystander.run("verify", "refunds").want(0, "taken 10 = delivered 10")
}

func TestTwoBridgesWithNoSharedState(t *testing.T) {
	t.Parallel()
	f := newFleet(t, fourQueuesToFar)
	first := f.add()
	awaitShares(t, 4, first)
	second := f.add()
	for _, queue := range fourQueues {
		second.awaitState(queue, "waiting", "another")
		f.sendIdentified(queue, 1, 100)
		first.awaitSettled(queue, 100, 0)
	}
	first.proxy.MuteFrom(firstAck)
	for _, queue := range fourQueues {
		f.sendIdentified(queue, 101, 200)
	}
	// A pipe that was just probing its idle home gets no answer to that either, and so sends nothing.
	testbroker.Eventually(t, func() error {
		unconfirmed := 0
		for _, queue := range fourQueues {
			waits := func(p pipeStatus) bool { return p.Queue == queue && p.State == "waiting" }
			if len(storedOn(t, f.far, queue, 100)) > 100 {
				unconfirmed++
			} else if !slices.ContainsFunc(first.pipes(), waits) {
				return fmt.Errorf("%s has stored nothing since the answers were dropped", queue)
			}
		}
		if unconfirmed == 0 {
			return errors.New("no queue has a message that is stored and unconfirmed")
		}
		return nil
	})
	first.bridge.kill()
	for _, queue := range fourQueues {
		f.wantArrived(second, queue, 200)
	}
}

func TestThreeReplicasWithSidecars(t *testing.T) {
	t.Parallel()
	for name, state := range map[string]string{"own state": "", "shared state": "system: near, "} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFleet(t, `  local: {kind: nats, embedded: {listen: "${LISTEN}", dir: "${POD}/spool"}}
instance: ${POD}
state: {`+state+`dir: "${POD}/state"}
queues:
  orders: {home: far, foreign_in: [local]}
  prices: {home: far, foreign_in: [local], addresses: {local: {core: true}}}
  jobs: {home: far, foreign_in: [legacy]}
  ticks: {home: far, foreign_in: [near], addresses: {near: {core: true}}}
`, "POD=admin", "LISTEN="+testbroker.FreeAddr(t))
			echo(t, f.far, "prices")
			var applications []jetstream.JetStream
			for i := range 3 {
				listen := testbroker.FreeAddr(t)
				in := f.add(fmt.Sprint("POD=web-", i), "LISTEN="+listen)
				in.awaitState("orders", "running", "")
				in.awaitState("prices", "running", "")
				if state == "" {
					in.awaitState("ticks", "running", "")
				}
				conn, err := nats.Connect(listen, nats.Timeout(testbroker.Patience))
				noError(t, err)
				t.Cleanup(conn.Close)
				js, err := jetstream.New(conn)
				noError(t, err)
				applications = append(applications, js)
			}

			// Each sidecar numbers its stream from 1, and none of those messages is a copy of another's.
			for i, js := range applications {
				sendNATSNumbers(t, js, "orders", 100*i+1, 100*i+100)
				answer, err := js.Conn().Request("prices", []byte(strconv.Itoa(i)), testbroker.Patience)
				noError(t, err)
				if numberIn(t, answer.Data) != i {
					t.Errorf("replica %d got the answer %q", i, answer.Data)
				}
			}
			sendRabbitNumbers(f.legacy, "jobs", 1, 100)
			expected := map[string]int{"orders": 300, "jobs": 100}
			if state == "" { // with shared state a plain subject is unread while it changes owner
				for _, n := range numbersFrom(1, 100) {
					noError(t, f.near.Conn().Publish("ticks", []byte(strconv.Itoa(n))))
				}
				expected["ticks"] = 100
			}
			for queue, n := range expected {
				wantNumbers(t, slices.Sorted(slices.Values(storedNumbers(t, f.far, queue, n))), 1, n)
			}
		})
	}
}

// echo answers each request in a stream with its own body.
func echo(t *testing.T, js jetstream.JetStream, stream string) {
	t.Helper()
	consumer, err := js.CreateConsumer(t.Context(), stream, jetstream.ConsumerConfig{})
	noError(t, err)
	consuming, err := consumer.Consume(func(m jetstream.Msg) {
		_ = js.Conn().Publish(m.Headers().Get("Reply-To"), m.Data())
		_ = m.Ack()
	})
	noError(t, err)
	t.Cleanup(consuming.Stop)
}
