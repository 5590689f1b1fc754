package migrate

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/qbridge/qbridge/connectors"
)

// A log needs no counters. A home shows each message itself, before or behind its consumers' position. On a stand-in,
// the journal must have as many as the position has passed. For what retention has removed, earlier readings must tell.

const removedUntaken = "up to %d that the journal lacks were passed over in %s, and retention has removed them: only the producers' own records can settle it"

// logReading is a log at the start of a period.
type logReading struct {
	*connectors.Log
	period int
}

// logAudit is the work on a place that is a log.
type logAudit struct {
	*place
	log      logAt
	h        *history
	readings []logReading // oldest first
	removed  int64        // of the bridge's messages, those that a home no longer has
	proved   int          // the last period that verify began with a reading, or 0
}

func (p *place) weighLog(ctx context.Context, h *history) finding {
	a := &logAudit{place: p, log: logAt{p.system, p.address, p.info.Log()}, h: h}
	for i, period := range h.periods {
		if c := period.Counters[p.name]; c != nil && c.Log != nil {
			a.readings = append(a.readings, logReading{c.Log, i})
			if period.Verified {
				a.proved = i
			}
		}
	}
	var home finding
	if p.isHome {
		home = a.weighHome(ctx)
	}
	if slices.ContainsFunc(a.unproved(), func(r logReading) bool { return r.ID != a.log.now.ID }) {
		return p.deleted("was deleted and made anew", p.unseen)
	}
	return worse(worse(home, a.weighRetention()), worse(a.weighStandIn(ctx), a.weighEnds()))
}

// unproved returns the readings from the last ok on.
func (a *logAudit) unproved() []logReading {
	return slices.DeleteFunc(slices.Clone(a.readings), func(r logReading) bool { return r.period < a.proved })
}

// precedes reports whether all that was journaled in a period came after a reading. Only a move reads while no pipe sends there.
func (a *logAudit) precedes(r logReading, period int) bool {
	return r.period < period || r.period == period && a.h.periods[period].Moving
}

// weighHome looks for each message that the bridge has delivered.
func (a *logAudit) weighHome(ctx context.Context) finding {
	t, now := a.h.total(a.name), a.log.now
	a.unseen = max(t.in-t.out, int64(len(a.h.arrivals)))
	absent, err := a.findArrivals(ctx)
	a.unseen -= a.found
	a.absent, a.removed = a.unseen, int64(len(absent))
	switch missing := a.beyondRetention(absent); {
	case err != nil:
		return finding{doubt: fmt.Sprintf("%s cannot be read: %v", a.place, err)}
	case len(absent) > 0 && slices.ContainsFunc(now.Partitions, func(p connectors.LogPartition) bool { return p.Stable < p.End }):
		a.removed = 0
		return finding{doubt: fmt.Sprintf("%d delivered to %s are not seen there, where an open transaction hides the newest records: ask again when it has ended", len(absent), a.name)}
	case len(absent) > 0 && now.Compacted:
		return finding{doubt: fmt.Sprintf("%d delivered to %s are not seen there, and compaction removes records whether they were read or not:"+
			" only the consumers' own records can settle it", len(absent), a.name)}
	case missing > 0:
		return finding{missing: missing, problem: fmt.Sprintf("%d delivered but missing from %s, which retention does not explain: the broker has lost them", missing, a.place)}
	case len(absent) > 0 && now.Group == "":
		return finding{doubt: fmt.Sprintf("retention has removed %d that were delivered to %s, and nothing shows that they were read: give its address the consumers' group", len(absent), a.name)}
	case a.found > 0 && now.Group != "" && now.Members == 0 && slices.ContainsFunc(now.Partitions, isUnplaced):
		return finding{doubt: fmt.Sprintf("group %q has no offset for part of %s, so its consumers may pass over what waits there: 'qbridge move' to its present home sets one", now.Group, a.place)}
	default:
		return finding{}
	}
}

func isUnplaced(p connectors.LogPartition) bool {
	return p.Next == connectors.Unknown && p.End > p.First
}

// findArrivals counts as found those that the consumers have not passed, and returns those that are not in the log at all.
func (a *logAudit) findArrivals(ctx context.Context) (absent []arrival, err error) {
	arrivals, now := a.h.arrivals, a.log.now
	for _, r := range a.readings {
		if a.h.periods[r.period].Verified && r.Group != "" && r.Waiting() == 0 { // all before it were seen to be consumed
			arrivals = slices.DeleteFunc(slices.Clone(arrivals), func(m arrival) bool { return m.period < r.period })
		}
	}
	if len(arrivals) == 0 {
		return nil, nil
	}
	from := new(connectors.Log)
	for _, r := range a.readings {
		if r.ID == now.ID && a.precedes(r, arrivals[0].period) {
			from = r.Log
		}
	}
	type copies struct{ waiting, passed int }
	seen := make(map[[sha256.Size]byte]copies, len(arrivals))
	for _, m := range arrivals {
		seen[m.hash] = copies{}
	}
	stable := func(n int) int64 { return now.Partitions[n].Stable }
	err = a.log.read(ctx, positions(from), stable, func(partition int, offset int64, d connectors.Delivery) {
		hash := sha256.Sum256(d.Message.Body)
		c, wanted := seen[hash]
		if now.Group != "" && offset < now.Partitions[partition].Next {
			c.passed++
		} else {
			c.waiting++
		}
		if wanted {
			seen[hash] = c
		}
	})
	for _, m := range slices.Backward(arrivals) {
		c := seen[m.hash]
		switch {
		case c.waiting > 0:
			c.waiting--
			a.found++
		case c.passed > 0:
			c.passed--
		default:
			absent = append(absent, m)
		}
		seen[m.hash] = c
	}
	return absent, err
}

// beyondRetention returns by how many the absent messages outnumber the offsets that retention has removed since they came.
func (a *logAudit) beyondRetention(absent []arrival) (missing int64) {
	for _, r := range append([]logReading{{new(connectors.Log), -1}}, a.readings...) {
		var short int64
		for _, m := range absent {
			if a.precedes(r, m.period) {
				short++
			}
		}
		for n, p := range a.log.now.Partitions {
			short -= max(p.First-positions(r.Log)(n), 0)
		}
		missing = max(missing, short)
	}
	return missing
}

// weighRetention demands that the reader had passed all that retention has removed. A consumer that was overtaken
// jumps ahead and leaves no trace, so its position counts only as it was before the removal.
func (a *logAudit) weighRetention() finding {
	now := a.log.now
	unread := now.Skipped() // by the bridge
	for _, r := range a.unproved() {
		unread = max(unread, r.Skipped())
	}
	if !a.isHome {
		unread += now.Lost()
	}
	switch lost := now.Lost(); {
	case unread > 0:
		return finding{problem: fmt.Sprintf("retention removed up to %d from %s before the bridge had read them", unread, a.place)}
	case lost > 0 && now.Group != "":
		return finding{missing: min(lost, a.removed), problem: fmt.Sprintf("retention removed up to %d from %s before group %q had read them", lost, a.place, now.Group)}
	case a.isHome && a.removed == 0 && a.h.covers(a.proved), !a.isHome && a.h.total(a.name).in == 0:
		return finding{}
	}
	readings := append(a.unproved(), logReading{now, len(a.h.periods)})
	if a.isHome && a.proved == 0 && a.removed > 0 && !a.precedes(readings[0], a.h.arrivals[0].period) {
		readings = slices.Insert(readings, 0, logReading{new(connectors.Log), 0})
	}
	var unseen int64
	for i, later := range readings[1:] {
		earlier := readings[i]
		if home := a.h.periods[earlier.period].Home; home != a.name && (!a.isHome || home != "" && later.Log != now) {
			continue
		}
		for n, p := range later.Partitions {
			unseen += max(p.First-positions(earlier.Log)(n), 0)
		}
	}
	if unseen > 0 {
		return finding{doubt: fmt.Sprintf("retention has removed up to %d from %s that its consumers were not seen to pass first:"+
			" only their own records can settle it", unseen, a.place)}
	}
	return finding{}
}

// weighEnds notices a partition that has become shorter, as after the election of a replica that was behind.
func (a *logAudit) weighEnds() finding {
	for _, r := range a.unproved() {
		for n, p := range r.Partitions {
			if end := a.log.now.Partition(n).End; end < p.End {
				return finding{doubt: fmt.Sprintf("partition %d of %s has lost its newest records, and ends at %d, not %d: only the producers' own records can settle it", n, a.place, end, p.End)}
			}
		}
	}
	return finding{}
}

// weighStandIn checks each stretch in which the bridge was the reader.
func (a *logAudit) weighStandIn(ctx context.Context) (f finding) {
	var start *logReading // of the stretch that is open
	began := a.proved     // the period in which it may have begun
	for _, r := range a.unproved() {
		switch period := a.h.periods[r.period]; {
		case period.Home == a.name:
			if start != nil && period.HandOver {
				f = worse(f, a.weighStretch(ctx, began, *start, r.Log))
			}
			start, began = nil, r.period+1
		case start == nil && r.Members == 0:
			start = &r
		}
	}
	switch {
	case a.isHome:
		return f
	case start != nil:
		return worse(f, a.weighStretch(ctx, began, *start, a.log.now))
	}
	if whole := a.weighPassage(ctx, 0, positions(new(connectors.Log)), a.log.now); whole.problem+whole.doubt != "" {
		return worse(f, finding{doubt: fmt.Sprintf("nothing records where the bridge began to read %s, so records may have been passed over:"+
			" have 'qbridge move' to its present home take the offsets from now", a.place)})
	}
	return f
}

func worse(f, g finding) finding {
	return finding{problem: cmp.Or(f.problem, g.problem), doubt: cmp.Or(f.doubt, g.doubt), note: cmp.Or(f.note, g.note), missing: max(f.missing, g.missing)}
}

// weighStretch allows for a pipe that was at work during the first reading: what it had journaled by then, it had not all committed.
func (a *logAudit) weighStretch(ctx context.Context, began int, start logReading, end *connectors.Log) finding {
	f := a.weighPassage(ctx, began, positions(start.Log), end)
	if began < start.period {
		f = worse(f, a.weighPassage(ctx, start.period, ends(start.Log), end))
	}
	return f
}

// weighPassage sets what the position has passed against what the journal has from a period on.
func (a *logAudit) weighPassage(ctx context.Context, since int, from offsetIn, until *connectors.Log) finding {
	var taken traffic
	for i := since; i < len(a.h.periods); i++ {
		taken.add(a.h.traffic[systemPeriod{a.name, i}])
		taken.out += a.h.periods[i].Received[a.name]
	}
	if !a.h.covers(since) {
		return finding{note: fmt.Sprintf("the journal no longer reaches back far enough to show it, had someone moved the offsets of %s ahead", a.place)}
	}
	passed, err := a.log.passed(ctx, from, until, taken.distinct())
	switch {
	case err != nil:
		return finding{doubt: fmt.Sprintf("%s cannot be read: %v", a.place, err)}
	case passed.messages > taken.out:
		return finding{problem: fmt.Sprintf("at least %d in %s were passed over, and the bridge did not take them: another consumer had them, or the offsets were moved", passed.messages-taken.out, a.place)}
	case passed.most() > taken.out:
		return finding{doubt: fmt.Sprintf(removedUntaken, passed.most()-taken.out, a.place)}
	case passed.most() > taken.distinct():
		return finding{note: fmt.Sprintf("%d from %s look alike and may be repeats, so it would not show if as many had been passed over", passed.most()-taken.distinct(), a.name)}
	default:
		return finding{}
	}
}
