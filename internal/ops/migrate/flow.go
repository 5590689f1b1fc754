package migrate

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
)

// lossTimeout is how long a pipe must have had nothing to do before messages that left
// its stand-in, and may have been on their way to it, are given up. No success depends on it.
const lossTimeout = 10 * time.Second

// flow follows one stand-in's backlog. It is done when the stand-in is empty and the bridge
// has settled all that is known to have been in it. Producers may keep it from ever being
// empty, so a first-in, first-out queue is also done when all that were ahead are settled.
type flow struct {
	route
	address connectors.Address
	window  int64 // the most that the pipe can hold, with what its source has fetched ahead
	limits  *connectors.Limits
	start   *connectors.Counters // if they are exact, and the backlog was counted with them
	offsets *connectors.Offsets  // at the switch, if it has any
	log     *connectors.Log      // likewise
	oldest  time.Time            // nothing in the backlog is older; zero if not known

	counted           bool  // known is a number that the bridge must settle
	backlog           int64 // at the switch
	known             int64 // the least that it has held since then
	ahead             int64 // the most that must be settled for all of the backlog to be; 0 until measured
	peak              int64
	waiting           int64 // an estimate of how many are left
	contested         bool  // applications were still consuming it at the switch
	journaled         traffic
	journalIncomplete bool          // the journal has not had, or has not kept, all that the pipe settled
	lastCounts        bridge.Counts // of the pipe
	byPipe            traffic       // from those counts, which a restart loses

	unread    int64 // how many it held at the last poll, if nobody was reading it; or else 0
	emptiedAt int64 // how many were settled when it was first seen drained; 0 until then

	lastPoll   time.Time
	idle       time.Duration
	waitReason string

	done     bool
	vanished int64
	doubt    string
}

// observation is the broker's and the bridge's view of a flow, taken in this order.
type observation struct {
	info      connectors.QueueInfo
	err       error
	pipe      bridge.PipeStatus // zero if none was seen
	watched   bool              // a bridge answered
	journaled traffic
	at        time.Time
}

// settled is by the journal, which outlasts restarts, wherever that is whole.
func (f *flow) settled() traffic {
	if f.journaled.out == 0 || f.journalIncomplete && f.byPipe.out > f.journaled.out {
		return f.byPipe
	}
	return f.journaled
}

func (f *flow) countPipe(now bridge.Counts) {
	if now.Taken < f.lastCounts.Taken { // the bridge has restarted
		f.lastCounts = bridge.Counts{}
	}
	last := f.lastCounts
	undelivered := max(now.Parked+now.Expired+now.Dropped-last.Parked-last.Expired-last.Dropped, 0)
	discarded := max(now.Discarded-last.Discarded, 0)
	out := undelivered + discarded + max(now.Delivered+now.Duplicates-last.Delivered-last.Duplicates, 0)
	f.byPipe.add(traffic{out: out, repeats: out, undelivered: undelivered, discarded: discarded})
	f.lastCounts = now
}

func (f *flow) observe(o observation) {
	settledBefore, idleFor, unreadBefore := f.settled().out, time.Duration(0), f.unread
	f.unread = 0
	if o.pipe.Taken == f.lastCounts.Taken {
		idleFor = o.at.Sub(cmp.Or(f.lastPoll, o.at))
	}
	f.journaled = o.journaled
	if o.pipe.State != "" {
		f.countPipe(o.pipe.Counts)
	}
	f.lastPoll, f.waitReason = o.at, ""
	if o.pipe.State == bridge.Waiting || o.pipe.State == bridge.Paused {
		f.waitReason = cmp.Or(o.pipe.Reason, string(o.pipe.State))
	}
	switch missing := errors.Is(o.err, connectors.ErrNoQueue); {
	case missing && (f.offsets != nil || f.log != nil):
		f.done, f.doubt = true, "the stand-in on "+f.from+" was deleted"
		return
	case missing:
		o.info = connectors.QueueInfo{}
	case o.err != nil:
		f.waitReason = o.err.Error()
		return
	case o.info.Log() != nil:
		f.followLog(o.info.Log())
		return
	case o.info.Offsets != nil:
		f.followOffsets(o.info)
		return
	}
	if c := o.info.Counters; f.start != nil && c != nil {
		o.info.Ready = max(c.Held-o.info.Unsettled, 0) // as of the same moment as Received
	}
	if f.start == nil && f.counted && f.waitReason != "" && o.info.Ready >= 0 && o.info.Unsettled == 0 && o.info.Consumers == 0 {
		f.unread = o.info.Ready
		if f.unread < unreadBefore && idleFor > 0 && f.settled().out == settledBefore {
			f.writeOff(unreadBefore - f.unread)
		}
	}
	f.measure(o, settledBefore)
	f.estimate(o, settledBefore)
	f.decide(o, idleFor)
}

// writeOff counts messages as vanished at once, before newer ones make up for them.
func (f *flow) writeOff(n int64) {
	f.vanished += n
	f.known, f.backlog, f.ahead = max(f.known-n, 0), max(f.backlog-n, 0), 0
}

// estimate adds no count to one that was read later, since a message that moved on meanwhile would be in both.
func (f *flow) estimate(o observation, settledBefore int64) {
	total := max(f.known, settledBefore+max(o.info.Ready, 0), f.byPipe.out+o.pipe.InFlight)
	if f.ahead > 0 && f.inOrder() {
		total = min(total, f.ahead)
	}
	f.waiting = max(total-f.settled().out, 0)
}

// decide takes for how long the pipe has taken nothing since the last observation.
func (f *flow) decide(o observation, idleFor time.Duration) {
	ready, held, settled := o.info.Ready, o.info.Unsettled, f.settled()
	drained := ready <= 0 && o.pipe.Held() == 0 && (held == 0 || held == connectors.Unknown && o.pipe.State == bridge.Running)
	if drained {
		f.idle += idleFor
	}
	switch short := f.known - settled.out; {
	case ready == connectors.Unknown:
		f.waitReason = cmp.Or(f.waitReason, o.info.Advice)
		if drained && f.idle >= lossTimeout {
			f.done, f.doubt = true, withAdvice(f.from+" does not tell how many messages are left there", o.info.Advice)
		}
	case drained && short <= 0 && f.mayBeFetched(held):
	case drained && short <= 0, f.ahead > 0 && f.inOrder() && settled.distinct() >= f.ahead:
		f.done = true
		f.doubt = f.mayHaveDiscarded(o.at)
	case drained && (f.idle >= lossTimeout || f.start != nil && f.journaled.out > 0):
		f.endShort(short)
	}
}

// endShort ends a flow whose stand-in is empty although so many have not been settled.
func (f *flow) endShort(short int64) {
	f.done = true
	switch {
	case f.journalIncomplete || f.journaled.out == 0 && f.byPipe.out > 0:
		f.doubt = fmt.Sprintf("%d were not seen to arrive, and without a whole journal a restart of the bridge loses their count", short)
	case f.start != nil:
		f.vanished = short
	default:
		f.vanished += short // to those written off
	}
}

// mayBeFetched reports whether part of the backlog may be on a stalled link to the bridge, while newer messages
// that overtook it make up the count. The link keeps its order, so it has to deliver more, or stay silent for long.
func (f *flow) mayBeFetched(held int64) bool {
	settled := f.settled().out
	if f.inOrder() || held != connectors.Unknown || f.backlog == 0 || settled <= f.backlog {
		return false
	}
	if f.emptiedAt == 0 {
		f.emptiedAt, f.idle = settled, 0
	}
	return settled == f.emptiedAt && f.idle < lossTimeout
}

// measure raises the counts of what the stand-in has held.
func (f *flow) measure(o observation, settledBefore int64) {
	ready, held, settled := o.info.Ready, o.info.Unsettled, f.settled().out
	switched := o.pipe.State == bridge.Running || !f.contested && (o.pipe.State != "" || !o.watched)
	if ready == connectors.Unknown || !f.counted && !switched {
		return
	}
	f.peak = max(f.peak, ready)
	c := o.info.Counters
	switch {
	case f.start != nil && c != nil:
		f.known = max(f.known, f.backlog+c.Received-f.start.Received)
		if f.journaled.out > 0 && !f.journalIncomplete {
			f.vanished = max(f.vanished, f.known-settled-c.Held-o.pipe.InFlight)
		}
	case held == connectors.Unknown:
		f.known = max(f.known, settledBefore+ready)
	case !f.counted:
		f.known = max(ready-f.window, 0) // the broker may still have counted some that were settled
	}
	if f.ahead == 0 && o.pipe.State != "" {
		if held == connectors.Unknown && f.backlog > 0 {
			held = o.pipe.InFlight
		} else if held == connectors.Unknown {
			held = f.window
		}
		f.ahead = max(f.known, settled+ready+held)
	}
	if !f.counted {
		f.counted, f.backlog = true, f.known
	}
}

// inOrder reports whether the first messages to leave are those that were waiting.
func (f *flow) inOrder() bool { return f.limits != nil && !f.limits.Priorities }

// mayHaveDiscarded says why a full count proves nothing: newer messages may have made up for discarded ones.
func (f *flow) mayHaveDiscarded(now time.Time) string {
	l := f.limits
	if !discards(l) || f.start != nil || f.vanished > 0 || f.settled().out <= f.backlog {
		return ""
	}
	const unseen = "the stand-in on %s has a %s limit and producers went on, so some may have been discarded unseen: 'qbridge verify' tells, when they are idle"
	switch {
	case l.MaxAge > 0 && now.Sub(f.oldest) > l.MaxAge:
		return fmt.Sprintf(unseen, f.from, "time")
	case !l.RefusesWhenFull && (l.MaxBytes > 0 || l.MaxMessages > 0 && 2*f.peak > l.MaxMessages):
		return fmt.Sprintf(unseen, f.from, "length")
	default:
		return ""
	}
}
