package retire

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/state"
)

// minute counts from an hour ago. Minute 0 stands for no time.
func minute(n int) time.Time {
	if n == 0 {
		return time.Time{}
	}
	return anHourAgo.Add(time.Duration(n) * time.Minute)
}

var anHourAgo = time.Now().Add(-time.Hour)

func quiet(last, since, until int) state.Quiet {
	return state.Quiet{Last: minute(last), Since: minute(since), Until: minute(until)}
}

func TestOnlyStretchesThatTouchAreJoined(t *testing.T) {
	for name, c := range map[string]struct{ a, b, want state.Quiet }{
		"overlapping":         {quiet(0, 1, 20), quiet(0, 10, 30), quiet(0, 1, 30)},
		"a gap":               {quiet(0, 1, 9), quiet(0, 10, 30), quiet(0, 10, 30)},
		"a message within":    {quiet(0, 1, 30), quiet(15, 0, 0), quiet(15, 15, 30)},
		"a message after":     {quiet(0, 1, 30), quiet(40, 0, 0), quiet(40, 0, 0)},
		"nothing and nothing": {},
	} {
		if got, swapped := join(c.a, c.b), join(c.b, c.a); got != c.want || swapped != c.want {
			t.Errorf("%s: got %v and %v, want %v", name, got, swapped, c.want)
		}
	}
}

func TestOnlyARunningPipeWatches(t *testing.T) {
	for pipeState, want := range map[bridge.State]state.Quiet{
		bridge.Running: quiet(5, 10, 60), bridge.Waiting: quiet(5, 0, 0), bridge.Paused: quiet(5, 0, 0), bridge.Standby: quiet(5, 0, 0),
	} {
		pipe := bridge.PipeStatus{Queue: "q", From: "old", Role: bridge.RoleStandIn, State: pipeState, Since: minute(10), LastMessage: minute(5)}
		if got := watched([]bridge.PipeStatus{pipe}, "old", minute(60))[state.QuietKeyOf(bridge.RoleStandIn, "q")]; got != want {
			t.Errorf("%s: got %v", pipeState, got)
		}
	}
}

func TestAPipeThatDoesNotSayWhenProvesNothing(t *testing.T) {
	pipe := bridge.PipeStatus{Queue: "q", From: "old", Role: bridge.RoleStandIn, State: bridge.Running, Since: minute(10), Counts: bridge.Counts{Delivered: 1}}
	if got := watched([]bridge.PipeStatus{pipe}, "old", minute(60))[state.QuietKeyOf(bridge.RoleStandIn, "q")]; got != (state.Quiet{}) {
		t.Errorf("got %v", got)
	}
}

type historian struct {
	connectors.Base
	connectors.Surveyor
	says connectors.Traffic
	err  error
}

func (h historian) Traffic(context.Context, []connectors.Address, time.Time) ([]connectors.Traffic, error) {
	if h.err != nil {
		return nil, h.err
	}
	return []connectors.Traffic{h.says}, nil
}

// The bridge saw a message at minute 5, stopped at 20, and has run again since 30.
func TestOnlyTheBrokerClosesAGap(t *testing.T) {
	for name, c := range map[string]struct {
		broker    connectors.System
		wantSince int // 0: ask again
	}{
		"quiet throughout":     {historian{says: connectors.Traffic{QuietSince: minute(15)}}, 5},
		"a message in the gap": {historian{says: connectors.Traffic{Last: minute(24), QuietSince: minute(25)}}, 25},
		"counters were reset":  {historian{says: connectors.Traffic{QuietSince: minute(1)}}, 30},
		"it proves nothing":    {historian{}, 30},
		"it keeps no record":   {connectors.Base{}, 30},
		"it does not answer":   {historian{err: errors.New("down")}, 0},
	} {
		stored, live := map[state.QuietKey]state.Quiet{"q": quiet(5, 5, 20)}, map[state.QuietKey]state.Quiet{"q": quiet(0, 30, 59)}
		decided := closeGaps(t.Context(), c.broker, map[state.QuietKey]connectors.Address{"q": nil}, stored, live)
		if got := join(stored["q"], live["q"]).Since; decided != (c.wantSince > 0) || decided && !got.Equal(minute(c.wantSince)) {
			t.Errorf("%s: decided is %v, with quiet since %v", name, decided, got)
		}
	}
}
