package cli

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/qbridge/qbridge/internal/ops/explain"
)

// No test with this configuration connects to anything.
const rulesConfig = `version: 1
systems:
  legacy: {kind: rabbitmq, url: "amqp://rabbit.invalid/"}
  cloud: {kind: nats, url: "nats://nats.invalid"}
queues:
  orders: {home: cloud, foreign_in: [legacy], addresses: {cloud: "orders.>"}, mapping: orders}
  refunds: {home: legacy, foreign_in: [cloud], charset: utf-8}
mappings:
  orders:
    - {move: headers.tenant, to: label}
    - {drop: "headers.debug-*"}
    - {set: nats.subject, expr: '"orders." + (headers.region ?? "eu")'}
    - {reject: no tenant, when: 'label == ""'}
`

func writeBeside(t *testing.T, config, name, text string) string {
	t.Helper()
	path := filepath.Join(filepath.Dir(config), name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestExplainPrintsATable(t *testing.T) {
	o := execute(t, "explain", "orders", "--from", "legacy", "-c", writeConfig(t, rulesConfig))
	o.want(t, exitSuccess, "orders: from legacy (rabbitmq) to cloud (nats)")
	var lines []string
	for line := range strings.Lines(o.stdout) {
		lines = append(lines, strings.Join(strings.Fields(line), " "))
	}
	for _, want := range []string{
		`id "order-1042" - Message-Id: order-1042 native`,
		`label "order.created" [1] Label: acme native`,
		`headers.tenant "acme" [1] - removed`,
		`headers.retries int32(3) - retries: 3 extension`,
		`rabbitmq.routing_key "orders" - - not sent`,
		`qbridge.yaml:10 move headers.tenant to label`,
	} {
		if !slices.ContainsFunc(lines, func(line string) bool { return strings.HasSuffix(line, want) }) {
			t.Errorf("no line reads %s:\n%s", want, o.stdout)
		}
	}
}

func TestExplainReadsAJSONSample(t *testing.T) {
	config := writeConfig(t, rulesConfig)
	path := writeBeside(t, config, "sample.json", `{"label": "`+strings.Repeat("é", 200)+`", "reply_to": "answers",
  "content_type": "text/plain; charset=ibm037", "headers": {"CC": "x", "n": {"!int16": 3}}, "body": {"!hex": "c1c2c3"}}`)
	o := execute(t, "explain", "refunds", path, "--json", "-c", config)
	o.want(t, exitSuccess)
	rows := map[string]explain.Field{}
	for line := range strings.Lines(o.stdout) {
		var row explain.Field
		if err := json.Unmarshal([]byte(line), &row); err != nil {
			t.Fatal(err)
		}
		rows[row.Field] = row
	}
	for field, want := range map[string]string{"label": "extension", "reply_to": "translated", "headers.CC": "extension", "headers.n": "native"} {
		if rows[field].Fate != want {
			t.Errorf("%s: %+v, want the fate %s", field, rows[field], want)
		}
	}
	if body := rows["body"]; body.Result != `"ABC"` || len(body.Rules) != 1 {
		t.Errorf("body: %+v", body)
	}
}

func TestExplainSaysWhatStopsAMessage(t *testing.T) {
	config := writeConfig(t, rulesConfig)
	for text, want := range map[string]string{
		`{id: a}`:                               "qbridge.yaml:13: rejected: no tenant",
		`{label: a, expires_at: -1s}`:           "it expired",
		`{label: a, headers: {region: "a..b"}}`: "orders.a..b",
	} {
		execute(t, "explain", "orders", writeBeside(t, config, "sample.yaml", text), "-c", config).want(t, exitFailure, "would not be delivered", want)
	}
}

func TestExplainRefusesBadUsage(t *testing.T) {
	config := writeConfig(t, rulesConfig)
	for want, args := range map[string][]string{
		`did you mean "orders"?`:                 {"ordres"},
		`did you mean "legacy"?`:                 {"orders", "--from", "legcy"},
		`not foreign in "cloud"`:                 {"orders", "--from", "cloud"},
		"absent.yaml":                            {"orders", filepath.Join(t.TempDir(), "absent.yaml")},
		`sample.yaml:2:1: unknown field "lable"`: {"orders", writeBeside(t, config, "sample.yaml", "id: a\nlable: b\n")},
	} {
		execute(t, append([]string{"explain", "-c", config}, args...)...).want(t, exitUsage, want)
	}
}

func TestATopicsRulesCanBeExplainedAndTested(t *testing.T) {
	path := writeConfig(t, rulesConfig+`  events: [{move: headers.tenant, to: label}]
topics:
  events: {addresses: {legacy: {exchange: events, keys: "order.#"}, cloud: "events.order.>"}, mapping: events}
tests:
  - queue: events
    from: legacy
    given: {rabbitmq.routing_key: order.paid, headers: {tenant: acme}}
    want: {label: acme, nats.subject: events.order.paid}
`)
	execute(t, "test", "-c", path).want(t, exitSuccess)
	execute(t, "explain", "events", "--from", "cloud", "-c", path).want(t, exitSuccess, "from cloud (nats) to legacy (rabbitmq)", "type: acme")
	execute(t, "explain", "events", "-c", path).want(t, exitUsage, "say which system")
}

func TestExplainShowsWhatThePipeDoesBesideTheRules(t *testing.T) {
	config := writeConfig(t, rulesConfig+`tests:
  - {name: a request, queue: refunds, given: {id: mine, reply_to: answers}, want: {id: mine, correlation_id: null}}
`)
	sample := writeBeside(t, config, "sample.yaml", "{id: mine, reply_to: answers, headers: {Qbridge-Report: arrival}}")
	o := execute(t, "explain", "refunds", sample, "--json", "-c", config)
	fates := map[string]string{}
	for line := range strings.Lines(o.stdout) {
		var row explain.Field
		if err := json.Unmarshal([]byte(line), &row); err != nil {
			t.Fatal(err)
		}
		fates[row.Field] = row.Fate
	}
	for field, want := range map[string]string{
		"id": "native", "reply_to": "translated",
		"headers.Qbridge-Report": "removed", "headers.Qbridge-Hops": "added", "headers.Qbridge-Id": "added",
	} {
		if fates[field] != want {
			t.Errorf("the fate of %s is %q, want %s", field, fates[field], want)
		}
	}
	execute(t, "test", "-c", config).want(t, exitFailure, `+ correlation_id: "12`) // a token fills the missing id
}

func TestExplainReadsWhatOtherProgramsWrite(t *testing.T) {
	config := writeConfig(t, rulesConfig)
	for sample, want := range map[string]string{
		`{"label": "gift \uD83C\udf81 \u00e9"}`: `"gift 🎁 é"`,
		`{"label": "\\ud83c\\udf81"}`:           `"\\ud83c\\udf81"`,
		`label: '\ud83c\udf81'`:                 `"\\ud83c\\udf81"`,
		"sent_at: 2025-06-01 08:30:00.5+02:00":  "2025-06-01T06:30:00.5Z",
	} {
		execute(t, "explain", "refunds", writeBeside(t, config, "sample", sample), "--wide", "-c", config).want(t, exitSuccess, want)
	}
	execute(t, "explain", "refunds", writeBeside(t, config, "sample", "sent_at: 2025-06-01 08:30:00"), "-c", config).want(t, exitUsage, "RFC 3339")
}
