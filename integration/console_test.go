package integration

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

func TestTheDemoLeadsToTheConsoleWithoutPrintingItsToken(t *testing.T) {
	t.Parallel()
	demo := newSite(t, "").background("demo", "--serve", "--json")
	b := newBrowser(t)
	demo.awaitOutput(`"config"`)
	lines := strings.Split(strings.TrimSpace(demo.stdout.String()), "\n")
	var where struct {
		Console   string
		TokenFile string `json:"token_file"`
	}
	noError(t, json.Unmarshal([]byte(lines[len(lines)-1]), &where))
	text, err := os.ReadFile(where.TokenFile)
	noError(t, err)
	token := strings.TrimSpace(string(text))
	if strings.Contains(demo.stdout.String()+demo.log(), token) {
		t.Error("the demo printed its token")
	}

	b.open(where.Console + "#token=" + token)
	b.awaitText("h1", "Messages are flowing")
	b.awaitText(".picture", "shop", "cloud", "windows", "MSMQ", "/s")
	b.awaitTrue(`document.querySelector("#queues .spark polygon") && !location.href.includes("token")`)
	b.screenshot("overview")
	b.wantFitOnPhone()
	b.onPhone(func() { b.awaitText(".systems", "shop", "cloud", "windows", "/s") })

	background := `getComputedStyle(document.documentElement).backgroundColor`
	before := inBrowser(b, chromedp.Evaluate[string](background))
	b.activate("#theme")
	b.awaitTrue(fmt.Sprintf("%s !== %q", background, before))

	b.activate(`[data-key="orders"] a`)
	b.awaitText(".rules", "headers.tenant", "no tenant")
	b.awaitText(".facts", "home on NATS", "stand-in on MSMQ")
	b.awaitText("#pipes", "shop → cloud", "exactly-once")
	b.screenshot("queue")
	b.wantFitOnPhone()
	b.activate(`.figures a`)
	b.awaitText("main", "Dead letters of orders", "no tenant", "Body")
	b.wantFitOnPhone()
	demo.stop()
	b.awaitText(".alarm", "The bridge does not answer")
}

func TestConsolePausesOnlyWithTheTokenAndExplainsAnOutage(t *testing.T) {
	t.Parallel()
	s := newTwoNATS(t, `queues:
  shop/orders: {home: far, foreign_in: [near]}
  idle: {home: far, foreign_in: [near]}
  back: {home: near, foreign_in: [far]}
`)
	s.provisionAndStart()
	s.call(apiCall{route: "GET /api/v1/token"}, http.StatusUnauthorized)
	s.call(apiCall{route: "GET /api/v1/flows", headers: map[string]string{"Host": "rebound.example"}}, http.StatusForbidden)
	s.call(apiCall{route: "GET /console/..%2fconsole.go"}, http.StatusNotFound)
	b := newBrowser(t)
	b.open("http://" + s.http + "/")

	b.activate(`[aria-label="Pause shop/orders"]`)
	b.awaitTrue(`document.activeElement.id === "token"`)
	b.press("wrong\r")
	b.awaitText("#unlock-error", "not this bridge's token")
	b.screenshot("unlock")
	s.awaitState("shop/orders", "running", "")
	b.press(s.token() + "\r")
	s.awaitState("shop/orders", "paused", "")

	sendNATSNumbers(t, s.near, "shop.orders", 1, 42)
	b.awaitText("h1", "1 queue is paused")
	b.awaitText(`#queues td:nth-child(5)`, "42")
	b.awaitTrue(`document.activeElement.ariaLabel === "Resume shop/orders"`) // focus has outlived the updates

	s.farServer.Stop()
	b.activate(`[aria-label="Resume shop/orders"]`)
	b.awaitText("h1", "3 queues are waiting")
	b.awaitText("#backlog", "≥ 42", "At least")
	b.awaitText(".system.down", "far", "does not answer")
	b.awaitTrue(`document.querySelectorAll(".system.down").length === 1`)
	b.awaitText(`[data-key="idle"]`, "waiting")
	b.awaitText(".obstacles", "check that far is up")
	b.screenshot("outage")
	s.farServer.Start()
	s.awaitSettled("shop/orders", 42, 0)
	b.awaitText(".obstacles", "shop/orders has 42 unread messages on far, and no consumer")
	b.awaitTrue(`!document.querySelector(".system.down")`)

	b.activate(`[data-key="shop/orders"] a`)
	b.awaitText(".facts", "shop.orders")
	b.activate("#lock")
	b.awaitText("main", "Rules need the bridge's token")
	b.awaitTrue(`sessionStorage.length === 0 && document.cookie === ""`)
}

func TestConsoleShowsMarkupAsTextAndReplaysAndDrops(t *testing.T) {
	t.Parallel()
	const (
		markup = `<img src=x onerror="document.title='run'"><script>document.title='run'</script>`
		config = `
systems:
  legacy: {kind: rabbitmq, url: %q}
  cloud: {kind: nats, url: %q}
queues:
  orders: {home: cloud, foreign_in: [legacy], mapping: strict}
mappings:
  strict:
    - {reject: "<b>not wanted</b>", when: 'label == %q'}
`
	)
	v, server := testbroker.NewVHost(t), testbroker.StartNATS(t)
	_, js := server.Connect()
	s := newSite(t, config, v.URL, server.URL, "bad")
	s.mustRun("provision")
	bridge := s.start()
	v.Publish("orders",
		amqp.Publishing{Type: "bad", Body: []byte(markup + "\n\x1b[31m\u202e"), Headers: amqp.Table{
			"<i>name</i>": markup, "lines": "one\r\ntwo", "large": int64(1<<62 + 1),
		}},
		amqp.Publishing{Type: "bad", Body: []byte{0xff, 0x00, 'A'}},
		amqp.Publishing{Type: "bad", Body: []byte("third")},
	)
	s.awaitSettled("orders", 0, 3)
	b := newBrowser(t)
	b.open("http://" + s.http + "/#token=" + s.token())
	b.awaitText("#lock", "Lock")

	b.activate(`nav a[href="#/dead"]`)
	b.activate("#letters li:nth-child(3) button")
	b.awaitText("#body", markup+"\n"+`\x1b[31m\u202e`)
	b.awaitText(".facts", "<i>name</i>", markup, `one\r\ntwo`, "4611686018427387905")
	b.awaitText(".reason", "<b>not wanted</b>")
	b.awaitTrue(`!document.querySelector("main :is(img, script, i, .reason b)") && document.title !== "run"`)
	b.screenshot("dead")
	b.activate(`.choices [aria-pressed="false"]`)
	b.awaitText("#body", "000000  3c 69 6d 67")

	b.activate("#letter-actions .replay")
	b.awaitText("#notice", "1 still parked", "<b>not wanted</b>")

	b.activate("#letters li:nth-child(2) button")
	b.awaitText("#body", "ff 00 41")
	b.activate("#letter-actions .drop")
	b.awaitText("#confirm[open]", "gone for good")
	b.press(kb.Escape)
	b.awaitTrue(`!document.querySelector("dialog[open]")`)
	noError(t, s.haveDeadLetters(3))
	b.activate("#letter-actions .drop")
	b.activate("#confirmed")
	b.awaitText("#total", "2")

	s.configure(config, v.URL, server.URL, "worse")
	bridge.awaitLog("configuration reloaded", 1)
	b.activate("#list-actions .replay")
	b.activate("#confirmed")
	b.awaitText("main", "Nothing is parked")
	if got := storedOn(t, js, "orders", 2); len(got) != 2 || !strings.HasPrefix(string(got[0].Data), markup) || string(got[1].Data) != "third" {
		t.Errorf("the replay delivered %+v", got)
	}

	// Should the console ever try to parse a string as markup, the browser is told to refuse.
	response, err := harnessClient.Get("http://" + s.http + "/")
	noError(t, err)
	defer response.Body.Close()
	if policy := response.Header.Get("Content-Security-Policy"); strings.Contains(policy, "unsafe") ||
		!strings.Contains(policy, "default-src 'none'") || !strings.Contains(policy, "require-trusted-types-for 'script'") {
		t.Errorf("the policy is %q", policy)
	}
}

// The brokers are down, which spares making a thousand queues and is when an operator needs the console most.
func TestConsoleWithAThousandQueues(t *testing.T) {
	t.Parallel()
	var config strings.Builder
	config.WriteString("systems:\n")
	systems := []string{"east", "west", "north", "south", "centre"}
	for _, name := range systems {
		fmt.Fprintf(&config, "  %s: {kind: nats, url: %q}\n", name, "nats://"+testbroker.FreeAddr(t))
	}
	config.WriteString("queues:\n")
	for n := range 1000 {
		fmt.Fprintf(&config, "  team%d/queue%d: {home: %s, foreign_in: [%s]}\n", n%7, n, systems[n%5], systems[(n+1+n/5%2)%5])
	}
	s := newSite(t, "%s", &config)
	s.start("--log-level", "error")
	b := newBrowser(t)
	b.open("http://" + s.http + "/")
	b.awaitText("h1", "1,000 queues are waiting")
	b.awaitTrue(`document.querySelectorAll("#queues tbody tr").length === 50`)
	b.screenshot("thousand")

	b.activate(".pager button:last-child")
	b.awaitText(".pager", "51–100 of 1,0")
	b.choose("#collection-filter", "team3")
	b.choose("#system-filter", "north")
	b.choose("#state-filter", "waiting")
	inBrowser(b, chromedp.Reload())
	b.awaitText(".pager", "1–50 of 5")
	b.awaitTrue(`[...document.querySelectorAll("#queues tbody tr")].every(row => /^team3.*north.*waiting/s.test(row.innerText))`)

	b.follow("#/migration?from=east")
	b.awaitText("#how-far", "200 of 400 queues moved", "200 unknown")
	b.awaitText("#needs", "east does not answer")
	b.awaitTrue(`document.querySelectorAll("#moves tbody tr").length === 50`)

	b.follow("#/")
	b.awaitText(".pager", "1–50 of 1,0")
	b.press("/")
	b.awaitTrue(`document.activeElement.id === "search"`)
	b.press("queue777")
	b.awaitTrue(`document.querySelectorAll("#queues tbody tr").length === 1`)
	b.activate("#queues tbody a")
	b.awaitText("h1", "team0/queue777")
	inBrowser(b, chromedp.Evaluate[bool]("history.back(), true"))
	b.awaitTrue(`document.querySelector("#search")?.value.endsWith("queue777")`)

	if got := len(s.scrape().values("qbridge_pipe_info", `role="stand-in"`)); got != 1000 {
		t.Errorf("a scrape describes %d stand-ins", got)
	}
}
