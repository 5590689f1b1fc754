package metrics

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/ops/monitor"
)

func TestAScrapeHasCumulativeBucketsAndNothingThatIsUnknown(t *testing.T) {
	latency := bridge.Histogram{Bounds: []time.Duration{time.Millisecond, time.Second}, Counts: []int64{1, 2, 4}, Sum: 9 * time.Second}
	sources := Sources{
		Look: func(context.Context, monitor.Query) monitor.Snapshot {
			return monitor.Snapshot{
				Pipes:  []monitor.Pipe{{PipeStatus: bridge.PipeStatus{Queue: "q0", From: "a", To: "b", Latency: latency}, Stalled: true}},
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
	for _, want := range []string{`le="0.001"} 1`, `le="1"} 3`, `le="+Inf"} 7`, `_sum{from="a",queue="q0",to="b"} 9`, `pipe_stalled{from="a",queue="q0",to="b"} 1`} {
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

func TestPrometheusReadsAZippedScrapeWhateverTheNames(t *testing.T) {
	const awkward = "a\"b\\c\nd"
	shot := monitor.Snapshot{Homes: map[string]monitor.Home{}, Health: map[string]monitor.Health{}}
	for _, queue := range []string{"not \xff UTF-8", awkward, "twice", "twice"} {
		status := bridge.PipeStatus{Queue: queue, From: "a", To: "b", State: bridge.Running, Counts: bridge.Counts{Taken: 1 << 40}}
		shot.Pipes = append(shot.Pipes, monitor.Pipe{PipeStatus: status, Backlog: new(int64(1)), DeadLetters: new(int64(0))})
		shot.Homes[queue] = monitor.Home{System: "b", Messages: new(int64(2)), Consumers: new(3)}
		shot.Health[queue] = monitor.Health{Asked: true, Spool: &connectors.SpoolUsage{Limit: 5}}
	}
	server := httptest.NewServer(Handler(Sources{
		Look:        func(context.Context, monitor.Query) monitor.Snapshot { return shot },
		Exchanges:   func() []bridge.ExchangeStatus { return nil },
		ReloadError: func() error { return nil },
	}, slog.New(slog.DiscardHandler)))
	defer server.Close()
	answer, err := server.Client().Get(server.URL)
	if err != nil {
		t.Fatal(err)
	}
	defer answer.Body.Close()
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(answer.Body) // which refuses a family that comes in two parts
	if err != nil || !answer.Uncompressed {
		t.Fatalf("zipped: %v, error: %v", answer.Uncompressed, err)
	}
	for name, want := range map[string]int{
		"qbridge_taken_messages_total": 2, "qbridge_pipe_state": 8, "qbridge_latency_seconds": 2, "qbridge_backlog_messages": 2,
		"qbridge_home_consumers": 2, "qbridge_dead_letters": 2, "qbridge_spool_limit_bytes": 2,
		"qbridge_config_last_reload_successful": 1, "go_goroutines": 1,
	} {
		if got := len(families[name].GetMetric()); got != want {
			t.Fatalf("%s has %d series, want %d", name, got, want)
		}
	}
	if first := families["qbridge_taken_messages_total"].GetMetric()[0]; first.GetLabel()[1].GetValue() != awkward || first.GetCounter().GetValue() != 1<<40 {
		t.Errorf("got %v", first)
	}
}
