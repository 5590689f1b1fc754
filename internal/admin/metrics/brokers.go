package metrics

import (
	"cmp"
	"maps"
	"slices"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/ops/monitor"
)

// These belong to no one pipe. Each is absent where it is not known.
var (
	homeMessages  = &family{"home_messages", gauge, "Messages at the queue's home that no consumer has acknowledged."}
	homeConsumers = &family{"home_consumers", gauge, "Applications that read the queue's home."}
	deadLetters   = &family{"dead_letters", gauge, "Messages that are parked now. The queue is * where they are too many to tell apart."}
	systemUp      = &family{"system_up", gauge, "0 while the system does not answer."}
	spoolBytes    = &family{"spool_bytes", gauge, "What the system holds on the bridge's own disk."}
	spoolLimit    = &family{"spool_limit_bytes", gauge, "What it may hold there."}
	spoolFull     = &family{"spool_full", gauge, "1 while the spool refuses publishers."}
	routing       = &family{"exchange_routing", gauge, "0 while the exchange may not route as the configuration says."}
)

func (out *exposition) brokers(shot *monitor.Snapshot, exchanges []bridge.ExchangeStatus) {
	out.homes(shot.Homes)
	out.deadLetters(shot)
	out.systems(shot.Health)
	for _, e := range exchanges {
		out.sample(routing, oneIf(e.Routing), label("exchange", e.Exchange), label("system", e.System))
	}
}

func (out *exposition) homes(homes map[string]monitor.Home) {
	queues := slices.Sorted(maps.Keys(homes))
	for _, queue := range queues {
		if home := homes[queue]; home.Messages != nil {
			out.sample(homeMessages, float64(*home.Messages), label("queue", queue), label("system", home.System))
		}
	}
	for _, queue := range queues {
		if home := homes[queue]; home.Consumers != nil {
			out.sample(homeConsumers, float64(*home.Consumers), label("queue", queue), label("system", home.System))
		}
	}
}

func (out *exposition) systems(health map[string]monitor.Health) {
	each := func(f *family, read func(monitor.Health) (value float64, known bool)) {
		for _, system := range slices.Sorted(maps.Keys(health)) {
			if value, known := read(health[system]); known {
				out.sample(f, value, label("system", system))
			}
		}
	}
	spool := func(h monitor.Health) *connectors.SpoolUsage { return cmp.Or(h.Spool, &connectors.SpoolUsage{}) }
	each(systemUp, func(h monitor.Health) (float64, bool) { return oneIf(h.Unreachable == ""), h.Asked })
	each(spoolFull, func(h monitor.Health) (float64, bool) { return oneIf(spool(h).Full), h.Spool != nil })
	each(spoolBytes, func(h monitor.Health) (float64, bool) { return float64(spool(h).Bytes), spool(h).Limit > 0 })
	each(spoolLimit, func(h monitor.Health) (float64, bool) { return float64(spool(h).Limit), spool(h).Limit > 0 })
}

// deadLetters gives a zero wherever a pipe could park some.
func (out *exposition) deadLetters(shot *monitor.Snapshot) {
	type place struct{ queue, system string }
	counts := map[place]int64{}
	for i := range shot.Pipes {
		if p := &shot.Pipes[i]; p.DeadLetters != nil {
			counts[place{p.Queue, p.From}] = 0
		}
	}
	for system, health := range shot.Health {
		for queue, n := range health.ByQueue {
			counts[place{queue, system}] = n
		}
	}
	byName := func(a, b place) int { return cmp.Or(cmp.Compare(a.queue, b.queue), cmp.Compare(a.system, b.system)) }
	for _, at := range slices.SortedFunc(maps.Keys(counts), byName) {
		out.sample(deadLetters, float64(counts[at]), label("queue", at.queue), label("system", at.system))
	}
}
