package bridge_test

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
)

// slowToClose is a broker that counts the sources that close at once.
type slowToClose struct {
	*broker
	takes                 time.Duration
	closing, most, closed int
}

type slowSource struct {
	connectors.Source
	broker *slowToClose
}

func (b *slowToClose) Open(connectors.Env) connectors.System { return b }

func (b *slowToClose) OpenSource(ctx context.Context, from connectors.Address, options connectors.SourceOptions) (connectors.Source, error) {
	source, err := b.broker.OpenSource(ctx, from, options)
	return slowSource{source, b}, err
}

func (s slowSource) Close(ctx context.Context) error {
	b := s.broker
	b.do(func() { b.closing, b.most = b.closing+1, max(b.most, b.closing+1) })
	time.Sleep(b.takes)
	b.do(func() { b.closing, b.closed = b.closing-1, b.closed+1 })
	return s.Source.Close(ctx)
}

func TestManySourcesCloseInTurnUnlessTheyAreSlow(t *testing.T) {
	const queues = 100
	for takes, atOnce := range map[time.Duration]bool{10 * time.Millisecond: false, 5 * time.Second: true} {
		withRig(t, func(r *rig) {
			slow := &slowToClose{broker: r.a, takes: takes}
			r.config.Systems["a"] = bridge.System{Settings: slow}
			for i := range queues {
				name := strconv.Itoa(i)
				r.addQueue(name, "b", "a")
				r.b.queues[name] = &queue{}
			}
			r.start()
			r.Stop()
			if slow.closed < queues || (slow.most > queues/2) != atOnce {
				r.Errorf("with %v for each, %d sources closed, and %d at once", takes, slow.closed, slow.most)
			}
		})
	}
}

func TestStalledHasOnlyThePipesThatCarryNothing(t *testing.T) {
	withRig(t, func(r *rig) {
		r.addQueue("homeless", "b", "a")
		r.addQueue("held", "b", "a")
		r.start()
		r.SetPaused(r.Context(), []string{"held"})
		stalled := map[string]bridge.State{}
		for _, p := range r.Stalled() {
			stalled[p.Queue] = p.State
		}
		if len(stalled) != 2 || stalled["homeless"] != bridge.Waiting || stalled["held"] != bridge.Paused {
			r.Errorf("got %v", stalled)
		}
		if pipes := r.StatusOf("orders"); len(pipes) != 1 || pipes[0].State != bridge.Running {
			r.Errorf("orders has %+v", pipes)
		}
	})
}
