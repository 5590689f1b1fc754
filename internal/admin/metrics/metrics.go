// Package metrics describes a running bridge to Prometheus.
package metrics

import (
	"bufio"
	"cmp"
	"compress/gzip"
	"context"
	"io"
	"log/slog"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/common/expfmt"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/internal/ops/monitor"
)

const (
	// scrapeTimeout is how long a scrape waits for the brokers. Prometheus gives up after 10 s.
	scrapeTimeout = 2 * time.Second

	// maxScrapes bounds the memory that callers without a token can make the bridge use.
	maxScrapes = 4
)

// Sources are what a scrape reads.
type Sources struct {
	Look        func(context.Context, monitor.Query) monitor.Snapshot
	Exchanges   func() []bridge.ExchangeStatus
	ReloadError func() error // why the configuration on disk is not the one in force
}

// Handler serves /metrics.
func Handler(sources Sources, log *slog.Logger) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		collectors.NewGoCollector(collectors.WithGoCollectorRuntimeMetrics(
			collectors.GoRuntimeMetricsRule{Matcher: regexp.MustCompile(`^/gc/heap/live:bytes`)},
		)),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
	)
	scrapes := make(chan struct{}, maxScrapes)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		select {
		case scrapes <- struct{}{}:
			defer func() { <-scrapes }()
		default:
			http.Error(w, "too many scrapes at once", http.StatusServiceUnavailable)
			return
		}
		w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
		body := io.Writer(w)
		if acceptsGzip(r) {
			w.Header().Set("Content-Encoding", "gzip")
			zipper, _ := gzip.NewWriterLevel(w, gzip.BestSpeed) // the level is valid
			defer func() { _ = zipper.Close() }()               // it fails only if the caller has gone
			body = zipper
		}
		if err := scrape(r.Context(), body, sources, registry); err != nil {
			log.Debug("a scrape is incomplete", "error", err)
		}
	})
}

func acceptsGzip(r *http.Request) bool {
	for coding := range strings.SplitSeq(r.Header.Get("Accept-Encoding"), ",") {
		if name, weight, _ := strings.Cut(strings.ReplaceAll(coding, " ", ""), ";q="); name == "gzip" {
			return weight == "" || strings.Trim(weight, "0.") != ""
		}
	}
	return false
}

var reloaded = &family{"config_last_reload_successful", gauge, "0 while the configuration on disk has a mistake, and an older one is in force."}

// scrape writes all that it can, even if it fails.
func scrape(ctx context.Context, w io.Writer, sources Sources, process prometheus.Gatherer) error {
	out := &exposition{Writer: bufio.NewWriterSize(w, 32<<10)}
	families, err := process.Gather()
	for _, f := range families {
		_, failure := expfmt.MetricFamilyToText(out.Writer, f)
		err = cmp.Or(err, failure)
	}
	ctx, cancel := context.WithTimeout(ctx, scrapeTimeout)
	defer cancel()
	shot := sources.Look(ctx, monitor.Query{})
	out.sample(reloaded, oneIf(sources.ReloadError() == nil))
	out.pipes(shot.Pipes)
	out.brokers(&shot, sources.Exchanges())
	return cmp.Or(err, out.Flush())
}
