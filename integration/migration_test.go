package integration

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

// verdict is a line of "verify --json".
type verdict struct {
	Queue, Verdict                        string
	OK                                    bool
	Taken, Delivered, Parked, Unaccounted int
	Home                                  struct{ Found, Consumed, Missing int }
}

func (s *site) verify(code int, queue string, fragments ...string) verdict {
	s.t.Helper()
	return jsonLines[verdict](s.run("verify", queue, "--json").want(code, fragments...))[0]
}

// guide returns the migration guide's blocks in one language.
func guide(t *testing.T, language string) (blocks []string) {
	t.Helper()
	text, err := os.ReadFile("../docs/migration.md")
	noError(t, err)
	for _, match := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(string(text), -1) {
		blocks = append(blocks, match[1])
	}
	return blocks
}

// migrationSteps are the guide's blocks of commands.
type migrationSteps struct{ list, move, prove, wayBack, retire string }

func guideSteps(t *testing.T) migrationSteps {
	t.Helper()
	steps := guide(t, "sh")
	if len(steps) != 5 {
		t.Fatalf("the guide has %d steps, and the tests know 5", len(steps))
	}
	return migrationSteps{steps[0], steps[1], steps[2], steps[3], steps[4]}
}

func (s *site) shell(script string) {
	s.t.Helper()
	bin := s.t.TempDir()
	noError(s.t, os.Symlink(binaryPath(s.t), filepath.Join(bin, "qbridge")))
	cmd := exec.CommandContext(s.t.Context(), "sh", "-ec", script)
	cmd.Dir, cmd.Env = s.dir, slices.Concat(os.Environ(), s.env, []string{"QBRIDGE_STATE_DIR=", "PATH=" + bin + ":" + os.Getenv("PATH")})
	if out, err := cmd.CombinedOutput(); err != nil {
		s.t.Fatalf("%s%v:\n%s", script, err, out)
	}
}

// producers send numbered messages to each queue in turn, as applications that know nothing of a migration.
type producers struct {
	vhost  *testbroker.VHost
	queues []string
	rounds int
}

func (p *producers) round(t *testing.T, ch *amqp.Channel) {
	p.rounds++
	var confirmations []*amqp.DeferredConfirmation
	for _, queue := range p.queues {
		confirmation, err := ch.PublishWithDeferredConfirm("", queue, true, false, amqp.Publishing{
			DeliveryMode: amqp.Persistent, MessageId: fmt.Sprint(queue, "-", p.rounds), Body: []byte(strconv.Itoa(p.rounds)),
		})
		if err != nil {
			t.Error(err)
			return
		}
		confirmations = append(confirmations, confirmation)
	}
	if slices.ContainsFunc(confirmations, func(c *amqp.DeferredConfirmation) bool { return !c.Wait() }) {
		t.Error("RabbitMQ refused a message")
	}
}

// during keeps sending, from before work begins until it has ended.
func (p *producers) during(t *testing.T, pause time.Duration, work func()) {
	t.Helper()
	ch := p.vhost.Channel()
	noError(t, ch.Confirm(false))
	p.round(t, ch)
	done := make(chan struct{})
	var sending sync.WaitGroup
	sending.Go(func() {
		for {
			select {
			case <-done:
				return
			case <-time.After(pause):
				p.round(t, ch)
			}
		}
	})
	defer sending.Wait()
	defer close(done)
	work()
}

func TestTheMigrationGuideMoves200Queues(t *testing.T) {
	t.Parallel()
	vhost, server := testbroker.NewVHost(t), testbroker.StartNATS(t)
	_, js := server.Connect()
	senders := &producers{vhost: vhost, queues: []string{"orders"}}
	for i := range 199 {
		senders.queues = append(senders.queues, fmt.Sprintf("work%03d", i))
	}
	for _, queue := range senders.queues {
		vhost.Declare(queue, nil)
	}
	s := newSite(t, "%s", guide(t, "yaml")[0])
	s.env = []string{"RABBITMQ_URL=" + vhost.URL, "RABBITMQ_MANAGEMENT_URL=" + vhost.ManagementURL, "NATS_URL=" + server.URL}
	steps := guideSteps(t)

	s.shell(steps.list)
	bridge := s.start()
	senders.during(t, 500*time.Millisecond, func() {
		s.shell(steps.move)
		s.shell(steps.wayBack)
		vhost.AwaitStatistics() // or the restart may cost those of the way back, and verify would rightly be in doubt
		bridge.restart()
		s.mustRun("move", "shop/work00*", "--to", "legacy")
		s.mustRun("move", "shop/work00*", "--to", "cloud")
	})
	s.mustRun("move", "--collection", "shop", "--to", "cloud")
	stream, err := js.StreamNameBySubject(t.Context(), "shop.orders")
	noError(t, err)
	live, err := js.CreateConsumer(t.Context(), stream, jetstream.ConsumerConfig{Durable: "app"})
	noError(t, err)
	var consumed atomic.Int64
	consuming, err := live.Consume(func(m jetstream.Msg) {
		if m.DoubleAck(t.Context()) == nil {
			consumed.Add(1)
		}
	})
	noError(t, err)
	defer consuming.Stop()
	s.shell(steps.prove)
	testbroker.Eventually(t, func() error {
		if n := consumed.Load(); n < int64(senders.rounds) {
			return fmt.Errorf("%d of %d are consumed", n, senders.rounds)
		}
		return nil
	})

	verdicts := jsonLines[verdict](s.mustRun("verify", "*", "--json"))
	if len(verdicts) != len(senders.queues) {
		t.Fatalf("%d queues were verified", len(verdicts))
	}
	for _, v := range verdicts {
		if v.Queue == "shop/orders" {
			if v.Home.Consumed != senders.rounds || consumed.Load() != int64(senders.rounds) {
				t.Errorf("%d were sent and %d consumed, and verify says %+v", senders.rounds, consumed.Load(), v)
			}
			continue
		}
		arrived := storedNumbers(t, js, strings.ReplaceAll(v.Queue, "/", "."), senders.rounds)
		slices.Sort(arrived)
		wantNumbers(t, arrived, 1, senders.rounds)
		if v.Home.Found != len(arrived) || v.Taken != v.Delivered || v.Delivered < len(arrived) {
			t.Errorf("%d arrived, and verify says %+v", len(arrived), v)
		}
	}
	s.shell(strings.ReplaceAll(steps.retire, "24h", "0"))
}

// newMigration has the queue orders at home on RabbitMQ, with a journal.
func newMigration(t *testing.T, addresses string) (*site, *testbroker.VHost, jetstream.JetStream) {
	t.Helper()
	vhost, server := testbroker.NewVHost(t), testbroker.StartNATS(t)
	vhost.Declare("orders", nil)
	_, js := server.Connect()
	s := newSite(t, `
systems:
  legacy: {kind: rabbitmq, url: "${RABBIT}"}
  cloud: {kind: nats, url: %q}
queues:
  orders:   # the money
    home: legacy
    journal: true
    addresses: {%s}
`, server.URL, addresses)
	s.env = []string{"RABBIT=" + vhost.URL}
	return s, vhost, js
}

func TestMoveRefusesAndWaits(t *testing.T) {
	t.Parallel()
	s, vhost, js := newMigration(t, "")
	sendRabbitNumbers(vhost, "orders", 1, 2000)
	consumer := vhost.Channel()
	noError(t, consumer.Qos(10, 0, false))
	_, err := consumer.Consume("orders", "the-old-app", false, false, false, false, nil)
	noError(t, err)
	before := s.readFile("qbridge.yaml")

	s.run("move", "orders", "--to", "clod").want(2, `"cloud"`)
	s.run("move", "x*", "--to", "cloud").want(2, "matches")
	s.run("move", "orders", "--to", "cloud").want(1, "--provision", "still has consumers on legacy")
	s.run("move", "orders", "--to", "cloud", "--provision", "--force", "--dry-run").want(0, "legacy -> cloud", "+    home: cloud")
	s.run("move", "orders", "--to", "cloud", "--provision", "--wait", "--timeout", "1s").want(1, "Nothing was moved")
	if s.readFile("qbridge.yaml") != before {
		t.Fatal("a move that did not happen changed the file")
	}

	s.start()
	move := s.background("move", "orders", "--to", "cloud", "--provision", "--wait")
	move.awaitLog("waiting for the consumers of orders", 1)
	noError(t, consumer.Close())
	move.wait().want(0, "done: 2000 messages arrived")
	wantNumbers(t, storedNumbers(t, js, "orders", 0), 1, 2000) // all are there already
	if after := s.readFile("qbridge.yaml"); !strings.Contains(after, "# the money") || !strings.Contains(after, "${RABBIT}") {
		t.Errorf("the file is now:\n%s", after)
	}
}

func TestAnInterruptedMoveGoesOn(t *testing.T) {
	t.Parallel()
	s, vhost, js := newMigration(t, "")
	sendRabbitNumbers(vhost, "orders", 1, 100)
	s.run("move", "orders", "--to", "cloud", "--provision").want(1, "no bridge is running to carry the 100 messages")
	s.verify(1, "orders", "100 waiting on legacy")
	s.mustRun("pause", "orders")
	s.start()
	move := s.background("move", "orders", "--to", "cloud")
	move.awaitOutput("waiting: orders from legacy: paused")
	s.mustRun("resume", "orders")
	move.wait().want(0)
	wantNumbers(t, storedNumbers(t, js, "orders", 0), 1, 100)
}

func TestMovingBackAndForthUnderLoadLosesNothing(t *testing.T) {
	t.Parallel()
	s, vhost, js := newMigration(t, "")
	s.start()
	senders := &producers{vhost: vhost, queues: []string{"orders"}}
	senders.during(t, time.Millisecond, func() {
		for range 5 {
			s.mustRun("move", "orders", "--to", "cloud", "--provision")
			s.mustRun("move", "orders", "--to", "legacy")
		}
	})
	s.mustRun("move", "orders", "--to", "cloud")
	arrived := storedNumbers(t, js, "orders", 0)
	slices.Sort(arrived)
	wantNumbers(t, arrived, 1, senders.rounds)
	if v := s.verify(0, "orders"); v.Parked != 0 || v.Home.Found != senders.rounds {
		t.Errorf("%d were sent, and verify says %+v", senders.rounds, v)
	}
}

func TestFromAHistoryOnlyTheUnacknowledgedMove(t *testing.T) {
	t.Parallel()
	s, vhost, js := newMigration(t, "cloud: {subject: orders, consumer: app}")
	app, err := createStream(t, js, "ORDERS", "orders").CreateConsumer(t.Context(), jetstream.ConsumerConfig{Durable: "app"})
	noError(t, err)
	sendRabbitNumbers(vhost, "orders", 1, 10)
	s.start()
	s.mustRun("move", "orders", "--to", "cloud")
	for range 6 {
		m, err := app.Next()
		noError(t, err)
		noError(t, m.DoubleAck(t.Context()))
	}
	s.mustRun("move", "orders", "--to", "legacy", "--wait")
	if left := vhost.Inspect("orders").Messages; left != 4 {
		t.Errorf("%d came back, want 4", left)
	}
	wantNumbers(t, takeRabbitNumbers(t, vhost, "orders", 4), 7, 10)
}

func TestAHistoryWithNoPlaceToReadFromIsNotMoved(t *testing.T) {
	t.Parallel()
	s, vhost, js := newMigration(t, "")
	createStream(t, js, "ORDERS", "orders")
	sendRabbitNumbers(vhost, "orders", 1, 10)
	s.start()
	s.mustRun("move", "orders", "--to", "cloud")
	s.run("move", "orders", "--to", "legacy").want(1, "must say where to read from", "Nothing was moved")
}

func TestVerifyFindsEachKindOfDamage(t *testing.T) {
	t.Parallel()
	s, vhost, js := newMigration(t, "")
	config := jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"orders"}, MaxMsgSize: 1000}
	stream, err := js.CreateStream(t.Context(), config)
	noError(t, err)
	sendRabbitNumbers(vhost, "orders", 1, 10)
	vhost.Publish("orders", amqp.Publishing{MessageId: "big", CorrelationId: "case-7", Body: make([]byte, 2000)})
	bridge := s.start()
	s.run("move", "orders", "--to", "cloud").want(1, "1 message did not arrive")
	s.run("verify", "orders").want(1, "taken 11 = delivered 10 + parked 1 + expired 0 + in flight 0", "1 parked")

	config.MaxMsgSize, config.MaxMsgs, config.Discard = 0, 12, jetstream.DiscardNew
	_, err = js.UpdateStream(t.Context(), config)
	noError(t, err)
	s.mustRun("dead", "replay", "--all")
	s.verify(0, "orders")
	s.mustRun("trace", "case-7").want(0, "parked", "delivered", "replayed")
	s.run("trace", "nobody").want(1, "no message")

	// The home is full, so four stay, and the pipe holds those that it took before the refusal. Then the bridge dies, and someone purges them.
	sendRabbitNumbers(vhost, "orders", 11, 15)
	var held int
	testbroker.Eventually(t, func() error {
		s.awaitPipe("orders", func(p pipeStatus) bool {
			held = p.InFlight
			return p.State == "waiting" && held > 0 && held <= 4
		})
		if out := s.run("verify", "orders").want(1).stdout; !strings.Contains(out, fmt.Sprint("+ in flight ", held)) {
			return fmt.Errorf("verify says:\n%s", out)
		}
		return nil
	})
	bridge.kill()
	testbroker.Eventually(t, func() error {
		if state := vhost.Inspect("orders"); state.Messages != 4 || state.Consumers != 0 {
			return fmt.Errorf("the stand-in is %+v", state)
		}
		return nil
	})
	if v := s.verify(1, "orders", "4 waiting on legacy"); v.Unaccounted != 0 {
		t.Errorf("verify says %+v", v)
	}
	_, err = vhost.Channel().QueuePurge("orders", false)
	noError(t, err)
	noError(t, stream.DeleteMsg(t.Context(), 1))
	sendRabbitNumbers(vhost, "qbridge.connector", 1, 2)
	if v := s.verify(1, "orders", "2 waiting in qbridge.connector on legacy"); v.Unaccounted != held || v.Home.Missing != 1 || v.Home.Found != 11 {
		t.Errorf("verify says %+v", v)
	}
}

func TestMoveRefusesWhereExactlyOnceWouldNotHold(t *testing.T) {
	t.Parallel()
	s := newSite(t, `
systems:
  legacy: {kind: rabbitmq, url: "amqp://%[1]s"}
  cloud: {kind: nats, url: "nats://%[1]s"}
  host: {kind: ibmmq, queue_manager: QM1, channel: BRIDGE, hosts: [%[1]q]}
queues:
  orders: {home: host, delivery: exactly-once, addresses: {host: {queue: ORDERS, context: all}}}
`, testbroker.FreeAddr(t))
	s.run("move", "orders", "--to", "legacy").want(2, "cannot tell a resent message from a new one")
	s.run("move", "orders", "--to", "cloud").want(2, "would be taken for a duplicate", "rfh2: true")
}
