package config

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/qbridge/qbridge/internal/config/edit"
	"github.com/qbridge/qbridge/internal/text"
	"github.com/qbridge/qbridge/message"
)

// apply writes an edit and returns the main file's new text.
func apply(t *testing.T, path string) func(*Edit, error) string {
	return func(planned *Edit, err error) string {
		t.Helper()
		noError(t, err)
		noError(t, planned.Write())
		return readText(t, path)
	}
}

func wantText(t *testing.T, got, want string) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}

// moves each take the queue q from legacy to cloud.
var moves = []struct {
	name, before, after string
	reversible          bool
}{
	{
		"block", "queues:\n\n  q:   # ours\n    home:   legacy  # for now\n    label: ${NOT_SET:-é}\n    foreign_in: [ host,cloud ]\n",
		"queues:\n\n  q:   # ours\n    home:   cloud  # for now\n    label: ${NOT_SET:-é}\n    foreign_in: [ host,legacy ]\n", true,
	},
	{
		"flow, after wide characters", `queues: {q: {label: 東京 🙂 ${NOT_SET:-,}, home: 'legacy', foreign_in: ["cloud"]}}`,
		`queues: {q: {label: 東京 🙂 ${NOT_SET:-,}, home: 'cloud', foreign_in: ["legacy"]}}`, true,
	},
	{
		"block list", "queues:\n  q:\n    foreign_in:\n    - cloud # one\n    - host # two\n    home:\n      legacy",
		"queues:\n  q:\n    foreign_in:\n    - legacy # one\n    - host # two\n    home:\n      cloud", true,
	},
	{"one name for a list", "queues:\n  q: {home: legacy, foreign_in: cloud}", "queues:\n  q: {home: cloud, foreign_in: legacy}", true},
	{"one name grows", "queues:\n  q: {home: legacy, foreign_in: host}", "queues:\n  q: {home: cloud, foreign_in: [host, legacy]}", false},
	{"flow list grows", "queues:\n  q: {home: legacy, foreign_in: [host,]}", "queues:\n  q: {home: cloud, foreign_in: [host, legacy,]}", false},
	{
		"block list grows", "queues:\n  q:\n    foreign_in:\n      - host # one\n    home: legacy\n",
		"queues:\n  q:\n    foreign_in:\n      - host # one\n      - legacy\n    home: cloud\n", false,
	},
	{"empty list", "queues:\n  q: {home: legacy, foreign_in: [ ]}", "queues:\n  q: {home: cloud, foreign_in: [legacy]}", false},
	{"empty value", "queues:\n  q:\n    foreign_in: # none\n    home: legacy", "queues:\n  q:\n    foreign_in: [legacy] # none\n    home: cloud", false},
	{
		"no list, after a block of text", "queues:\n  q:\n    home: legacy\n    label: |\n      a\n\n      # b\n\n  # next\n  r: {home: host}\n",
		"queues:\n  q:\n    home: cloud\n    label: |\n      a\n\n      # b\n    foreign_in: [legacy]\n\n  # next\n  r: {home: host}\n", false,
	},
	{
		"JSON", "queues: {\n\t\"q\": {\n\t\t\"home\": \"legacy\",\n\t\t\"label\": \"a \\\" }\"\n\t}\n}",
		"queues: {\n\t\"q\": {\n\t\t\"home\": \"cloud\",\n\t\t\"label\": \"a \\\" }\",\n\t\t\"foreign_in\": [\"legacy\"]\n\t}\n}", false,
	},
	{
		"alias", "x-a: &a {home: legacy, foreign_in: [cloud]}\nqueues:\n  q: *a # c\n  r: *a\n",
		"x-a: &a {home: legacy, foreign_in: [cloud]}\nqueues:\n  q: {<<: *a, home: cloud, foreign_in: [legacy]} # c\n  r: *a\n", false,
	},
	{
		"merge", "x-a: &a {home: legacy, foreign_in: [cloud]}\nqueues:\n  q:\n    <<: *a\n",
		"x-a: &a {home: legacy, foreign_in: [cloud]}\nqueues:\n  q:\n    <<: *a\n    home: cloud\n    foreign_in: [legacy]\n", false,
	},
	{
		"anchor that others share", "queues:\n  q: &a\n    home: legacy\n    foreign_in: [cloud]\n  r: *a\n",
		"queues:\n  q: &a\n    home: cloud\n    foreign_in: [legacy]\n  r: {<<: *a, home: legacy, foreign_in: [cloud]}\n", false,
	},
	{
		"anchored values", "queues:\n  q: {home: &h legacy, foreign_in: &f [cloud]}\n  r: {home: *h, foreign_in: *f}\n",
		"queues:\n  q: {home: &h cloud, foreign_in: &f [legacy]}\n  r: {home: legacy, foreign_in: [cloud]}\n", false,
	},
}

func TestMoveChangesOnlyWhatItMust(t *testing.T) {
	for _, c := range moves {
		t.Run(c.name, func(t *testing.T) {
			path := writeFiles(t, systems+c.before)
			wantText(t, apply(t, path)(Move(path, fakeKinds, []string{"q"}, "cloud")), systems+c.after)

			again, err := Move(path, fakeKinds, []string{"q"}, "cloud")
			if err != nil || !again.Empty() {
				t.Errorf("moving again is not a no-op: %v", err)
			}
			if back := apply(t, path)(Move(path, fakeKinds, []string{"q"}, "legacy")); c.reversible {
				wantText(t, back, systems+c.before)
			}
		})
	}
}

func TestMoveKeepsEncodingAndLineEndings(t *testing.T) {
	const before, after = "queues:\n  é:\n    home: legacy\n", "queues:\n  é:\n    home: cloud\n    foreign_in: [legacy]\n"
	want := storedAs(t, systems+after)
	for name, data := range storedAs(t, systems+before) {
		path := writeFiles(t, data)
		if got := apply(t, path)(Move(path, fakeKinds, []string{"é"}, "cloud")); got != text.Decode([]byte(want[name])) {
			t.Errorf("%s: got %q", name, got)
		}
	}
}

func TestMoveOutOfACollectionsDefaultsAcrossFiles(t *testing.T) {
	const main = systems + "include: '*.yml'\ncollections: {c: {home: legacy, foreign_in: [cloud]}}\nqueues:\n  c/a: # first\n  c/stays:\n"
	path := writeFiles(t, main, "team.yml", "queues: {c/b, c/c: ~, c/d: {}, c/e: {window: 1}}", "other.yml", "queues: {c/f: }")
	planned, err := Move(path, fakeKinds, []string{"c/a", "c/b", "c/c", "c/d", "c/e"}, "cloud")
	const moved = "home: cloud, foreign_in: [legacy]}"
	wantText(t, apply(t, path)(planned, err), strings.Replace(main, "c/a:", "c/a: {"+moved, 1))
	wantText(t, readText(t, filepath.Join(filepath.Dir(path), "team.yml")),
		fmt.Sprintf("queues: {c/b: {%s, c/c: {%[1]s, c/d: {%[1]s, c/e: {window: 1, %[1]s}", moved))
	wantText(t, relative(path, fmt.Sprint(planned.Paths())), "[qbridge.yaml team.yml]")
	if home := planned.File.Catalog.Queue("c/e").Home; home != "cloud" {
		t.Errorf("the edit's File has the home %s", home)
	}
}

func TestRefusedEditsSayWhy(t *testing.T) {
	move := func(path string) (*Edit, error) { return Move(path, fakeKinds, []string{"q"}, "legacy") }
	remove := func(path string) (*Edit, error) { return Remove(path, fakeKinds, []string{"q"}) }
	add := func(path string) (*Edit, error) { return Add(path, fakeKinds, edit.Entry{Name: "q", Home: "clod"}, "") }
	for _, c := range []struct {
		text string
		edit func(string) (*Edit, error)
		want string
	}{
		{"queues: {q: {home: cloud, delivery: exactly-once}}", move, "cannot be delivered exactly-once"},
		{"queues: {q: {home: &h cloud}}\nname: *h", move, "would change other settings"},
		{"queues: {q: {home: &h cloud}, r: {home: host, label: *h}}", move, "would change other settings"},
		{"x-all: &all {q: {home: cloud}}\nqueues: *all", move, "edit the file by hand"},
		{"queues: {qq: {home: cloud}}", move, `has no queue "q"; did you mean "qq"?`},
		{"queues: {q: &a {home: cloud}, r: *a}", remove, "shares its definition through an anchor"},
		{"x-all: &all {q: {home: cloud}}\nqueues: {<<: *all}", remove, "shares its definition through an anchor"},
		{"queues: {q: {home: cloud}}", add, `"q" is defined already, at qbridge.yaml:6:10`},
		{"", add, `unknown system "clod"`},
	} {
		path := writeFiles(t, systems+c.text)
		if _, err := c.edit(path); err == nil || !strings.Contains(relative(path, err.Error()), c.want) {
			t.Errorf("%s\n got %v\nwant %s", c.text, err, c.want)
		}
	}
}

func TestAddFollowsTheFilesStyleAndRemoveUndoesIt(t *testing.T) {
	const block, flow = "\n  \"no\":\n    home: cloud\n    foreign_in: [legacy]", `"no": {home: cloud, foreign_in: [legacy]}`
	for _, c := range []struct{ before, after, removed string }{
		{"", "queues:" + block + "\n", "queues:\n"},
		{"queues: # none\nname: n\n", "queues: # none" + block + "\nname: n\n", ""},
		{"queues: {} # none", "queues: # none" + block, "queues: # none"},
		{"queues:\n  a:\n    home: host\n    # inner\n\n# outer\n", "queues:\n  a:\n    home: host\n    # inner" + block + "\n\n# outer\n", ""},
		{"queues:\n  a: {home: host}", "queues:\n  a: {home: host}\n  " + flow, ""},
		{"queues: {a: {home: host}}", "queues: {a: {home: host}, " + flow + "}", ""},
		{"queues: {\n  a: {home: host}\n}\n", "queues: {\n  a: {home: host},\n  " + flow + "\n}\n", ""},
	} {
		path := writeFiles(t, systems+c.before)
		entry := edit.Entry{Name: "no", Home: "cloud", ForeignIn: []string{"legacy"}}
		wantText(t, apply(t, path)(Add(path, fakeKinds, entry, "")), systems+c.after)
		if c.removed == "" {
			c.removed = c.before
		}
		wantText(t, apply(t, path)(Remove(path, fakeKinds, []string{"no"})), systems+c.removed)
	}
}

func TestAddWritesAnyTextSoThatItReadsBack(t *testing.T) {
	for _, text := range []string{"007", "null", "~", "a: b", "#x", "*", "${A} $${B}", "é\t\"\\\u2028\x7f\U000e0001", "- a", "1e3"} {
		entry := edit.Entry{
			Name: "q", Home: "host", Settings: message.Fields{{Name: "label", Value: message.String(text)}},
			Addresses: message.Fields{{Name: "host", Value: message.Table(message.Field{Name: "queue", Value: message.String(text)})}},
		}
		planned, err := Add(writeFiles(t, systems), fakeKinds, entry, "")
		noError(t, err)
		if q := planned.File.Catalog.Queue("q"); q.Label != text || q.Addresses["host"].String() != text {
			t.Errorf("%q came back as %q and %q", text, q.Label, q.Addresses["host"])
		}
	}
}

func TestAddChoosesTheFile(t *testing.T) {
	path := writeFiles(t, systems+"include: '*.yml'", "team.yml", "queues: {c/a: {home: host}}", "empty.yml", "")
	for _, c := range []struct{ name, into, want string }{
		{"c/b", "", "team.yml"}, {"d/b", "", mainFile}, {"c/b", filepath.Join(filepath.Dir(path), "empty.yml"), "empty.yml"},
	} {
		planned, err := Add(path, fakeKinds, edit.Entry{Name: c.name, Home: "host"}, c.into)
		noError(t, err)
		wantText(t, relative(path, planned.File.Position(c.name).File), c.want)
	}
	if _, err := Add(path, fakeKinds, edit.Entry{Name: "q", Home: "host"}, "elsewhere.yaml"); err == nil {
		t.Error("a queue was added to a file that is not included")
	}
}

func TestRemoveMany(t *testing.T) {
	for before, after := range map[string]string{
		"queues: {a: {home: host}, k: {home: host}, b: {home: host}, c: {home: host}}":                       "queues: {k: {home: host}}",
		"queues: {a: {home: host}, b: {home: host}, c: {home: host},}":                                       "queues: {}",
		"queues:\n  # group\n  a:\n    home: host # x\n    # y\n  b: {home: host}\n\n  c:\n    home: host\n": "queues:\n  # group\n\n",
	} {
		path := writeFiles(t, systems+before)
		wantText(t, apply(t, path)(Remove(path, fakeKinds, []string{"a", "b", "c"})), systems+after)
	}
}

func TestWriteKeepsModeAndLinks(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("modes and links are those of Unix")
	}
	target := writeFiles(t, systems+"queues: {q: {home: legacy}}")
	noError(t, os.Chmod(target, 0o640))
	link := filepath.Join(t.TempDir(), mainFile)
	noError(t, os.Symlink(target, link))
	if got := apply(t, target)(Move(link, fakeKinds, []string{"q"}, "cloud")); !strings.Contains(got, "home: cloud") {
		t.Errorf("the link's target holds %s", got)
	}
	if _, err := os.Readlink(link); err != nil {
		t.Errorf("the link is gone: %v", err)
	}
	info, err := os.Stat(target)
	noError(t, err)
	if left, _ := os.ReadDir(filepath.Dir(target)); info.Mode() != 0o640 || len(left) != 1 {
		t.Errorf("mode %v, directory %v", info.Mode(), left)
	}
}

func TestReadOnlyFileGetsADiffAndNoOtherIsWritten(t *testing.T) {
	const main = `include: team.yml
systems:
  legacy: {kind: rabbitmq, url: "amqp://me:hunter2@old"}
  cloud: {kind: nats, url: x, password: hunter2}
queues:
  a: {home: legacy, foreign_in: [cloud]}
`
	path := writeFiles(t, main, "team.yml", "queues:\n  # one\n  # two\n  b:\n    home: legacy\n")
	noError(t, os.Chmod(filepath.Join(filepath.Dir(path), "team.yml"), 0o400))
	planned, err := Move(path, fakeKinds, []string{"a", "b"}, "cloud")
	noError(t, err)
	if err := planned.Write(); !errors.Is(err, ErrReadOnly) {
		t.Errorf("got %v", err)
	}
	wantText(t, readText(t, path), main)
	if left, _ := os.ReadDir(filepath.Dir(path)); len(left) != 2 {
		t.Errorf("the directory holds %v", left)
	}
	wantText(t, relative(path, planned.Diff()), `--- qbridge.yaml
+++ qbridge.yaml
@@ -4,3 +4,3 @@
   cloud: {kind: nats, url: x, password: ***}
 queues:
-  a: {home: legacy, foreign_in: [cloud]}
+  a: {home: cloud, foreign_in: [legacy]}
--- team.yml
+++ team.yml
@@ -3,3 +3,4 @@
   # two
   b:
-    home: legacy
+    home: cloud
+    foreign_in: [legacy]
`)
}

func TestDiffOfManyMovesShowsJustThoseLines(t *testing.T) {
	const n = 200
	var names []string
	for i := 0; i < n; i += 2 {
		names = append(names, fmt.Sprint("q", i))
	}
	planned, err := Move(writeFiles(t, manyQueues(n)), fakeKinds, names, "legacy")
	noError(t, err)
	if diff := planned.Diff(); strings.Count(diff, "\n- ") != n || strings.Count(diff, "\n+ ") != n {
		t.Errorf("want two lines out and two in for each queue:\n%.1000s", diff)
	}
}

func TestConcurrentEditsAllTakeEffect(t *testing.T) {
	path := writeFiles(t, systems)
	edits := make([]*Edit, 8)
	for i := range edits {
		var err error
		edits[i], err = Add(path, fakeKinds, edit.Entry{Name: fmt.Sprint("q", i), Home: "host"}, "")
		noError(t, err)
	}
	var writers sync.WaitGroup
	for _, planned := range edits {
		writers.Go(func() {
			if err := planned.Write(); err != nil {
				t.Error(err)
			}
		})
		if runtime.GOOS == "windows" { // where the directory is not locked
			writers.Wait()
		}
	}
	writers.Wait()
	if n := len(mustLoad(t, readText(t, path)).Catalog.Queues()); n != len(edits) {
		t.Errorf("%d of %d queues were added", n, len(edits))
	}
}

// FuzzEdit checks that, whatever the layout, an edit is refused or does what it says.
func FuzzEdit(f *testing.F) {
	for _, c := range moves {
		f.Add(c.before)
	}
	path := writeFiles(f, "")
	f.Fuzz(func(t *testing.T, text string) {
		noError(t, os.WriteFile(path, []byte(systems+strings.ReplaceAll(text, "include", "x-include")), 0o600))
		if planned, err := Move(path, fakeKinds, []string{"q"}, "cloud"); err == nil &&
			(planned.File.Catalog.Queue("q").Home != "cloud" || planned.Empty() != (planned.Diff() == "")) {
			t.Errorf("not moved:\n%s", planned.Diff())
		}
		if planned, err := Remove(path, fakeKinds, []string{"q"}); err == nil && planned.File.Catalog.Queue("q") != nil {
			t.Errorf("not removed:\n%s", planned.Diff())
		}
		if planned, err := Add(path, fakeKinds, edit.Entry{Name: "new", Home: "host"}, ""); err == nil && planned.File.Catalog.Queue("new") == nil {
			t.Errorf("not added:\n%s", planned.Diff())
		}
	})
}
