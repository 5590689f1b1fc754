package main

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/qbridge/qbridge"
	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
	"github.com/qbridge/qbridge/message"
)

func setUp(t *testing.T) (ctx context.Context, config string) {
	t.Helper()
	t.Setenv("SHOP_ADDR", testbroker.FreeAddr(t))
	t.Setenv("QBRIDGE_STATE_DIR", "")
	config = filepath.Join(t.TempDir(), "qbridge.yaml")
	text, err := os.ReadFile("qbridge.yaml")
	if err := errors.Join(err, os.WriteFile(config, text, 0o600)); err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	return ctx, config
}

func TestOrdersArriveAndTheBadOneIsParked(t *testing.T) {
	ctx, config := setUp(t)
	var out strings.Builder
	if err := run(ctx, config, &out); err != nil {
		t.Fatal(err)
	}
	if want := "orders: acme wants an anvil\norders: acme wants the bill\n"; out.String() != want {
		t.Errorf("it printed %q, want %q", &out, want)
	}

	instance, err := qbridge.Start(ctx, config, qbridge.Options{Kinds: []connectors.Kind{handler{}.kind()}})
	if err != nil {
		t.Fatal(err)
	}
	defer instance.Stop()
	var parked []string
	err = instance.Bridge().DeadLetters(ctx, func(letter bridge.DeadLetter) bridge.DeadAction {
		parked = append(parked, string(letter.Message.Body)+": "+letter.Reason)
		return bridge.DeadKeep
	})
	if err != nil || !slices.Equal(parked, []string{"a free lunch: an order needs a tenant"}) {
		t.Errorf("the dead letters are %q, %v", parked, err)
	}
}

func TestAFailedOrderIsSentAgainInItsTurn(t *testing.T) {
	ctx, config := setUp(t)
	handled, failures := make(chan string, 10), 2
	flaky := handler{handle: func(_ context.Context, _ string, m *message.Message) error {
		if failures--; failures >= 0 {
			return errors.New("the database is down")
		}
		handled <- string(m.Body)
		return nil
	}}
	instance, err := qbridge.Start(ctx, config, qbridge.Options{Kinds: []connectors.Kind{flaky.kind()}})
	if err != nil {
		t.Fatal(err)
	}
	defer instance.Stop()
	if err := placeOrders(); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"an anvil", "a free lunch", "the bill"} {
		select {
		case got := <-handled:
			if got != want {
				t.Fatalf("got %q, want %q", got, want)
			}
		case <-ctx.Done():
			t.Fatalf("%q never came", want)
		}
	}
}
