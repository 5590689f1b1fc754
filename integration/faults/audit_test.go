package faults

import (
	"fmt"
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

// replayParked sends dead letters home. The one good reason for any is a delivery limit that was near.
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
			if err != nil || !strings.Contains(l.Reason, "deliveries") {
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

type verifyReport struct {
	Queue, Verdict          string
	OK                      bool
	Dropped                 int
	Home                    struct{ Missing uint64 }
	Routes                  []struct{ Unaccounted int }
	Problems, Doubts, Notes []string
}

// compare fails unless verify says ok exactly if all the route's messages arrived. On an at-most-once route, it may
// also say ok if it counts as dropped all that did not.
func (f *flow) compare(in *instance, reports []verifyReport, failure error) {
	t := f.rig.t
	t.Helper()
	report := verifyReport{Problems: []string{fmt.Sprint("no report: ", failure)}}
	for _, candidate := range reports {
		if candidate.Queue == f.name {
			report = candidate
		}
	}
	lost := len(f.checker.missing(f.producer.sent(), 0))
	unprovable := report.Verdict == "unproven" && f.unprovable()
	// A broker that was slow to answer leaves a queue unproven, which is true. It must not stay so.
	for try := 0; try < 2 && report.Verdict == "unproven" && lost == 0 && !unprovable; try++ {
		t.Logf("%s: verify runs again, having said %+v", f.name, report)
		if again, _ := command[verifyReport](in, "verify", f.name); len(again) == 1 {
			report = again[0]
		}
		unprovable = f.unprovable()
	}
	f.verdict = report.Verdict
	switch {
	case report.OK != (report.Verdict == "ok"):
		t.Errorf("%s: the fields of verify disagree: %+v", f.name, report)
	case f.guarantee == atMostOnce && report.Dropped > 0 && report.Dropped >= lost:
	case report.Verdict == "unproven" && unprovable:
	case lost == 0 && f.missesUnconfirmed(report):
	case lost == 0 && len(report.Problems) == 1 && report.Home.Missing > 0 && report.Home.Missing <= f.forgottenDeliveries():
		t.Logf("%s: verify misses %d whose deliveries the killed server forgot", f.name, report.Home.Missing)
	case report.OK && lost > 0:
		t.Errorf("%s: verify says ok, but %d messages are lost: %+v", f.name, lost, report)
	case !report.OK && lost == 0:
		t.Errorf("%s: every message arrived, but verify says %+v", f.name, report)
	}
}

// missesUnconfirmed reports whether verify's one problem is with messages that the checker does not expect. A classic queue
// delivers a message before it has stored and confirmed it, so a node that is killed loses some that the bridge had taken.
func (f *flow) missesUnconfirmed(report verifyReport) bool {
	unaccounted, unconfirmed := 0, 0
	for _, route := range report.Routes {
		unaccounted += route.Unaccounted
	}
	for _, confirmed := range f.producer.sent() {
		if !confirmed {
			unconfirmed++
		}
	}
	classicNodeDied := f.from == rabbit && !f.quorum && f.rig.countersLost
	return classicNodeDied && len(report.Problems) == 1 && unaccounted > 0 && unaccounted <= unconfirmed
}

// unprovable reports whether a broker has counters that a purge would also explain. A RabbitMQ node that dies forgets
// them, and a queue counts as received the messages that it refused, or was sent while it had no leader.
func (f *flow) unprovable() bool {
	if f.to == rabbit && (f.home == bounded || f.lostLeader) {
		return true
	}
	return f.rig.countersLost && (f.to == rabbit || f.name == moving) || f.droppedCounts() || f.forgottenDeliveries() > 0
}

// droppedCounts reports whether RabbitMQ's totals for the route's idle queue are wrong. It drops the last seconds of a
// channel's counts now and then, when its connection is cut.
func (f *flow) droppedCounts() bool {
	if !f.concerns(rabbit) || f.purged {
		return false
	}
	var queue struct {
		Totals struct{ Publish, Ack int64 } `json:"message_stats"`
	}
	f.rig.rabbit.Live().API("GET", "queues/{vhost}/"+f.name, "", &queue)
	if f.from == rabbit {
		return queue.Totals.Publish < int64(f.checker.count())
	}
	return queue.Totals.Publish != queue.Totals.Ack
}

// forgottenDeliveries is by how many a killed NATS server's count of deliveries falls short of the home's messages.
// It saves a consumer's count up to 100 ms after it has deleted what was acknowledged.
func (f *flow) forgottenDeliveries() uint64 {
	if f.to != single || !f.rig.singleKilled || f.purged {
		return 0
	}
	home := &natsClient{url: f.rig.single.URL, name: f.name}
	defer home.close()
	consumer, err := home.consumer(f.rig.t.Context())
	if err != nil {
		return 0
	}
	delivered := consumer.CachedInfo().Delivered
	return delivered.Stream - min(delivered.Consumer, delivered.Stream)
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
