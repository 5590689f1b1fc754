package qbridge_test

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/qbridge/qbridge"
	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

// idle is a connector that can do nothing.
type idle struct{ connectors.Base }

func (*idle) Kind() string                            { return "rabbitmq" }
func (i *idle) Open(connectors.Env) connectors.System { return i }

func start(t *testing.T, yaml string, kinds ...connectors.Kind) (*qbridge.Instance, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "qbridge.yaml")
	if err := os.WriteFile(path, []byte("version: 1\nhttp: off\nstate: {dir: state}\n"+yaml), 0o600); err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	return qbridge.Start(ctx, path, qbridge.Options{Kinds: kinds, Log: slog.New(slog.NewTextHandler(t.Output(), nil))})
}

func TestStartSaysWhereTheMistakeIs(t *testing.T) {
	_, err := start(t, "systems:\n  a: {kind: nast}\n")
	if err == nil || !strings.Contains(err.Error(), "qbridge.yaml:5:13") || !strings.Contains(err.Error(), "nats") {
		t.Errorf("got %v", err)
	}
}

func TestAPipeWaitsAndSaysWhatItsConnectorLacks(t *testing.T) {
	replacement := connectors.Kind{Name: "rabbitmq", NewSettings: func() connectors.Settings { return new(idle) }}
	instance, err := start(t, `
systems: {a: {kind: rabbitmq}, b: {kind: rabbitmq}}
queues:
  orders: {home: a, foreign_in: [b], addresses: {b: {name: old}}}
`, replacement)
	if err != nil {
		t.Fatal(err)
	}
	defer instance.Stop()
	if _, ok := instance.Bridge().System("a").(*idle); !ok {
		t.Error("the built-in kind was not replaced")
	}
	testbroker.Eventually(t, func() error {
		pipes := instance.Bridge().Status()
		if len(pipes) != 1 || pipes[0].Source.String() != "old" || pipes[0].State != bridge.Waiting ||
			!strings.Contains(pipes[0].Reason, "this kind of system cannot be sent to") {
			return fmt.Errorf("the pipes are %+v", pipes)
		}
		return nil
	})
}

func TestTheStateNeedsNoKindNamedNATS(t *testing.T) {
	replacement := connectors.Kind{Name: "nats", NewSettings: func() connectors.Settings { return new(idle) }}
	instance, err := start(t, "systems: {a: {kind: nats}}\n", replacement)
	if err != nil {
		t.Fatal(err)
	}
	instance.Stop()
}
