package integration

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

// console opens a page of the site's console, unlocked.
func (s *site) console(fragment string) *browser {
	s.t.Helper()
	b := newBrowser(s.t.(*testing.T))
	b.open("http://" + s.http + "/#token=" + s.token())
	b.awaitTrue(`document.querySelector("#lock")?.textContent === "Lock"`)
	b.follow(fragment)
	return b
}

// awaitIdle returns once the action that a click has begun, if it began any, is over.
func (b *browser) awaitIdle() {
	b.t.Helper()
	b.awaitTrue(`!document.querySelector("button[aria-disabled]")`)
}

func TestADoubleClickInTheConsoleActsOnce(t *testing.T) {
	t.Parallel()
	s := newTwoNATS(t, rejectingQueues)
	bridge := s.provisionAndStart()
	sendNATSNumbers(t, s.near, "orders", 1, 3)
	s.awaitSettled("orders", 0, 3)
	s.reconfigure(ordersToFar + "  refunds: {home: far, foreign_in: [near]}\n")
	bridge.awaitLog(reloaded, 1)
	b := s.console("#/dead")

	// However late the second click comes, it finds no other letter.
	b.awaitText("#body", "3")
	replay := b.centre("#letter-actions .replay")
	b.click(replay, 1)
	b.awaitText("#letter-actions", "replayed")
	for _, count := range []int{2, 1} {
		b.click(replay, count)
		b.awaitIdle()
	}
	if got := storedNumbers(t, s.far, "orders", 1); !slices.Equal(got, []int{3}) {
		t.Errorf("the home holds %v", got)
	}
	b.awaitTrue(`document.querySelectorAll("#letters li").length === 3 && document.querySelector("#total").innerText === "2"`)

	// A paused queue sorts first, but not while the pointer is on the table.
	s.mustRun("receive", "orders")
	b.follow("#/")
	b.awaitText("h1", "with 2 dead letters")
	b.awaitTrue(`!document.querySelector(".obstacles") && document.querySelector("#unread strong").innerText === "0"`)
	pause := b.centre(`[aria-label="Pause refunds"]`)
	underPointer := fmt.Sprintf("document.elementFromPoint(%f, %f)", pause.X, pause.Y)
	b.click(pause, 1)
	b.awaitTrue(underPointer + `.ariaLabel === "Resume refunds"`)
	b.awaitIdle()
	b.click(pause, 2)
	b.awaitIdle()

	// Where another button does come under the pointer, a click that was already on its way does nothing.
	b.awaitTrue(fmt.Sprintf(`(history.replaceState(null, "", "#/?sort=state"), dispatchEvent(new Event("redraw")), %s.ariaLabel === "Pause orders") &&
		(%[1]s.dispatchEvent(new MouseEvent("click", {bubbles: true, detail: 1, clientX: %f, clientY: %f})), true)`, underPointer, pause.X, pause.Y))
	b.awaitIdle()
	for _, p := range s.pipes() {
		if (p.State == "paused") != (p.Queue == "refunds") {
			t.Errorf("%s is %s", p.Queue, p.State)
		}
	}
}

const parkingOnRabbit = `
systems:
  down: {kind: nats, url: %q}
  legacy: {kind: rabbitmq, url: %q}
  cloud: {kind: nats, url: %q}
queues:
  orders: {home: cloud, foreign_in: [legacy], mapping: strict}
mappings:
  strict: [{reject: no tenant, when: '%s'}]
`

func TestTheConsoleCountsTheDeadLettersThatExistNow(t *testing.T) {
	t.Parallel()
	v, server, unrelated := testbroker.NewVHost(t), testbroker.StartNATS(t), testbroker.StartNATS(t)
	s := newSite(t, parkingOnRabbit, unrelated.URL, v.URL, server.URL, "true")
	s.mustRun("provision")
	bridge := s.start()
	s.awaitRunning()
	b := s.console("#/")
	b.awaitText("h1", "Running, and all quiet")
	sendRabbitNumbers(v, "orders", 1, 6)
	b.awaitText("h1.waiting", "1 queue is parking every message")
	b.awaitText("#dead strong", "6")
	b.screenshot("parking")

	s.configure(parkingOnRabbit, unrelated.URL, v.URL, server.URL, `label == "bad"`)
	bridge.awaitLog(reloaded, 1)
	unrelated.Stop()
	b.follow("#/dead")
	b.awaitText(".alarm", "Not every system could be read", "down")
	b.activate("#letter-actions .replay")
	b.awaitText("#notice:not(.failed)", "Replayed 1 message.")
	b.activate("#letters li:nth-child(2) button")
	b.activate("#letter-actions .drop")
	b.activate("#confirmed")
	b.awaitText("#notice:not(.failed)", "Dropped 1 message.")
	b.follow("#/")
	b.awaitText("#dead strong", "≥ 4") // the system that is down may have more
	unrelated.Start()
	b.awaitTrue(`document.querySelector("#dead strong").innerText === "4"`)

	bridge.stop()
	b.awaitText(".alarm", "The bridge does not answer")
	bridge.restart()
	b.awaitText("#rate", "0 since the start")
	b.awaitTrue(`document.querySelector("#dead strong").innerText === "4" && !document.querySelector(".stale")`)
	b.awaitText(`[data-key="orders"] [data-title="Dead"]`, "4")

	// The commands agree, and are no more troubled by the unrelated system.
	letters := s.deadLetters()
	unrelated.Stop()
	s.run("dead", "show", letters[0].ID).want(0, "no tenant")
	s.run("dead", "drop", letters[0].ID).want(0, "dropped 1")
	s.run("dead", "replay", letters[1].ID).want(0, "replayed 1")
	s.run("dead", "drop", letters[1].ID).want(1, "dead letters on down")
	s.awaitCounts("orders", `"dead_letters":2`)
}

func TestEveryDeadLetterCanBeFoundAndRead(t *testing.T) {
	t.Parallel()
	v, server := testbroker.NewVHost(t), testbroker.StartNATS(t)
	s := newSite(t, parkingOnRabbit, testbroker.StartNATS(t).URL, v.URL, server.URL, "true")
	s.mustRun("provision")
	s.start("--log-level", "error")
	s.awaitRunning()
	messages := []amqp.Publishing{
		{Type: "large", ContentType: "application/json", Body: []byte(`{"text":"` + strings.Repeat("Привет,мир", 52_000) + `конец"}`)},
		{Type: "wide", ContentType: "text/plain; charset=utf-16le", Body: []byte("G\x00r\x00\xfc\x00\xdf\x00e\x00")},
		{Type: "latin", ContentType: "text/plain; charset=iso-8859-1", Body: []byte("caf\xe9"), Headers: amqp.Table{
			"spaced": "  a  b ", "number": int32(5), "text": "5",
		}},
	}
	for n := len(messages) + 1; n <= 601; n++ {
		messages = append(messages, amqp.Publishing{Type: "order.created", MessageId: fmt.Sprintf("order-%03d", n), Body: []byte("{}")})
	}
	v.Publish("orders", messages...)
	s.awaitSettled("orders", 0, 601)
	b := s.console("#/dead")

	b.awaitText("#total", "601")
	b.awaitText("#letters li:first-child", "order.created", "order-601", "no tenant")
	b.awaitTrue(`document.querySelector("#letters span").innerText === "no tenant"`)
	b.activate(".pager button:last-child")
	b.awaitText(".pager", "51–100 of 601")
	b.awaitText("#letters li:first-child", "order-551")
	b.screenshot("letters")
	search := func(words string) {
		b.awaitTrue(`(e => (e.focus(), e.select(), e === document.activeElement))(document.querySelector("#search"))`)
		b.press(words)
		b.awaitTrue(fmt.Sprintf(`document.querySelector("#letters")?.children.length === 1 && document.querySelector("#letters").innerText.includes(%q)`, words))
		b.activate("#letters button")
	}
	search("order-250")
	search("wide")
	b.awaitText("#body", "Grüße")
	search("latin")
	inBrowser(b, chromedp.Reload())
	b.awaitText("#body", "café")
	b.awaitTrue(`["  a  b string", "5int32", "5string"].every(field => [...document.querySelectorAll("dd")].some(e => e.innerText === field))`)
	b.screenshot("typed")

	// The oldest is on the last page. No more than a few short blocks of it are laid out until they are in sight.
	b.follow("#/dead?page=13")
	b.awaitText(".pager", "601–601 of 601")
	b.awaitText("#body span:first-child", `{"text":"Привет,мир`)
	b.awaitTrue(`document.querySelector("#body").textContent.endsWith('конец"}') && [...document.querySelector("#body").children]
		.every((e, i) => e.textContent.length <= 2000 && (i < 2 || getComputedStyle(e).contentVisibility === "auto"))`)
	b.wantFitOnPhone()

	b.follow("#/dead?q=order-5")
	b.activate("#list-actions .drop")
	b.awaitText("#confirm[open]", "these 100 dead letters")
	b.activate("#confirmed")
	b.awaitText("main", "No dead letter matches")
	s.awaitCounts("orders", `"dead_letters":501`)
}

func TestTheConsoleOutlastsARestartAndAChangeOfToken(t *testing.T) {
	t.Parallel()
	s := newTwoNATS(t, "")
	useToken := func(token string) {
		s.reconfigure(fmt.Sprintf("http: {listen: %q, token: %q}\n%s", s.http, token, rejectingQueues))
	}
	useToken("100%safe")
	bridge := s.provisionAndStart()
	sendNATSNumbers(t, s.near, "orders", 7, 7)
	s.awaitSettled("orders", 0, 1)
	b := newBrowser(t)
	unlocked := `document.querySelector("#lock")?.textContent === "Lock"`
	b.open("http://" + s.http + "/#token=100%safe")
	b.awaitTrue(unlocked)
	b.awaitText("#queues", "orders")

	for panel, wanted := range map[string]string{"#/dead": "Body", "#/queue?name=orders": "no tenant", "#/migration": "What retire waits for"} {
		bridge.stop()
		b.awaitText(".alarm", "The bridge does not answer")
		b.follow(panel)
		b.awaitText(".card", "The bridge does not answer")
		bridge.restart()
		b.awaitText("main", wanted)
	}

	b.follow("#/")
	b.activate("#lock")
	bridge.stop()
	b.awaitText(".alarm", "The bridge does not answer")
	b.follow("#token=100%25safe")
	b.awaitTrue(`location.hash === "#/"`)
	bridge.restart()
	b.awaitTrue(unlocked)

	useToken("another")
	bridge.awaitLog(reloaded, 1)
	b.activate(`[aria-label="Pause orders"]`)
	b.awaitText("#unlock[open]", "token has changed")
	b.awaitTrue(`document.activeElement.id === "token" && document.querySelector("#notice").innerText === ""`)
	b.press("another\r")
	s.awaitState("orders", "paused", "")
}
