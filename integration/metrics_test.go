package integration

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

// scraped is the text of /metrics.
type scraped string

func (s *site) scrape() scraped {
	s.t.Helper()
	return scraped(s.call(apiCall{route: "GET /metrics"}, http.StatusOK))
}

// values returns those of the metric's series that have all the labels, each written as name="value".
func (text scraped) values(name string, labels ...string) (values []float64) {
	for line := range strings.Lines(string(text)) {
		if (strings.HasPrefix(line, name+"{") || strings.HasPrefix(line, name+" ")) &&
			!slices.ContainsFunc(labels, func(label string) bool { return !strings.Contains(line, label) }) {
			value, _ := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndex(line, " "):]), 64)
			values = append(values, value)
		}
	}
	return values
}

// awaitMetric waits until the metric has one series with the labels, whose value satisfies ok.
func (s *site) awaitMetric(name string, ok func(float64) bool, labels ...string) {
	s.t.Helper()
	testbroker.Eventually(s.t, func() error {
		if values := s.scrape().values(name, labels...); len(values) != 1 || !ok(values[0]) {
			return fmt.Errorf("%s%v is %v", name, labels, values)
		}
		return nil
	})
}

func exactly(want float64) func(float64) bool { return func(got float64) bool { return got == want } }

// promtool runs the one on PATH, or else the one that .ci/run unpacks.
func promtool(t *testing.T, stdin string, args ...string) {
	t.Helper()
	path, err := exec.LookPath("promtool")
	if err != nil {
		cache, _ := os.UserCacheDir()
		if path, err = exec.LookPath(filepath.Join(cache, "qbridge/prometheus/usr/bin/promtool")); err != nil {
			t.Fatal("this test needs Prometheus's promtool on PATH")
		}
	}
	cmd := exec.CommandContext(t.Context(), path, args...)
	cmd.Stdin = strings.NewReader(stdin)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("promtool %q: %v\n%s", args, err, out)
	}
}

func TestMetricsFollowMessagesAndBacklogs(t *testing.T) {
	t.Parallel()
	v, server := testbroker.NewVHost(t), testbroker.StartNATS(t)
	_, js := server.Connect()
	s := newSite(t, `
systems:
  legacy: {kind: rabbitmq, url: %q}
  cloud: {kind: nats, url: %q}
queues:
  orders: {home: cloud, foreign_in: [legacy], mapping: strict}
  invoices: {home: legacy, foreign_in: [cloud]}
mappings:
  strict:
    - {reject: bad, when: 'label == "bad"'}
`, v.URL, server.URL)
	s.mustRun("provision")
	s.start()
	s.awaitRunning()
	const orders, invoices = `queue="orders"`, `queue="invoices"`

	s.mustRun("pause", "orders", "invoices")
	sendRabbitNumbers(v, "orders", 10, 19)
	v.Publish("orders", amqp.Publishing{Type: "bad", Body: []byte("12345")})
	sendNATSNumbers(t, js, "invoices", 1, 7)
	s.awaitMetric("qbridge_backlog_messages", exactly(11), orders)
	s.awaitMetric("qbridge_backlog_messages", exactly(7), invoices)
	s.awaitMetric("qbridge_pipe_state", exactly(1), orders, `state="paused"`)
	for _, queue := range []string{orders, invoices} { // RabbitMQ tells no age, and NATS does
		s.awaitMetric("qbridge_oldest_message_age_seconds", func(age float64) bool { return age > 0.5 && age < 600 }, queue)
	}

	s.mustRun("resume", "orders", "invoices")
	s.awaitSettled("orders", 10, 1)
	for name, want := range map[string]float64{
		"taken_messages_total": 11, "taken_bytes_total": 25, "delivered_messages_total": 10, "delivered_bytes_total": 20,
		"parked_messages_total": 1, "parked_bytes_total": 5, "expired_messages_total": 0, "duplicate_messages_total": 0,
		"latency_seconds_count": 11, "in_flight_messages": 0, "backlog_messages": 0, "oldest_message_age_seconds": 0,
	} {
		s.awaitMetric("qbridge_"+name, exactly(want), orders, `from="legacy"`, `to="cloud"`)
	}
	s.awaitMetric("qbridge_oldest_message_age_seconds", exactly(0), invoices)

	// A source that is down has no backlog to show, and one whose destination is down counts what the pipe holds.
	server.Stop()
	sendRabbitNumbers(v, "orders", 1, 3)
	s.awaitMetric("qbridge_pipe_state", exactly(1), orders, `state="waiting"`)
	s.awaitMetric("qbridge_backlog_messages", exactly(3), orders)
	testbroker.Eventually(t, func() error {
		if backlog := s.scrape().values("qbridge_backlog_messages", invoices); backlog != nil {
			return fmt.Errorf("a broker that is down has the backlog %v", backlog)
		}
		return nil
	})
	server.Start()
	s.awaitMetric("qbridge_reconnects_total", func(n float64) bool { return n > 0 }, invoices)

	s.awaitMetric("qbridge_config_last_reload_successful", exactly(1))
	s.writeFile("qbridge.yaml", "version: [")
	s.awaitMetric("qbridge_config_last_reload_successful", exactly(0))
}

func TestAlertsDashboardAndManualMatchARealScrape(t *testing.T) {
	if testing.Short() {
		t.Skip("needs promtool")
	}
	t.Parallel()
	s := newSite(t, `
systems:
  near: {kind: nats, embedded: {dir: spool, max_bytes: 1MiB}}
  far: {kind: nats, url: %q}
%sexchanges:
  events: {type: fanout, bindings: {orders: []}}
`, testbroker.StartNATS(t).URL, ordersToFar)
	s.mustRun("provision")
	s.start()
	s.awaitMetric("qbridge_dead_letters", exactly(0), `queue="orders"`)
	s.awaitMetric("qbridge_home_messages", exactly(0), `queue="orders"`)
	s.awaitMetric("qbridge_backlog_messages", exactly(0), `queue="orders"`)
	actual := s.scrape()
	promtool(t, string(actual), "check", "metrics")
	promtool(t, "", "check", "rules", "../configs/monitoring/alerts.yml")
	promtool(t, "", "test", "rules", "../configs/monitoring/alerts_test.yml")

	read := func(path string) string {
		text, err := os.ReadFile(path)
		noError(t, err)
		return string(text)
	}
	dashboard, manual := read("../configs/monitoring/dashboard.json"), read("../docs/operations.md")
	names := regexp.MustCompile(`\b(qbridge|process|go)_[a-z_]+\b`).FindAllString(dashboard+read("../configs/monitoring/alerts.yml"), -1)
	for _, name := range names {
		if actual.values(name) == nil {
			t.Errorf("an alert or a panel uses %s, which the bridge does not export", name)
		}
	}
	for _, match := range regexp.MustCompile(`# TYPE qbridge_(\w+)`).FindAllStringSubmatch(string(actual), -1) {
		if name := strings.Replace(match[1], "_bytes_", "_messages_", 1); !strings.Contains(manual, "`"+name) {
			t.Errorf("docs/operations.md lacks %s", name)
		}
	}

	if series := fmt.Sprintf("A pipe has %d series", strings.Count(string(actual), `to="far"`)); !strings.Contains(manual, series) {
		t.Errorf("docs/operations.md should say: %s", series)
	}

	// As recording rules, the panels' queries go through Prometheus's own parser.
	var parsed struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	noError(t, json.Unmarshal([]byte(strings.NewReplacer("$__rate_interval", "1m", "$__range", "1h").Replace(dashboard)), &parsed))
	rules, queries := "groups:\n- name: panels\n  rules:\n", 0
	for _, panel := range parsed.Panels {
		for _, target := range panel.Targets {
			queries++
			rules += fmt.Sprintf("  - {record: query%d, expr: %q}\n", queries, target.Expr)
		}
	}
	if queries == 0 || len(names) < queries {
		t.Fatalf("found %d queries and %d names of metrics", queries, len(names))
	}
	s.writeFile("panels.yml", rules)
	promtool(t, "", "check", "rules", s.path("panels.yml"))
}
