package cli

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/internal/admin"
	"github.com/qbridge/qbridge/internal/ops/monitor"
)

// countColumns add up to the first. The rare ones are shown only once some pipe has any.
var countColumns = []countColumn{
	{"TAKEN", false, func(p monitor.Pipe) int64 { return p.Taken }},
	{"DELIVERED", false, func(p monitor.Pipe) int64 { return p.Delivered }},
	{"PARKED", false, func(p monitor.Pipe) int64 { return p.Parked }},
	{"EXPIRED", false, func(p monitor.Pipe) int64 { return p.Expired }},
	{"DUPLICATES", true, func(p monitor.Pipe) int64 { return p.Duplicates }},
	{"DROPPED", true, func(p monitor.Pipe) int64 { return p.Dropped }},
	{"DISCARDED", true, func(p monitor.Pipe) int64 { return p.Discarded }},
	{"RETURNED", true, func(p monitor.Pipe) int64 { return p.Returned }},
	{"IN FLIGHT", false, func(p monitor.Pipe) int64 { return p.InFlight }},
}

type countColumn struct {
	title string
	rare  bool
	of    func(monitor.Pipe) int64
}

func writeStatus(w io.Writer, status admin.Flows, all bool) error {
	shown := slices.DeleteFunc(slices.Clone(status.Pipes), func(p monitor.Pipe) bool {
		return !all && p.To == "" && p.Taken == 0 && p.State != bridge.Waiting && !isPositive(p.Backlog) && !isPositive(p.DeadLetters)
	})
	if len(shown) == 0 {
		fmt.Fprintln(w, "The bridge runs, but has no pipe to show: a queue is bridged once its foreign_in names a system.")
	} else if err := writePipes(w, shown); err != nil {
		return err
	}
	writeWaitReasons(w, status.Pipes)
	var remarks strings.Builder
	writeFaults(&remarks, status)
	writeGaps(&remarks, shown)
	writeRemarks(&remarks, status)
	if remarks.Len() > 0 {
		fmt.Fprint(w, "\n", remarks.String())
	}
	if status.ReloadError != "" {
		fmt.Fprintf(w, "\nThe last reload failed, so an older configuration is in force:\n%s\n", safeLines(status.ReloadError))
	}
	return nil
}

func writePipes(w io.Writer, pipes []monitor.Pipe) error {
	columns := slices.DeleteFunc(slices.Clone(countColumns), func(c countColumn) bool {
		return c.rare && !slices.ContainsFunc(pipes, func(p monitor.Pipe) bool { return c.of(p) > 0 })
	})
	titles := []string{"QUEUE", "FROM", "TO", "STATE"}
	for _, c := range columns {
		titles = append(titles, c.title)
	}
	t := newTable(w, append(titles, "BACKLOG", "OLDEST", "AT HOME", "CONSUMERS", "DEAD")...)
	for _, p := range pipes {
		cells := []string{p.Queue, p.From, cmp.Or(p.To, "(any)"), stateOf(p)}
		for _, c := range columns {
			cells = append(cells, strconv.FormatInt(c.of(p), 10))
		}
		t.row(append(cells, orDash(p.Backlog), oldest(p), orDash(p.AtHome), orDash(p.Consumers), orDash(p.DeadLetters))...)
	}
	return t.flush()
}

func stateOf(p monitor.Pipe) string {
	if p.Stalled {
		return "stalled"
	}
	return string(p.State)
}

// nameStalled says where a stalled pipe's messages wait.
func nameStalled(p monitor.Pipe) string {
	name := p.Queue + " from " + p.From
	switch n := len(p.StalledPartitions); n {
	case 0:
		return name
	case 1:
		return fmt.Sprintf("%s (partition %d)", name, p.StalledPartitions[0])
	default:
		return fmt.Sprintf("%s (partition %d and %d more)", name, p.StalledPartitions[0], n-1)
	}
}

func isPositive(n *int64) bool { return n != nil && *n > 0 }

func orDash[N int | int64](n *N) string {
	if n == nil {
		return "-"
	}
	return strconv.FormatInt(int64(*n), 10)
}

func oldest(p monitor.Pipe) string {
	size, unit := 1, "s"
	switch seconds := p.OldestAge; {
	case seconds == 0:
		return "-"
	case seconds >= 2*86400:
		size, unit = 86400, "d"
	case seconds >= 2*3600:
		size, unit = 3600, "h"
	case seconds >= 2*60:
		size, unit = 60, "m"
	}
	if !p.AgeExact {
		return fmt.Sprintf(">=%d%s", int(p.OldestAge)/size, unit)
	}
	return fmt.Sprintf("%d%s", int(p.OldestAge)/size, unit)
}

// someOf names a few, and counts the others.
func someOf(names []string) string {
	const mostNamed = 3
	if others := len(names) - mostNamed; others > 0 {
		names = append(names[:mostNamed:mostNamed], count(others, "other"))
	}
	return safe(strings.Join(names, ", "))
}

// writeWaitReasons gives each reason once, because one outage stops many pipes.
func writeWaitReasons(w io.Writer, pipes []monitor.Pipe) {
	var reasons []string
	held := map[string][]monitor.Pipe{}
	for _, p := range pipes {
		if p.State == bridge.Waiting {
			if held[p.Reason] == nil {
				reasons = append(reasons, p.Reason)
			}
			held[p.Reason] = append(held[p.Reason], p)
		}
	}
	for _, reason := range reasons {
		var names []string
		for _, p := range held[reason] {
			names = append(names, p.Queue+" from "+p.From)
		}
		first := slices.MinFunc(held[reason], func(a, b monitor.Pipe) int { return a.Since.Compare(b.Since) })
		fmt.Fprintf(w, "\nWaiting since %s: %s\n", first.Since.Local().Format(time.DateTime), someOf(names))
		fmt.Fprintf(w, "  why:   %s\n", safe(reason))
		if first.Advice != "" {
			fmt.Fprintf(w, "  to do: %s\n", safe(first.Advice))
		}
	}
}

func writeGaps(w io.Writer, pipes []monitor.Pipe) {
	var cutOff []string
	for _, p := range pipes {
		if p.Gaps > 0 {
			cutOff = append(cutOff, fmt.Sprintf("%s from %s (%s)", p.Queue, p.From, count(int(p.Gaps), "time")))
		}
	}
	if len(cutOff) > 0 {
		fmt.Fprintf(w, "Cut off from a source that stores nothing, so messages may be lost: %s\n", someOf(cutOff))
	}
}

// writeFaults names what is wrong beyond any one pipe.
func writeFaults(w io.Writer, status admin.Flows) {
	for _, system := range slices.Sorted(maps.Keys(status.Health)) {
		health := status.Health[system]
		if health.Unreachable != "" {
			fmt.Fprintf(w, "%s does not answer, so its counts are missing: %s\n", safe(system), safe(health.Unreachable))
		}
		if health.Spool != nil && health.Spool.Full {
			fmt.Fprintf(w, "The spool of %s is full, so publishers are refused: let its pipes run, or give it more room\n", safe(system))
		}
	}
	for _, e := range status.Exchanges {
		if !e.Routing && status.Health[e.System].Unreachable == "" {
			fmt.Fprintf(w, "Exchange %s may not route on %s: %s\n", safe(e.Exchange), safe(e.System), safe(e.Reason))
		}
	}
	if status.Counting {
		fmt.Fprintln(w, "The brokers are still being asked, so some counts are missing: run this again")
	}
}

func writeRemarks(w io.Writer, status admin.Flows) {
	const oldCount = 30 * time.Second
	var unread, stalled, routing []string
	var countAge time.Duration
	for _, p := range status.Pipes {
		if !p.CountedAt.IsZero() {
			countAge = max(countAge, status.Time.Sub(p.CountedAt))
		}
		if p.Stalled {
			stalled = append(stalled, nameStalled(p))
		}
		if isPositive(p.AtHome) && p.Consumers != nil && *p.Consumers == 0 {
			unread = append(unread, fmt.Sprintf("%s (%d on %s)", p.Queue, *p.AtHome, p.To))
		}
	}
	if countAge > oldCount {
		fmt.Fprintf(w, "The brokers' counts are up to %v old: name a queue to have it counted again\n", countAge.Round(time.Second))
	}
	if len(stalled) > 0 {
		fmt.Fprintf(w, "Messages wait, and none has moved for a minute or more: %s\n", someOf(stalled))
	}
	if len(unread) > 0 {
		fmt.Fprintf(w, "Unread at the home, with no consumer: %s\n", someOf(slices.Compact(unread)))
	}
	for _, system := range slices.Sorted(maps.Keys(status.Health)) {
		health := status.Health[system]
		if isPositive(health.DeadLetters) {
			fmt.Fprintf(w, "%s on %s in all: see 'qbridge dead list'\n", count(*health.DeadLetters, "dead letter"), safe(system))
		}
		if spool := health.Spool; spool != nil && spool.Limit > 0 {
			fmt.Fprintf(w, "The spool of %s holds %s of %s (%d%%)\n",
				safe(system), humanize.IBytes(uint64(spool.Bytes)), humanize.IBytes(uint64(spool.Limit)), 100*spool.Bytes/spool.Limit)
		}
	}
	for _, e := range status.Exchanges {
		if e.Routing {
			routing = append(routing, e.Exchange+" on "+e.System)
		}
	}
	if len(routing) > 0 {
		fmt.Fprintf(w, "Exchanges that route as the file says: %s\n", someOf(routing))
	}
}
