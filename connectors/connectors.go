// Package connectors is the contract between the bridge and a queuing system.
//
// A connector turns its system's native form into message.Message and back, and
// makes one attempt at whatever it is asked. Retries, back-off, windows, dead
// letters, replies and reports are written once, in package bridge.
//
// A Kind makes Settings, which know all that can be known with no broker.
// Settings open a System, which opens a Source or a Sink for each pipe.
//
// A connector must implement [Settings], [Address], [System], [Source], [Sink] and
// [Receipt]: 15 methods, most of which [Base] supplies. That is enough to carry messages.
// No error, log line or string that it returns may hold a secret.
//
// # Optional abilities
//
// Every other ability is an optional interface on one of those. Callers assert the interface, or
// use the function named after its method, which supplies a default. [Traits] are only facts
// about an address. Add abilities in about this order:
//
//   - To check settings, and show the native form in explain: [Validator], [Previewer].
//   - To create queues, count them and read dead letters: [Provisioner], [Inspector], [Scanner].
//   - To notice a fault before a message meets it: [Prober], [Rechecker].
//   - To carry replies: [BridgeQueuer], [Replier], [Requester], [Forwarder].
//   - To carry events: [TopicSettings], [ExchangeSettings], [Router], [OriginReader], [KeyedAddress], [VolatileSource].
//   - To tell check more: [Reviewer], [SizeLimiter], [Deduplicator].
//   - To support discover: [Discoverer], [RoutingDiscoverer], [Namer].
//   - To support move, verify and retire: [Examiner], [Adopter], [PurgeRecorder], [QueueMarker], [Surveyor].
//   - To use less time or memory: [Counter], [BatchScanner], [Redeliverer], [Spiller].
//   - For queues that keep what was read: [Partitioner], [LogSystem], [Bookmarker].
//   - For a system that this process serves: [Listener], [QueueAllowlister], [Spooler].
//
// The bridge implements [Store] and [Budget], and lends them to connectors. A [Behaviour] is
// one connector's description of a queue, which a move hands to an Adopter.
package connectors

import (
	"context"
	"fmt"
	"log/slog"

	"github.com/qbridge/qbridge/message"
)

// Kind is one sort of queuing system.
type Kind struct {
	// Name is the value of "kind" in a configuration.
	Name string

	// Fields are the fields that only this kind has.
	Fields []message.FieldSpec

	// NewSettings returns a pointer to an empty settings struct.
	NewSettings func() Settings
}

// Settings describe one system. None of their methods does any I/O.
//
// The configuration loader fills the struct behind Settings, and that behind an
// Address, by reflection, and derives the JSON Schema from the same tags:
// `yaml:"key"` or `yaml:",inline"`, `doc:"one sentence"`, and `enum:"a,b"`.
// Fields may be strings, booleans, integers, time.Duration, Secret, Path, URL,
// ByteSize, message.Fields, and structs, pointers and slices of those.
type Settings interface {
	// NewAddress returns a pointer to an empty address struct, to be filled in
	// and then resolved.
	NewAddress(use Use) Address

	// Open returns the system without connecting to it.
	Open(env Env) System
}

// Validator is Settings that have defaults, or can be wrong.
type Validator interface {
	// Validate fills in defaults and returns every mistake. It is called once, before
	// any other method.
	Validate() []Problem
}

// Validate finds no mistake, unless the settings are a Validator.
func Validate(settings Settings) []Problem {
	if v, ok := settings.(Validator); ok {
		return v.Validate()
	}
	return nil
}

// Problem is a mistake in settings or in an address.
type Problem struct {
	Key     string // the key at fault, dotted if nested; "" for the whole
	Message string
}

// Problems collects mistakes.
type Problems []Problem

// Add appends a mistake in a key.
func (ps *Problems) Add(key, format string, args ...any) {
	*ps = append(*ps, Problem{Key: key, Message: fmt.Sprintf(format, args...)})
}

// Check appends err as a mistake in a key, unless it is nil.
func (ps *Problems) Check(key string, err error) {
	if err != nil {
		ps.Add(key, "%v", err)
	}
}

// Env is what the process provides to a System.
type Env struct {
	Bridge   string // the bridge's name, which prefixes all that it creates
	Instance string // safe in any system's names: letters, digits, "_" and "-"
	System   string // this system's name in the configuration
	Log      *slog.Logger

	// Replaceable is set if another instance takes over when this one falls silent for a few seconds.
	// The connector should then use a heartbeat that is as short.
	Replaceable bool

	// Store keeps this instance's small records about this system. It is opened
	// on first use, and is nil if the process has no state.
	Store Store

	// SharedStore is like Store, but all instances that share their state share it. It is
	// for records that a queue's next owner needs.
	SharedStore Store

	// Spool gives a system that has no queues of its own a durable local queue
	// with the given name, created if need be. The System is shared: do not close
	// it. Spool is nil if the process has no state.
	Spool func(ctx context.Context, name string) (System, Address, error)
}

// Store is a durable map, safe for concurrent use. Keys may hold any bytes.
type Store interface {
	// Get returns nil, and no error, for a key that is absent.
	Get(ctx context.Context, key string) ([]byte, error)
	// Put returns once the value would survive a crash.
	Put(ctx context.Context, key string, value []byte) error
	Delete(ctx context.Context, key string) error
	Keys(ctx context.Context, prefix string) ([]string, error)
}
