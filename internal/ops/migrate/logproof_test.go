package migrate

import (
	"context"
	"crypto/sha256"
	"strings"
	"testing"
	"time"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/state"
	"github.com/qbridge/qbridge/message"
)

// letterLog is one partition with a letter at each offset. A dot holds no message.
type letterLog struct {
	connectors.Base
	connectors.LogSystem
	letters string
}

func (l letterLog) ReadLog(_ context.Context, _ connectors.Address, spans []connectors.Span, visit func(int, int64, connectors.Delivery)) error {
	for offset := spans[0].From; offset < spans[0].To; offset++ {
		if letter := l.letters[offset]; letter != '.' {
			visit(0, offset, connectors.Delivery{Message: &message.Message{Body: []byte{letter}}})
		}
	}
	return nil
}

func logWith(first, next, end int64, changes ...func(*connectors.Log)) *connectors.Log {
	log := &connectors.Log{ID: "1", Group: "workers", Partitions: []connectors.LogPartition{{First: first, Next: next, End: end, Stable: end}}}
	for _, change := range changes {
		change(log)
	}
	return log
}

// logPeriod is a period that begins with a reading, and in which the bridge stores some letters in the log and takes others.
type logPeriod struct {
	state.Period
	reading *connectors.Log
	in, out string
}

func TestALogIsWeighedByItsOffsets(t *testing.T) {
	var (
		movedIn  = state.Period{Home: "log", Moving: true, HandOver: true}
		movedOut = state.Period{Home: "other", Moving: true}
		atHome   = state.Period{Home: "log"}
		proved   = state.Period{Home: "log", Verified: true}
		abcd     = logPeriod{movedIn, logWith(0, 0, 0), "abcd", ""}
	)
	for name, c := range map[string]struct {
		periods        []logPeriod
		letters        string
		now            *connectors.Log
		found          int64
		problem, doubt string
	}{
		"half is consumed":     {periods: []logPeriod{abcd}, letters: "ab.cd.", now: logWith(0, 3, 6), found: 2},
		"the broker lost one":  {periods: []logPeriod{abcd}, letters: "abxd", now: logWith(0, 4, 4), problem: "1 delivered but missing"},
		"an older one is like": {periods: []logPeriod{{movedIn, logWith(0, 1, 1), "ab", ""}}, letters: "axb", now: logWith(0, 3, 3), problem: "1 delivered but missing"},
		"it lost one, and retention took others": {
			periods: []logPeriod{abcd, {atHome, logWith(0, 6, 6), "", ""}, {atHome, logWith(0, 6, 6), "ef", ""}},
			letters: "ab.cd.ex", now: logWith(6, 8, 8), problem: "1 delivered but missing",
		},
		"retention stays behind the readings": {
			periods: []logPeriod{abcd, {atHome, logWith(0, 2, 4), "", ""}, {atHome, logWith(2, 4, 4), "", ""}}, letters: "abcd", now: logWith(4, 4, 4),
		},
		"retention passes a reading": {
			periods: []logPeriod{abcd, {atHome, logWith(0, 2, 4), "", ""}, {atHome, logWith(3, 4, 4), "", ""}}, letters: "abcd", now: logWith(4, 4, 4),
			doubt: "removed up to 1",
		},
		"compaction": {
			periods: []logPeriod{abcd}, letters: "a.cd", now: logWith(0, 4, 4, func(l *connectors.Log) { l.Compacted = true }), doubt: "compaction",
		},
		"compaction of what was proved consumed": {
			periods: []logPeriod{abcd, {proved, logWith(0, 4, 4), "", ""}}, letters: "a.cd", now: logWith(0, 4, 4, func(l *connectors.Log) { l.Compacted = true }),
		},
		"an open transaction": {
			periods: []logPeriod{abcd}, letters: "ab.cd", now: logWith(0, 0, 5, func(l *connectors.Log) { l.Partitions[0].Stable = 2 }), found: 2, doubt: "open transaction",
		},
		"the group's offsets have expired": {periods: []logPeriod{abcd}, letters: "abcd", now: logWith(0, connectors.Unknown, 4), found: 4, doubt: "has no offset"},
		"retention, and no group": {
			periods: []logPeriod{abcd}, letters: "abcd", now: logWith(1, 0, 4, func(l *connectors.Log) { l.Group = "" }), found: 3, doubt: "give its address the consumers' group",
		},
		"it has become shorter":   {periods: []logPeriod{{movedOut, logWith(0, 4, 4), "", ""}}, letters: "ab", now: logWith(0, 4, 2), doubt: "lost its newest"},
		"a stand-in with markers": {periods: []logPeriod{{movedOut, logWith(0, 1, 3), "", "bc"}}, letters: "ab.c.", now: logWith(0, 5, 5)},
		"passed over before the way back": {
			periods: []logPeriod{{movedOut, logWith(0, 0, 0), "", "a"}, {movedIn, logWith(0, 3, 3), "", ""}}, letters: "abc", now: logWith(0, 3, 3), problem: "at least 2",
		},
		"consumed after the way back": {
			periods: []logPeriod{{movedOut, logWith(0, 0, 0), "", "a"}, {movedIn, logWith(0, 1, 3), "", ""}}, letters: "abc", now: logWith(0, 3, 3),
		},
		"an operator steps over a gap": {periods: []logPeriod{{movedOut, logWith(0, 0, 0), "", "c"}}, letters: "abc", now: logWith(2, 3, 3), doubt: "up to 2 that the journal lacks"},
		"nothing says where it began":  {periods: []logPeriod{{movedOut, nil, "", "c"}}, letters: "abc", now: logWith(0, 3, 3), doubt: "nothing records where"},
	} {
		t.Run(name, func(t *testing.T) {
			var periods []state.Period
			for _, p := range c.periods {
				p.Counters = map[string]*connectors.Counters{"log": {Log: p.reading}}
				periods = append(periods, p.Period)
			}
			h := newHistory(periods[len(periods)-1].Home, periods)
			for i, p := range c.periods {
				in := page("other", "log", 1, p.in, p.in, bridge.Delivered)
				for n := range in.Entries {
					in.Entries[n].BodyHash = sha256.Sum256([]byte{p.in[n]})
				}
				h.read(in, i+1)
				h.read(page("log", "other", 2, p.out, p.out, bridge.Delivered), i+1)
			}
			p := &place{name: "log", system: letterLog{letters: c.letters}, isHome: h.home == "log", info: connectors.QueueInfo{Counters: &connectors.Counters{Log: c.now}}}
			got := p.weighLog(t.Context(), h)
			says := func(text, want string) bool { return strings.Contains(text, want) && (text == "") == (want == "") }
			if !says(got.problem, c.problem) || c.problem == "" && !says(got.doubt, c.doubt) || p.found != c.found {
				t.Errorf("it found %d and says %+v, want %d, the problem %q and the doubt %q", p.found, got, c.found, c.problem, c.doubt)
			}
		})
	}
}

func TestTheBridgeRecordsALogOnlyWhereThatAddsEvidence(t *testing.T) {
	read := func(ago time.Duration, next int64) state.Period {
		return state.Period{Began: time.Now().Add(-ago), Counters: map[string]*connectors.Counters{"log": {Log: logWith(0, next, 9)}}}
	}
	for name, c := range map[string]struct {
		periods      []state.Period
		isHome, want bool
	}{
		"a stand-in, at first":          {nil, false, true},
		"a stand-in, later":             {[]state.Period{read(2*time.Hour, 1)}, false, false},
		"a home that has moved on":      {[]state.Period{read(2*time.Hour, 1), {}}, true, true},
		"a home that stands still":      {[]state.Period{read(2*time.Hour, 5)}, true, false},
		"a home that was just read":     {[]state.Period{read(2*time.Hour, 1), read(time.Minute, 2)}, true, false},
		"a home in the midst of a move": {[]state.Period{read(2*time.Hour, 1), {Moving: true}}, true, false},
	} {
		if got := needsReading(c.periods, "log", c.isHome, logWith(0, 5, 9), time.Hour); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
