package faults

import (
	"strconv"
	"strings"
	"sync"
)

// eachFlow runs do on all routes at once, so that those which are stuck use up their patience together.
func (r *rig) eachFlow(do func(*flow)) {
	var all sync.WaitGroup
	for _, f := range r.flows {
		all.Go(func() { do(f) })
	}
	all.Wait()
}

func (r *rig) progress() (sum int) {
	for _, f := range r.flows {
		sum += f.progress()
	}
	return sum
}

func (r *rig) awaitFlow() { r.eachFlow((*flow).awaitFlow) }

// awaitFlow waits until the route has carried new messages to its consumer.
func (f *flow) awaitFlow() {
	// An at-most-once pipe may drop what it sends before it has noticed the last fault.
	f.send(10)
	f.awaitIdle()
	first := len(f.producer.sent())
	f.send(10)
	f.awaitArrival(first)
}

// audit lets everything arrive, and compares what verify says of each route with what its checker found.
func (r *rig) audit() {
	r.t.Helper()
	r.awaitFlow()
	for bridge, instances := range r.bridges {
		r.replayParked(instances[0], bridge)
	}
	r.eachFlow(func(f *flow) {
		if f.guarantee != atMostOnce && !f.purged {
			f.awaitArrival(0)
		}
		f.awaitIdle()
	})
	for bridge, instances := range r.bridges {
		reports, err := command[verifyReport](instances[0], "verify", "*")
		for _, f := range r.exposedTo(bridge) {
			f.compare(instances[0], reports, err)
		}
	}
}

// replayParked sends dead letters home. There are two good reasons for one: a delivery limit was near, or an
// at-most-once pipe closed while its home was down, and parked what it had settled rather than lose it.
func (r *rig) replayParked(in *instance, bridge string) {
	r.t.Helper()
	type deadLetter struct {
		Queue, Reason string
		Message       struct{ ID string }
	}
	err := retry(r.progress, func() error {
		letters, err := command[deadLetter](in, "dead", "show", "--all")
		if err != nil || len(letters) == 0 {
			return err
		}
		for _, l := range letters {
			n, err := strconv.Atoi(strings.TrimPrefix(l.Message.ID, l.Queue+"-"))
			rescued := r.flow(l.Queue).guarantee == atMostOnce && strings.Contains(l.Reason, "closed before it could send")
			if err != nil || !rescued && !strings.Contains(l.Reason, "deliveries") {
				r.t.Errorf("%s: message %q was parked: %s", l.Queue, l.Message.ID, l.Reason)
			}
			r.flow(l.Queue).checker.expectReplay(n)
		}
		r.t.Logf("%s has %d dead letters, the first from %s: %s", bridge, len(letters), letters[0].Queue, letters[0].Reason)
		return in.run("dead", "replay", "--all") // it fails while a small home is full
	})
	if err != nil {
		r.t.Errorf("the dead letters of %s cannot be replayed: %v", bridge, err)
	}
}

// stopBridges has the consumers see whatever a bridge sends as it stops.
func (r *rig) stopBridges() {
	r.t.Helper()
	for _, instances := range r.bridges {
		for _, in := range instances {
			if code := in.process.Stop(); code != 0 {
				r.t.Errorf("%s exited with %d", in.dir, code)
			}
			in.down = true
		}
	}
	r.eachFlow(func(f *flow) {
		f.awaitCount("its source to be empty", f.from, client.depth, isZero)
		f.awaitCount("its home to be consumed", f.livesOn, client.unconsumed, isZero)
	})
}
