package msmq

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"unicode"
	"unicode/utf16"

	"github.com/google/uuid"

	"github.com/qbridge/qbridge/internal/wire/srmp"
)

const (
	forbiddenInPath = `\;+,"`
	privateStep     = `private$\`
	directOS        = "DIRECT=OS:"
)

// A reach says what a format name tells of where its queue is.
type reach uint8

const (
	reachLocal      reach = iota
	reachRemote           // one queue on another computer
	reachRegistered       // PUBLIC= or PRIVATE=: one queue, and only MSMQ knows where
	reachHTTP             // its acknowledgments may have no way back
	reachMany             // a multicast address, a distribution list or a list of format names
)

// A queueName is a queue as the native transport knows it.
type queueName struct {
	formatName string
	reach      reach
	path       string // of a local queue: `private$\orders`, or `orders` if it is public
}

var thisComputer = sync.OnceValue(func() string {
	name, _ := os.Hostname() // localhost will do if there is none
	return cmp.Or(name, "localhost")
})

func isThisComputer(host string) bool {
	const netBIOSLength = 15
	own := thisComputer()
	return slices.ContainsFunc([]string{".", "localhost", own, own[:min(len(own), netBIOSLength)]}, func(name string) bool { return strings.EqualFold(host, name) })
}

func localName(path string) queueName {
	return queueName{formatName: directOS + publicPrefix + path, path: path}
}
func privateName(name string) queueName { return localName(privateStep + name) }

// parseQueueName reads a private queue's name, a path name or a format name.
func parseQueueName(text string) (queueName, error) {
	name := trimPrefixFold(trimPrefixFold(text, "FormatName:"), "MSMQ:")
	if _, err := srmp.ParseQueueURL(name); err == nil && !strings.Contains(name, ",") {
		name = "DIRECT=" + srmp.TrimFormatName(name)
	}
	parsed, ok := parseFormatName(name)
	if !ok {
		parsed, ok = parsePathName(trimPrivate(name))
	}
	if !ok || strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsPrint(r) || r == unicode.ReplacementChar }) {
		return queueName{}, fmt.Errorf(`%.200q is no MSMQ queue: give a name of 1 to %d characters with none of %s, a path name such as HOST\private$\NAME, or a format name`,
			text, maxQueueName, forbiddenInPath)
	}
	return parsed, nil
}

func trimPrefixFold(text, prefix string) string {
	if len(text) >= len(prefix) && strings.EqualFold(text[:len(prefix)], prefix) {
		return text[len(prefix):]
	}
	return text
}

func parseFormatName(name string) (queueName, bool) {
	if first, others, isList := strings.Cut(name, ","); isList {
		_, firstOK := parseFormatName(first)
		_, othersOK := parseFormatName(others)
		return queueName{formatName: name, reach: reachMany}, firstOK && othersOK
	}
	kind, rest, _ := strings.Cut(name, "=")
	switch strings.ToUpper(kind) {
	case "DIRECT":
		return parseDirectName(rest)
	case "PUBLIC":
		return queueName{formatName: name, reach: reachRegistered}, uuid.Validate(rest) == nil
	case "PRIVATE":
		computer, number, _ := strings.Cut(rest, `\`)
		return queueName{formatName: name, reach: reachRegistered},
			uuid.Validate(computer) == nil && number != "" && strings.Trim(number, "0123456789abcdefABCDEF") == ""
	case "MULTICAST", "DL":
		return queueName{formatName: name, reach: reachMany}, rest != ""
	default:
		return queueName{}, false
	}
}

func parseDirectName(address string) (queueName, bool) {
	protocol, path, _ := strings.Cut(address, ":")
	parsed, ok := parsePathName(path)
	ok = ok && strings.Contains(path, `\`)
	switch strings.ToUpper(protocol) {
	case "OS":
		return parsed, ok
	case "TCP":
		return queueName{formatName: "DIRECT=" + address, reach: reachRemote}, ok
	default:
		_, err := srmp.ParseQueueURL(address)
		return queueName{formatName: "DIRECT=" + address, reach: reachHTTP}, err == nil
	}
}

func parsePathName(text string) (queueName, bool) {
	host, path, hasHost := strings.Cut(text, `\`)
	if !hasHost {
		kind, _, isFormatName := strings.Cut(strings.ToUpper(text), "=")
		misspelt := isFormatName && slices.Contains([]string{"DIRECT", "PUBLIC", "PRIVATE", "MACHINE", "MULTICAST", "DL"}, kind)
		return privateName(text), isPathStep(text) && !misspelt
	}
	name := trimPrefixFold(path, privateStep)
	if name != path {
		path = privateStep + name
	}
	ok := isPathStep(name) && isPathStep(host) && !strings.ContainsAny(host, "= ") && !strings.EqualFold(name, "private$")
	if isThisComputer(host) {
		return localName(path), ok
	}
	return queueName{formatName: directOS + host + `\` + path, reach: reachRemote}, ok
}

func isPathStep(step string) bool {
	return step != "" && len(utf16.Encode([]rune(step))) <= maxQueueName && !strings.ContainsAny(step, forbiddenInPath)
}

// String is the path name of a local queue, and otherwise the format name.
func (n queueName) String() string {
	if n.reach == reachLocal {
		return publicPrefix + n.path
	}
	return n.formatName
}

func (n queueName) key() string { return strings.ToLower(n.String()) }

// bare is the last step of the name.
func (n queueName) bare() string { return n.formatName[strings.LastIndexAny(n.formatName, `\`)+1:] }

func (n queueName) isPrivate() bool { return strings.HasPrefix(n.path, privateStep) }

// forOthers is the format name by which any computer finds a local queue.
func (n queueName) forOthers() string { return directOS + thisComputer() + `\` + n.path }
