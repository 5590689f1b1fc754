package daemon

import (
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/nats"
	"github.com/qbridge/qbridge/internal/config"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

func TestTheInstanceNameOutlivesTheHostName(t *testing.T) {
	server, host := testbroker.StartNATS(t), bridge.InstanceName("")
	for name, c := range map[string]struct {
		settings, remembered string
		first, second        string // the names of two bridges that run at once
		stored               string
	}{
		"the first start": {"state: {dir: state}", "", host, host, host + "\n"},
		"a new host":      {"state: {dir: state}", "pod-1\n", "pod-1", "pod-1", "pod-1\n"},
		"shared state":    {"state: {dir: state, system: cloud}", "pod-1\n", "pod-1", host, "pod-1\n"},
		"a given name":    {"state: {dir: state}\ninstance: web", "pod-1\n", "web", "web", "pod-1\n"},
	} {
		t.Run(name, func(t *testing.T) {
			check := func(err error) {
				t.Helper()
				if err != nil {
					t.Fatal(err)
				}
			}
			dir := t.TempDir()
			options := Options{Path: filepath.Join(dir, "qbridge.yaml"), Kinds: []connectors.Kind{nats.Kind()}, Log: slog.New(slog.DiscardHandler)}
			check(os.WriteFile(options.Path, []byte("version: 1\nhttp: off\nsystems: {cloud: {kind: nats, url: '"+server.URL+"'}}\n"+c.settings), 0o600))
			record := filepath.Join(dir, "state", "instance")
			if c.remembered != "" {
				check(os.Mkdir(filepath.Dir(record), 0o700))
				check(os.WriteFile(record, []byte(c.remembered), 0o600))
			}
			file, err := config.Load(options.Path, options.Kinds)
			check(err)
			if text, _ := os.ReadFile(record); file.Instance != c.first || string(text) != c.remembered {
				t.Errorf("a command is instance %q, and left %q", file.Instance, text)
			}
			for _, want := range []string{c.first, c.second} {
				d, err := Start(t.Context(), options)
				check(err)
				defer d.Stop()
				check(d.Reload(t.Context()))
				if got := d.File().Instance; got != want {
					t.Errorf("the bridge is instance %q, want %q", got, want)
				}
			}
			if text, _ := os.ReadFile(record); string(text) != c.stored {
				t.Errorf("the state directory holds %q, want %q", text, c.stored)
			}
		})
	}
}
