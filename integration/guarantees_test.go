package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

func TestCheckRefusesExactlyOnceIntoRabbitMQ(t *testing.T) {
	t.Parallel()
	s := newSite(t, `systems:
  legacy: {kind: rabbitmq, url: "amqp://%[1]s/"}
  cloud: {kind: nats, url: "nats://%[1]s"}
queues:
  orders: {home: legacy, foreign_in: [cloud], delivery: exactly-once}
`, testbroker.FreeAddr(t))
	for _, command := range []string{"check", "run"} {
		s.run(command).want(2, "qbridge.yaml:5:", `"orders" cannot be delivered exactly-once`)
	}
}

func TestCheckWarnsOfSettingsThatLoseMessages(t *testing.T) {
	t.Parallel()
	legacy, cloud := testbroker.NewVHost(t), testbroker.StartNATS(t)
	_, js := cloud.Connect()
	legacy.Declare("capped", amqp.Table{"x-max-length": 5})
	legacy.Declare("limited", amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": 1})
	natsStream(t, js, jetstream.StreamConfig{Name: "limited", MaxMsgs: 5})
	natsStream(t, js, jetstream.StreamConfig{Name: "unread", Retention: jetstream.InterestPolicy})
	s := newSite(t, `systems:
  legacy: {kind: rabbitmq, url: %q, management_url: %q}
  cloud: {kind: nats, url: %q}
queues:
  capped: {home: legacy, foreign_in: [cloud]}
  limited: {home: cloud, foreign_in: [legacy]}
  unread: {home: cloud, foreign_in: [legacy]}
  sound: {home: cloud, foreign_in: [legacy]}
`, legacy.URL, legacy.ManagementURL, cloud.URL)
	s.mustRun("provision")
	checked := s.run("check", "--connect").want(0,
		"drop-head", "delivery limit of 1 and no dead-letter exchange", "discards old messages", "interest retention and no consumer")
	if strings.Contains(checked.stdout, "of sound") || strings.Contains(checked.stdout, "replies") {
		t.Errorf("it warns of what provision made:\n%s", checked.stdout)
	}
}

func TestACrashRepeatsOneWindowUnderOneQbridgeID(t *testing.T) {
	t.Parallel()
	const window, total = 10, 100
	cloud := testbroker.StartNATS(t)
	_, js := cloud.Connect()
	r := newTwoRabbits(t, fmt.Sprintf("  cloud: {kind: nats, url: %q}\nconfirm_timeout: 5m\nqueues:\n  orders: {home: far, foreign_in: [cloud], window: %d}",
		cloud.URL, window))
	r.mustRun("provision")
	bridge := r.start()
	sendNATSNumbers(t, js, "orders", 1, window) // which opens the window fully
	natsAwaitEmpty(t, js, "orders")
	r.proxy.Mute()
	sendNATSNumbers(t, js, "orders", window+1, total)
	awaitRabbitDepth(t, r.far, "orders", 2*window)
	bridge.kill()
	r.proxy.Heal()
	bridge.restart()
	natsAwaitEmpty(t, js, "orders")

	awaitRabbitDepth(t, r.far, "orders", total+window)
	numbers := map[string]int{} // by Qbridge-Id
	for _, d := range r.far.Take("orders", total+window) {
		id, n := fmt.Sprint(d.Headers["Qbridge-Id"]), numberIn(t, d.Body)
		if earlier, seen := numbers[id]; seen && earlier != n {
			t.Fatalf("messages %d and %d share the id %s", earlier, n, id)
		}
		numbers[id] = n
	}
	if len(numbers) != total {
		t.Errorf("%d messages have %d ids", total, len(numbers))
	}
}

func TestMessagesWithNoIDAreDeliveredAndCounted(t *testing.T) {
	t.Parallel()
	legacy, cloud := testbroker.NewVHost(t), testbroker.StartNATS(t)
	_, js := cloud.Connect()
	s := newSite(t, `systems:
  legacy: {kind: rabbitmq, url: %q}
  cloud: {kind: nats, url: %q}
queues:
  orders: {home: cloud, foreign_in: [legacy], delivery: exactly-once}
`, legacy.URL, cloud.URL)
	s.mustRun("provision")
	s.start()
	one, two := []byte("1"), []byte("2")
	legacy.Publish("orders", amqp.Publishing{Body: one}, amqp.Publishing{Body: one},
		amqp.Publishing{MessageId: "reused", Body: one}, amqp.Publishing{MessageId: "reused", Body: two})
	s.awaitSettled("orders", 4, 0)
	if got := storedNumbers(t, js, "orders", 4); !slices.Equal(got, []int{1, 1, 1, 2}) {
		t.Errorf("the home holds %v", got)
	}
	s.run("status", "--json").want(0, `"unidentified":2`)
}

func TestRenewedCertificatesAndPasswordsArePickedUp(t *testing.T) {
	t.Parallel()
	s := newTwoNATS(t, "")
	serve := func(password string) (*testbroker.NATS, testbroker.Certs) {
		certs := testbroker.NewCerts(t)
		server := testbroker.StartNATS(t, fmt.Sprintf("authorization { user: bridge, password: %s, timeout: 30 }", password),
			fmt.Sprintf("tls { cert_file: %q, key_file: %q, ca_file: %q, verify: true, timeout: 30 }", certs.ServerCert, certs.ServerKey, certs.CA))
		_, js := server.Connect(nats.Secure(certs.ClientTLS(t)), nats.UserInfo("bridge", password))
		createStream(t, js, "ORDERS", "orders")
		return server, certs
	}
	install := func(certs testbroker.Certs) {
		for name, path := range map[string]string{"ca.pem": certs.CA, "me.pem": certs.ClientCert, "me.key": certs.ClientKey} {
			text, err := os.ReadFile(path)
			noError(t, err)
			s.writeFile(name, string(text))
		}
	}
	before, certs := serve("first")
	after, renewed := serve("second")
	install(certs)
	s.writeFile("password", "first\n")
	s.configure(`systems:
  near: {kind: nats, url: %q}
  far:
    kind: nats
    url: [%q, %q]
    user: bridge
    password_file: password
    tls: {ca_file: ca.pem, cert_file: me.pem, key_file: me.key}
queues:
  orders: {home: far, foreign_in: [near]}
`, s.nearServer.URL, before.URL, after.URL)
	bridge := s.provisionAndStart()
	sendNATSNumbers(t, s.near, "orders", 1, 1)
	s.awaitSettled("orders", 1, 0)

	before.Stop() // the server that is left accepts none of the old files
	sendNATSNumbers(t, s.near, "orders", 2, 3)
	s.awaitState("orders", "waiting", "cannot connect")
	install(renewed)
	s.writeFile("password", "second\n")
	s.awaitSettled("orders", 3, 0)
	bridge.stop()
}

const journaledOrders = "queues:\n  orders: {home: far, foreign_in: [near], journal: true}\n" + refundsToFar

func TestADamagedStateDirectoryLosesNoMessage(t *testing.T) {
	t.Parallel()
	s := newTwoNATS(t, journaledOrders)
	bridge := s.provisionAndStart()
	sendNATSNumbers(t, s.near, "orders", 1, 10)
	s.awaitSettled("orders", 10, 0)
	bridge.stop()
	descriptions, err := filepath.Glob(s.path("qbridge-state/store/jetstream/*/streams/*/meta.inf"))
	noError(t, err)
	for _, path := range descriptions {
		noError(t, os.WriteFile(path, []byte("junk"), 0o600))
	}

	bridge.restart()
	sendNATSNumbers(t, s.near, "orders", 11, 20)
	sendNATSNumbers(t, s.near, "refunds", 1, 10)
	s.awaitState("orders", "waiting", "damaged")
	s.run("status").want(0, "qbridge-state", "move it aside")
	s.awaitSettled("refunds", 10, 0) // it needs no state
	wantNumbers(t, storedNumbers(t, s.near, "orders", 10), 11, 20)

	noError(t, os.Rename(s.path("qbridge-state/store"), s.path("damaged")))
	natsAwaitEmpty(t, s.near, "orders")
	wantNumbers(t, storedNumbers(t, s.far, "orders", 20), 1, 20)
}
