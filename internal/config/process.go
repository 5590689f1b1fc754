package config

import (
	"cmp"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/cgroup"
	"github.com/qbridge/qbridge/internal/config/yamlnode"
)

const (
	defaultListen    = "127.0.0.1:8484"
	defaultStateDir  = "qbridge-state"
	stateDirVariable = "QBRIDGE_STATE_DIR"

	// leastSize catches a number that was meant as a count.
	leastSize = 1 << 10

	// stateKind is the only kind of system that can hold the shared state.
	stateKind = "nats"
)

var defaultMainKeys = mainKeys{
	DrainTimeout:   bridge.DefaultDrainTimeout,
	ConfirmTimeout: bridge.DefaultConfirmTimeout,
	MaxInFlight:    connectors.ByteSize(defaultMaxInFlight(cgroup.MemoryLimit())),
	State:          stateKeys{JournalMaxAge: bridge.DefaultJournalMaxAge, JournalMaxBytes: bridge.DefaultJournalMaxBytes},
}

// defaultMaxInFlight leaves room, under a limit on memory, for the program, for garbage and for one larger message.
func defaultMaxInFlight(memoryLimit int64) int64 {
	const program, least = 32 << 20, 1 << 20
	return min(max((memoryLimit-program)/4, least), bridge.DefaultMaxInFlight)
}

// unsafeInNames matches what some system would refuse in the name of a queue or stream.
var unsafeInNames = regexp.MustCompile(`[^A-Za-z0-9_-]`)

// readProcess reads the settings that concern the process as a whole.
func (l *loader) readProcess(d *document, keys mainKeys) {
	const longestName = 64
	f := l.file

	f.Name = cmp.Or(keys.Name, bridge.DefaultName)
	if unsafeInNames.MatchString(f.Name) || len(f.Name) > longestName {
		d.failf(yamlnode.Child(d.root, "name"), `name: use at most %d ASCII letters, digits, "_" and "-"`, longestName)
		f.Name = bridge.DefaultName
	}
	f.Instance = keys.Instance // readState gives the default, and makes it safe

	f.HTTP = d.readHTTP(keys.HTTP)

	f.DrainTimeout, f.ConfirmTimeout, f.MaxInFlight = keys.DrainTimeout, keys.ConfirmTimeout, int64(keys.MaxInFlight)
	if f.ConfirmTimeout == 0 {
		d.failKey(nil, d.root, "confirm_timeout", "confirm_timeout cannot be 0")
	}
	if f.MaxInFlight < leastSize {
		d.failKey(nil, d.root, "max_in_flight", "max_in_flight is a size of at least 1KiB, such as 64MiB; a queue's window counts messages")
	}
}

func (d *document) readHTTP(node *yaml.Node) HTTP {
	var keys httpKeys
	switch {
	case yamlnode.IsNull(node):
	case node.Kind == yaml.MappingNode:
		d.decode(node, &keys, "http")
	default:
		keys.Listen, _ = d.scalar(node, "http", false)
	}
	for _, problem := range keys.TLS.Problems() {
		d.failKey(node, node, problem.Key, "http: "+problem.Message)
	}
	if keys.TLS != nil && keys.TLS.CertFile == "" && keys.TLS.KeyFile == "" {
		d.failKey(node, node, "tls", "http: tls needs cert_file and key_file")
	}
	listen, ok := parseListen(strings.TrimSpace(keys.Listen))
	if !ok {
		d.failKey(node, node, "listen", "http: "+quote(keys.Listen)+" is neither a host and port, such as "+defaultListen+", nor off")
	}
	return HTTP{Listen: listen, Token: keys.Token, TLS: keys.TLS}
}

// parseListen returns "" for off. A port alone is on the loopback interface.
func parseListen(text string) (string, bool) {
	if on, err := parseBool(text); text == "" || on {
		return defaultListen, true
	} else if err == nil {
		return "", true
	}
	if !strings.Contains(text, ":") {
		text = "127.0.0.1:" + text
	}
	host, port, err := net.SplitHostPort(text)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	return text, err == nil && !strings.ContainsAny(host, "/@ ")
}

func (l *loader) readState(d *document, keys stateKeys) {
	state := State{string(keys.Dir), keys.System, keys.JournalMaxAge, int64(keys.JournalMaxBytes)}
	if keys.JournalMaxAge < time.Second {
		d.failKey(nil, d.root, "state.journal_max_age", "journal_max_age must be at least 1s")
	}
	if keys.JournalMaxBytes < leastSize {
		d.failKey(nil, d.root, "state.journal_max_bytes", "journal_max_bytes must be at least 1KiB")
	}
	if dir := os.Getenv(stateDirVariable); state.Dir == "" && dir != "" {
		state.Dir = absolute(dir)
	}
	state.Dir = cmp.Or(state.Dir, d.resolvePath(defaultStateDir))
	l.file.State = state
	if f := l.file; f.Instance == "" {
		f.InstanceFile = filepath.Join(state.Dir, "instance")
		remembered, _ := os.ReadFile(f.InstanceFile) // there is none before the first run
		f.Instance = strings.TrimSpace(string(remembered))
	}
	l.file.Instance = bridge.InstanceName(l.file.Instance)

	if state.System != "" {
		node, _ := yamlnode.Descend(d.root, "state.system")
		if s := l.findSystem(d, node, state.System); s != nil && s.kind != stateKind {
			d.failf(node, "state.system must be a system of kind %s, and %q is of kind %s", stateKind, s.name, s.kind)
		}
	}
}

// HasOwnDir reports whether the directory has the default name, and so holds nothing but the state.
func (s State) HasOwnDir() bool { return filepath.Base(s.Dir) == defaultStateDir }

// Environment returns the variables, as NAME=VALUE, that a process started elsewhere needs to find the same directory.
func (s State) Environment() []string {
	dir, err := filepath.Abs(s.Dir)
	if err != nil || os.Getenv(stateDirVariable) == "" {
		return nil
	}
	return []string{stateDirVariable + "=" + dir}
}
