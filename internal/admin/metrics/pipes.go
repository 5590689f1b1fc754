package metrics

import (
	"strconv"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/internal/ops/monitor"
)

// series is a metric with one value for each pipe.
type series struct {
	*family
	value func(*monitor.Pipe) float64
}

func counterOf(name, help string, value func(*monitor.Pipe) int64) series {
	return series{&family{name, counter, help}, func(p *monitor.Pipe) float64 { return float64(value(p)) }}
}

func gaugeOf(name, help string, value func(*monitor.Pipe) float64) series {
	return series{&family{name, gauge, help}, value}
}

var (
	pipeInfo  = &family{"pipe_info", gauge, "Always 1. The labels give the role of the pipe's source, and its guarantee."}
	pipeState = &family{"pipe_state", gauge, "1 for the state that the pipe is in, and 0 for the others."}
	backlog   = &family{"backlog_messages", gauge, "Messages that the source still holds for the pipe, in flight or not. Absent where the broker does not tell."}
	latency   = &family{"latency_seconds", histogram, "Time from taking a message to settling it at its source."}

	states    = []bridge.State{bridge.Running, bridge.Waiting, bridge.Paused, bridge.Standby}
	allSeries = newSeries()
)

func newSeries() []series {
	all := []series{
		gaugeOf("in_flight_messages", "Messages taken and not yet settled.", func(p *monitor.Pipe) float64 { return float64(p.InFlight) }),
		gaugeOf("oldest_message_age_seconds", "How long the oldest message has waited. A lower bound where the broker does not tell.",
			func(p *monitor.Pipe) float64 { return p.OldestAge }),
		gaugeOf("pipe_stalled", "1 while the pipe runs, but its waiting messages, or those of one partition, have not moved for a minute.",
			func(p *monitor.Pipe) float64 { return oneIf(p.Stalled) }),
		counterOf("reconnects_total", "Times the pipe opened its source or destination again.", func(p *monitor.Pipe) int64 { return p.Reconnects }),
		counterOf("gaps_total", "Times the pipe was cut off from a source that stores nothing, and may have missed messages.",
			func(p *monitor.Pipe) int64 { return p.Gaps }),
		counterOf("unidentified_messages_total", "Messages of an exactly-once queue that had no id, and so went at least once.",
			func(p *monitor.Pipe) int64 { return p.Unidentified }),
		counterOf("unanswerable_messages_total", "Messages that went on without their reply address, or lost their report.",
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
			counterOf(fate.name+"_messages_total", "Messages "+fate.help+".", func(p *monitor.Pipe) int64 { return fate.count(&p.Counts) }),
			counterOf(fate.name+"_bytes_total", "Body bytes of messages "+fate.help+".", func(p *monitor.Pipe) int64 { return fate.count(&p.Bytes) }),
		)
	}
	return all
}

// labelled is a pipe with its labels.
type labelled struct {
	*monitor.Pipe
	from, queue, to string
}

// labelAll keeps the first of any pipes with the same labels, since a series may appear only once.
func labelAll(pipes []monitor.Pipe) []labelled {
	all, seen := make([]labelled, 0, len(pipes)), make(map[[3]string]bool, len(pipes))
	for i := range pipes {
		p := &pipes[i]
		if key := [...]string{p.From, p.Queue, p.To}; !seen[key] {
			all, seen[key] = append(all, labelled{p, label("from", p.From), label("queue", p.Queue), label("to", p.To)}), true
		}
	}
	return all
}

// pipes reads the pipes' own counts, so metrics add no work to carrying a message.
func (out *exposition) pipes(pipes []monitor.Pipe) {
	all := labelAll(pipes)
	for _, s := range allSeries {
		for _, p := range all {
			out.sample(s.family, s.value(p.Pipe), p.from, p.queue, p.to)
		}
	}
	for _, p := range all {
		out.sample(pipeInfo, 1, p.from, label("guarantee", string(p.Guarantee)), p.queue, label("role", string(p.Role)), p.to)
	}
	for _, state := range states {
		named := label("state", string(state))
		for _, p := range all {
			out.sample(pipeState, oneIf(p.State == state), p.from, p.queue, named, p.to)
		}
	}
	for _, p := range all {
		if p.Backlog != nil {
			out.sample(backlog, float64(*p.Backlog), p.from, p.queue, p.to)
		}
	}
	for _, p := range all {
		out.latency(p)
	}
}

func (out *exposition) latency(p labelled) {
	var count int64
	for i, n := range p.Latency.Counts {
		count += n
		if i < len(p.Latency.Bounds) {
			bound := strconv.FormatFloat(p.Latency.Bounds[i].Seconds(), 'g', -1, 64)
			out.part(latency, "_bucket", float64(count), p.from, p.queue, p.to, label("le", bound))
		}
	}
	out.part(latency, "_bucket", float64(count), p.from, p.queue, p.to, `le="+Inf"`)
	out.part(latency, "_sum", p.Latency.Sum.Seconds(), p.from, p.queue, p.to)
	out.part(latency, "_count", float64(count), p.from, p.queue, p.to)
}
