// Package connectors is the contract between the bridge and a queuing system.
//
// A connector turns its system's native form into message.Message and back, and
// makes one attempt at whatever it is asked. Retries, back-off, windows, dead
// letters, replies and reports are written once, in package bridge.
//
// A Kind makes Settings, which know all that can be known with no broker.
// Settings open a System, which opens a Source or a Sink for each pipe.
//
// No error, log line or string that a connector returns may hold a secret.
package connectors

import (
	"context"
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
	// Kind returns the Kind's name.
	Kind() string

	// Validate fills in defaults and returns every mistake. It is called once,
	// before any method below.
	Validate() []Problem

	// NewAddress returns a pointer to an empty address struct, to be filled in
	// and then resolved.
	NewAddress(use Use) Address

	// Own returns the addresses of the bridge's own queues on this system.
	Own(names OwnNames) Own

	// ReplyAddress parses a reply address that an application on this system
	// set: a Message.ReplyTo, or a Reports.To.
	ReplyAddress(replyTo string) (Address, error)

	// ReturnAddress gives the ReplyTo that makes a responder's answer arrive at
	// Own.Replies. If it can hold the token, which is 48 hexadecimal digits, it
	// reports true, and the Source gives the token back in Delivery.Token.
	// Otherwise the bridge puts the token in the request's ids.
	ReturnAddress(replies Address, token string) (replyTo string, holdsToken bool)

	// Preview shows what would become of a message, using the same code as a Sink
	// and a Source. It fails with ErrRejected where a Sink always would.
	Preview(out Outgoing) (Preview, error)

	// Open returns the system without connecting to it.
	Open(env Env) System
}

// Problem is a mistake in settings or in an address.
type Problem struct {
	Key     string // the key at fault, dotted if nested; "" for the whole
	Message string
}

// OwnNames are the default names of the bridge's own queues.
type OwnNames struct {
	Dead, Connector, Replies string
}

// Own holds the addresses of the bridge's own queues.
type Own struct {
	Dead    Address
	Replies Address // nil if the system cannot have one

	// Inlets are the queues whose messages name their own destinations: the
	// connector queue, and any transmission queues.
	Inlets []Address
}

// Preview is a message as one system would hold it.
type Preview struct {
	Native  []NativeField   // what a native reader sees
	Carried []string        // what rides in the extension; see message.Carried
	Back    message.Message // what a Source reads from that native form
}

// NativeField is one field in a system's own terms.
type NativeField struct {
	From  string // the name that rules use ("label", "headers.tenant"); "" if none
	Name  string // the native name: "ApplIdentityData"
	Value string
}

// Env is what the process lends to a System.
type Env struct {
	Bridge   string // the bridge's name, which prefixes all that it creates
	Instance string // safe in any system's names: letters, digits, "_" and "-"
	System   string // this system's name in the configuration
	Log      *slog.Logger

	// Replaceable is set if another instance takes over when this one falls silent
	// for a few seconds. The broker should then be as quick to give up on it.
	Replaceable bool

	// Store keeps this instance's small records about this system. It is opened
	// on first use, and is nil if the process has no state.
	Store Store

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
