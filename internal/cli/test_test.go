package cli

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

const passingExamples = `tests:
  - name: tenant
    queue: orders
    given: {headers: {tenant: acme, debug-sql: "1", region: us, n: !int32 1}, expires_at: 1h}
    want: {label: acme, nats.subject: orders.us, expires_at: 1h, headers: {debug-sql: null, n: !int32 1}}
  - {name: no tenant, queue: orders, from: legacy, want_error: no tenant}
`

func TestExamplesInAndBesideTheConfiguration(t *testing.T) {
	config := writeConfig(t, rulesConfig+passingExamples)
	execute(t, "test", "-c", config).want(t, exitSuccess, "ok    tenant", "2 passed, 0 failed")

	beside := writeBeside(t, config, "qbridge.test.yaml", `
- name: wrong
  queue: orders
  given: {label: a, headers: {n: "1", kept: x}}
  want: {label: a, id: b, headers: {n: 1, kept: null}}
- {name: not parked, queue: orders, given: {label: a}, want_error: no tenant}
- {name: parked, queue: orders, want: {label: a}}
- {name: parked otherwise, queue: orders, want_error: too large}
`)
	execute(t, "test", "-c", config).want(t, exitFailure, "FAIL  wrong ("+beside+":2)\n"+
		"      - id: \"b\"\n      + id: absent\n"+
		"      - headers.n: int64(1)\n      + headers.n: \"1\"\n"+
		"      - headers.kept: absent\n      + headers.kept: \"x\"\n",
		"- error: no tenant\n      + error: none", "- error: none", "- error: too large", "2 passed, 4 failed")

	only := writeBeside(t, config, "other.yaml", passingExamples)
	execute(t, "test", "--json", only, "-c", config).want(t, exitSuccess, `{"name":"tenant","at":`, `"passed":true`)
}

func TestExamplesTellADiscardFromAFailure(t *testing.T) {
	config := writeConfig(t, strings.Replace(rulesConfig, "    - {reject:", "    - {discard: a ping, when: json.ping}\n    - {reject:", 1)+`tests:
  - {name: discarded, queue: orders, given: {body: '{"ping": true}'}, want_discard: a ping}
  - {name: not parked, queue: orders, given: {body: '{"ping": true}'}, want_error: a ping}
  - {name: parked, queue: orders, given: {body: ping}, want_discard: a ping}
  - {name: delivered, queue: orders, given: {label: a, body: "{}"}, want_discard: a ping}
`)
	execute(t, "test", "-c", config).want(t, exitFailure, "ok    discarded", "- error: a ping\n      + error: none\n      - discard: none",
		"the body is not JSON", "- discard: a ping\n      + discard: none", "1 passed, 3 failed")
}

func TestMistakesInExamplesAreAllReported(t *testing.T) {
	execute(t, "test", "-c", writeConfig(t, rulesConfig)).want(t, exitUsage, "no examples")
	execute(t, "test", "-c", writeConfig(t, rulesConfig+`tests:
  - {queue: ordres, want: {id: a}}
  - {queue: orders, wnat: {id: a}}
  - {queue: orders, given: {priority: high}, want: {lable: a}}
  - {queue: orders, want: {}}
  - {want: {id: a}}
`)).want(t, exitUsage, `:15:13: `, `did you mean "orders"?`, `:16:21: unknown key "wnat"`, `:17:39: priority: "high"`,
		`:17:53: unknown field "lable"`, `:18:5: an example needs either`, `:19:5: an example needs "queue"`)
}

func TestTheManualsExamplesPass(t *testing.T) {
	page, err := os.ReadFile("../../docs/rules.md")
	if err != nil {
		t.Fatal(err)
	}
	ran := 0
	for _, block := range regexp.MustCompile("(?s)```yaml\n(version: 1\n.*?)```").FindAllStringSubmatch(string(page), -1) {
		if strings.Contains(block[1], "\ntests:") {
			execute(t, "test", "-c", writeConfig(t, block[1])).want(t, exitSuccess, " 0 failed")
			ran++
		}
	}
	if ran == 0 {
		t.Error("the page has no examples")
	}
}
