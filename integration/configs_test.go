package integration

import (
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"

	"github.com/qbridge/qbridge/internal/testing/mqsim"
	"github.com/qbridge/qbridge/internal/testing/msmqpeer"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

// exampleSite runs a file in configs/ as it is, with its variables pointing at private brokers.
func exampleSite(t *testing.T, name string) (*site, *testbroker.VHost) {
	t.Helper()
	t.Parallel()
	text, err := os.ReadFile(filepath.Join("..", "configs", name))
	noError(t, err)
	s, rabbit := newSite(t, "%s", text), testbroker.NewVHost(t)
	s.env = append(s.env, "QBRIDGE_HTTP="+s.http, "NATS_URL="+testbroker.StartNATS(t).URL,
		"RABBIT_URL="+rabbit.URL, "RABBIT_MANAGEMENT_URL="+rabbit.ManagementURL, "AMQP_URL="+rabbit.URL)
	return s, rabbit
}

// exampleCarries sends to a queue on one system, and receives at its home.
func exampleCarries(s *site, queue, from string) {
	s.t.Helper()
	s.mustRun("send", queue, "--on", from, "for "+queue, "--id", "one")
	s.run("receive", queue, "--timeout", "2m").want(0, "for "+queue)
}

func TestExampleRabbitMQToNATS(t *testing.T) {
	s, _ := exampleSite(t, "rabbitmq-to-nats.yaml")
	s.mustRun("provision")
	s.start()
	exampleCarries(s, "orders", "legacy")
	exampleCarries(s, "invoices", "cloud")
}

func TestExampleNATSToRabbitMQ(t *testing.T) {
	s, _ := exampleSite(t, "nats-to-rabbitmq.yaml")
	s.mustRun("provision")
	s.start()
	s.awaitRunning()
	exampleCarries(s, "shop/orders", "legacy")
	exampleCarries(s, "shop/quotes", "legacy")
}

func TestExampleTopics(t *testing.T) {
	s, rabbit := exampleSite(t, "topics.yaml")
	rabbit.Declare("subscriber", nil)
	noError(t, rabbit.Channel().QueueBind("subscriber", "order.created", "amq.topic", false, nil))
	s.mustRun("provision")
	s.start()
	s.awaitRunning()
	s.mustRun("send", "order-events", "--on", "cloud", "--route", "events.order.created", "created")
	if got := rabbit.Take("subscriber", 1)[0]; string(got.Body) != "created" {
		t.Errorf("got %q", got.Body)
	}
}

func TestExampleSidecar(t *testing.T) {
	s, _ := exampleSite(t, "sidecar.yaml")
	s.env = append(s.env, "SIDECAR_LISTEN="+testbroker.FreeAddr(t))
	s.mustRun("provision")
	s.start()
	exampleCarries(s, "orders", "local")
}

func TestExampleTwoInstances(t *testing.T) {
	s, _ := exampleSite(t, "two-instances.yaml")
	s.mustRun("provision")
	first, second := s.start(), *s
	second.http = testbroker.FreeAddr(t)
	second.env = append(append([]string{}, s.env...), "QBRIDGE_HTTP="+second.http)
	second.start()
	exampleCarries(s, "orders", "legacy")
	first.stop()
	exampleCarries(s, "orders", "legacy")
	exampleCarries(s, "payments", "legacy")
}

func TestExampleAMQP1(t *testing.T) {
	s, rabbit := exampleSite(t, "amqp1.yaml")
	rabbit.Declare("orders", nil)
	rabbit.Declare("qbridge.dead", nil)
	s.mustRun("provision")
	s.start()
	exampleCarries(s, "orders", "bus")
}

// exampleQueueManager points an example at a simulation, set up with the MQSC that provision prints.
func exampleQueueManager(s *site) *mqsim.QueueManager {
	qm := mqsim.Start(s.t, mqsim.Options{})
	s.env = append(s.env, "MQ_PASSWORD="+mqsim.Password)
	s.writeFile("qbridge.yaml", regexp.MustCompile(`hosts: .*`).ReplaceAllLiteralString(s.readFile("qbridge.yaml"),
		"hosts: "+qm.Address+"\n    library: "+strconv.Quote(qm.Library)))
	for _, change := range jsonLines[struct{ Script string }](s.mustRun("provision", "--dry-run", "--json")) {
		qm.MQSC(change.Script)
	}
	s.mustRun("provision")
	return qm
}

func TestExampleIBMMQToNATS(t *testing.T) {
	s, _ := exampleSite(t, "ibmmq-to-nats.yaml")
	exampleQueueManager(s)
	s.start()
	exampleCarries(s, "orders", "host")
	exampleCarries(s, "ledger", "cloud")
}

func TestExampleTransmissionQueue(t *testing.T) {
	s, _ := exampleSite(t, "ibmmq-transmission-queue.yaml")
	qm := exampleQueueManager(s)
	qm.Put("PAYMENTS", mqsim.Text("paid"))
	if depth := qm.Depth("BRIDGE.XMITQ"); depth != 1 {
		t.Fatalf("the transmission queue holds %d messages", depth)
	}
	s.start()
	s.run("receive", "payments", "--timeout", "2m").want(0, "paid")
	exampleCarries(s, "statements", "rabbit")
}

func TestExampleMSMQ(t *testing.T) {
	s, _ := exampleSite(t, "msmq.yaml")
	windows, err := msmqpeer.Start(msmqpeer.Options{})
	noError(t, err)
	t.Cleanup(windows.Close)
	windows.CreateTransactionalQueue("shipments")
	listen := testbroker.FreeAddr(t)
	s.env = append(s.env, "MSMQ_LISTEN="+listen, "MSMQ_URL="+windows.URL())
	s.mustRun("provision")
	s.start()

	windows.Send(msmqpeer.Message{To: msmqpeer.QueueURL(listen, "orders"), Body: []byte("ordered"), Durable: true})
	s.run("receive", "orders", "--timeout", "2m").want(0, "ordered")
	s.mustRun("send", "shipments", "--on", "cloud", "shipped")
	s.awaitSettled("shipments", 1, 0)
	if got := windows.Peek("shipments"); len(got) != 1 || string(got[0].Body) != "shipped" {
		t.Errorf("got %v", got)
	}
}
