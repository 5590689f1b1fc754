package faults

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

type faultKind string

const (
	killBridge faultKind = "kill the bridge"
	killBroker faultKind = "kill a broker"
	killLeader faultKind = "kill a stream's leader"
	cut        faultKind = "close connections"
	reset      faultKind = "reset connections"
	delay      faultKind = "delay answers"
	mute       faultKind = "drop answers"
	blackHole  faultKind = "black-hole connections"
)

type fault struct {
	kind   faultKind
	target string // a system; for killLeader, a stream
	lasts  time.Duration
}

func (f fault) String() string { return fmt.Sprintf("%s (%s) for %v", f.kind, f.target, f.lasts) }

// deal returns the seed's faults. They come in shuffled decks, so that even a short run meets every kind. The second
// half spares the bridge's process, in which a leak can then build up.
func deal(seed uint64, n int) []fault {
	random := rand.New(rand.NewPCG(seed, 0))
	anyOf := func(names ...string) string { return names[random.IntN(len(names))] }
	var replicated []string
	for _, route := range routes {
		if route.from == cluster || route.to == cluster {
			replicated = append(replicated, route.name)
		}
	}
	var faults []fault
	for round := 0; len(faults) < n; round++ {
		deck := []fault{{kind: killBroker, target: rabbit}, {kind: killBroker, target: single}, {kind: killLeader, target: anyOf(replicated...)}}
		if round%2 == 1 { // RabbitMQ is slow to start
			deck[0] = fault{kind: killLeader, target: anyOf(replicated...)}
		}
		for _, kind := range []faultKind{reset, reset, delay, delay, mute, mute, blackHole, blackHole, cut} {
			deck = append(deck, fault{kind: kind, target: anyOf(rabbit, cluster, single)})
		}
		deck = append(deck, slices.Repeat([]fault{{kind: killBridge, target: "qbridge"}}, 4)...)
		random.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
		for _, f := range deck {
			if f.kind == killBridge && len(faults) >= n/2 {
				f = fault{kind: cut, target: anyOf(rabbit, cluster, single)}
			}
			f.lasts = time.Duration(20+random.IntN(400)) * time.Millisecond
			if (f.kind == mute || f.kind == blackHole) && random.IntN(4) == 0 {
				f.lasts += confirmTimeout
			}
			faults = append(faults, f)
		}
	}
	return faults[:n]
}

// aim does the slow part of a fault, and returns the rest: strike, and then heal.
func (r *rig) aim(f fault) (strike, heal func()) {
	proxies := func(do func(*testbroker.Proxy)) func() {
		return func() {
			for _, proxy := range r.proxies[f.target] {
				do(proxy)
			}
		}
	}
	heal = proxies((*testbroker.Proxy).Heal)
	switch f.kind {
	case killBridge:
		return r.bridge.process.Kill, r.bridge.start
	case killBroker:
		if f.target == rabbit {
			return r.rabbit.Kill, r.rabbit.Start
		}
		return r.single.Kill, r.single.Start
	case killLeader:
		leader := r.cluster.Leader(f.target)
		return leader.Kill, leader.Start
	case cut:
		return proxies((*testbroker.Proxy).Down), proxies((*testbroker.Proxy).Up)
	case reset:
		return proxies((*testbroker.Proxy).Reset), heal
	case delay:
		return proxies(func(p *testbroker.Proxy) { p.Delay(f.lasts) }), heal
	case mute:
		return proxies((*testbroker.Proxy).Mute), heal
	default:
		return proxies((*testbroker.Proxy).BlackHole), heal
	}
}

// concerns reports whether the fault can hurt a route's messages.
func (f fault) concerns(r route) bool {
	return f.kind == killBridge || f.target == r.name || f.target == r.from || f.target == r.to
}

func TestASeedGivesItsOwnSchedule(t *testing.T) {
	faults := deal(1, 32)
	if !slices.Equal(faults, deal(1, 32)) || slices.Equal(faults, deal(2, 32)) {
		t.Error("the schedule does not follow from the seed")
	}
	for _, kind := range []faultKind{killBridge, killBroker, killLeader, cut, reset, delay, mute, blackHole} {
		if !slices.ContainsFunc(faults[:16], func(f fault) bool { return f.kind == kind }) {
			t.Errorf("the first deck lacks %q", kind)
		}
	}
	if slices.ContainsFunc(faults[16:], func(f fault) bool { return f.kind == killBridge }) {
		t.Error("the second half kills the bridge")
	}
}
