package ibmmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/qbridge/qbridge/connectors"
)

// Discover reads MQSC, as "dmpmqcfg -a" or an administrator writes it.
func (s *system) Discover(_ context.Context, dump io.Reader) ([]connectors.Discovered, error) {
	if dump == nil {
		return nil, connectors.Mark(errors.ErrUnsupported, "IBM MQ's queues are discovered from a dump: run dmpmqcfg -m QMGR -a, and give its output with --file")
	}
	text, err := io.ReadAll(dump)
	if err != nil {
		return nil, err
	}
	m, err := runMQSC(string(text))
	if err != nil {
		return nil, err
	}
	names := slices.Sorted(maps.Keys(m.queues))
	notConsumed, aliases := map[string]string{}, map[string][]string{}
	for _, name := range names {
		q := m.queues[name]
		if backout := q.values["BOQNAME"]; backout != name { // which it may have inherited
			notConsumed[backout] = cmp.Or(notConsumed[backout], "it is the backout queue of "+name)
		}
		if initiation := q.values["INITQ"]; initiation != name {
			notConsumed[initiation] = cmp.Or(notConsumed[initiation], "it is the initiation queue of "+name)
		}
		if q.object == "QALIAS" {
			aliases[q.values["TARGET"]] = append(aliases[q.values["TARGET"]], name)
		}
	}
	notConsumed[m.deadLetterQueue] = "it is the queue manager's dead-letter queue"

	var found []connectors.Discovered
	for _, name := range names {
		q := m.queues[name]
		if reason := s.reasonToSkip(q); reason != "" {
			found = append(found, connectors.Discovered{Name: name, Skipped: reason})
			continue
		}
		notes := q.notes()
		if len(aliases[name]) > 0 {
			notes = append(notes, "applications may know it by an alias: "+strings.Join(aliases[name], ", "))
		}
		found = append(found, connectors.Discovered{Name: name, Notes: notes, NotConsumed: notConsumed[name]})
	}
	for _, what := range m.unread {
		found = append(found, connectors.Discovered{Skipped: what})
	}
	return found, nil
}

// reasonToSkip is "" for a queue that belongs in a catalog.
func (s *system) reasonToSkip(q *command) string {
	hasPrefix := func(prefix string) bool { return strings.HasPrefix(q.name, prefix) }
	switch {
	case slices.ContainsFunc([]string{"SYSTEM.", "AMQ.", "CSQ."}, hasPrefix):
		return "the queue manager's own"
	case hasPrefix(s.settings.LegalName(s.bridge)+".") || q.name == s.settings.DeadLetter || q.name == s.stateQueue.Queue:
		return "the bridge's own"
	case q.object != "QLOCAL":
		return q.object + ", which holds no messages"
	case q.values["USAGE"] == "XMITQ":
		return "for transmission"
	case q.values["DEFTYPE"] == "TEMPDYN":
		return "temporary"
	default:
		return ""
	}
}

func (c *command) notes() (notes []string) {
	unusual := func(attribute string, usual ...string) bool {
		return c.values[attribute] != "" && !slices.Contains(usual, c.values[attribute])
	}
	note := func(applies bool, attribute, consequence string) {
		if applies {
			notes = append(notes, fmt.Sprintf("%s(%s): %s", attribute, c.values[attribute], consequence))
		}
	}
	note(unusual("MAXDEPTH", "5000", "999999999"), "MAXDEPTH", "the length limit does not carry over")
	note(unusual("MAXMSGL", "4194304"), "MAXMSGL", "the size limit does not carry over")
	note(unusual("DEFPRTY", "0"), "DEFPRTY", "priorities cross, but another system may not deliver by them")
	note(unusual("CAPEXPRY", "NOLIMIT"), "CAPEXPRY", "the time limit does not carry over")
	note(unusual("BOQNAME"), "BOQNAME", "consumers elsewhere will not move failing messages there")
	note(unusual("CLUSTER"), "CLUSTER", "the bridge reads only this queue manager's instance of the queue")
	note(unusual("STREAMQ"), "STREAMQ", "messages sent on another system are not copied there")
	note(unusual("DEFPSIST", "YES"), "DEFPSIST", "messages are not persistent unless their sender says so")
	if c.values["TRIGGER"] == "YES" {
		notes = append(notes, "TRIGGER: the application that it starts would compete with the bridge; set NOTRIGGER")
	}
	if c.unseen != "" {
		notes = append(notes, "it may have other attributes, since the file does not define "+c.unseen)
	}
	return notes
}
