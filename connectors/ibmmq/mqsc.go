package ibmmq

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// command is an MQSC command. A queue is described by the DEFINE that would create it as it is now.
type command struct {
	line               int
	verb, object, name string
	values             map[string]string // by keyword
	replace            bool
	unseen             string // a queue that it takes attributes from, and that the script does not define
}

// scriptResult is what an MQSC script leaves on a queue manager.
type scriptResult struct {
	queues          map[string]*command // of every type, which share their names
	deadLetterQueue string
	unread          []string
}

var (
	// Columns 73 to 80 of a z/OS data set are no part of the command.
	sequenceNumber = regexp.MustCompile(`^(.{72})\w{3}\d{5}$`)
	parameter      = regexp.MustCompile(`;.*|(\w+)(?:\s*\(\s*(?:'((?:[^']|'')*)'|([^()']*))\s*\))?|[()']`)
	synonyms       = map[string]string{
		"DEF": "DEFINE", "ALT": "ALTER", "QL": "QLOCAL", "QA": "QALIAS", "QR": "QREMOTE", "QM": "QMODEL", "TARGQ": "TARGET",
	}
	// A new queue is like its type's default queue, unless it is LIKE another.
	defaultQueues = map[string]string{
		"QLOCAL": "SYSTEM.DEFAULT.LOCAL.QUEUE", "QALIAS": "SYSTEM.DEFAULT.ALIAS.QUEUE",
		"QREMOTE": "SYSTEM.DEFAULT.REMOTE.QUEUE", "QMODEL": "SYSTEM.DEFAULT.MODEL.QUEUE",
	}
	otherVerbs = strings.Fields(`ARCHIVE ARC BACKUP CLEAR DISPLAY DIS END EXIT MOVE PING PURGE QUIT RECOVER REC REFRESH REF
		RESET RESOLVE RES RESUME RVERIFY REV SET START STA STOP SUSPEND`)
)

// runMQSC applies a script's commands in order.
func runMQSC(script string) (*scriptResult, error) {
	r := &scriptResult{queues: map[string]*command{}}
	var defines bool
	var badLines, topics []string
	for _, s := range statements(script) {
		c, wellFormed := parseCommand(s)
		changes := c.verb == "DEFINE" || c.verb == "ALTER" || c.verb == "DELETE"
		_, isQueue := defaultQueues[c.object]
		switch {
		case slices.Contains(otherVerbs, c.verb):
		case !changes || c.object == "" || isQueue && (!wellFormed || c.name == ""):
			badLines = append(badLines, fmt.Sprint(c.line))
			continue
		case isQueue:
			r.apply(c)
		case c.object == "QMGR":
			if name, given := c.values["DEADQ"]; given {
				r.deadLetterQueue = name
			}
		case c.object == "TOPIC" && c.verb == "DEFINE" && !strings.HasPrefix(c.name, "SYSTEM."):
			topics = append(topics, c.name)
		}
		defines = defines || changes
	}
	if !defines {
		return nil, errors.New("the dump has no DEFINE command: it should be MQSC, as dmpmqcfg -m QMGR -a writes it")
	}
	if len(topics) > 0 {
		r.unread = append(r.unread, "topics, which the bridge does not support: "+strings.Join(topics, ", "))
	}
	if len(badLines) > 0 {
		r.unread = append(r.unread, "what is not valid MQSC, at line "+strings.Join(badLines, ", "))
	}
	return r, nil
}

func (r *scriptResult) apply(c *command) {
	existing := r.queues[c.name]
	switch {
	case existing != nil && (existing.object != c.object || c.verb == "DEFINE" && !c.replace):
		// The queue manager refuses the command.
	case c.verb == "DELETE":
		delete(r.queues, c.name)
	case c.verb == "ALTER" && existing != nil:
		maps.Copy(existing.values, c.values)
	case c.verb == "ALTER":
		c.unseen, r.queues[c.name] = c.name, c
	default:
		like := c.values["LIKE"]
		if model := r.queues[cmp.Or(like, defaultQueues[c.object])]; model != nil {
			own := c.values
			c.values = maps.Clone(model.values)
			maps.Copy(c.values, own)
			if like != "" {
				c.unseen = model.unseen
			}
		} else if !strings.HasPrefix(like, "SYSTEM.DEFAULT.") {
			c.unseen = like
		}
		r.queues[c.name] = c
	}
}

type statement struct {
	line int // where it begins
	text string
}

// statements drops comments, and joins lines: "+" goes on at the next line's first character that is not blank, "-" at its start.
func statements(script string) (all []statement) {
	var current strings.Builder
	var first int
	var continued byte
	// The last line is blank, to end a command that the script leaves open.
	for i, line := range strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(script)+"\n", "\n") {
		line = strings.TrimRight(sequenceNumber.ReplaceAllString(strings.TrimRight(line, " \t"), "$1"), " \t\x1a")
		if strings.HasPrefix(strings.TrimSpace(line), "*") {
			continue
		}
		if continued == 0 {
			first = i + 1
		}
		if continued != '-' {
			line = strings.TrimSpace(line)
		}
		continued = 0
		if strings.HasSuffix(line, "+") || strings.HasSuffix(line, "-") {
			continued, line = line[len(line)-1], line[:len(line)-1]
		}
		current.WriteString(line)
		if continued == 0 && current.Len() > 0 {
			all = append(all, statement{first, current.String()})
			current.Reset()
		}
	}
	return all
}

// parseCommand reports a command as not well formed if a quote or a parenthesis has no partner.
func parseCommand(s statement) (c *command, wellFormed bool) {
	c, wellFormed = &command{line: s.line, values: map[string]string{}}, true
	for _, match := range parameter.FindAllStringSubmatch(s.text, -1) {
		// MQSC folds to upper case all that is not quoted.
		keyword, value := strings.ToUpper(match[1]), strings.TrimSpace(match[2]+strings.ToUpper(match[3]))
		keyword = cmp.Or(synonyms[keyword], keyword)
		switch {
		case keyword == "":
			wellFormed = wellFormed && match[0][0] == ';' // which ends the command
		case c.verb == "":
			c.verb = keyword
		case keyword == "REPLACE" || keyword == "NOREPLACE": // z/OS writes it before the object
			c.replace = keyword == "REPLACE"
		case c.object == "":
			c.object, c.name = keyword, value
		case keyword == "TRIGGER":
			c.values["TRIGGER"] = "YES"
		case keyword == "NOTRIGGER":
			c.values["TRIGGER"] = "NO"
		default:
			c.values[keyword] = value
		}
	}
	return c, wellFormed
}
