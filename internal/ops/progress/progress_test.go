package progress

import (
	"testing"
	"time"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/internal/config"
	"github.com/qbridge/qbridge/internal/ops/monitor"
	"github.com/qbridge/qbridge/internal/state"
)

// scene is a queue that moved three hours ago with 100 messages, was verified an hour ago, and whose old system has just passed its check.
type scene struct {
	evidence
	pipe   monitor.Pipe
	quiet  state.Quiet
	record state.Progress
	check  Check
	queue  foreignq.Queue
}

func (s *scene) retire(verdict string) {
	s.queue.ForeignIn, s.file.Retired, s.record.Verdict.Verdict = nil, map[string]config.System{"old": {}}, verdict
}

func TestNothingIsClaimedWithoutItsEvidence(t *testing.T) {
	now := time.Now()
	ago := func(d time.Duration) time.Time { return now.Add(-d) }
	for name, c := range map[string]struct {
		change   func(*scene)
		stage    Stage
		verified bool
		canGo    Answer
	}{
		"all is proved":                {func(*scene) {}, Drained, true, Yes},
		"no check":                     {func(s *scene) { s.check = Check{} }, Drained, true, Unproven},
		"a check under way":            {func(s *scene) { s.check.Running = true }, Drained, true, Unproven},
		"an old check":                 {func(s *scene) { s.check.At = ago(checkTTL + time.Second) }, Drained, true, Unproven},
		"a check for less quiet":       {func(s *scene) { s.check.QuietFor = 1 }, Drained, true, Unproven},
		"a reload since":               {func(s *scene) { s.check.file = &config.File{} }, Drained, true, Unproven},
		"a check that found some":      {func(s *scene) { s.check.Count = 1 }, Drained, true, No},
		"no count":                     {func(s *scene) { s.pipe.Backlog = nil }, Unknown, true, No},
		"a consumer":                   {func(s *scene) { s.pipe.Readers = new(1) }, InUse, true, No},
		"a gap in the watch":           {func(s *scene) { s.quiet.Since = ago(time.Minute) }, Drained, false, Unproven},
		"a move since":                 {func(s *scene) { s.record.Move.At = ago(time.Minute) }, Drained, false, Unproven},
		"a loss":                       {func(s *scene) { s.record.Verdict.Verdict = "failed" }, Drained, false, Unproven},
		"a stand-in that nobody reads": {func(s *scene) { s.queue.ForeignIn, s.check = nil, Check{} }, Unknown, true, Unproven},
		"but a check has seen it":      {func(s *scene) { s.queue.ForeignIn = nil }, Unknown, true, Yes},
		"retired with no proof":        {func(s *scene) { s.retire("unproven") }, Drained, false, Yes},
		"retired with a loss":          {func(s *scene) { s.retire("failed") }, Drained, false, Unproven},
		"use of the connector queue":   {func(s *scene) { s.lastOnConnectorQueue = ago(time.Minute) }, Drained, false, Unproven},
		"a producer":                   {func(s *scene) { s.pipe.Taken, s.quiet.Last = 101, ago(time.Minute) }, InUse, false, No},
		"a message on its way":         {func(s *scene) { s.pipe.Backlog, s.quiet.Last = new(int64(1)), now }, InUse, false, No},
		"a message that is held":       {func(s *scene) { s.pipe.Backlog, s.pipe.State = new(int64(1)), bridge.Paused }, Draining, false, No},
		"a dead letter": {func(s *scene) {
			s.Health = map[string]monitor.Health{"old": {DeadLetters: new(int64(1)), ByQueue: map[string]int64{"orders": 1}}}
		}, Drained, false, No},
	} {
		s := scene{
			evidence: evidence{file: &config.File{}, from: "old", quietFor: time.Hour, countedSince: ago(4 * time.Hour)},
			pipe:     monitor.Pipe{Backlog: new(int64(0)), Readers: new(0)},
			quiet:    state.Quiet{Last: ago(2 * time.Hour), Since: ago(2 * time.Hour), Until: now},
			queue:    foreignq.Queue{Name: "orders", Home: "new", ForeignIn: []string{"old"}},
			record: state.Progress{
				Move:    &state.Move{From: "old", To: "new", At: ago(3 * time.Hour), Backlog: new(int64(100))},
				Verdict: &state.Verdict{Verdict: "ok", At: ago(time.Hour), Home: "new"},
			},
		}
		s.pipe.PipeStatus = bridge.PipeStatus{Queue: "orders", From: "old", Role: bridge.RoleStandIn, State: bridge.Running, Counts: bridge.Counts{Taken: 100}}
		s.check = Check{At: ago(time.Second), QuietFor: time.Hour.Seconds(), file: s.file}
		c.change(&s)
		if s.Time = now; s.queue.On("old") {
			s.Pipes, s.working = []monitor.Pipe{s.pipe}, map[route]*monitor.Pipe{{"orders", "old"}: &s.pipe}
		}
		s.records = map[string]state.Progress{"orders": s.record}
		s.seen = map[string]map[state.QuietKey]state.Quiet{"old": {state.QuietKeyOf(bridge.RoleStandIn, "orders"): s.quiet}}

		row := s.describe(&s.queue)
		answer := s.retirement([]Queue{row}, s.check)
		verified := row.Verdict.Verdict == "ok" && row.Verdict.Outdated == ""
		if row.Stage != c.stage || verified != c.verified || answer.CanGo != c.canGo {
			t.Errorf("%s: the queue is %q with the verdict %+v, and the answer is %+v", name, row.Stage, row.Verdict, answer)
		}
	}
}
