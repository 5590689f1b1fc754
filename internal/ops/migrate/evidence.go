package migrate

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/ops"
)

// place is a queue's home or one of its stand-ins, and what its broker says of it.
type place struct {
	name    string // of the system
	system  connectors.System
	address connectors.Address
	isHome  bool

	info  connectors.QueueInfo
	err   error
	early *connectors.Counters // from before the journal was read

	// unjournaled: the bridge may have settled messages there that have no fate in the journal.
	unjournaled bool

	// Of the messages that the bridge stored there and has not taken out again:
	found   int64  // those seen there now
	unseen  int64  // the others
	absent  int64  // of those, the least that are not there
	example string // the id of one
}

// finding is the outcome for one place. With neither problem nor doubt, nothing was lost there.
type finding struct {
	problem, doubt, note string
	missing              int64 // of the messages that the bridge stored there
}

func (p *place) String() string {
	if p.isHome {
		return "the home on " + p.name
	}
	return "the stand-in on " + p.name
}

func (p *place) examine(ctx context.Context) { p.info, p.err = examine(ctx, p.system, p.address) }

func (p *place) lag() time.Duration {
	if p.info.Counters == nil {
		return 0
	}
	return p.info.Counters.Lag
}

// compare works out what can be seen of the bridge's messages. It scans a home that no
// application is consuming, if that uses up no delivery.
func (p *place) compare(ctx context.Context, h *history) {
	t, held := h.total(p.name), max(p.info.Ready, 0)+max(p.info.Unsettled, 0)
	if !p.isHome {
		p.unseen = max(t.in-t.out-held, 0)
		p.absent = p.unseen
		return
	}
	p.absent = max(t.in-t.out-int64(len(h.arrivals)), 0) // from an earlier time as the home
	p.unseen = p.absent + int64(len(h.arrivals))
	if p.err != nil || len(h.arrivals) == 0 || !p.info.History && (p.info.Consumers > 0 || p.info.Unsettled > 0) {
		return
	}
	watch, present := ops.NewWatchdog(ctx), map[[sha256.Size]byte]int{}
	defer watch.Stop()
	err := connectors.Scan(watch.Context, p.system, p.address, func(d connectors.Delivery) (connectors.Verdict, error) {
		watch.Reset()
		present[sha256.Sum256(d.Message.Body)]++
		return connectors.Keep, nil
	})
	if err != nil {
		return // the counters must tell
	}
	for _, a := range slices.Backward(h.arrivals) {
		if present[a.hash] > 0 {
			present[a.hash]--
			p.found++
		} else {
			p.example = a.id
		}
	}
	p.unseen -= p.found
	p.absent = p.unseen
}

// needsCounters is false for a home in which all that was delivered has been seen, and that never was a stand-in.
func (p *place) needsCounters(h *history) bool {
	return !p.isHome || p.unseen > 0 || !h.covers(0) || h.total(p.name).out > 0 || !h.standIns[p.name].Since.IsZero()
}

const countersLost = " has lost its counters since, as it does when a node restarts"

// weigh decides by the broker's evidence whether anything vanished.
func (p *place) weigh(h *history) finding {
	t := h.total(p.name)
	owed := p.unseen > 0 || p.isHome && !h.covers(0) // the bridge's own messages need accounting for
	c := p.info.Counters
	switch {
	case errors.Is(p.err, connectors.ErrNoQueue):
		return p.weighMissing(h)
	case p.err != nil:
		return finding{doubt: fmt.Sprintf("%s cannot be asked: %v", p, p.err)}
	case p.isVolatileStandIn():
		return finding{doubt: fmt.Sprintf("%s stores nothing, so what the bridge missed while it was stopped, cut off or overrun is on no record:"+
			" 'qbridge status' shows cuts and drops since its start, and only the producers' own records can settle it", p)}
	case p.info.Offsets != nil:
		return p.weighOffsets(p.info.Offsets)
	case !p.needsCounters(h):
		return finding{}
	case c == nil:
		return p.withoutCounters(owed, p.name+" does not tell what consumers have acknowledged", p.info.Advice)
	case h.seemsNew(p.name, c) && h.isNew(p.name, c):
		return p.deleted("was deleted and made anew", p.gone(h))
	case h.seemsNew(p.name, c):
		return finding{doubt: fmt.Sprintf("%s is not on record as it was: either the broker lost that record in a crash or with a closed"+
			" connection, or the queue was deleted and made anew, and only the applications' own records can settle it", p)}
	case h.countsShort(p.name, c), t.in > 0 && c.Restarted.After(t.first.Add(2*c.Lag)):
		return p.withoutCounters(owed && !h.wasEmptied(p.name), p.name+countersLost, "")
	default:
		return p.weighCounters(h, c, owed)
	}
}

// weighCounters is for counters that reach back to the bridge's first use of the queue.
func (p *place) weighCounters(h *history, c *connectors.Counters, owed bool) finding {
	var b balance
	switch {
	case c.Acknowledged != connectors.Unknown:
		b = h.byAcknowledgments(p.name, c)
	case p.isHome || p.early == nil:
		b = h.byDeliveries(p.name, c)
	default:
		b = h.byDeliveries(p.name, p.early) // what has left since is not in the journal as it was read
	}
	if c.Skipped && p.isHome {
		b.vanished = max(b.vanished, 1)
	}
	f := p.weighBalance(b, p.gone(h), owed)
	if first := h.firstUse(p.name); f.problem+f.doubt != "" && !first.IsZero() && c.Restarted.After(first) && b.vanished+b.uncounted == 0 {
		return p.withoutCounters(owed && !h.wasEmptied(p.name), p.name+countersLost, "")
	}
	if f.problem+f.doubt == "" && c.Acknowledged != connectors.Unknown {
		return worse(f, p.weighTotals(c, owed && !h.wasEmptied(p.name)))
	}
	return f
}

// gone is the least number of the bridge's messages that have left by another way than the bridge.
func (p *place) gone(h *history) int64 {
	if c := p.info.Counters; p.isHome && c != nil {
		return min(max(p.absent, int64(len(h.arrivals))-c.Held), p.unseen)
	}
	return p.absent
}

func (p *place) weighBalance(b balance, gone int64, owed bool) finding {
	const causes = "purged, expired, pushed out by a limit, or taken by a consumer that has left no record"
	switch missing := min(b.vanished, p.unseen); {
	case gone > b.consumed && !b.mayBeLow:
		missing = max(missing, gone-b.consumed)
		var example string
		if p.example != "" && b.consumed == 0 {
			example = fmt.Sprintf(", among them id %q", p.example)
		}
		return finding{missing: missing, problem: fmt.Sprintf("%d delivered but missing from %s%s: %s", missing, p, example, causes)}
	case b.vanished > 0:
		return finding{missing: missing, problem: fmt.Sprintf("at least %d left %s with no acknowledgment: %s", b.vanished, p, causes)}
	case b.forgotten > 0:
		return finding{doubt: fmt.Sprintf("%d left %s with no acknowledgment on record: either they were lost, or a consumer took them and was deleted with"+
			" its counts: compare the consumers' own records with 'qbridge trace', and keep a durable consumer on other queues until they are verified", b.forgotten, p)}
	case gone > b.consumed, b.uncounted > 0:
		return finding{doubt: fmt.Sprintf("%d left %s with no acknowledgment on record: either they were purged, expired or pushed out by a limit, or"+
			" the broker miscounted, as it can in a crash or when a consumer goes away: compare the applications' own records with 'qbridge trace'", max(gone-b.consumed, b.uncounted), p)}
	case !b.purged.IsZero() && !b.partial:
		return finding{doubt: fmt.Sprintf("%s was purged or had a message deleted at %s, and its counts include redeliveries, so they cannot show"+
			" that this cost nothing: compare the consumers' own records with 'qbridge trace'", p, b.purged.UTC().Format(time.RFC3339))}
	case b.unclear > 0 && (owed || !p.isHome):
		return finding{doubt: fmt.Sprintf("%d left %s with no acknowledgment on record, perhaps refused, rejected by consumers, uncounted in a"+
			" broker's crash, or before the journal's oldest page: look in its dead-letter queue, or have 'qbridge move' to its present home take the counts from now", b.unclear, p)}
	case b.imprecise:
		return p.withoutCounters(owed, "the counters on "+p.name+" do not add up, as happens when a queue refuses messages or is busy during its move", "")
	case b.underLimits+b.unwatched > 0 && owed:
		return p.weighRedeliveries(b)
	case b.partial && p.isHome && owed && b.consumed == gone && b.purged.IsZero() && !discards(p.info.Limits):
		return finding{note: fmt.Sprintf("%s shares its stream, and its consumers have had just as many deliveries as messages have left", p)}
	case b.partial:
		return p.withoutCounters(owed && p.isHome, p.name+" does not count what this queue receives", "give it a stream of its own")
	default:
		return finding{}
	}
}

// weighRedeliveries is for those that could make up for a loss that left no other trace.
func (p *place) weighRedeliveries(b balance) finding {
	why := "purges were not on record (an administrator's 'qbridge provision' begins that record)"
	if b.underLimits > 0 {
		why = "it can discard messages by age or length"
	}
	return finding{doubt: fmt.Sprintf("at least %d deliveries from %s were redeliveries, which can hide a loss, since %s:"+
		" only the consumers' own records can settle it", b.underLimits+b.unwatched, p, why)}
}

// weighTotals is for totals that add up, and looks at what they leave out.
func (p *place) weighTotals(c *connectors.Counters, owed bool) finding {
	// The totals must bear it out, since a broker goes on reporting for a while what the pipe has settled.
	held := min(c.Unsettled, c.Received-c.Acknowledged-p.info.Ready)
	switch {
	case held > 0 && !p.isHome && !p.info.Shared && p.info.Consumers == 0:
		return finding{doubt: fmt.Sprintf("%d in %s are held by a client that has not settled them, such as one that polls with basic.get:"+
			" stop it, and ask again when producers are idle", held, p)}
	case owed && c.Restarted.IsZero():
		return p.withoutCounters(true, p.name+" does not tell whether a restart has reset its counters", "give the login the tag monitoring")
	default:
		return finding{}
	}
}

func (p *place) weighMissing(h *history) finding {
	switch {
	case !h.firstSeen(p.name).IsZero():
		return p.deleted("was deleted", p.unseen)
	case p.isHome || p.address.Traits().Optional:
		return finding{}
	default:
		return finding{doubt: fmt.Sprintf("%s does not exist, and may have been deleted with messages in it: the running bridge creates it", p)}
	}
}

// deleted is a failure only where messages that the bridge delivered are not to be seen.
func (p *place) deleted(how string, missing int64) finding {
	text := fmt.Sprintf("%s %s, and nothing shows that it was empty", p, how)
	if p.isHome && p.unseen > 0 {
		return finding{problem: text, missing: missing}
	}
	return finding{doubt: text + ": only the producers' own records can settle it"}
}

// withoutCounters takes why there are none, and what would bring them.
func (p *place) withoutCounters(owed bool, why, advice string) finding {
	switch {
	case owed && advice == "":
		advice = "only the consumers' own records can settle it"
		fallthrough
	case owed:
		return finding{doubt: fmt.Sprintf("%d delivered to %s are not seen there, and %s: %s", p.unseen, p.name, why, advice)}
	case p.isHome:
		return finding{}
	case discards(p.info.Limits):
		return finding{doubt: withAdvice(fmt.Sprintf("%s discards messages by age or length, and %s", p, why), advice)}
	default:
		return finding{note: withAdvice(fmt.Sprintf("a purge of %s would not show unless move or a running bridge had counted the messages, since %s", p, why), advice)}
	}
}

func (p *place) isVolatileStandIn() bool { return !p.isHome && p.address.Traits().Volatile }

func withAdvice(text, advice string) string {
	if advice == "" {
		return text
	}
	return text + ": " + advice
}
