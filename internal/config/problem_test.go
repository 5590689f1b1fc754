package config

import (
	"fmt"
	"strings"
	"testing"

	"github.com/qbridge/qbridge/internal/kinds"
)

// mistakes each follow the five lines of systems, and each is one problem.
var mistakes = []struct{ text, want string }{
	{"queus: {}", `6:1: unknown key "queus" in the file; did you mean "queues"?`},
	{"name: a.b", `6:7: name: use at most 64 ASCII letters`},
	{"name: a\nname: b", `7:1: duplicate key "name"; the first is on line 6`},
	{"drain_timeout: 25", `6:16: drain_timeout: "25" is not a length of time with its unit`},
	{"drain_timeout: -1s", `6:16: drain_timeout: "-1s" cannot be negative`},
	{"confirm_timeout: 0", `6:18: confirm_timeout cannot be 0`},
	{"max_in_flight: 100", `6:16: max_in_flight is a size of at least 1KiB`},
	{"max_in_flight: 1,5GB", `6:16: max_in_flight: "1,5GB" is not a size`},
	{"http: http://localhost:80", `6:7: http: "http://localhost:80" is neither a host and port`},
	{"http: {listen: ':99999'}", `6:16: http: ":99999" is neither`},
	{"http: {tls: {ca_file: a}}", `6:13: http: tls needs cert_file and key_file`},
	{"state: {system: legacy}", `6:17: state.system must be a system of kind nats, and "legacy" is of kind rabbitmq`},
	{"state: {system: clod}", `6:17: unknown system "clod"; did you mean "cloud"?`},
	{"state: {journal_max_age: 0}", `6:26: journal_max_age must be at least 1s`},
	{"state: here", `6:8: state must be a map`},
	{"include: absent.yaml", `6:10: include: open absent.yaml:`},
	{"include: a/**/b.yaml", `6:10: include: "**" is not supported`},

	{"  s: {kind: rabitmq}\nqueues: {q: {home: s}}", `6:13: kind: "rabitmq" is not a choice; did you mean "rabbitmq"?`},
	{"  s: {url: x}", `6:3: system "s" needs a kind: one of rabbitmq, nats`},
	{"  s: {knid: nats}", `6:7: unknown key "knid" in system "s"; did you mean "kind"?`},
	{"  s: {kind: nats}", `6:3: system "s": url is required`},
	{"  s: {kind: nats, uri: x}", `6:19: unknown key "uri" in system "s"; did you mean "url"?`},
	{"  s: {kind: nats, url: '${NOT_SET}'}", `6:24: url: the environment variable NOT_SET is not set`},
	{"  s: {kind: nats, url: '${NOT SET}'}", `6:24: url: a variable is written ${NAME}`},
	{"  s: {kind: nats, url: x, password: a, password_file: b}", `6:55: system "s": give password or password_file, not both`},
	{"  s: {kind: nats, url: x, ccsid: 70000}", `6:34: ccsid: "70000" is too large`},
	{"  s: {kind: nats, url: x, dead_letter: qbridge.connector}", `6:3: system "s": qbridge.connector would be both`},
	{"  a b: {kind: nats, url: x}", `6:3: system "a b": use at most 64 letters`},
	{"  " + strings.Repeat("é", 65) + ": {kind: nats, url: x}", `use at most 64 letters`},

	{"queues: [q]", `6:9: queues must be a map`},
	{"queues: {q: cloud}", `6:13: queue "q" must be a map`},
	{"queues: {q: {}}", `6:10: queue "q" needs a home`},
	{"queues: {q: {home: ''}}", `6:20: unknown system ""`},
	{"queues: {q: {hom: cloud}}", `6:14: unknown key "hom" in queue "q"; did you mean "home"?`},
	{"queues: {q: {home: [cloud]}}", `6:20: home must be a single value, not a list`},
	{"queues: {q: {home: Cloud}}", `6:20: unknown system "Cloud"; did you mean "cloud"?`},
	{"queues: {q: {home: cloud, foreign in: host}}", `6:27: unknown key "foreign in" in queue "q"; did you mean "foreign_in"?`},
	{"queues: {q: {home: cloud, foreign_in: 'legacy, host'}}", `6:39: unknown system "legacy, host"; a list is written [a, b]`},
	{"queues: {q: {home: cloud, foreign_in: [cloud]}}", `6:39: queue "q" cannot be foreign in "cloud", its own home`},
	{"queues: {q: {home: cloud, foreign_in: [host, host]}}", `6:39: queue "q" lists "host" twice`},
	{"queues: {q: {home: cloud, window: -1}}", `6:35: window: "-1" cannot be negative`},
	{"queues: {q: {home: cloud, journal: maybe}}", `6:36: journal: "maybe" is neither true nor false`},
	{"queues: {q: {home: cloud, on_expiry: wait}}", `6:38: on_expiry: "wait" is not a choice; the choices are park, drop`},
	{"queues: {q: {home: cloud, reply_ttl: 0}}", `6:38: reply_ttl cannot be 0`},
	{"queues: {q: {home: cloud, replies: mirorr}}", `6:36: replies: "mirorr" is not a choice; did you mean "mirror"?`},
	{"queues: {q: {home: cloud, replies: mirror, foreign_in: [legacy]}}", `6:36: queue "q" has "replies: mirror", which works only between two RabbitMQ`},
	{"queues: {q: {home: cloud, type: 12}}", `6:33: type: "12" is not a GUID`},
	{"queues: {q: {home: cloud, charset: klingon}}", `6:36: unknown character set "klingon"`},
	{"queues: {q: {home: cloud, mapping: ordres}}\nmappings: {orders: []}", `6:36: unknown mapping "ordres"; did you mean "orders"?`},
	{"queues: {a/b/c: {home: cloud}}", `6:10: queue "a/b/c": a name has one slash at most`},
	{"queues: {'${A}': {home: cloud}}", `6:10: queue "${A}": a name cannot hold a variable`},
	{"queues: {a b: {home: cloud}}", `6:10: queue "a b" on "cloud": a subject has no spaces`},
	{"queues: {q: {home: cloud, addresses: {cloud: a b}}}", `6:46: queue "q" on "cloud": a subject has no spaces`},
	{"queues: {q: {home: host, addresses: {cloud: {queue: a b}}}}", `6:53: queue "q" on "cloud": a subject has no spaces`},
	{"queues: {q: {home: cloud, addresses: {clod: a}}}", `6:39: unknown system "clod"; did you mean "cloud"?`},
	{"queues: {q: {home: cloud, addresses: {cloud: {cor: true}}}}", `6:47: unknown key "cor" in an address of kind nats; did you mean "core"?`},
	{"queues: {a.b: {home: cloud}, a/b: {home: cloud}}", `6:30: queues "a.b" and "a/b" have the same address on "cloud": a.b`},
	{"queues: {q: {home: host, addresses: {host: qbridge.dead}}}", `6:44: queue "q": qbridge.dead on "host" is the bridge's own dead-letter queue`},
	{"queues: {qbridge.connector: {home: host}}", `6:10: queue "qbridge.connector": qbridge.connector on "host" is the bridge's own connector`},
	{"queues: {qbridge.holding.q: {home: host}}", `6:10: queue "qbridge.holding.q": qbridge.holding.q on "host" is the bridge's own holding queue`},
	{"queues: {qbridge.replies-for-cloud.a: {home: host}}\ninstance: a", `6:10: queue "qbridge.replies-for-cloud.a": qbridge.replies-for-cloud.a on "host" is the bridge's own reply queue`},
	{"queues: {qbridge.replies-for-legacy: {home: host}}\nstate: {system: cloud}", `6:10: queue "qbridge.replies-for-legacy": qbridge.replies-for-legacy on "host" is the bridge's own reply queue`},
	{"queues: {qbridge.local-replies.a: {home: host}}\ninstance: a\nstate: {system: cloud}", `6:10: queue "qbridge.local-replies.a": qbridge.local-replies.a on "host" is the bridge's own reply queue`},
	{"queues: {q: {home: cloud, addresses: {cloud: {core: true}}}}", `6:10: queue "q" needs "delivery: at-most-once"`},
	{"queues: {q: {home: host, foreign_in: cloud, delivery: exactly-once}}", `6:55: queue "q" cannot be delivered exactly-once: q on "host" cannot tell`},
	{
		"queues: {q: {home: cloud, foreign_in: host, delivery: exactly-once, addresses: {host: {core: true}}}}",
		`6:55: queue "q" cannot be delivered exactly-once: q on "host" stores nothing`,
	},
	{
		"x-a: &a {home: cloud, type: 7c9e6679-7425-40de-944b-e07fc1f90ae7}\nqueues: {a: *a, b: *a}",
		`6:29: queues "a" and "b" have the same type and label`,
	},
	{"collections: {c: {home: clod}}\nqueues: {c/a: , c/b: }", `6:25: unknown system "clod"`},
	{"collections: {c: {hom: cloud}}\nqueues: {c/a: }", `6:19: unknown key "hom" in collection "c"`},

	{"topics: {t: {addresses: {cloud: a}}}", `6:25: topic "t" needs addresses on at least two systems`},
	{"topics: {t: {addresses: {cloud: a, host: b}}}", `6:36: topic "t": "host" is of kind rabbitmq, which has no topics`},
	{"  n: {kind: nats, url: x}\ntopics: {t: {addresses: {cloud: a, n: b}, from: host}}", `7:49: topic "t" has no address on "host"`},
	{"  n: {kind: nats, url: x}\ntopics: {t: {addresses: {cloud: , n: }}}\nqueues: {t: {home: host}}", `7:10: "t" is in the catalog already`},
	{
		"  n: {kind: nats, url: x}\ntopics:\n t: {addresses: {cloud: a, n: b}}\n u: {addresses: {cloud: a, n: c}}",
		`9:18: topic "t" and topic "u" have the same address`,
	},

	{"mappings: {m: [{cpy: label, to: app}]}", `6:17: unknown key "cpy" in a rule; did you mean "copy"?`},
	{"mappings: {m: [{copy: lable, to: app}]}", `6:23: `},
	{"mappings: {m: [{set: label, value: '${NOT_SET}'}]}", `6:36: value: the environment variable NOT_SET is not set`},
	{"mappings: {m: [{set: nats.subject, value: other}]}\nqueues: {q: {home: cloud, mapping: m}}", `: queue "q": `},

	{"queues:\n  q:\n\thome: cloud", `8:1: this line is indented with a tab`},
	{"queues:\n  q:\n    home: cloud\n  \twindow: 1", `9:3: this line is indented with a tab`},
	{"queues:\n\u00a0 q: {home: cloud}", `7:1: this line is indented with U+00A0`},
	{"queues:\n  a:\n    home: cloud\n  b:\n    home: cloud\n   window: 1\n  c: {}", `11:4: not valid YAML: this does not fit the lines above`},
	{"queues:\n  q: {home: cloud\n  r: {home: cloud}", `7:3: not valid YAML: a "{" is not closed`},
	{"state:\n  dir: \"C:\\queues\"", `7:3: not valid YAML: a backslash has a meaning`},
	{"name:\u00a0shop\nhttp: off", `6:6: the colon is followed by U+00A0`},
	{"instance: one\u00a0", `6:11: instance: the value has typographic quotation marks, or a no-break space`},
	{"queues: {q: {home: cloud, type: {7c9e6679-7425-40de-944b-e07fc1f90ae7}}}", `6:33: type: a value that begins with "{" needs quotes`},
	{"queues: {q: {home: cloud, window: 1.0}}", `6:35: window: "1.0" is not a whole number`},
	{"instance: “one”", `6:11: instance: the value has typographic quotation marks`},
	{"```", `6:1: this line is a Markdown code fence`},
	{"# caf\xe9", `6:6: this character is not UTF-8`},
	{"\x1a", `6:1: YAML does not allow the control character U+001A`},
	{"---\nqueues: {}", `7:1: a second YAML document begins here`},
	{"x-a: &a [*a]", `6:10: an alias cannot stand inside its own anchor`},
	{"queues: {<<: 1}", `6:14: "<<" merges maps`},
}

func TestEachMistakeIsOneProblemAtItsPlace(t *testing.T) {
	for _, c := range mistakes {
		got := problemsOf(t, systems+c.text)
		if !strings.HasPrefix(got, mainFile+":") || !strings.Contains(got, c.want) || strings.Contains(got, "\n") {
			t.Errorf("%s\n got %s\nwant %s", c.text, got, c.want)
		}
	}
}

func TestAStandInMayNotOverlapAnotherAddress(t *testing.T) {
	const standIn, home = "home: host, foreign_in: cloud", "home: cloud"
	for _, c := range []struct {
		a, aIs, b, bIs string
		overlap        bool
	}{
		{"o.>", standIn, "o.new.eu", home, true},
		{"o.>", home, "o.new", standIn, true},
		{"o.*.eu", standIn, "o.new.*", standIn, true},
		{"o.*.eu", home, "o.>", standIn, true},
		{"qbridge.*", home, "other", home, true},
		{"o.>", home, "o.new", home, false},
		{"o.>", standIn, "o", standIn, false},
		{"o.*", standIn, "o.new.eu", standIn, false},
		{"{queue: o.>}", standIn, "o.new", home, false},
	} {
		text := fmt.Sprintf("%squeues:\n a: {addresses: {cloud: %s}, %s}\n b: {addresses: {cloud: %s}, %s}", systems, c.a, c.aIs, c.b, c.bIs)
		if _, err := Load(writeFiles(t, text), fakeKinds); (err != nil) != c.overlap || c.overlap && strings.Count(err.Error(), "overlaps") != 1 {
			t.Errorf("%+v: %v", c, err)
		}
	}
}

func TestAllMistakesAtOnceInOrder(t *testing.T) {
	got := problemsOf(t, `queues:
  a: {home: clod, windw: 1}
  b c: {home: cloud}
include: more.yaml
systems:
  cloud: {kind: nats, heartbeat: soon}
`, "more.yaml", "name: other\nqueues: {a: {}}")
	want := []string{
		`qbridge.yaml:2:13: unknown system`, `qbridge.yaml:2:19: unknown key`, `qbridge.yaml:3:3: queue "b c" on "cloud"`,
		`qbridge.yaml:6:3: system "cloud": url is required`, `qbridge.yaml:6:34: heartbeat`,
		`more.yaml:1:1: name belongs in the main file`, `more.yaml:2:10: queue "a" is defined already, at qbridge.yaml:2:3`,
	}
	lines := strings.Split(got, "\n")
	for i := range want {
		if len(lines) != len(want) || !strings.HasPrefix(lines[i], want[i]) {
			t.Fatalf("got\n%s\nwant\n%s", got, strings.Join(want, "\n"))
		}
	}
}

func TestWholeFileMistakes(t *testing.T) {
	for text, want := range map[string]string{
		"":                                      "1:1: no systems are defined",
		"- a":                                   "1:1: the file must be a map",
		"version: 2\nsomething: new":            "1:10: the file has version 2, and this qbridge reads only version 1; upgrade qbridge",
		strings.Replace(systems, "1", "one", 1): "1:10: version must be 1",
		"\xff\xfea\x00b":                        "1:1: the file must be a map",
		"a\x00:\x00":                            "1:2: this is a zero byte, as in UTF-32 or in UTF-16 with no byte order mark; save the file as UTF-8",
		"\xff\xfe\x00\x00a\x00\x00\x00":         "1:1: this is a zero byte",
	} {
		if got := problemsOf(t, text); !strings.HasPrefix(got, mainFile+":"+want) || strings.Contains(got, "\n") {
			t.Errorf("%q\n got %s\nwant %s", text, got, want)
		}
	}
}

func TestNoProblemHoldsASecret(t *testing.T) {
	t.Setenv("SECRET", "hunter2")
	const block = "  s:\n    kind: nats\n    url: x\n    "
	for _, text := range []string{
		block + "password: *hunter2", block + "password: &hunter2", block + "password: !hunter2", block + "password: @hunter2",
		block + "password: [hunter2]", block + "password: {hunter2}", block + "password: a: hunter2", block + "password:hunter2",
		block + "pasword: hunter2", block + "password: ${hunter2", block + "ccsid: ${SECRET}", block + "tls: hunter2",
		"  s: {kind: nats, url: x, password:hunter2}", "  s: {kind: nats, url: x, password=hunter2}",
		"  s: {kind: nats, url: x, password hunter2}", "  s: {kind: nats, url: x, password: a,hunter2}",
		"  s: amqp://me:hunter2@host", "  s: {kind: 'amqp://me:hunter2@host'}", "  s: {kind: nats, 'amqp://me:hunter2@host'}",
		"  s: {kind: nats, url: 'amqp://me:hunter2@${NOT_SET}'}", "http: http://me:hunter2@host", "http: me:hunter2@host:80",
		"queues: {q: {home: 'amqp://me:hunter2@host'}}",
	} {
		if got := problemsOf(t, systems+text); strings.Contains(got, "hunter2") {
			t.Errorf("%s\ngave %s", text, got)
		}
	}
}

func TestNoConnectorRepeatsTheLoginOfABadURL(t *testing.T) {
	for _, kind := range kinds.All() {
		for _, url := range []string{
			"amqp://me:hunter2#x@host", "nats://me:hunter2/x@host", "http://me:hunter2%zz@host", "ftp://me:hunter2@host",
			"me:hunter2@host:port", "amqp://me:hunter2@host:port", "nats://hunter2@host:port", "amqp://me:hunter2", "nats://me:hunter2,x@host",
		} {
			text := fmt.Sprintf("systems: {s: {kind: %s, url: %q}}\nqueues: {q: {home: s}, r: {home: s, addresses: {s: q}}}", kind.Name, url)
			if _, err := Load(writeFiles(t, text), kinds.All()); err == nil || strings.Contains(err.Error(), "hunter2") {
				t.Errorf("%s with %s gave %v", kind.Name, url, err)
			}
		}
	}
}

func TestLimits(t *testing.T) {
	var laughs, queues, wrong, inheriting strings.Builder
	laughs.WriteString("x-0: &0 [ha]\n")
	for i := range 80 {
		fmt.Fprintf(&laughs, "x-%d: &%[1]d [*%d, *%[2]d, *%[2]d]\n", i+1, i)
	}
	for i := range MaxQueues {
		fmt.Fprintf(&queues, " q%d: {home: cloud}\n", i)
	}
	for i := range maxProblems + 1 {
		fmt.Fprintf(&wrong, " q%d: {home: nowhere}\n", i)
	}
	for i := range 40 {
		fmt.Fprintf(&inheriting, " c/q%d:\n", i)
	}
	if n := len(mustLoad(t, systems+"queues:\n"+queues.String()).Catalog.Queues()); n != MaxQueues {
		t.Errorf("read %d queues", n)
	}
	for want, text := range map[string]string{
		"aliases and collections' defaults repeat more than 32 MiB": laughs.String() + "tests: *80",
		"defaults repeat more than 32 MiB":                          "collections: {c: {home: host, label: " + strings.Repeat("x", 1<<20) + "}}\nqueues:\n" + inheriting.String(),
		"10007:2: a catalog may hold at most 10000 queues":          "queues:\n" + queues.String() + " more:",
		"may hold at most 16 MiB":                                   strings.Repeat("#", maxBytes),
		"stopped after 1000 problems":                               "queues:\n" + wrong.String(),
		"a value may hold at most 100 variables":                    "name: " + strings.Repeat("${A:-}", maxVariables+1),
	} {
		if got := problemsOf(t, systems+text); !strings.Contains(got, want) {
			t.Errorf("got %.200s, want %s", got, want)
		}
	}
}

func TestAQueueForeignInItsHomeHidesNoClash(t *testing.T) {
	_, err := Load(writeFiles(t, systems+"queues: {q: {home: cloud, foreign_in: [cloud]}, r: {home: cloud, addresses: {cloud: q}}}"), fakeKinds)
	if err == nil || !strings.Contains(err.Error(), "its own home") || !strings.Contains(err.Error(), "the same address") {
		t.Errorf("got %v", err)
	}
}
