// Package metrics describes a running bridge to Prometheus.
package metrics

import (
	"context"
	"log/slog"
	"net/http"
	"regexp"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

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
		collector{sources},
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "qbridge_config_last_reload_successful",
			Help: "0 while the configuration on disk has a mistake, and an older one is in force.",
		}, func() float64 { return oneIf(sources.ReloadError() == nil) }),
	)
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{
		MaxRequestsInFlight: maxScrapes,
		ErrorHandling:       promhttp.ContinueOnError,
		ErrorLog:            slog.NewLogLogger(log.Handler(), slog.LevelDebug),
	})
}

// series is a metric with one value for each pipe.
type series struct {
	desc  *prometheus.Desc
	kind  prometheus.ValueType
	value func(*monitor.Pipe) float64
}

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("qbridge_"+name, help, append([]string{"queue", "from", "to"}, labels...), nil)
}

func counter(name, help string, value func(*monitor.Pipe) int64) series {
	return series{describe(name, help), prometheus.CounterValue, func(p *monitor.Pipe) float64 { return float64(value(p)) }}
}

func gauge(name, help string, value func(*monitor.Pipe) float64) series {
	return series{describe(name, help), prometheus.GaugeValue, value}
}

var (
	infoDesc    = describe("pipe_info", "Always 1. The labels give the role of the pipe's source, and its guarantee.", "role", "guarantee")
	stateDesc   = describe("pipe_state", "1 for the state that the pipe is in, and 0 for the others.", "state")
	backlogDesc = describe("backlog_messages", "Messages that the source still holds for the pipe, in flight or not. Absent where the broker does not tell.")
	latencyDesc = describe("latency_seconds", "Time from taking a message to settling it at its source.")

	states    = []bridge.State{bridge.Running, bridge.Waiting, bridge.Paused, bridge.Standby}
	allSeries = newSeries()
)

func newSeries() []series {
	all := []series{
		gauge("in_flight_messages", "Messages taken and not yet settled.", func(p *monitor.Pipe) float64 { return float64(p.InFlight) }),
		gauge("oldest_message_age_seconds", "How long the oldest message has waited. A lower bound where the broker does not tell.",
			func(p *monitor.Pipe) float64 { return p.OldestAge }),
		counter("reconnects_total", "Times the pipe opened its source or destination again.", func(p *monitor.Pipe) int64 { return p.Reconnects }),
		counter("unidentified_messages_total", "Messages of an exactly-once queue that had no id, and so went at least once.",
			func(p *monitor.Pipe) int64 { return p.Unidentified }),
		counter("unanswerable_messages_total", "Messages that went on without their reply address, or lost their report.",
			func(p *monitor.Pipe) int64 { return p.Unanswerable }),
	}
	for _, fate := range []struct {
		name, help string
		count      func(*bridge.Counts) int64
	}{
		{"taken", "taken from the source", func(c *bridge.Counts) int64 { return c.Taken }},
		{"delivered", "confirmed by the destination", func(c *bridge.Counts) int64 { return c.Delivered }},
		{"parked", "put into the dead-letter queue for a fault other than expiry", func(c *bridge.Counts) int64 { return c.Parked }},
		{"expired", "whose time ran out, whether parked or dropped", func(c *bridge.Counts) int64 { return c.Expired }},
		{"duplicate", "suppressed because the destination had them already", func(c *bridge.Counts) int64 { return c.Duplicates }},
		{"dropped", "dropped as the queue's settings ask, or because nobody was there to read them", func(c *bridge.Counts) int64 { return c.Dropped }},
		{"discarded", "settled without being sent, as a rule asks", func(c *bridge.Counts) int64 { return c.Discarded }},
		{"returned", "given back to the source, to be taken again", func(c *bridge.Counts) int64 { return c.Returned }},
	} {
		all = append(all,
			counter(fate.name+"_messages_total", "Messages "+fate.help+".", func(p *monitor.Pipe) int64 { return fate.count(&p.Counts) }),
			counter(fate.name+"_bytes_total", "Body bytes of messages "+fate.help+".", func(p *monitor.Pipe) int64 { return fate.count(&p.Bytes) }),
		)
	}
	return all
}

// collector reads the pipes' own counts at each scrape, so it adds no work to carrying a message.
type collector struct{ Sources }

func (collector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range append([]*prometheus.Desc{infoDesc, stateDesc, backlogDesc, latencyDesc}, brokerDescs...) {
		out <- desc
	}
	for _, s := range allSeries {
		out <- s.desc
	}
}

func (c collector) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), scrapeTimeout)
	defer cancel()
	shot := c.Look(ctx, monitor.Query{})
	for i := range shot.Pipes {
		scrape(out).pipe(&shot.Pipes[i])
	}
	scrape(out).brokers(&shot, c.Exchanges())
}

type scrape chan<- prometheus.Metric

func (out scrape) add(desc *prometheus.Desc, kind prometheus.ValueType, value float64, labels ...string) {
	if metric, err := prometheus.NewConstMetric(desc, kind, value, labels...); err == nil { // else a name is not UTF-8
		out <- metric
	}
}

func (out scrape) gauge(desc *prometheus.Desc, value float64, labels ...string) {
	out.add(desc, prometheus.GaugeValue, value, labels...)
}

func (out scrape) pipe(p *monitor.Pipe) {
	for _, s := range allSeries {
		out.add(s.desc, s.kind, s.value(p), p.Queue, p.From, p.To)
	}
	out.gauge(infoDesc, 1, p.Queue, p.From, p.To, string(p.Role), string(p.Guarantee))
	for _, state := range states {
		out.gauge(stateDesc, oneIf(p.State == state), p.Queue, p.From, p.To, string(state))
	}
	if p.Backlog != nil {
		out.gauge(backlogDesc, float64(*p.Backlog), p.Queue, p.From, p.To)
	}
	count, buckets := cumulative(p.Latency)
	if latency, err := prometheus.NewConstHistogram(latencyDesc, count, p.Latency.Sum.Seconds(), buckets, p.Queue, p.From, p.To); err == nil {
		out <- latency
	}
}

func cumulative(h bridge.Histogram) (count uint64, buckets map[float64]uint64) {
	buckets = make(map[float64]uint64, len(h.Bounds))
	for i, n := range h.Counts {
		count += uint64(n)
		if i < len(h.Bounds) {
			buckets[h.Bounds[i].Seconds()] = count
		}
	}
	return count, buckets
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
