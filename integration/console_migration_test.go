package integration

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

func TestTheConsoleFollowsAMigrationToItsEnd(t *testing.T) {
	t.Parallel()
	c := newCutover(t, `
  shop/orders: {home: legacy, foreign_in: [cloud]}
  shop/invoices: {home: legacy, foreign_in: [cloud]}
  billing/refunds: {home: legacy, foreign_in: [cloud]}
exchanges:
  events: {type: topic, bindings: {shop/invoices: "order.*"}}
`)
	home := jetstream.StreamConfig{
		Name: "ORDERS", Subjects: []string{"shop.orders"}, Retention: jetstream.WorkQueuePolicy, Discard: jetstream.DiscardNew, MaxMsgs: 50,
	}
	_, err := c.js.CreateStream(t.Context(), home)
	noError(t, err)
	c.mustRun("provision")
	bridge := c.start()
	c.awaitRunning()
	application := c.rabbit.Channel()
	_, err = application.Consume("billing.refunds", "", false, false, false, false, nil)
	noError(t, err)
	toOrders, toInvoices := newCountedApp(t, c.rabbit, "shop.orders"), newCountedApp(t, c.rabbit, "shop.invoices")
	const orders, invoices, refunds = `#moves [data-key="shop/orders"]`, `#moves [data-key="shop/invoices"]`, `#moves [data-key="billing/refunds"]`

	b := c.console("#/")
	b.awaitText("#exchanges", "events", "routes on cloud", "routes on legacy")
	b.activate("#exchanges a")
	b.awaitText("main", "events.>", "shop/invoices", "order.*")
	b.wantFitOnPhone()
	b.follow("#/migration")
	b.awaitText("#how-far", "0 of 3 queues moved")
	b.awaitText("#can-go", "Can legacy go?", "Not yet")
	b.awaitText(refunds, "not moved", "1 consumer", "not verified", "its move")

	// A queue's page follows its move.
	b.follow("#/queue?name=shop/invoices")
	b.awaitText(".facts", "home on RabbitMQ", "Bound to", "order.*")
	toInvoices.send(1, 5)
	c.mustRun("move", "shop/invoices", "--to", "cloud")
	b.awaitText(".facts", "home on NATS")

	// The new home of the orders has room for a quarter of them.
	toOrders.send(1, 200)
	move := c.background("move", "shop/orders", "--to", "cloud")
	b.follow("#/migration")
	b.awaitText(orders, "draining", "25%", "150 waiting", "50 unread, no consumer", "its backlog")
	b.awaitText(invoices, "drained", "nothing since the move", "min of quiet")
	b.awaitText("#how-far", "2 of 3 queues moved", "150 messages to drain")
	b.awaitText(`#collections [data-key="shop"]`, "2 of 2", "150")
	b.awaitText("#needs", "1 queue still at home on legacy", "1 queue with messages waiting on legacy")
	c.run("verify", "shop/orders").want(1, "failed")
	b.awaitText(orders, "failed", " ago")
	b.awaitTrue(`/waiting|in flight/.test(document.querySelector('` + orders + ` [data-title="Verify"] small').textContent)`)
	b.screenshot("migration")
	b.wantFitOnPhone()
	if open := c.call(apiCall{route: "GET /api/v1/migration"}, http.StatusOK); !strings.Contains(open, `"failed"`) || strings.Contains(open, `"reasons"`) {
		t.Errorf("without the token, the answer is %s", open)
	}

	b.choose("#collection-filter", "shop")
	b.choose("#system-filter", "cloud")
	b.choose("#state-filter", "draining")
	inBrowser(b, chromedp.Reload())
	b.awaitTrue(`[...document.querySelectorAll("#moves tbody tr")].map(row => row.dataset.key).join() === "shop/orders"`)
	b.follow("#/migration")

	home.MaxMsgs = 1000
	_, err = c.js.UpdateStream(t.Context(), home)
	noError(t, err)
	move.wait().want(0)
	b.awaitText(orders, "drained", "failed")
	toInvoices.send(6, 6)
	b.awaitText(invoices, "in use", "last message")
	move = c.background("move", "billing/refunds", "--to", "cloud", "--force")
	b.awaitText(refunds, "in use", "its consumers")
	noError(t, application.Close())
	move.wait().want(0)
	b.awaitText(refunds, "drained")

	// That the bridge knows of no need proves nothing: a queue outside the catalog holds a message.
	c.rabbit.Declare("forgotten", nil)
	sendRabbitNumbers(c.rabbit, "forgotten", 1, 1)
	b.follow("#/migration?from=legacy&quiet_for=0s")
	b.awaitText("#can-go", "Not proved")
	b.activate("#check")
	b.awaitText("#findings", "forgotten", "outside the catalog")
	b.awaitText("#can-go", "Not yet")
	c.rabbit.Delete("forgotten")
	b.activate("#check")
	b.awaitText("#can-go", "Verify first", "3 queues are not verified")
	b.activate("#verify")
	b.awaitText("#can-go", "Yes", "qbridge retire legacy")
	b.awaitText(orders, "ok", " ago")
	b.screenshot("proved")

	// A message that names its queue may have been for any.
	c.rabbit.Publish("qbridge.connector", amqp.Publishing{Body: []byte("1"), Headers: amqp.Table{"Qbridge-Queue": "billing/refunds"}})
	b.awaitText(refunds, "was ok", "connector queue")
	b.awaitText("#can-go", "Not proved")

	// One more message takes back its queue's verdict, and the verdicts outlast the bridge.
	toOrders.send(201, 201)
	b.awaitText(orders, "was ok", "messages have crossed since")
	bridge.stop()
	b.awaitText(".alarm", "The bridge does not answer")
	bridge.restart()
	b.awaitTrue(`!document.querySelector(".stale") && !document.querySelector("main h3")`)
	b.awaitText(orders, "was ok")

	c.mustRun("retire", "legacy", "--quiet-for", "0s")
	b.awaitText("#can-go", "It is retired")
	b.awaitText("#how-far", "3 of 3 queues moved")

	for body, status := range map[string]int{`{"system": "legasy"}`: 404, `{"system": "legacy", "quiet_for": "soon"}`: 400} {
		c.call(apiCall{route: "POST /api/v1/migration/check", body: body, token: c.token()}, status)
	}
	for _, route := range []string{"POST /api/v1/migration/check", "POST /api/v1/migration/verify", "GET /api/v1/dead/search"} {
		c.call(apiCall{route: route, body: "{}"}, http.StatusUnauthorized)
	}
}

func TestEveryInstanceReportsTheWholeMigration(t *testing.T) {
	t.Parallel()
	const shared = "state: {system: far}\ninstance: %s\nqueues:\n  a: {home: far, foreign_in: [near]}\n  b: {home: far, foreign_in: [near]}\n"
	first := newTwoNATS(t, fmt.Sprintf(shared, "first"))
	second := *first
	second.site = newSite(t, "")
	second.reconfigure(fmt.Sprintf(shared, "second"))
	first.provisionAndStart()
	second.start()
	sendNATSNumbers(t, first.near, "a", 1, 1)
	for _, s := range []*site{first.site, second.site} {
		testbroker.Eventually(t, func() error {
			report := callJSON[struct {
				Queues     []struct{ State string }
				Retirement struct {
					CanGo string `json:"can_go"`
				}
			}](s, "GET /api/v1/migration?from=near", "")
			if got := fmt.Sprint(report); got != "{[{in use} {drained}] {no}}" {
				return fmt.Errorf("the report is %s", got)
			}
			return nil
		})
	}
}
