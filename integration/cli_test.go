package integration

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

// twoNATS is a site whose systems "near" and "far" are NATS servers.
type twoNATS struct {
	*site
	nearServer, farServer *testbroker.NATS
	near, far             jetstream.JetStream
}

const ordersToFar = "queues:\n  orders: {home: far, foreign_in: [near]}\n"

// newTwoNATS takes the configuration but for its systems.
func newTwoNATS(t *testing.T, rest string) *twoNATS {
	t.Helper()
	s := &twoNATS{site: newSite(t, ""), nearServer: testbroker.StartNATS(t), farServer: testbroker.StartNATS(t)}
	_, s.near = s.nearServer.Connect()
	_, s.far = s.farServer.Connect()
	s.reconfigure(rest)
	return s
}

func (s *twoNATS) reconfigure(rest string) {
	s.t.Helper()
	s.configure("%ssystems:\n  near: {kind: nats, url: %q}\n  far: {kind: nats, url: %q}\n", rest, s.nearServer.URL, s.farServer.URL)
}

func (s *twoNATS) provisionAndStart(flags ...string) *process {
	s.t.Helper()
	s.mustRun("provision")
	bridge := s.start(flags...)
	s.awaitRunning()
	return bridge
}

// printedMessage is a line of "receive --json".
type printedMessage struct {
	ID            string         `json:"id"`
	CorrelationID string         `json:"correlation_id"`
	Label         string         `json:"label"`
	Headers       map[string]any `json:"headers"`
	Body          string         `json:"body"`
	BodyBase64    []byte         `json:"body_base64"`
}

func wantBodies(t *testing.T, r commandResult, want ...string) {
	t.Helper()
	var got []string
	for _, m := range jsonLines[printedMessage](r) {
		got = append(got, m.Body)
	}
	if !slices.Equal(got, want) {
		t.Fatalf("qbridge %q printed the bodies %q, want %q", r.args, got, want)
	}
}

func TestBadConfigurationExitsWithTwo(t *testing.T) {
	t.Parallel()
	s := newSite(t, "systems:\n  a: {kind: natz}\nqueuse: {}\n")
	for _, command := range []string{"check", "run", "provision", "status", "dead list", "send orders x"} {
		s.run(strings.Fields(command)...).want(2, "qbridge.yaml:2:", `"nats"`, "qbridge.yaml:3:1:", `"queues"`)
	}
	problems := jsonLines[struct{ Line int }](s.run("check", "--json").want(2))
	if len(problems) != 2 || problems[0].Line != 2 || problems[1].Line != 3 {
		t.Errorf("check --json found %v", problems)
	}
	s.run("check", "-c", "absent.yaml").want(2, "absent.yaml does not exist", "qbridge init")
}

func TestCheckAndProvision(t *testing.T) {
	t.Parallel()
	rabbit, cloud := testbroker.NewVHost(t), testbroker.StartNATS(t)
	_, js := cloud.Connect()
	s := newSite(t, `
systems:
  legacy: {kind: rabbitmq, url: %q}
  cloud: {kind: nats, url: %q}
queues:
  orders: {home: cloud, foreign_in: [legacy], delivery: exactly-once}
  invoices: {home: legacy, foreign_in: [cloud]}
  metrics: {home: cloud, foreign_in: [legacy]}
`, rabbit.URL, cloud.URL)
	_, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "M", Subjects: []string{"metrics"}, MaxMsgs: 5})
	noError(t, err)

	guarantees := map[string]string{}
	for _, line := range jsonLines[struct{ Queue, Guarantee string }](s.mustRun("check", "--json")) {
		guarantees[line.Queue] = line.Guarantee
	}
	if guarantees["orders"] != "exactly-once" || guarantees["invoices"] != "at-least-once" {
		t.Errorf("the guarantees are %v", guarantees)
	}

	s.run("provision", "--dry-run").want(0, "would create", "orders", "invoices")
	s.run("check", "--connect").want(1, "qbridge.yaml:6:3: error: the home of orders", "the home of invoices", "qbridge provision")
	if r := s.run("provision", "--on", "legacy").want(0, "legacy: created"); strings.Contains(r.stdout, "cloud") {
		t.Errorf("provision --on legacy printed:\n%s", r.stdout)
	}
	s.run("provision").want(0, "cloud: created", "orders", "invoices")
	s.run("provision").want(0, "nothing is missing")

	_, err = rabbit.Channel().Consume("orders", "", false, false, false, false, nil)
	noError(t, err)
	s.run("check", "--connect").want(0, "warning: the home of metrics", "warning: the stand-in of orders", "1 consumer")

	cloud.Stop()
	if r := s.run("check", "--connect").want(1, "cannot use system cloud"); strings.Count(r.stdout, "error:") != 1 {
		t.Errorf("a system that is down should be one error:\n%s", r.stdout)
	}
	s.run("provision").want(1, "cloud")
}

func TestProvisionPrintsOnlyTheScriptOnStandardOutput(t *testing.T) {
	t.Parallel()
	s := newSite(t, `
systems:
  cloud: {kind: nats, url: %q}
  host: {kind: ibmmq, queue_manager: QM1, library: ./absent.so}
queues:
  orders: {home: cloud, foreign_in: [host], addresses: {host: ORDERS}}
`, testbroker.StartNATS(t).URL)
	for command, code := range map[string]int{"provision --dry-run": 0, "provision": 1} {
		script := s.run(strings.Fields(command)...).want(code).stdout
		if !strings.Contains(script, "QLOCAL('ORDERS')") || !strings.Contains(script, "QLOCAL('qbridge.dead')") || strings.Contains(script, "cloud") {
			t.Errorf("%s printed:\n%s", command, script)
		}
		if strings.Index(script, "SET AUTHREC") < strings.LastIndex(script, "DEFINE") {
			t.Errorf("%s does not end with the grants:\n%s", command, script)
		}
	}
}

func TestNoCommandPrintsAPassword(t *testing.T) {
	t.Parallel()
	const password = "s3cr3t-w0rd"
	rabbit := testbroker.NewVHost(t)
	s := newSite(t, `
systems:
  a: {kind: rabbitmq, url: "amqp://nobody:${PASSWORD}@%s/%s"}
  b: {kind: nats, url: "nats://nobody:${PASSWORD}@%s"}
queues:
  orders: {home: a, foreign_in: [b]}
`, rabbit.Addr, rabbit.Name, testbroker.StartNATS(t, "authorization {user: somebody, password: other}").Addr)
	s.env = []string{"PASSWORD=" + password}
	bridge := s.start("--log-level", "debug")
	s.awaitState("orders", "waiting", "")
	output := s.mustRun("status").stdout
	var commands []*process // side by side, because RabbitMQ is slow to refuse a login
	for _, command := range []string{"check --connect", "provision", "send orders x", "receive orders --on b", "dead list"} {
		commands = append(commands, s.background(strings.Fields(command)...))
	}
	for _, command := range commands {
		r := command.wait().want(1)
		output += r.stdout + r.stderr
	}
	bridge.stop()
	if output += bridge.log(); strings.Contains(output, password) {
		t.Errorf("the password was printed:\n%s", output)
	}
}

func TestSendBrowseAndReceive(t *testing.T) {
	t.Parallel()
	rabbit, cloud := testbroker.NewVHost(t), testbroker.StartNATS(t)
	rabbit.Declare("orders", nil)
	s := newSite(t, `
systems:
  legacy: {kind: rabbitmq, url: %q}
  cloud: {kind: nats, url: %q}
queues:
  orders: {home: cloud, foreign_in: [legacy], type: 7c9e6679-7425-40de-944b-e07fc1f90ae7, label: Orders}
`, rabbit.URL, cloud.URL)
	s.run("send", "orders", "x").want(1, "qbridge provision")
	s.mustRun("provision")

	for _, on := range []string{"--on=legacy", "--on=cloud"} {
		s.run("send", "orders", on, "-n", "2", "order {n}").want(0, "sent 2 messages")
		s.runWithInput("a\r\nb\n", "send", "orders", on, "--lines").want(0)
		s.mustRun("send", on, "--type", "{7C9E6679-7425-40DE-944B-E07FC1F90AE7}", "--label", "Orders", "by type")
		wantBodies(t, s.mustRun("browse", "orders", on, "--json"), "order 1", "order 2", "a", "b", "by type")
		wantBodies(t, s.mustRun("browse", "orders", on, "--json", "-n", "1"), "order 1")
		wantBodies(t, s.mustRun("receive", "orders", on, "--json"), "order 1")
		wantBodies(t, s.mustRun("receive", "orders", on, "--json", "-n", "4"), "order 2", "a", "b", "by type")
		s.run("receive", "orders", on, "--timeout", "50ms").want(1, "nothing arrived")

		const binary = "\x00\xff\n\x1b"
		s.runWithInput(binary, "send", "orders", on, "--id", "m1", "--label", "rush", "-H", "tenant=a=b").want(0)
		m := jsonLines[printedMessage](s.mustRun("browse", "orders", on, "--json"))[0]
		if m.ID != "m1" || m.Label != "rush" || m.Headers["tenant"] != "a=b" || string(m.BodyBase64) != binary {
			t.Errorf("%s: browse printed %+v", on, m)
		}
		if got := s.mustRun("receive", "orders", on, "--raw").stdout; got != binary {
			t.Errorf("%s: receive --raw printed %q", on, got)
		}
	}
}

func TestMessageTextStaysText(t *testing.T) {
	t.Parallel()
	const hostile = "\x1b[2J\u009b\u202e\nid: forged"
	rabbit := testbroker.NewVHost(t)
	s := newSite(t, `
systems:
  legacy: {kind: rabbitmq, url: %q}
  cloud: {kind: nats, url: %q}
queues:
  orders: {home: cloud, foreign_in: [legacy]}
`, rabbit.URL, testbroker.StartNATS(t).URL)
	s.mustRun("provision")
	bridge := s.start()
	s.awaitRunning()
	m := amqp.Publishing{MessageId: hostile, Headers: amqp.Table{hostile: hostile, "Qbridge-Queue": hostile}, Body: []byte(hostile)}
	rabbit.Publish("orders", m)
	rabbit.Publish("qbridge.connector", m)
	bridge.await(func() error { return s.haveDeadLetters(1) })

	for _, command := range []string{"receive orders", "dead list", "dead show --all", "dead show --all --json"} {
		output := s.mustRun(strings.Fields(command)...).stdout
		if !strings.Contains(output, "forged") {
			t.Errorf("%s left the text out:\n%q", command, output)
		}
		if output += bridge.log(); strings.ContainsAny(output, "\x1b\u009b\u202e") || strings.Contains(output, "\nid: forged") {
			t.Errorf("%s, or the log, let it through:\n%q", command, output)
		}
	}
}

func TestRequestGetsTheReplyOfReceive(t *testing.T) {
	t.Parallel()
	s := newSite(t, `
systems:
  legacy: {kind: rabbitmq, url: %q}
  cloud: {kind: nats, url: %q}
queues:
  prices: {home: cloud, foreign_in: [legacy]}
  stock: {home: legacy, foreign_in: [cloud]}
`, testbroker.NewVHost(t).URL, testbroker.StartNATS(t).URL)
	s.mustRun("provision")
	s.start()
	s.awaitRunning()
	for _, queue := range []string{"prices", "stock"} {
		responder := s.background("receive", queue, "--reply", "9.99", "-n", "0", "--json")
		for _, on := range []string{"legacy", "cloud"} {
			replies := jsonLines[printedMessage](s.mustRun("request", queue, "--on", on, "--correlation-id", "c1", "--json", "from "+on))
			if len(replies) != 1 || replies[0].Body != "9.99" || replies[0].CorrelationID != "c1" {
				t.Errorf("%s on %s: the replies are %+v", queue, on, replies)
			}
		}
		responder.signal(os.Interrupt)
		wantBodies(t, responder.wait().want(0), "from legacy", "from cloud")
	}
	s.run("request", "prices", "--timeout", "50ms", "anyone?").want(1, "nothing arrived within 50ms")
}

func TestStatusSaysWhyAPipeWaits(t *testing.T) {
	t.Parallel()
	s := newTwoNATS(t, ordersToFar+"  billing/invoices: {home: far, foreign_in: [near]}\n")
	createStream(t, s.far, "INVOICES", "billing.invoices")
	s.run("status").want(1, "no bridge answers at "+s.http)
	s.start()
	s.awaitState("billing/invoices", "running", "")
	sendNATSNumbers(t, s.near, "billing.invoices", 1, 3)
	s.awaitSettled("billing/invoices", 3, 0)
	s.awaitState("orders", "waiting", "orders")

	s.run("status").want(0, "DELIVERED", "waiting", "qbridge provision")
	want := []pipeStatus{{Queue: "billing/invoices", From: "near", To: "far", State: "running", Taken: 3, Delivered: 3}}
	if got := jsonLines[pipeStatus](s.mustRun("status", "--json", "--collection", "billing")); !slices.Equal(got, want) {
		t.Errorf("status printed %+v", got)
	}
	s.run("status", "--collection", "biling").want(2, `did you mean "billing"`)

	watcher := s.background("status", "orders", "--watch", "--interval", "20ms")
	watcher.awaitOutput("waiting")
	s.mustRun("provision")
	watcher.awaitOutput("running")
	watcher.stop()
}

func TestPauseSurvivesARestart(t *testing.T) {
	t.Parallel()
	s := newTwoNATS(t, ordersToFar+"  billing/a: {home: far, foreign_in: [near]}\n  billing/b: {home: far, foreign_in: [near]}\n")
	bridge := s.provisionAndStart()
	s.run("pause").want(2)
	s.run("pause", "order").want(2, `did you mean "orders"`)
	s.run("pause", "--collection", "billing").want(0, "paused billing/a", "paused billing/b")
	s.awaitState("billing/a", "paused", "")
	sendNATSNumbers(t, s.near, "billing.a", 1, 5)

	bridge.kill()
	bridge.restart()
	s.awaitState("orders", "running", "")
	s.awaitState("billing/b", "paused", "")
	if a := s.awaitState("billing/a", "paused", ""); a.Taken != 0 {
		t.Errorf("the paused pipe took %d messages", a.Taken)
	}

	s.run("resume", "billing/a").want(0, "resumed billing/a")
	wantNumbers(t, storedNumbers(t, s.far, "billing.a", 5), 1, 5)
	bridge.restart()
	s.awaitState("billing/a", "running", "")
	s.awaitState("billing/b", "paused", "")
}

func TestOperatorNeedsNoneOfTheBridgesVariables(t *testing.T) {
	t.Parallel()
	s := newTwoNATS(t, "queues:\n  orders: {home: far, foreign_in: [near], label: '${ONLY_FOR_THE_BRIDGE}'}\n")
	s.env = []string{"ONLY_FOR_THE_BRIDGE=x"}
	bridge := s.provisionAndStart()
	s.env = nil
	s.run("pause", "orders").want(0, "paused orders")
	s.run("status").want(0, "paused")
	bridge.stop()
	s.run("status").want(2, "ONLY_FOR_THE_BRIDGE")
}

const rejectingQueues = `
queues:
  orders: {home: far, foreign_in: [near], mapping: strict}
  refunds: {home: far, foreign_in: [near], mapping: strict}
mappings:
  strict: [{reject: no tenant, when: 'label == ""'}]
`

func TestDeadLetterCommands(t *testing.T) {
	t.Parallel()
	s := newTwoNATS(t, rejectingQueues)
	bridge := s.provisionAndStart()
	sendNATSNumbers(t, s.near, "orders", 1, 3)
	sendNATSNumbers(t, s.near, "refunds", 4, 5)
	late := &nats.Msg{Subject: "orders", Data: []byte("6"), Header: nats.Header{"Label": {"x"}, "Expires-At": {"2001-01-01T00:00:00Z"}}}
	_, err := s.near.PublishMsg(t.Context(), late)
	noError(t, err)
	bridge.await(func() error { return s.haveDeadLetters(6) })

	orders := s.deadLetters("--queue", "orders")
	if len(orders) != 4 || orders[0].System != "near" || !strings.Contains(orders[0].Reason, "no tenant") {
		t.Fatalf("the dead letters of orders are %+v", orders)
	}
	s.run("dead", "show", orders[1].ID).want(0, "no tenant", "body: 2")
	s.run("dead", "drop").want(2, "--all")
	s.run("dead", "drop", "no-such-id").want(1, "no-such-id")
	s.run("dead", "drop", orders[1].ID).want(0, "dropped 1")

	// The rest happens with no bridge running.
	bridge.stop()
	s.run("dead", "drop", "--queue", "refunds").want(0, "dropped 2")
	s.reconfigure(ordersToFar)
	s.run("dead", "replay", "--all").want(0, "replayed 2", "--expired")
	noError(t, s.haveDeadLetters(1))
	s.run("dead", "replay", "--all", "--expired").want(0, "replayed 1")
	noError(t, s.haveDeadLetters(0))
	bridge.restart()
	if got := storedNumbers(t, s.far, "orders", 3); !slices.Equal(got, []int{1, 3, 6}) {
		t.Errorf("after the replay the home holds %v", got)
	}
}
