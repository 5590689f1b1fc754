package integration

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

// company has two virtual hosts: the system legacy with the collection shop, as in the guide, and warehouse with depot.
type company struct {
	*site
	apps     *applications
	services []*service
}

var inDepot = strings.NewReplacer("legacy", "warehouse", "shop/orders", "depot/mail", "shop", "depot").Replace

func buildShop(t *testing.T, v *testbroker.VHost) {
	const dlx, key = "x-dead-letter-exchange", "x-dead-letter-routing-key"
	for queue, arguments := range map[string]amqp.Table{
		"orders":        nil,
		"prices":        nil,
		"urgent":        {"x-max-priority": 5},
		"shipping":      {"x-queue-type": "quorum"},
		"audit":         {"x-queue-type": "stream"},
		"billing":       {dlx: "", key: "billing.retry"},
		"billing.retry": {dlx: "", key: "billing", "x-message-ttl": 200},
	} {
		v.Declare(queue, arguments)
	}
	declareExchange(t, v, "events", "topic", "billing order.*", "billing payment.#", "shipping order.paid", "shipping *.paid", "audit #")
	declareExchange(t, v, "commands", "direct", "orders place", "urgent place", "urgent rush")
}

// declareExchange takes each binding as a queue, a space and a key.
func declareExchange(t *testing.T, v *testbroker.VHost, name, kind string, bindings ...string) {
	ch := v.Channel()
	noError(t, ch.ExchangeDeclare(name, kind, true, false, false, false, nil))
	for _, binding := range bindings {
		queue, key, _ := strings.Cut(binding, " ")
		noError(t, ch.QueueBind(queue, key, name, false, nil))
	}
}

// follow runs a block of the guide. While a move waits, it starts the new consumers and then stops the old ones.
func (c *company) follow(block string) {
	c.t.Helper()
	for line := range strings.Lines(block) {
		args := strings.Fields(line)[1:]
		if !slices.Contains(args, "--wait") || slices.Contains(args, "--dry-run") {
			c.shell(line)
			continue
		}
		toNATS := slices.Contains(args, "cloud")
		moving := slices.DeleteFunc(slices.Clone(c.services), func(s *service) bool {
			collection, _, _ := strings.Cut(s.queue, "/")
			return s.onNATS == toNATS || !slices.Contains(args, s.queue) && !slices.Contains(args, collection)
		})
		move := c.background(args...)
		move.awaitLog("waiting for the consumers", 1)
		var stopOld []func()
		for _, s := range moving {
			stopOld = append(stopOld, s.stop)
			s.stop, s.onNATS = c.apps.consume(s, toNATS), toNATS
		}
		for _, stop := range stopOld {
			stop()
		}
		move.wait().want(0)
	}
}

// moveProducers returns once each has sent all its keys from its new place.
func (c *company) moveProducers(toNATS bool, producers ...*producer) {
	c.t.Helper()
	for _, p := range producers {
		p.onNATS.Store(toNATS)
	}
	for _, p := range producers {
		enough := p.sent.Load() + 3*int64(len(p.routes))
		testbroker.Eventually(c.t, func() error {
			if sent := p.sent.Load(); sent < enough && !c.t.Failed() {
				return fmt.Errorf("the producer for %v has sent %d", p.routes, sent)
			}
			return nil
		})
	}
	if c.t.Failed() {
		c.t.FailNow()
	}
}

func TestAWholeEstateLeavesRabbitMQ(t *testing.T) {
	t.Parallel()
	node, server := testbroker.StartRabbitMQ(t, testbroker.RabbitOptions{}), testbroker.StartNATS(t)
	shop, depot := node.NewVHost(t), node.NewVHost(t)
	buildShop(t, shop)
	depot.Declare("mail", nil)
	depot.Declare("search", nil)
	declareExchange(t, depot, "news", "fanout", "mail", "search")

	_, js := server.Connect()
	apps := &applications{
		ledger: &ledger{owed: map[entry]string{}, handled: map[entry][]string{}, rejected: map[entry]bool{}},
		t:      t, vhosts: map[string]*testbroker.VHost{"shop": shop, "depot": depot}, js: js, unused: make(chan *amqp.Connection, 100),
	}
	t.Cleanup(apps.disconnect)
	c := &company{site: newSite(t, "%s", guide(t, "yaml")[0]), apps: apps, services: []*service{
		{queue: "shop/orders", exchange: "commands", instances: 3},
		{queue: "shop/urgent", exchange: "commands"},
		{queue: "shop/billing", exchange: "events", instances: 2, flaky: true},
		{queue: "shop/shipping", exchange: "events"},
		{queue: "shop/audit", exchange: "events", replays: true},
		{queue: "shop/prices"}, {queue: "depot/mail"}, {queue: "depot/search"},
	}}
	c.env = []string{"RABBITMQ_URL=" + shop.URL, "RABBITMQ_MANAGEMENT_URL=" + shop.ManagementURL, "NATS_URL=" + server.URL}
	c.writeFile("queues/warehouse.yaml", fmt.Sprintf(
		"systems:\n  warehouse: {kind: rabbitmq, url: %q, management_url: %q}\ncollections:\n  depot: {journal: true}\n", depot.URL, depot.ManagementURL))
	for _, s := range c.services {
		s.stop = apps.consume(s, false)
	}
	events := &producer{collection: "shop", exchange: "events", routes: map[string][]string{
		"order.created": {"billing", "audit"}, "order.paid": {"billing", "shipping", "audit"}, "order.item.added": {"audit"},
		"payment": {"billing", "audit"}, "payment.card.declined": {"billing", "audit"}, "invoice.paid": {"shipping", "audit"},
	}}
	commands := &producer{collection: "shop", exchange: "commands", routes: map[string][]string{"place": {"orders", "urgent"}, "rush": {"urgent"}, "unbound": nil}}
	direct := &producer{collection: "shop", routes: map[string][]string{"orders": {"orders"}}}
	caller := &producer{collection: "shop", routes: map[string][]string{"prices": {"prices"}}, calls: true}
	news := &producer{collection: "depot", exchange: "news", routes: map[string][]string{"": {"mail", "search"}}}
	all := []*producer{events, commands, direct, caller, news}
	var stopProducers []func()
	for _, p := range all {
		stopProducers = append(stopProducers, apps.produce(p))
	}

	steps := guideSteps(t)
	c.follow(steps.list + inDepot(steps.list))
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(c.readFile("queues/shop.yaml"))
		}
	})
	bridge := c.start()
	c.moveProducers(true, events, caller) // before their queues
	c.moveProducers(false, caller)
	c.follow(steps.move + inDepot(steps.move))
	c.moveProducers(true, news) // after them
	c.moveProducers(false, events)

	back, forward, _ := strings.Cut(strings.ReplaceAll(steps.wayBack, "shop/orders", "shop/orders shop/shipping"), "\n")
	node.AvoidMetricsGC() // or the bridge's last acks may go uncounted, which verify cannot tell from a loss
	c.follow(back)
	c.moveProducers(true, events, commands)
	c.follow(forward)
	c.moveProducers(true, all...)

	func() {
		apps.quiet.Lock()
		defer apps.quiet.Unlock()
		testbroker.Eventually(t, apps.balance)
		c.mustRun("verify", "*")
	}()
	apps.disconnect()
	for _, system := range []string{"legacy", "warehouse"} {
		_, command, _ := strings.Cut(strings.NewReplacer("legacy", system, "24h", "2s").Replace(steps.retire), "\n") // after the dry run
		c.eventually(strings.Fields(command)[1:]...)
	}
	bridge.kill()
	node.Kill()
	c.moveProducers(true, all...)
	for _, stop := range stopProducers {
		stop()
	}
	testbroker.Eventually(t, apps.balance)
	testbroker.Eventually(t, func() error { // so no further copy is on its way
		for stream := range js.ListStreams(t.Context()).Info() {
			if stream.State.Msgs > 0 && stream.Config.Metadata["qbridge.own"] == "" {
				return fmt.Errorf("stream %s holds %d", stream.Config.Name, stream.State.Msgs)
			}
		}
		return nil
	})
	noError(t, apps.balance())
	t.Logf("%d copies, of which %d were retried", len(apps.owed), len(apps.rejected))
}

func TestTheGuideShowsTheProducerAndConsumerThatAreTested(t *testing.T) {
	t.Parallel()
	source, err := os.ReadFile("applications_test.go")
	noError(t, err)
	for _, name := range []string{"publishEvent", "routingKey"} {
		if !slices.ContainsFunc(guide(t, "go"), func(block string) bool {
			return strings.HasPrefix(block, "func "+name+"(") && strings.Contains(string(source), block)
		}) {
			t.Errorf("the guide does not show %s", name)
		}
	}
}
