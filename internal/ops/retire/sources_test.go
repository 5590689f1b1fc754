package retire

import (
	"strings"
	"testing"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
)

type durableAddress struct{ connectors.Address }

func (durableAddress) Traits() connectors.Traits { return connectors.Traits{} }

func TestAStreamIsNeededForWhatTheBridgeCouldNotRead(t *testing.T) {
	s := source{Place: bridge.Place{Queue: "log", Role: bridge.RoleStandIn, System: "old", Address: durableAddress{}}, name: "log", running: true}
	s.Offsets = &connectors.Offsets{Next: 90, End: 90, Single: 1}
	if problem := s.problem(); problem != "" {
		t.Errorf("a stream that was read whole has the problem %q", problem)
	}
	s.Offsets.Unreadable = 40
	if problem := s.problem(); !strings.Contains(problem, "40 offsets") {
		t.Errorf("a stream that was not has the problem %q", problem)
	}
}

func TestAStandInIsNeededForAMessageThatAwaitsMemory(t *testing.T) {
	for awaits, want := range map[bool]string{true: "the stand-in of q on old holds 1 message", false: ""} {
		s := source{Place: bridge.Place{Queue: "q", Role: bridge.RoleStandIn, System: "old", Address: durableAddress{}}, name: "q"}
		s.Unsettled, s.Consumers = connectors.Unknown, 1
		s.addPipe(&bridge.PipeStatus{State: bridge.Running, AwaitsMemory: awaits})
		if got, _, _ := strings.Cut(s.problem(), ":"); got != want {
			t.Errorf("the problem is %q, want %q", got, want)
		}
	}
}
