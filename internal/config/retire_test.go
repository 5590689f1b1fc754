package config

import (
	"strings"
	"testing"

	"github.com/qbridge/qbridge/internal/kinds"
)

const retiring = systems + "  far: {kind: nats, url: nats://far}\n"

func TestRetireChangesOnlyWhatItMust(t *testing.T) {
	for _, c := range []struct{ name, before, after string }{
		{"flow", "queues:\n  q: {home: cloud, foreign_in: [legacy, host], addresses: {cloud: a, legacy: b}} # ours", "queues:\n  q: {home: cloud, foreign_in: [host], addresses: {cloud: a}} # ours"},
		{"the only one", "queues:\n  q: {home: cloud, foreign_in: [ 'legacy' ], addresses: {legacy: b}}", "queues:\n  q: {home: cloud, foreign_in: [  ]}"},
		{"one name for a list", "queues:\n  q: {home: cloud, foreign_in: '${NOT_SET:-legacy}'}", "queues:\n  q: {home: cloud, foreign_in: []}"},
		{
			"block", "queues:\n  # ours\n  q:\n    foreign_in:\n    - legacy # one\n    - host # two\n    addresses:\n      legacy:\n        queue: b\n    home: cloud",
			"queues:\n  # ours\n  q:\n    foreign_in:\n    - host # two\n    home: cloud",
		},
		{"block list emptied", "queues:\n  q:\n    foreign_in: # old\n      - legacy\n    home: cloud", "queues:\n  q:\n    foreign_in: [] # old\n    home: cloud"},
		{
			"a collection's defaults", "collections:\n  c: {home: legacy, foreign_in: [cloud]}\nqueues:\n  c/q: {home: cloud, foreign_in: [legacy]}",
			"collections:\n  c: {foreign_in: [cloud]}\nqueues:\n  c/q: {home: cloud, foreign_in: []}",
		},
		{
			"anchors", "x-all: &all {home: cloud, foreign_in: [host, legacy]}\nqueues:\n  q: *all\n  r: {<<: *all, window: 1}",
			"x-all: &all {home: cloud, foreign_in: [host]}\nqueues:\n  q: *all\n  r: {<<: *all, window: 1}",
		},
		{
			"topics", "topics:\n  two: {addresses: {legacy: a, cloud: a}}\n  three: {addresses: {legacy: b, cloud: b, far: b}, from: [legacy, far]}\n" +
				"  silent: {addresses: {legacy: c, cloud: c, far: c}, from: legacy}\n  other: {addresses: {far: d, cloud: d}}",
			"topics:\n  three: {addresses: {cloud: b, far: b}, from: [far]}\n  other: {addresses: {far: d, cloud: d}}",
		},
		{
			"exchanges", "queues:\n  q: {home: cloud, foreign_in: [legacy]}\nexchanges:\n  both: {type: direct, addresses: {legacy: , cloud: }, bindings: {q: k}}\n" +
				"  only: {type: topic, addresses: {legacy: }, bindings: {q: '#.k'}}\n  implied: {type: fanout, bindings: {q: }}",
			"queues:\n  q: {home: cloud, foreign_in: []}\nexchanges:\n  both: {type: direct, addresses: {cloud: }, bindings: {q: k}}\n  implied: {type: fanout, bindings: {q: }}",
		},
		{"the last topic", "topics:\n  two:\n    addresses: {legacy: a, cloud: a}\nqueues:", "topics:\nqueues:"},
	} {
		t.Run(c.name, func(t *testing.T) {
			path := writeFiles(t, retiring+c.before+"\n")
			planned, err := Retire(path, kinds.All(), "legacy")
			wantText(t, apply(t, path)(planned, err), retiring+c.after+"\nretired: [legacy]\n")
			if _, kept := planned.File.Systems["legacy"]; kept || planned.File.WithRetired("legacy").Systems["legacy"].Settings == nil {
				t.Error("the system is not set aside")
			}
			if again, err := Retire(path, kinds.All(), "legacy"); err != nil || !again.Empty() {
				t.Errorf("a second time gives %v", err)
			}
			noError(t, planned.Undo())
			wantText(t, readText(t, path), retiring+c.before+"\n")
		})
	}
}

func TestRetireRefusesToChangeMoreThroughAnAnchor(t *testing.T) {
	for _, text := range []string{
		"x-far: &far {addresses: {cloud: other}}\nqueues:\n  q: {<<: *far, home: cloud, addresses: {legacy: b}}\n",
		"queues:\n  q: {home: cloud, foreign_in: [&old legacy]}\n  r: {home: cloud, label: *old}\n",
	} {
		if _, err := Retire(writeFiles(t, retiring+text), kinds.All(), "legacy"); err == nil || !strings.Contains(err.Error(), "by hand") {
			t.Errorf("%s gives %v", text, err)
		}
	}
}

func TestRetireNeverGivesAQueueItsCollectionsHome(t *testing.T) {
	path := writeFiles(t, retiring+"collections: {c: {home: cloud}}\nqueues: {c/q: {home: legacy}}\n")
	if _, err := Retire(path, kinds.All(), "legacy"); err == nil || !strings.Contains(err.Error(), "still the home") {
		t.Errorf("got %v", err)
	}
}

func TestNothingMayUseARetiredSystem(t *testing.T) {
	for text, want := range map[string]string{
		"retired: [legacy]\nqueues: {q: {home: legacy}}":                    `system "legacy" is retired`,
		"retired: legacy\nqueues: {q: {home: cloud, foreign_in: [legacy]}}": `system "legacy" is retired`,
		"retired: [legcy]":   `did you mean "legacy"`,
		"retired: {a: b}":    "retired",
		"retired: [[cloud]]": "retired",
	} {
		if _, err := Load(writeFiles(t, retiring+text), kinds.All()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v, want %s", text, err, want)
		}
	}
}

func TestUndoLeavesALaterEditAlone(t *testing.T) {
	path := writeFiles(t, retiring+"retired: [far]\n")
	planned, err := Retire(path, kinds.All(), "legacy")
	wantText(t, apply(t, path)(planned, err), retiring+"retired: [far, legacy]\n")
	later := apply(t, path)(Retire(path, kinds.All(), "host"))
	if err := planned.Undo(); err == nil {
		t.Error("it was undone")
	}
	wantText(t, readText(t, path), later)
}

func TestRemoveTakesAQueueOutOfItsExchanges(t *testing.T) {
	const before = systems + `queues:
  q: {home: cloud}
  r: {home: cloud}
exchanges:
  shared: {type: direct, bindings: {q: a, r: b}}
  placed:
    type: fanout
    addresses: {cloud: }
    bindings:
      q:
  alone: {type: fanout, bindings: {q: }}
`
	path := writeFiles(t, before)
	wantText(t, apply(t, path)(Remove(path, kinds.All(), []string{"q"})), systems+`queues:
  r: {home: cloud}
exchanges:
  shared: {type: direct, bindings: {r: b}}
  placed:
    type: fanout
    addresses: {cloud: }
    bindings:
`)
}
