package migrate

import (
	"testing"

	"github.com/qbridge/qbridge/connectors"
)

func TestOffsetsThatWerePassedOverAreNoSuccess(t *testing.T) {
	for name, c := range map[string]struct {
		passed          connectors.Offsets
		fails, unproven bool
	}{
		"none":        {},
		"single ones": {passed: connectors.Offsets{Single: 3}},
		"lost":        {passed: connectors.Offsets{Lost: 2}, fails: true},
		"unreadable":  {passed: connectors.Offsets{Unreadable: 2}, unproven: true},
		"made anew":   {passed: connectors.Offsets{Replaced: true}, unproven: true},
	} {
		f, now := &flow{offsets: &connectors.Offsets{End: 100}}, c.passed
		now.Next, now.End = 99, 150 // producers go on
		if f.observe(observation{info: connectors.QueueInfo{Ready: 51, Offsets: &now}}); f.done || f.waiting != 1 {
			t.Errorf("%s: with one message to go, it is %+v", name, f)
		}
		now.Next = 100
		f.observe(observation{info: connectors.QueueInfo{Ready: 50, Offsets: &now}})
		if !f.done || f.vanished > 0 != c.fails || f.doubt != "" != c.unproven {
			t.Errorf("%s: the move ends as %+v", name, f)
		}
		if found := new(place).weighOffsets(&now); found.problem != "" != c.fails || found.doubt != "" != c.unproven {
			t.Errorf("%s: verify finds %+v", name, found)
		}
	}
}
