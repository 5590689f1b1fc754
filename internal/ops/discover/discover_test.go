package discover

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/config"
)

type listing struct {
	connectors.Base
	queues []connectors.Discovered
}

func (l *listing) Open(connectors.Env) connectors.System { return l }

func (l *listing) Discover(context.Context, io.Reader) ([]connectors.Discovered, error) {
	return l.queues, nil
}

func TestTypesAndLabelsMakeACatalogThatLoads(t *testing.T) {
	const guid = "01020304-0506-0708-090a-0b0c0d0e0f10"
	load := func(text string) *config.File {
		t.Helper()
		path := filepath.Join(t.TempDir(), "qbridge.yaml")
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		file, err := config.Load(path, []connectors.Kind{{Name: "listed", NewSettings: func() connectors.Settings { return new(listing) }}})
		if err != nil {
			t.Fatalf("%v\n%s", err, text)
		}
		return file
	}
	text := "version: 1\nsystems: {old: {kind: listed}}\nqueues:\n  known: {home: old, type: " + guid + ", label: taken}\n"
	system := &listing{queues: []connectors.Discovered{
		{Name: "a", Type: guid, Label: `${HOME}: "#1"`}, {Name: "b", Type: guid, Label: `${HOME}: "#1"`}, {Name: "c", Type: guid, Label: "taken"}, {Name: "d", Type: guid},
	}}
	found, err := Run(t.Context(), load(text), "old", system, Options{})
	if err != nil {
		t.Fatal(err)
	}
	for _, p := range found.Proposals {
		text += "  " + strings.Join(p.Entry.Lines(2), "\n  ") + "\n"
	}
	catalog := load(text).Catalog
	for i, wantType := range []string{guid, "", "", guid} {
		d := system.queues[i]
		if q := catalog.Queue(d.Name); q.Type != wantType || q.Label != d.Label || (len(found.Proposals[i].Notes) > 0) != (wantType == "") {
			t.Errorf("%s has the type %q, the label %q and the notes %q", d.Name, q.Type, q.Label, found.Proposals[i].Notes)
		}
	}
}
