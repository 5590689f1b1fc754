package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/internal/ops/monitor"
)

func describeOnSystem(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("qbridge_"+name, help, append(labels, "system"), nil)
}

// These belong to no one pipe. Each is absent where it is not known.
var (
	homeMessagesDesc  = describeOnSystem("home_messages", "Messages at the queue's home that no consumer has acknowledged.", "queue")
	homeConsumersDesc = describeOnSystem("home_consumers", "Applications that read the queue's home.", "queue")
	deadLettersDesc   = describeOnSystem("dead_letters", "Messages that are parked now. The queue is * where they are too many to tell apart.", "queue")
	upDesc            = describeOnSystem("system_up", "0 while the system does not answer.")
	spoolBytesDesc    = describeOnSystem("spool_bytes", "What the system holds on the bridge's own disk.")
	spoolLimitDesc    = describeOnSystem("spool_limit_bytes", "What it may hold there.")
	spoolFullDesc     = describeOnSystem("spool_full", "1 while the spool refuses publishers.")
	routingDesc       = describeOnSystem("exchange_routing", "0 while the exchange may not route as the configuration says.", "exchange")

	brokerDescs = []*prometheus.Desc{
		homeMessagesDesc, homeConsumersDesc, deadLettersDesc, upDesc, spoolBytesDesc, spoolLimitDesc, spoolFullDesc, routingDesc,
	}
)

func (out scrape) brokers(shot *monitor.Snapshot, exchanges []bridge.ExchangeStatus) {
	for queue, home := range shot.Homes {
		if home.Messages != nil {
			out.gauge(homeMessagesDesc, float64(*home.Messages), queue, home.System)
		}
		if home.Consumers != nil {
			out.gauge(homeConsumersDesc, float64(*home.Consumers), queue, home.System)
		}
	}
	out.deadLetters(shot)
	for system, health := range shot.Health {
		if health.Asked {
			out.gauge(upDesc, oneIf(health.Unreachable == ""), system)
		}
		if spool := health.Spool; spool != nil {
			out.gauge(spoolFullDesc, oneIf(spool.Full), system)
			if spool.Limit > 0 {
				out.gauge(spoolBytesDesc, float64(spool.Bytes), system)
				out.gauge(spoolLimitDesc, float64(spool.Limit), system)
			}
		}
	}
	for _, e := range exchanges {
		out.gauge(routingDesc, oneIf(e.Routing), e.Exchange, e.System)
	}
}

// deadLetters gives a zero wherever a pipe could park some.
func (out scrape) deadLetters(shot *monitor.Snapshot) {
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
	for at, n := range counts {
		out.gauge(deadLettersDesc, float64(n), at.queue, at.system)
	}
}
