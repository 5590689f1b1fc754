package cli

import (
	"strings"
	"testing"
)

const embeddedSystems = `version: 1
http: off
systems:
  a: {kind: nats, embedded: {dir: a}}
  b: {kind: nats, embedded: {dir: b}}
  c: {kind: nats, embedded: {dir: c}}
queues:
  orders: {home: a, foreign_in: [b]}
topics:
  events: {addresses: {a: events, b: events}}
`

func TestMistakesInACommandExitWithTwo(t *testing.T) {
	path := writeConfig(t, embeddedSystems)
	for args, want := range map[string]string{
		"send order x":                    `did you mean "orders"`,
		"send orders x --on c":            "only on a, b",
		"send orders x --on d":            `no system "d"`,
		"send orders x -H tenant":         "name=value",
		"send orders x --file body":       "not both",
		"send orders --file /no/such":     "/no/such",
		"send orders x --count 0":         "--count",
		"send orders x --count 2 --lines": "lines",
		"send orders x --ttl 0s":          "--ttl",
		"send orders x --priority 256":    "--priority",
		"send events x":                   "--on must name one of: a, b",
		"send --type 1234 x":              "no queue matches",
		"receive events":                  "is a topic",
		"receive orders --count -1":       "negative",
		"dead":                            "list, show, replay, drop",
		"dead lsit":                       `did you mean "list"`,
		"dead replay":                     "give ids, --queue or --all",
		"dead drop 1 --all":               "both",
		"pause --collection billing":      `no collection "billing"`,
	} {
		t.Run(args, func(t *testing.T) { execute(t, append(strings.Fields(args), "-c", path)...).want(t, exitUsage, want) })
	}
}

func TestCommandsWorkOnAnEmbeddedSystemWithNoBridge(t *testing.T) {
	path := writeConfig(t, embeddedSystems)
	execute(t, "-c", path, "provision").want(t, exitSuccess)
	execute(t, "-c", path, "send", "orders", "two\nlines", "--label", "rush", "--priority", "0", "-H", "tenant=acme").want(t, exitSuccess)
	const want = "label: rush\npriority: 0\npersistent: true\nheaders.tenant: acme\nbody:\n  two\n  lines\n"
	if got := execute(t, "-c", path, "receive", "orders"); got.stdout != want {
		t.Errorf("receive printed:\n%s%s", got.stdout, got.stderr)
	}
	execute(t, "-c", path, "browse", "orders").want(t, exitSuccess, "no message waiting")
}

func TestSendDecodesLinesButNoBody(t *testing.T) {
	const saved = "\xFF\xFEa\x00\r\x00\n\x00\xE9\x00\r\x00\n\x00"
	path, file := writeConfig(t, embeddedSystems), writeConfig(t, saved)
	execute(t, "-c", path, "provision", "--on", "a").want(t, exitSuccess)
	execute(t, "-c", path, "send", "orders", "--file", file, "--lines").want(t, exitSuccess, "sent 2 messages")
	execute(t, "-c", path, "send", "orders", "--file", file).want(t, exitSuccess)
	if got := execute(t, "-c", path, "receive", "orders", "--count", "3", "--raw"); got.stdout != "a\né\n"+saved {
		t.Errorf("received %q: %s", got.stdout, got.stderr)
	}
}
