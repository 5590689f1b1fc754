package faults

import (
	"context"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"time"
)

// flow is a route at work: an application that produces at its source, and one that consumes its home.
type flow struct {
	route
	rig      *rig
	producer *producer
	checker  *checker

	livesOn      string // the system that is its home now
	stopConsumer func()
	purged       bool   // the test has destroyed some of its messages
	lostLeader   bool   // its quorum queue has been without a leader
	verdict      string // the last that verify gave
	recoveries   []recovery

	// For a home on the single server, since verify last said ok:
	homeKilled    bool
	uncountedAtOK int

	// The numbers that waited at the source during the faults in which docs/guarantees.md says that order cannot hold.
	crashLoops, elections spans

	// stuck is set once a wait has run out. Later waits then fail at once, so that the other routes are still tested.
	stuck bool
}

// background runs f until the returned function is called.
func background(f func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		f(ctx)
	}()
	return func() {
		cancel()
		<-done
	}
}

func (r *rig) startFlow(route route) *flow {
	f := &flow{route: route, rig: r, checker: newChecker(route), livesOn: route.to, stopConsumer: func() {}}
	f.producer = &producer{route: route.name, client: r.client(route.from, route)}
	r.t.Cleanup(background(f.producer.run))
	r.t.Cleanup(func() { f.stopConsumer() })
	f.consume(0)
	return f
}

// consume replaces the home's consumer with one that spends this long on each message.
func (f *flow) consume(pace time.Duration) {
	f.stopConsumer()
	home, prefetch := f.rig.client(f.livesOn, f.route), 500
	if pace > 0 {
		prefetch = 1
	}
	f.stopConsumer = background(func(ctx context.Context) {
		for {
			_ = home.consume(ctx, prefetch, func(a arrival) { // after any failure it reconnects
				f.checker.see(a)
				time.Sleep(pace)
			})
			home.close()
			select {
			case <-ctx.Done():
				return
			case <-time.After(200 * time.Millisecond):
			}
		}
	})
}

// send has the producer send n more messages.
func (f *flow) send(n int) { f.producer.allowed.Add(int64(n)) }

// retry repeats check until it passes, or until progress has stayed the same for -patience.
func retry(progress func() int, check func() error) error {
	last, movedAt := progress(), time.Now()
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		err := check()
		if now := progress(); now != last {
			last, movedAt = now, time.Now()
		}
		if err == nil || time.Since(movedAt) > *patience {
			return err
		}
		time.Sleep(pause)
	}
}

func (f *flow) progress() int { return int(f.producer.stored.Load()) + f.checker.count() }

// await waits until check passes, and fails the test if the route stands still meanwhile.
func (f *flow) await(what string, check func() error) bool {
	f.rig.t.Helper()
	if f.stuck {
		return check() == nil
	}
	if err := retry(f.progress, check); err != nil {
		f.stuck = true
		f.rig.t.Errorf("%s: gave up waiting for %s: %v\nits pipe: %+v", f.name, what, err, f.pipe())
	}
	return !f.stuck
}

// pipe describes the route's pipe on the instance that owns it.
func (f *flow) pipe() pipeStatus {
	_, p := f.owner()
	return p
}

func (f *flow) owner() (owner *instance, p pipeStatus) {
	for _, in := range f.rig.bridges[f.bridge] {
		if !in.down && (owner == nil || p.State == "standby") {
			owner, p = in, in.pipes()[f.name]
		}
	}
	return owner, p
}

func (f *flow) awaitPipe(what string, is func(pipeStatus) bool) bool {
	f.rig.t.Helper()
	return f.await("its pipe to "+what, func() error {
		if p := f.pipe(); !is(p) {
			return fmt.Errorf("it is %s", p.State)
		}
		return nil
	})
}

func (f *flow) awaitProducer() bool {
	f.rig.t.Helper()
	return f.await("its source to accept messages", func() error {
		if owed := f.producer.owes(); owed > 0 {
			return fmt.Errorf("%d are left to send", owed)
		}
		return nil
	})
}

// awaitCount waits until one of a client's counts is wanted.
func (f *flow) awaitCount(what, system string, count func(client, context.Context) (int, error), wanted func(int) bool) bool {
	f.rig.t.Helper()
	c := f.rig.client(system, f.route)
	defer c.close()
	return f.await(what, func() error {
		n, err := count(c, f.rig.t.Context())
		if err == nil && !wanted(n) {
			return fmt.Errorf("it holds %d on %s", n, system)
		}
		return err
	})
}

func (f *flow) awaitBacklogAtHome(least int) bool {
	f.rig.t.Helper()
	return f.awaitCount(fmt.Sprint("its home to hold ", least), f.livesOn, client.depth, func(n int) bool { return n >= least })
}

func isZero(n int) bool { return n == 0 }

// awaitIdle waits until nothing is left at the source, in the pipe or at the home.
func (f *flow) awaitIdle() bool {
	f.rig.t.Helper()
	return f.awaitProducer() &&
		f.awaitCount("its source to empty", f.from, client.depth, isZero) &&
		f.awaitPipe("be idle", func(p pipeStatus) bool { return p.State == "running" && p.InFlight == 0 }) &&
		f.awaitCount("its home to be consumed", f.livesOn, client.unconsumed, isZero)
}

// awaitArrival waits for the consumer to have every confirmed message from this number on.
func (f *flow) awaitArrival(first int) bool {
	f.rig.t.Helper()
	return f.awaitProducer() && f.await("messages to arrive", func() error {
		if missing := f.checker.missing(f.producer.sent(), first); len(missing) > 0 {
			return fmt.Errorf("%d are missing, of which the first is number %d", len(missing), missing[0])
		}
		return nil
	})
}

// warnedOfOrder reports whether the bridge has logged that it gave up the route's order to save its messages.
func (f *flow) warnedOfOrder() bool {
	log, _ := os.ReadFile(f.rig.solo.path("qbridge.log")) // with no log there is no warning
	return slices.ContainsFunc(strings.Split(string(log), "\n"), func(line string) bool {
		return strings.Contains(line, "changes their order") && strings.HasSuffix(line, "queue="+f.name)
	})
}

// spans lists ranges of numbers, each by its first and last.
type spans [][2]int

func (s spans) contain(n int) bool {
	return slices.ContainsFunc(s, func(span [2]int) bool { return span[0] <= n && n <= span[1] })
}

// noteWaiting adds to a list the numbers that wait at the source at any time until end is called, if it ever is.
func (f *flow) noteWaiting(list *spans) (end func()) {
	i := len(*list)
	*list = append(*list, [2]int{f.checker.highestArrived(), math.MaxInt})
	return func() { (*list)[i][1] = len(f.producer.sent()) }
}

// recovery is what to do once a message with a higher number has arrived.
type recovery struct {
	after int
	do    func()
}

// onceCarrying has noteRecoveries call do, once a message that is sent from now on has arrived.
func (f *flow) onceCarrying(do func()) {
	f.recoveries = append(f.recoveries, recovery{len(f.producer.sent()) - 1, do})
}

func (f *flow) noteRecoveries() {
	for len(f.recoveries) > 0 && f.checker.highestArrived() > f.recoveries[0].after {
		f.recoveries[0].do()
		f.recoveries = f.recoveries[1:]
	}
}
