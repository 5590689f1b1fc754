// Package config reads, checks and edits qbridge's configuration files.
//
// It touches no broker, and nothing that it reports holds a secret.
package config

import (
	"maps"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
)

// Version is the only version of the format so far.
const Version = 1

// File is a valid configuration, with its defaults filled in and the paths in its settings absolute.
type File struct {
	Path           string // as given to Load
	Name           string
	Instance       string // letters, digits, "_" and "-"
	InstanceFile   string // where a default Instance is remembered; "" if the configuration gives one
	HTTP           HTTP
	DrainTimeout   time.Duration
	ConfirmTimeout time.Duration
	MaxInFlight    int64 // bytes
	State          State

	Kinds   []connectors.Kind // as given to Load
	Systems map[string]System
	Retired map[string]System // defined too, but used by nothing
	Catalog *foreignq.Catalog

	// Tests are the items under each file's "tests" key, with aliases expanded.
	Tests []Fragment

	// Files are the files that were read, Path first, and Globs the patterns
	// under "include". A change to either set calls for a reload.
	Files []string
	Globs []string

	// References are the files that settings name, such as passwords and certificates. Load does not open them.
	References []Reference

	positions         map[string]Position
	exchangePositions map[string]Position
	own               map[string]ownQueues // by system
}

// Reference is a setting that names a file to read.
type Reference struct {
	Key, Path string
	Position  Position
}

// HTTP describes the server for health, metrics, the console and the admin API.
type HTTP struct {
	Listen string // "" if the server is off
	Token  connectors.Secret
	TLS    *connectors.TLS
}

// State says where the bridge keeps its own records.
type State struct {
	Dir    string // always set: spools and the generated token live there even with System
	System string // a NATS system that holds the records instead, or ""

	JournalMaxAge   time.Duration
	JournalMaxBytes int64
}

// System is one entry under "systems".
type System struct {
	Kind     string
	Settings connectors.Settings // validated
	Revision string              // changes whenever the settings do
	Position Position
}

// Fragment is a part of a file that another package interprets.
type Fragment struct {
	File string
	Node *yaml.Node
}

// SystemNames returns the names of the systems, sorted.
func (f *File) SystemNames() []string { return slices.Sorted(maps.Keys(f.Systems)) }

// Position returns where a queue or topic is defined.
func (f *File) Position(name string) Position { return f.positions[name] }

// BridgeQueueNames returns the default names of the bridge's own queues.
func (f *File) BridgeQueueNames() connectors.BridgeQueueNames {
	return bridge.QueueNames(f.Name, f.Instance, f.State.System != "")
}

// BridgeQueueRole says which of the bridge's own queues an address on a system is, such as "dead-letter queue", or "".
func (f *File) BridgeQueueRole(system string, address connectors.Address) string {
	own := f.own[system]
	if own.holdingPrefix != nil && strings.HasPrefix(address.Key(), own.holdingPrefix.Key()) {
		return "holding queue"
	}
	return own.roles[address.Key()]
}

// BridgeConfig returns what package bridge needs of the file.
func (f *File) BridgeConfig() bridge.Config {
	systems := map[string]bridge.System{}
	for name, system := range f.Systems {
		systems[name] = bridge.System{Kind: system.Kind, Settings: system.Settings, Revision: system.Revision}
	}
	return bridge.Config{
		Name: f.Name, Instance: f.Instance, Systems: systems, Catalog: f.Catalog,
		DrainTimeout: f.DrainTimeout, ConfirmTimeout: f.ConfirmTimeout, MaxInFlight: f.MaxInFlight,
	}
}
