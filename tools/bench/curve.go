package main

import (
	"os"
)

// sweep is one setting at some of its values.
type sweep struct {
	setting string
	values  []string
	points  []point
}

type point struct{ rate, latency, cpu float64 }

var measures = []struct {
	title string
	of    func(point) float64
}{
	{"Backlog: msg/s", func(p point) float64 { return p.rate }},
	{"At 1,000 msg/s: median latency, ms", func(p point) float64 { return p.latency }},
	{"At 1,000 msg/s: CPU, µs each", func(p point) float64 { return p.cpu }},
}

func curve(r *rig) {
	on := route{r.rabbit, r.nats}
	sweeps := []sweep{
		{setting: "window", values: []string{"1", "4", "16", "64", "256", "1024", "4096"}},
		{setting: "linger", values: []string{"0s", "1ms", "2ms", "5ms", "20ms"}},
	}
	slowed := map[string]int{"window: 1": 10, "window: 4": 5, "window: 16": 2} // so that each takes about as long
	r.report.table(on.String()+", by `window` and `linger`", "Setting", measures[0].title, measures[1].title, measures[2].title)
	for i := range sweeps {
		s := &sweeps[i]
		for _, value := range s.values {
			setting := s.setting + ": " + value
			busy := r.enter(setting, on, r.bridge(setting), r.messages/max(slowed[setting], 1))
			r.drain(busy)
			var steady promptness
			r.trickle(on, busy.move, &steady)
			s.points = append(s.points, point{busy.rate.median(), steady.median.median(), steady.cpu.median()})
			r.report.row("`"+setting+"`", busy.rate.String(), steady.median.String(), steady.cpu.String())
		}
	}
	if r.plot != "" {
		r.must(os.WriteFile(r.plot, plot(on.String()+", persistent 1 KiB messages", sweeps), 0o644))
	}
}
