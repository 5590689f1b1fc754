package integration

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

func natsStream(t *testing.T, js jetstream.JetStream, config jetstream.StreamConfig) {
	t.Helper()
	_, err := js.CreateOrUpdateStream(t.Context(), config)
	noError(t, err)
}

// natsAwaitEmpty waits until a stream exists and holds nothing.
func natsAwaitEmpty(t *testing.T, js jetstream.JetStream, name string) {
	t.Helper()
	testbroker.Eventually(t, func() error {
		stream, err := js.Stream(t.Context(), name)
		if err == nil && stream.CachedInfo().State.Msgs > 0 {
			return fmt.Errorf("stream %s holds %d messages", name, stream.CachedInfo().State.Msgs)
		}
		return err
	})
}

func TestNATSToNATS(t *testing.T) {
	t.Parallel()
	s := newTwoNATS(t, "queues:\n  orders:\n    home: far\n    foreign_in: [near]\n    addresses: {near: 'orders.>', far: 'eu.orders.>'}\n")
	createStream(t, s.far, "EU", "eu.>")
	bridge := s.provisionAndStart()
	sendNATSNumbers(t, s.near, "orders.new", 1, 3000)
	wantNumbers(t, storedNumbers(t, s.far, "eu.orders.new", 3000), 1, 3000)
	bridge.stop()
	natsAwaitEmpty(t, s.near, "orders_all")
	// Nothing of the bridge's is in the way if the stand-in becomes the home.
	_, err := s.near.CreateConsumer(t.Context(), "orders_all", jetstream.ConsumerConfig{Durable: "app"})
	noError(t, err)
}

func TestNATSCoreRequests(t *testing.T) {
	t.Parallel()
	s := newTwoNATS(t, `queues:
  plain: {home: far, foreign_in: [near], delivery: at-most-once, addresses: {near: {core: true}, far: {core: true}}}
  stored: {home: far, foreign_in: [near], addresses: {near: {core: true}}}
`)
	s.provisionAndStart()
	service := s.far.Conn()
	_, err := service.Subscribe("plain", func(m *nats.Msg) { _ = m.Respond(append([]byte("plain "), m.Data...)) })
	noError(t, err)
	noError(t, service.Flush())
	consumer, err := s.far.CreateConsumer(t.Context(), "stored", jetstream.ConsumerConfig{})
	noError(t, err)
	consuming, err := consumer.Consume(func(m jetstream.Msg) {
		_ = service.Publish(m.Headers().Get("Reply-To"), append([]byte("stored "), m.Data()...))
		_ = m.Ack()
	})
	noError(t, err)
	defer consuming.Stop()

	for _, queue := range []string{"plain", "stored"} {
		for n := range 20 {
			answer, err := s.near.Conn().Request(queue, []byte(strconv.Itoa(n)), testbroker.Patience)
			noError(t, err)
			if want := fmt.Sprint(queue, " ", n); string(answer.Data) != want {
				t.Fatalf("the answer is %q, want %q", answer.Data, want)
			}
		}
	}
}

func TestNATSParksWhatOnlyJustFitted(t *testing.T) {
	t.Parallel()
	s := newTwoNATS(t, ordersToFar)
	s.provisionAndStart()
	body := strings.Repeat("0", 1<<20)
	sendNATSNumbers(t, s.near, "orders", 1, 1)
	_, err := s.near.Publish(t.Context(), "orders", []byte(body))
	noError(t, err)
	sendNATSNumbers(t, s.near, "orders", 2, 2)
	s.awaitSettled("orders", 2, 1)
	wantNumbers(t, storedNumbers(t, s.far, "orders", 2), 1, 2)
	dead := s.deadLetters()
	if len(dead) != 1 || !strings.Contains(dead[0].Reason, "with its headers") {
		t.Fatalf("the dead letters are %+v", dead)
	}
	if shown := s.mustRun("dead", "show", dead[0].ID, "--json"); !strings.Contains(shown.stdout, body) {
		t.Error("the body is not whole")
	}
}

func TestNATSSidecar(t *testing.T) {
	t.Parallel()
	farServer, listen := testbroker.StartNATS(t), testbroker.FreeAddr(t)
	_, far := farServer.Connect()
	createStream(t, far, "ORDERS", "orders")
	proxy := testbroker.NewProxy(t, farServer.Addr)
	const configuration = `drain_timeout: %s
systems:
  local: {kind: nats, embedded: {listen: %q, dir: spool, max_bytes: 8KiB}}
  far: {kind: nats, url: %q}
queues:
  orders: {home: far, foreign_in: [local]}
`
	proxy.Down()
	s := newSite(t, configuration, "300ms", listen, proxy.URL(farServer.URL))
	bridge := s.start()
	conn, err := nats.Connect(listen, nats.Timeout(testbroker.Patience))
	noError(t, err)
	defer conn.Close()
	local, err := jetstream.New(conn, jetstream.WithDefaultTimeout(testbroker.Patience))
	noError(t, err)

	// The first message needs no retry: a bridge that is ready has made its stand-ins.
	accepted := 0
	for err == nil && accepted < 1000 {
		if _, err = local.Publish(t.Context(), "orders", []byte(strconv.Itoa(accepted+1))); err == nil {
			accepted++
		}
	}
	conn.Close()
	if accepted < 100 || err == nil || !strings.Contains(err.Error(), "resource limits") {
		t.Fatalf("it accepted %d messages, and then said %v", accepted, err)
	}
	browse := func() {
		t.Helper()
		shown := jsonLines[printedMessage](s.mustRun("browse", "orders", "--on", "local", "--json", "--count", "1"))
		if len(shown) != 1 {
			t.Fatalf("browse showed %+v", shown)
		}
	}
	browse() // by joining the bridge's server
	bridge.kill()
	browse() // by starting its own

	bridge = s.start()
	bridge.stop()
	if want := fmt.Sprint("remaining=", accepted); !strings.Contains(bridge.log(), want) {
		t.Errorf("the log lacks %s:\n%s", want, bridge.log())
	}

	s.configure(configuration, "2m", listen, proxy.URL(farServer.URL))
	bridge = s.start()
	s.awaitState("orders", "waiting", "cannot connect")
	bridge.signal(syscall.SIGTERM)
	proxy.Up()
	bridge.wait().want(0)
	wantNumbers(t, storedNumbers(t, far, "orders", 0), 1, accepted)
}

func TestNATSLeastRights(t *testing.T) {
	t.Parallel()
	// These are the permissions in docs/nats.md.
	server := testbroker.StartNATSProcess(t, "no_auth_user: admin", `authorization { timeout: 30, users: [
  {user: admin, password: admin},
  {user: bridge, password: secret, permissions: {
    subscribe: ["_INBOX.>", "_QBRIDGE.>"]
    publish: [
      "invoices", "qbridge.dead", "_INBOX.>", "_QBRIDGE.>",
      "$JS.API.STREAM.NAMES", "$JS.API.STREAM.INFO.*", "$JS.API.STREAM.MSG.GET.*",
      "$JS.API.STREAM.MSG.DELETE.qbridge_dead", "$JS.API.STREAM.PURGE.qbridge_receipts",
      "$JS.API.CONSUMER.LIST.*", "$JS.API.CONSUMER.INFO.*.*", "$JS.API.CONSUMER.CREATE.*.*",
      "$JS.API.CONSUMER.DELETE.*.*", "$JS.API.CONSUMER.MSG.NEXT.*.*", "$JS.ACK.>"
    ]
  }}
]}`)
	_, js := server.Connect()
	const configuration = `instance: one
systems:
  in: {kind: nats, url: %[1]q, user: %[2]s, password: %[3]s}
  out: {kind: nats, url: %[1]q, user: %[2]s, password: %[3]s}
queues:
  orders:
    home: out
    foreign_in: [in]
    addresses: {out: invoices}
    mapping: picky
  secrets: {home: out, foreign_in: [in], addresses: {out: forbidden}}
mappings:
  picky:
    - {reject: not wanted, when: 'label == "bad"'}
`
	s := newSite(t, configuration, server.URL, "admin", "admin")
	s.mustRun("provision")
	s.configure(configuration, server.URL, "bridge", "secret")
	bridge := s.start()
	_, err := js.PublishMsg(t.Context(), &nats.Msg{Subject: "orders", Header: nats.Header{"Label": {"bad"}}})
	noError(t, err)
	sendNATSNumbers(t, js, "orders", 1, 500)
	sendNATSNumbers(t, js, "secrets", 1, 1)
	s.awaitSettled("orders", 500, 1)
	s.awaitState("secrets", "waiting", "may not publish to forbidden")
	s.mustRun("dead", "drop", "--all")
	bridge.kill()
	s.start()
	sendNATSNumbers(t, js, "orders", 501, 600)
	wantNumbers(t, storedNumbers(t, js, "invoices", 600), 1, 600)
	natsAwaitEmpty(t, js, "qbridge_dead")
}

func TestNATSMovesBackAndForthWithItsConsumer(t *testing.T) {
	t.Parallel()
	const configuration = "queues:\n  orders: {home: %s, foreign_in: [%s], addresses: {near: {stream: ORDERS, consumer: app}}}\n"
	s := newTwoNATS(t, fmt.Sprintf(configuration, "far", "near"))
	app, err := createStream(t, s.near, "ORDERS", "orders").CreateConsumer(t.Context(), jetstream.ConsumerConfig{Durable: "app"})
	noError(t, err)
	consume := func(n int) (numbers []int) {
		for range n {
			m, err := app.Next(jetstream.FetchMaxWait(testbroker.Patience))
			noError(t, err)
			noError(t, m.DoubleAck(t.Context()))
			numbers = append(numbers, numberIn(t, m.Data()))
		}
		return numbers
	}
	sendNATSNumbers(t, s.near, "orders", 1, 30)
	wantNumbers(t, consume(10), 1, 10)
	bridge := s.provisionAndStart()
	wantNumbers(t, storedNumbers(t, s.far, "orders", 20), 11, 30)

	// Each message returns to a stream that has stored it before, within its duplicate window.
	s.reconfigure(fmt.Sprintf(configuration, "near", "far"))
	natsAwaitEmpty(t, s.far, "orders")
	wantNumbers(t, consume(5), 11, 15)
	s.reconfigure(fmt.Sprintf(configuration, "far", "near"))
	wantNumbers(t, storedNumbers(t, s.far, "orders", 15), 16, 30)
	bridge.stop()
	if all := storedNumbers(t, s.near, "orders", 0); !slices.Equal(all, slices.Concat(numbersFrom(1, 30), numbersFrom(11, 30))) {
		t.Errorf("the history is %v", all)
	}
}
