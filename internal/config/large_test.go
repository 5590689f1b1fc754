package config

import (
	"fmt"
	"strings"
	"testing"
)

var padding = strings.Repeat("#", largeFile) + "\n"

func TestALargeFileIsReadAsASmallOneIs(t *testing.T) {
	const queue = "queues:\n  q: {home: cloud, mapping: b}\n"
	for name, c := range map[string]struct {
		text     string
		deferred bool
	}{
		"plain":                {"mappings:\n  # first\n  a:\n  - {set: label, value: x}\n\n  b:\n    - include: a\n    - set: id\n      value: |\n        a:\n" + queue, true},
		"last, with no end":    {queue + "mappings:\r\n  b: [{set: label, value: '${NONE:-x}'}]", true},
		"mistakes":             {"mappings:\n  a:\n    - {sett: label}\n  b:\n    - {set: label, value: x}\n    - {set: lable, value: x, value: y}\n" + queue, true},
		"a name used twice":    {"mappings:\n  b: []\n  b: []\n" + queue, true},
		"an alias":             {"mappings:\n  a: &a [{set: label, value: x}]\n  b: *a\n" + queue, false},
		"a list over lines":    {"mappings:\n  b: [{set: label,\n  value: x}]\n" + queue, false},
		"bad syntax":           {"mappings:\n  a: @\n  b: []\n" + queue, false},
		"a list":               {"mappings:\n  - b\n" + queue, false},
		"inside a quoted text": {"x-note: \"\nmappings:\n  b: []\nend\"\n" + queue, false},
	} {
		read := func(text string) (outcome string, deferred bool) {
			l, err := loadWith(report{readOnly: true}, "qbridge.yaml", fakeKinds, map[string][]byte{"qbridge.yaml": []byte(systems + text)})
			if err != nil {
				t.Fatal(err)
			}
			return fmt.Sprint(l.err(), l.mappings), l.documents[0].deferred != nil
		}
		small, _ := read("#\n" + c.text)
		if large, deferred := read(padding + c.text); large != small || deferred != c.deferred {
			t.Errorf("%s: deferred: %v; got %s, want %s", name, deferred, large, small)
		}
	}
}

func TestTooManyQueuesAreRefusedBeforeTheRestIsParsed(t *testing.T) {
	var queues strings.Builder
	for i := range MaxQueues + 2 {
		fmt.Fprintf(&queues, " q%d: {home: cloud}\n", i)
	}
	if got := problemsOf(t, systems+"queues:\n"+queues.String()+" [not YAML"); !strings.Contains(got, "10007:2: a catalog may hold at most") {
		t.Errorf("got %.200s", got)
	}
	oneQueue := "queues:\n q: {home: cloud, label: \"\n" + strings.Repeat(" x\n", MaxQueues+2) + " \"}\n"
	if n := len(mustLoad(t, systems+oneQueue).Catalog.Queues()); n != 1 {
		t.Errorf("read %d queues", n)
	}
}
