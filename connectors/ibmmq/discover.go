package ibmmq

import (
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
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
	commands, err := parseMQSC(text)
	if err != nil {
		return nil, err
	}
	notConsumed, aliases := map[string]string{}, map[string][]string{}
	for _, c := range commands {
		notConsumed[c.values["DEADQ"]] = "it is the queue manager's dead-letter queue"
		notConsumed[c.values["BOQNAME"]] = "it is the backout queue of " + c.name
		notConsumed[c.values["INITQ"]] = "it is the initiation queue of " + c.name
		if target := c.values["TARGET"] + c.values["TARGQ"]; c.object == "QALIAS" {
			aliases[target] = append(aliases[target], c.name)
		}
	}
	var found []connectors.Discovered
	for _, c := range commands {
		if c.verb != "DEFINE" || c.object != "QLOCAL" || s.hides(&c) {
			continue
		}
		notes := c.notes()
		if names := aliases[c.name]; len(names) > 0 {
			notes = append(notes, "applications may know it by an alias: "+strings.Join(names, ", "))
		}
		found = append(found, connectors.Discovered{Name: c.name, Notes: notes, NotConsumed: notConsumed[c.name]})
	}
	slices.SortStableFunc(found, func(a, b connectors.Discovered) int { return strings.Compare(a.Name, b.Name) })
	return slices.CompactFunc(found, func(a, b connectors.Discovered) bool { return a.Name == b.Name }), nil
}

// hides reports whether a queue is temporary, the queue manager's or the bridge's.
func (s *system) hides(c *command) bool {
	prefixes := []string{"SYSTEM.", "AMQ.", "CSQ.", s.settings.LegalName(s.bridge) + "."}
	return c.name == "" || slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(c.name, prefix) }) ||
		c.name == s.settings.DeadLetter || c.name == s.stateQueue.Queue ||
		c.values["USAGE"] == "XMITQ" || c.values["DEFTYPE"] == "TEMPDYN"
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
	if _, triggered := c.values["TRIGGER"]; triggered {
		notes = append(notes, "TRIGGER: the application that it starts would compete with the bridge; set NOTRIGGER")
	}
	return notes
}

type command struct {
	verb, object, name string
	values             map[string]string // by keyword
}

var (
	comment       = regexp.MustCompile(`(?m)^[ \t]*\*.*\n?`)
	continuation  = regexp.MustCompile(`\+[ \t]*\n[ \t]*|-[ \t]*\n`)
	parameter     = regexp.MustCompile(`(\w+)(?:\s*\(\s*(?:'((?:[^']|'')*)'|([^)]*))\s*\))?`)
	abbreviations = map[string]string{"DEF": "DEFINE", "QL": "QLOCAL", "QA": "QALIAS", "ALT": "ALTER"}
)

func parseMQSC(dump []byte) (commands []command, err error) {
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(dump))
	for line := range strings.Lines(continuation.ReplaceAllString(comment.ReplaceAllString(text, ""), "")) {
		c := command{values: map[string]string{}}
		for i, match := range parameter.FindAllStringSubmatch(line, -1) {
			// MQSC folds to upper case all that is not quoted.
			keyword, value := strings.ToUpper(match[1]), strings.TrimSpace(match[2]+strings.ToUpper(match[3]))
			if whole, ok := abbreviations[keyword]; ok {
				keyword = whole
			}
			switch i {
			case 0:
				c.verb = keyword
			case 1:
				c.object, c.name = keyword, value
			default:
				c.values[keyword] = value
			}
		}
		if c.verb == "DEFINE" || c.verb == "ALTER" {
			commands = append(commands, c)
		}
	}
	if len(commands) == 0 {
		return nil, errors.New("the dump has no DEFINE command: it should be MQSC, as dmpmqcfg -m QMGR -a writes it")
	}
	return commands, nil
}
