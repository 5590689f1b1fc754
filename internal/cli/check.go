package cli

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/spf13/cobra"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/internal/config"
)

func (a *app) checkCommand() *cobra.Command {
	var connect bool
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Check the configuration, and print each pipe's guarantee",
		Long: `Report every mistake in the configuration as file:line:column, and exit 2 if there is any.
Otherwise print the guarantee that really holds on each pipe.

With --connect, also try each login, queue and right, and warn of broker settings that lose
messages. That changes nothing on any broker, and exits 1 if some pipe could not run.`,
		Example: `  qbridge check
  qbridge check --connect -c /etc/qbridge/qbridge.yaml`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			file, err := a.load()
			if problems, ok := errors.AsType[config.Problems](err); ok && a.json {
				for _, p := range problems {
					_ = a.printJSON(newFinding(levelError, p.Position, "%s", p.Message)) // the exit code still tells
				}
				return &exitError{exitUsage, errReported}
			}
			if err != nil {
				return err
			}
			engine, err := a.openEngine(file)
			if err != nil {
				return err
			}
			defer engine.Close()
			pipes := plannedPipes(file, engine.Bridge)
			findings := review(file, pipes)
			if connect {
				findings = append(findings, inspectSystems(cmd.Context(), file, engine.Bridge)...)
			}
			slices.SortStableFunc(findings, func(a, b finding) int {
				return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line))
			})
			return a.printCheck(file, pipes, findings, connect)
		},
	}
	cmd.Flags().BoolVar(&connect, "connect", false, "also try the logins, queues and rights")
	return cmd
}

type level string

const (
	levelError   level = "error"
	levelWarning level = "warning"
	levelNote    level = "note"
)

// finding is something that check has to say about a place in the configuration.
type finding struct {
	Level   level  `json:"level"`
	File    string `json:"file"`
	Line    int    `json:"line"`
	Column  int    `json:"column"`
	Message string `json:"message"`
}

func newFinding(level level, at config.Position, format string, args ...any) finding {
	return finding{level, at.File, at.Line, at.Column, fmt.Sprintf(format, args...)}
}

// plannedPipe is a pipe that the bridge would run.
type plannedPipe struct {
	Queue     string            `json:"queue"`
	From      string            `json:"from"`
	To        string            `json:"to"`
	Guarantee foreignq.Delivery `json:"guarantee"`

	asked  foreignq.Delivery
	source connectors.Traits
}

func plannedPipes(file *config.File, b *bridge.Bridge) (pipes []plannedPipe) {
	for _, p := range b.Status() {
		pipe := plannedPipe{Queue: p.Queue, From: p.From, To: p.To, Guarantee: p.Guarantee, source: p.Source.Traits()}
		switch p.Role {
		case bridge.RoleStandIn:
			pipe.asked = file.Catalog.Queue(p.Queue).Delivery
		case bridge.RoleSubscription:
			pipe.asked = file.Catalog.Topic(p.Queue).Delivery
		default:
			continue
		}
		pipes = append(pipes, pipe)
	}
	return pipes
}

// review says what is valid but may surprise.
func review(file *config.File, pipes []plannedPipe) (found []finding) {
	pushOnly := map[string]bool{}
	for _, p := range pipes {
		at := file.Position(p.Queue)
		switch {
		case p.Guarantee == foreignq.AtMostOnce && p.asked != foreignq.AtMostOnce:
			found = append(found, newFinding(levelWarning, at,
				"%s from %s to %s is at most once, because one of its addresses stores nothing", p.Queue, p.From, p.To))
		case p.Guarantee == foreignq.ExactlyOnce && !p.source.Identifies:
			found = append(found, newFinding(levelNote, at,
				"%s from %s is exactly once by message id: of two messages with one id only the first arrives, and one with no id may arrive twice",
				p.Queue, p.From))
		}
		if p.source.PushOnly && !pushOnly[p.From] {
			pushOnly[p.From] = true
			found = append(found, newFinding(levelNote, file.Systems[p.From].Position,
				"the bridge cannot read a queue that exists on %s: senders there must address the bridge, as 'qbridge locate' shows", p.From))
		}
	}
	if file.HTTP.Listen != "" && file.HTTP.TLS == nil && !isLoopback(file.HTTP.Listen) {
		found = append(found, newFinding(levelNote, config.Position{File: file.Path, Line: 1, Column: 1},
			"http listens beyond this machine without tls, so a token sent from elsewhere travels in the clear"))
	}
	return found
}

func isLoopback(hostPort string) bool {
	host, _, _ := net.SplitHostPort(hostPort)
	address, _ := netip.ParseAddr(host)
	return host == "localhost" || address.IsLoopback()
}

func (a *app) printCheck(file *config.File, pipes []plannedPipe, findings []finding, connected bool) error {
	var outcome error
	tally := map[level]int{}
	for _, f := range findings {
		if tally[f.Level]++; f.Level == levelError {
			outcome = errReported
		}
	}
	if a.json {
		return cmp.Or(printEach(a, pipes), printEach(a, findings), outcome)
	}

	if len(pipes) > 0 {
		t := newTable(a.Stdout, "QUEUE", "FROM", "TO", "GUARANTEE")
		for _, p := range pipes {
			t.row(p.Queue, p.From, p.To, string(p.Guarantee))
		}
		if err := t.flush(); err != nil {
			return err
		}
		a.printf("")
	}
	for _, f := range findings {
		a.printf("%s:%d:%d: %s: %s", f.File, f.Line, f.Column, f.Level, f.Message)
	}
	summary := fmt.Sprintf("%s, %s, %s", count(len(file.Systems), "system"), count(len(pipes), "pipe"), count(tally[levelWarning], "warning"))
	switch {
	case outcome != nil:
		a.printf("%s is valid, but not ready to run: %s", file.Path, count(tally[levelError], "error"))
	case connected:
		a.printf("%s is valid and ready to run: %s", file.Path, summary)
	default:
		a.printf("%s is valid: %s", file.Path, summary)
	}
	return outcome
}
