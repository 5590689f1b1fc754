package metrics

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/internal/ops/monitor"
)

type queueName struct {
	connectors.Address
	name string
}

func (q queueName) Key() string             { return q.name }
func (queueName) Traits() connectors.Traits { return connectors.Traits{} }

// fakeBroker has one message in each queue, until it falls silent.
type fakeBroker struct {
	connectors.System
	silent atomic.Bool
}

func (b *fakeBroker) Inspect(ctx context.Context, _ connectors.Address) (connectors.QueueInfo, error) {
	if b.silent.Load() {
		<-ctx.Done()
		return connectors.QueueInfo{}, ctx.Err()
	}
	return connectors.QueueInfo{Ready: 1}, nil
}

type fakeBridge struct {
	catalog foreignq.Catalog
	broker  fakeBroker
	pipes   []bridge.PipeStatus
}

func (b *fakeBridge) Status() []bridge.PipeStatus     { return slices.Clone(b.pipes) }
func (b *fakeBridge) Catalog() *foreignq.Catalog      { return &b.catalog }
func (b *fakeBridge) System(string) connectors.System { return &b.broker }
func (*fakeBridge) Spool(string) connectors.Spooler   { return nil }

func (*fakeBridge) Places() []bridge.Place {
	return []bridge.Place{{Role: bridge.RoleDead, System: "a", Address: queueName{name: "dead"}}}
}

func (*fakeBridge) DeadLettersOn(context.Context, string, func(bridge.DeadLetter) bridge.DeadAction) error {
	return nil
}

func TestASilentBrokerHangsNoScrape(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := &fakeBridge{}
		for n := range 50 {
			name := fmt.Sprint("q", n)
			b.pipes = append(b.pipes, bridge.PipeStatus{
				Queue: name, From: "a", To: "a", Role: bridge.RoleStandIn, State: bridge.Running, Source: queueName{name: name},
			})
		}
		m := monitor.New(b)
		defer m.Close()
		handler := Handler(Sources{
			Look: m.Look, Exchanges: func() []bridge.ExchangeStatus { return nil }, ReloadError: func() error { return nil },
		}, slog.New(slog.DiscardHandler))
		scrapeHas := func(series string) bool {
			answer := httptest.NewRecorder()
			handler.ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/metrics", nil))
			return strings.Contains(answer.Body.String(), series+"{")
		}

		if !scrapeHas("qbridge_backlog_messages") {
			t.Error("there is no backlog while the broker answers")
		}
		time.Sleep(time.Minute)
		b.broker.silent.Store(true)
		began := time.Now()
		if has := scrapeHas("qbridge_pipe_state"); !has || time.Since(began) > scrapeTimeout {
			t.Errorf("the scrape took %v, and has the pipes' states: %v", time.Since(began), has)
		}
		time.Sleep(time.Minute)
		if scrapeHas("qbridge_backlog_messages") {
			t.Error("it still has a backlog")
		}
	})
}
