package config

import (
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/internal/config/yamlnode"
	"github.com/qbridge/qbridge/internal/kinds"
)

var update = flag.Bool("update", false, "rewrite the golden files")

// summarize describes all that a File holds, but for revisions.
func summarize(f *File) string {
	var b strings.Builder
	fmt.Fprintf(&b, "name %s, instance %s, drain %v, confirm %v, in flight %d\n", f.Name, f.Instance, f.DrainTimeout, f.ConfirmTimeout, f.MaxInFlight)
	fmt.Fprintf(&b, "http %s, token %q, tls %v\nstate %+v\n", f.HTTP.Listen, string(f.HTTP.Token), f.HTTP.TLS, f.State)
	fmt.Fprintf(&b, "files %v, globs %v\n", f.Files, f.Globs)
	for _, name := range f.SystemNames() {
		s := settingsOf(f, name)
		fmt.Fprintf(&b, "system %s at %v: %v %v %v %v %d %d %t\n", name, f.Systems[name].Position,
			s.URL, s.Login, s.TLS, s.Heartbeat, s.MaxBytes, s.CCSID, s.Compress != nil && !*s.Compress)
	}
	describe := func(addresses map[string]connectors.Address, policy foreignq.Policy) {
		for _, system := range f.SystemNames() {
			if a, ok := addresses[system].(*fakeAddress); ok {
				fmt.Fprintf(&b, "  on %s: %s %q", system, a.Queue, a.QueueType)
				for _, argument := range a.Arguments {
					fmt.Fprintf(&b, " %s=%s(%s)", argument.Name, argument.Value.Kind(), argument.Value.Text())
				}
				b.WriteString("\n")
			}
		}
		policy.Revision = ""
		fmt.Fprintf(&b, "  %+v\n", policy)
	}
	for _, q := range f.Catalog.Queues() {
		fmt.Fprintf(&b, "queue %s at %v: home %s, foreign in %v, type %q, label %q\n", q.Name, f.Position(q.Name), q.Home, q.ForeignIn, q.Type, q.Label)
		describe(q.Addresses, q.Policy)
	}
	for _, t := range f.Catalog.Topics() {
		fmt.Fprintf(&b, "topic %s at %v: from %v\n", t.Name, f.Position(t.Name), t.From)
		describe(t.Addresses, t.Policy)
	}
	for _, test := range f.Tests {
		fmt.Fprintf(&b, "test %s in %s\n", yamlnode.Child(test.Node, "name").Value, test.File)
	}
	return relative(absolute(f.Path), b.String())
}

func TestVersion1MeansWhatItDid(t *testing.T) {
	file, err := Load(absolute("testdata/v1/qbridge.yaml"), fakeKinds)
	noError(t, err)
	const golden = "testdata/v1/qbridge.golden"
	if *update {
		noError(t, os.WriteFile(golden, []byte(summarize(file)), 0o600))
	}
	if diff := cmp.Diff(readText(t, golden), summarize(file)); diff != "" {
		t.Error(diff)
	}
}

func TestDefaults(t *testing.T) {
	t.Setenv(stateDirVariable, "")
	file := mustLoad(t, systems)
	if file.Name != "qbridge" || file.Instance == "" || file.HTTP.Listen != "127.0.0.1:8484" ||
		file.DrainTimeout != 25*time.Second || file.ConfirmTimeout != 20*time.Second || file.MaxInFlight != 64<<20 ||
		file.State.Dir != filepath.Join(filepath.Dir(file.Path), "qbridge-state") {
		t.Errorf("got %+v", file)
	}
	if got, want := file.BridgeQueueNames().Replies, "qbridge.replies."+file.Instance; got != want {
		t.Errorf("replies go to %s, want %s", got, want)
	}
	if got := mustLoad(t, systems+"state: {system: cloud}").BridgeQueueNames().Replies; got != "qbridge.replies" {
		t.Errorf("with shared state, replies go to %s", got)
	}

	elsewhere := t.TempDir()
	t.Setenv(stateDirVariable, elsewhere)
	if dir := mustLoad(t, systems).State.Dir; dir != elsewhere {
		t.Errorf("the state is in %s, want %s", dir, elsewhere)
	}
	if dir := mustLoad(t, systems+"state: {dir: here}").State.Dir; filepath.Base(dir) != "here" {
		t.Errorf("the variable outranked the file: %s", dir)
	}
}

func TestMissingFile(t *testing.T) {
	if _, err := Load(filepath.Join(t.TempDir(), mainFile), fakeKinds); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v", err)
	}
}

func TestHTTP(t *testing.T) {
	for written, want := range map[string]string{
		"off": "", "false": "", "{listen: off}": "", "9000": "127.0.0.1:9000", ":9000": ":9000",
		`"[::1]:1"`: "[::1]:1", "{token: x}": defaultListen, "": defaultListen,
	} {
		if got := mustLoad(t, systems+"http: "+written).HTTP.Listen; got != want {
			t.Errorf("http: %s listens on %q, want %q", written, got, want)
		}
	}
}

// storedAs returns text as editors save it.
func storedAs(t *testing.T, text string) map[string]string {
	t.Helper()
	crlf := strings.ReplaceAll(text, "\n", "\r\n")
	forms := map[string]string{"CRLF": crlf, "CR": strings.ReplaceAll(text, "\n", "\r")}
	for name, saved := range map[string]encoding.Encoding{
		"UTF-8 with a mark": unicode.UTF8BOM,
		"UTF-16LE":          unicode.UTF16(unicode.LittleEndian, unicode.UseBOM),
		"UTF-16BE":          unicode.UTF16(unicode.BigEndian, unicode.UseBOM),
	} {
		data, err := saved.NewEncoder().String(crlf)
		noError(t, err)
		forms[name] = data
	}
	return forms
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	const clean = systems + `queues:
  "no": {home: cloud, foreign_in: [legacy], label: Zürich 東京 🙂, delivery: exactly-once, journal: true}
  "007": {home: cloud, type: 7c9e6679-7425-40de-944b-e07fc1f90ae7, window: 1000, linger: 1500ms}

`
	forms := storedAs(t, clean)
	for old, written := range map[string]string{
		"kind: rabbitmq": "kind: RabbitMQ", "[legacy]": "legacy", `"no"`: "no", `"007"`: "007",
		"exactly-once": "Exactly_Once", "true": "Yes", "1000": "1_000", "1500ms": "1.5 s", "version: 1": "version: '1'",
		"7c9e6679-7425-40de-944b-e07fc1f90ae7": "'{7C9E6679-7425-40DE-944B-E07FC1F90AE7}'",
		"}\n\n":                                "}\n\t\n\t# a comment\n---\n",
	} {
		forms[written] = strings.ReplaceAll(clean, old, written)
	}
	want := summarize(mustLoad(t, clean))
	for name, text := range forms {
		t.Run(name, func(t *testing.T) {
			if diff := cmp.Diff(want, summarize(mustLoad(t, text))); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestVariables(t *testing.T) {
	t.Setenv("SET", "a: {b}, #c\r\n")
	t.Setenv("EMPTY", "")
	for written, want := range map[string]string{
		"${SET}": "a: {b}, #c", "<${EMPTY}>": "<>", "${EMPTY:-x}": "x", "${NOT_SET:-a,b?}": "a,b?", "${NOT_SET:-}": "",
		"${NOT_SET:-${NOT_SET_EITHER:-deep}}": "deep", "$${SET}": "${SET}", "$SET $$": "$SET $$", "'${SET}'": "a: {b}, #c",
	} {
		for _, layout := range []string{"queues: {q: {home: cloud, label: %s}}", "queues:\n q:\n  home: cloud\n  label: %s"} {
			if got := mustLoad(t, systems+fmt.Sprintf(layout, written)).Catalog.Queue("q").Label; got != want {
				t.Errorf("%s gave %q, want %q", written, got, want)
			}
		}
	}
}

func TestVariablesTakeTheirPlacesType(t *testing.T) {
	t.Setenv("N", "12")
	q := mustLoad(t, systems+`queues:
  q: {home: legacy, window: ${N}, addresses: {legacy: {arguments: {number: ${N}, text: "${N}"}}}}`).Catalog.Queue("q")
	arguments := q.Addresses["legacy"].(*fakeAddress).Arguments
	if q.Window != 12 || !arguments[0].Value.Kind().Signed() || arguments[1].Value.Kind().Signed() {
		t.Errorf("window %d, arguments %v", q.Window, arguments)
	}
}

func TestPasswordInsideURL(t *testing.T) {
	const password = "p@ss#w:rd/?%41 +,é"
	t.Setenv("PASSWORD", password)
	t.Setenv("LOGIN", "me:"+password)
	t.Setenv("WHO", "me")
	t.Setenv("HOST", "broker:5672")
	t.Setenv("WHOLE", "amqp://me:"+url.PathEscape(password)+"@broker:5672/v")
	for _, written := range []string{
		"amqp://me:${PASSWORD}@broker:5672/v", "amqp://${WHO}:${PASSWORD}@${HOST}/v", "amqp://${LOGIN}@${HOST}/v", "${WHOLE}",
		"${NOT_SET:-amqp://me:${PASSWORD}@broker:5672/v}",
	} {
		file := mustLoad(t, "systems: {s: {kind: rabbitmq, url: "+written+"}}")
		u, err := url.Parse(string(settingsOf(file, "s").URL[0]))
		noError(t, err)
		if got, _ := u.User.Password(); got != password || u.User.Username() != "me" || u.Host != "broker:5672" || u.Path != "/v" {
			t.Errorf("%s gave %s", written, u)
		}
	}
}

func TestRevisionsChangeWithWhatTheyDescribe(t *testing.T) {
	const text = systems + `collections: {c: {window: 5}}
queues:
  c/a: {home: cloud, foreign_in: [legacy]}
  b: {home: cloud, mapping: outer, addresses: {cloud: {queue: "${SUBJECT}"}}}
mappings:
  outer: [{include: inner}, {set: headers.n, value: 1}]
  inner: [{set: label, value: x, table: {x: one}}]
`
	path := writeFiles(t, text)
	revisions := func(text string) map[string]string {
		noError(t, os.WriteFile(path, []byte(text), 0o600))
		file, err := Load(path, fakeKinds)
		noError(t, err)
		return map[string]string{
			"legacy": file.Systems["legacy"].Revision, "cloud": file.Systems["cloud"].Revision,
			"c/a": file.Catalog.Queue("c/a").Revision, "b": file.Catalog.Queue("b").Revision,
		}
	}
	t.Setenv("SUBJECT", "s")
	before := revisions(text)
	for _, c := range []struct{ old, written, changed string }{
		{"version: 1", "# moved down\nversion: 1", ""},
		{`{kind: nats, url: "nats://new"}`, "\n    url: nats://new\n    kind: nats", ""},
		{"amqp://old", "amqp://me:secret@old", "legacy"},
		{"window: 5", "window: 6", "c/a"},
		{"[legacy]", "[host]", "c/a"},
		{"{x: one}", "{x: two}", "b"},
		{"set: headers.n, value: 1", "set: headers.n, value: '1'", "b"},
		{"set: headers.n, value: 1", "set: headers.n, value: !int8 1", "b"},
		{"${SUBJECT}", "${SUBJECT}2", "b"},
		{"${SUBJECT}", "s", ""},
		{"mapping: outer", "mapping: outer, charset: utf-8", "b"},
	} {
		for name, revision := range revisions(strings.Replace(text, c.old, c.written, 1)) {
			if changed := revision != before[name]; changed != (name == c.changed) {
				t.Errorf("after writing %q, whether %s changed is %t", c.written, name, changed)
			}
		}
	}
}

func TestInclude(t *testing.T) {
	path := writeFiles(t, "", "[a]/qbridge.yaml", systems+"include: ['*.yaml', 'teams/*', teams/a.yaml, 'none/*']",
		"[a]/teams/a.yaml", "queues: {a: {home: cloud}}", "[a]/teams/empty.yaml", "# nothing yet",
		"[a]/teams/.a.yaml.swp", "\x00", "[a]/teams/folder/b.yaml", "unread", "[a]/rules.test.yaml", "- name: x")
	file, err := Load(filepath.Join(filepath.Dir(path), "[a]", mainFile), fakeKinds)
	noError(t, err)
	if got, want := relative(path, fmt.Sprint(file.Files)), "[[a]/qbridge.yaml [a]/teams/a.yaml [a]/teams/empty.yaml]"; got != want {
		t.Errorf("read %s, want %s", got, want)
	}
	if file.Catalog.Queue("a") == nil {
		t.Error("the included queue is missing")
	}
}

func TestReadYAML(t *testing.T) {
	node, err := ReadYAML(writeFiles(t, "\uFEFFa: &x [1]\r\nb: *x\r\n"))
	noError(t, err)
	if got := yamlnode.Child(node, "b").Content[0].Value; got != "1" {
		t.Errorf("got %q", got)
	}
	if _, err := ReadYAML(writeFiles(t, "a: 1\na: 2")); !errors.As(err, new(Problems)) {
		t.Errorf("a duplicate key gave %v", err)
	}
}

func manyQueues(n int) string {
	var b strings.Builder
	b.WriteString(systems + "mappings: {m: [{copy: headers.a, to: label}]}\nqueues:\n")
	for i := range n {
		fmt.Fprintf(&b, "  q%d:\n    home: cloud\n    foreign_in: [legacy, host]\n    addresses: {cloud: q.%[1]d}\n    mapping: m\n", i)
	}
	return b.String()
}

// BenchmarkLoad shows that the time for each queue does not grow with their number.
func BenchmarkLoad(b *testing.B) {
	for _, n := range []int{1000, MaxQueues} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			path := writeFiles(b, manyQueues(n))
			b.ReportAllocs()
			for b.Loop() {
				_, err := Load(path, fakeKinds)
				noError(b, err)
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*n), "ns/queue")
		})
	}
}

func FuzzLoad(f *testing.F) {
	examples, _ := filepath.Glob(filepath.Join(repository, "configs", "*.yaml"))
	for _, example := range append(examples, "testdata/v1/qbridge.yaml") {
		f.Add(readText(f, example))
	}
	for _, c := range mistakes {
		f.Add(systems + c.text)
	}
	path := writeFiles(f, "")
	f.Fuzz(func(t *testing.T, text string) {
		// Without include, it reads no file that the input names.
		overlay := map[string][]byte{path: []byte(strings.ReplaceAll(text, "include", "x-include"))}
		for _, kinds := range [][]connectors.Kind{fakeKinds, kinds.All()} {
			l, err := load(path, kinds, overlay)
			noError(t, err)
			for _, p := range l.problems {
				if p.File != path || p.Line < 1 || p.Column < 1 || p.Message == "" {
					t.Errorf("a problem without a place or a cause: %v", p)
				}
			}
		}
	})
}
