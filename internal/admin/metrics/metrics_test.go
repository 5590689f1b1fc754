package metrics

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/internal/ops/monitor"
)

func TestAScrapeHasCumulativeBucketsAndNothingThatIsUnknown(t *testing.T) {
	latency := bridge.Histogram{Bounds: []time.Duration{time.Millisecond, time.Second}, Counts: []int64{1, 2, 4}, Sum: 9 * time.Second}
	sources := Sources{
		Look: func(context.Context, monitor.Query) monitor.Snapshot {
			return monitor.Snapshot{
				Pipes:  []monitor.Pipe{{PipeStatus: bridge.PipeStatus{Queue: "q0", From: "a", To: "b", Latency: latency}}},
				Homes:  map[string]monitor.Home{"q0": {System: "b"}},
				Health: map[string]monitor.Health{"a": {}, "b": {}},
			}
		},
		Exchanges:   func() []bridge.ExchangeStatus { return nil },
		ReloadError: func() error { return nil },
	}
	answer := httptest.NewRecorder()
	Handler(sources, slog.New(slog.DiscardHandler)).ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	text := answer.Body.String()
	for _, want := range []string{`le="0.001"} 1`, `le="1"} 3`, `le="+Inf"} 7`, `_sum{from="a",queue="q0",to="b"} 9`} {
		if !strings.Contains(text, want+"\n") {
			t.Errorf("the scrape lacks %s", want)
		}
	}
	for _, unknown := range []string{"backlog", "home_", "dead_letters", "system_up", "spool_"} {
		if strings.Contains(text, "qbridge_"+unknown) {
			t.Errorf("the scrape has qbridge_%s", unknown)
		}
	}
}
