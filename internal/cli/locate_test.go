package cli

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/qbridge/qbridge/internal/admin/view"
)

const directoryConfig = `version: 1
http: off
systems:
  legacy: {kind: rabbitmq, url: "amqp://rabbit.invalid"}
  windows: {kind: msmq, listen: "bridge.invalid:8080"}
queues:
  orders: {home: legacy}
  billing/emea: {home: legacy, foreign_in: [windows], type: 7c9e6679-7425-40de-944b-e07fc1f90ae7, label: EMEA}
  billing/apac: {home: legacy, type: 7c9e6679-7425-40de-944b-e07fc1f90ae7, label: APAC}
`

func TestLocateSearches(t *testing.T) {
	path := writeConfig(t, directoryConfig)
	for args, want := range map[string]string{
		"":                     "orders billing/emea billing/apac",
		"orders":               "orders",
		"--collection billing": "billing/emea billing/apac",
		"--on windows":         "billing/emea",
		"--type {7C9E6679-7425-40DE-944B-E07FC1F90AE7}":            "billing/emea billing/apac",
		"--type 7c9e6679-7425-40de-944b-e07fc1f90ae7 --label APAC": "billing/apac",
	} {
		result := execute(t, append([]string{"locate", "--json", "-c", path}, strings.Fields(args)...)...)
		result.want(t, exitSuccess)
		var names []string
		for line := range strings.Lines(result.stdout) {
			var queue view.Queue
			if err := json.Unmarshal([]byte(line), &queue); err != nil || queue.Addresses[queue.Home] == "" {
				t.Fatalf("%s: %v", line, err)
			}
			names = append(names, queue.Queue)
		}
		if got := strings.Join(names, " "); got != want {
			t.Errorf("locate %s found %s, want %s", args, got, want)
		}
	}
	execute(t, "locate", "billing/emea", "-c", path).want(t, exitSuccess, "DIRECT=http://bridge.invalid:8080/msmq/private$/billing.emea", "foreign")
	execute(t, "locate", "--label", "none", "-c", path).want(t, exitFailure, "no queue matches")
	execute(t, "locate", "--type", "orders", "-c", path).want(t, exitUsage, "not a GUID")
	execute(t, "locate", "--collection", "biling", "-c", path).want(t, exitUsage, `did you mean "billing"?`)
	execute(t, "locate", "ordres", "-c", path).want(t, exitUsage, `did you mean "orders"?`)
}

func TestCompletionKnowsNamesEvenInAFileThatDoesNotLoad(t *testing.T) {
	path := writeConfig(t, directoryConfig+"name: ${QBRIDGE_NOT_SET}\n")
	for args, want := range map[string]string{
		"locate bi":               "billing/apac billing/emea",
		"locate orders o":         "",
		"locate --collection b":   "billing",
		"explain o":               "orders",
		"explain orders --from w": "windows",
		"discover w":              "windows",
		"queue remove o":          "orders",
		"queue add q --home l":    "legacy",
	} {
		result := execute(t, append([]string{"__complete", "-c", path}, strings.Fields(args)...)...)
		offered, _, _ := strings.Cut(result.stdout, ":")
		if got := strings.Join(strings.Fields(offered), " "); got != want {
			t.Errorf("%s completes to %q, want %q", args, got, want)
		}
	}
}
