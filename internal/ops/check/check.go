// Package check says what a valid configuration will do, and whether its systems are ready for it.
package check

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"slices"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/internal/config"
)

// Level says how much a finding matters.
type Level string

// The levels.
const (
	Error   Level = "error" // some pipe could not run
	Warning Level = "warning"
	Note    Level = "note"
)

// Finding is a remark about a place in the configuration.
type Finding struct {
	Level   Level  `json:"level"`
	File    string `json:"file"`
	Line    int    `json:"line"`
	Column  int    `json:"column"`
	Message string `json:"message"`
}

func newFinding(level Level, at config.Position, format string, args ...any) Finding {
	return Finding{level, at.File, at.Line, at.Column, fmt.Sprintf(format, args...)}
}

// Mistake returns a configuration's mistake as a finding.
func Mistake(p config.Problem) Finding { return newFinding(Error, p.Position, "%s", p.Message) }

// Pipe is a pipe that the bridge would run.
type Pipe struct {
	Queue     string            `json:"queue"`
	From      string            `json:"from"`
	To        string            `json:"to"`
	Guarantee foreignq.Delivery `json:"guarantee"`

	destination connectors.Address
	source      connectors.Traits
}

// Report is the result of a check.
type Report struct {
	Pipes    []Pipe
	Findings []Finding // in the order of the files
}

// Count returns how many findings have a level.
func (r Report) Count(level Level) (n int) {
	for _, f := range r.Findings {
		if f.Level == level {
			n++
		}
	}
	return n
}

func (r *Report) add(found []Finding) {
	r.Findings = append(r.Findings, found...)
	slices.SortStableFunc(r.Findings, func(a, b Finding) int {
		return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line))
	})
}

// Plan touches no broker. The bridge is that of file, and need not be running.
func Plan(file *config.File, b *bridge.Bridge) Report {
	return plan(file, b, Warning) // the configuration may be checked on another machine than the bridge's
}

func plan(file *config.File, b *bridge.Bridge, missingFile Level) Report {
	report := Report{Pipes: plannedPipes(file, b)}
	found := append(review(file, report.Pipes), reviewExchanges(file)...)
	for _, r := range file.References {
		if _, err := os.Stat(r.Path); errors.Is(err, fs.ErrNotExist) {
			found = append(found, newFinding(missingFile, r.Position, "%s: %s does not exist", r.Key, r.Path))
		}
	}
	report.add(found)
	return report
}

func plannedPipes(file *config.File, b *bridge.Bridge) (pipes []Pipe) {
	for _, p := range b.Status() {
		pipe := Pipe{Queue: p.Queue, From: p.From, To: p.To, Guarantee: p.Guarantee, source: p.Source.Traits()}
		switch p.Role {
		case bridge.RoleStandIn:
			pipe.destination = file.Catalog.Queue(p.Queue).Addresses[p.To]
		case bridge.RoleSubscription:
			pipe.destination = file.Catalog.Topic(p.Queue).Addresses[p.To]
		default:
			continue
		}
		pipes = append(pipes, pipe)
	}
	return pipes
}

// review says what is valid but may surprise.
func review(file *config.File, pipes []Pipe) (found []Finding) {
	pushOnly := map[string]bool{}
	for _, p := range pipes {
		at := file.Position(p.Queue)
		switch {
		case p.Guarantee == foreignq.BestEffort:
			found = append(found, newFinding(Warning, at,
				"%s from %s to %s can lose messages, because one of its addresses stores nothing, and can repeat them without delivery: at-most-once", p.Queue, p.From, p.To))
		case p.Guarantee == foreignq.ExactlyOnce && !p.source.Identifies:
			found = append(found, newFinding(Note, at,
				"%s from %s is exactly once by message id: of two messages with one id only the first arrives, and one with no id may arrive twice",
				p.Queue, p.From))
		}
		if condition := p.destination.Traits().OnceIf; condition != "" && p.Guarantee == foreignq.ExactlyOnce {
			found = append(found, newFinding(Note, at, "%s from %s to %s is exactly once only if %s", p.Queue, p.From, p.To, condition))
		}
		if p.source.PushOnly && !pushOnly[p.From] {
			pushOnly[p.From] = true
			found = append(found, newFinding(Note, file.Systems[p.From].Position,
				"the bridge cannot read a queue that exists on %s: senders there must address the bridge, as 'qbridge locate' shows", p.From))
		}
	}
	if file.HTTP.Listen != "" && file.HTTP.TLS == nil && !isLoopback(file.HTTP.Listen) {
		found = append(found, newFinding(Note, config.Position{File: file.Path, Line: 1, Column: 1},
			"http listens beyond this machine without tls, so a token sent from elsewhere travels in the clear"))
	}
	return found
}

func isLoopback(hostPort string) bool {
	host, _, _ := net.SplitHostPort(hostPort)
	address, _ := netip.ParseAddr(host)
	return host == "localhost" || address.IsLoopback()
}
