package connectors

import (
	"cmp"
	"context"
	"errors"
)

// Base supplies the required methods of Settings and System, except Open, to a connector
// that embeds it. Its addresses are plain names, and it can be neither read nor sent to.
type Base struct{}

// NewAddress returns an address that is only a name, and has no traits.
func (Base) NewAddress(Use) Address { return new(plainName) }

// OpenSource is unsupported.
func (Base) OpenSource(context.Context, Address, SourceOptions) (Source, error) {
	return nil, cannot("be read")
}

// OpenSink is unsupported.
func (Base) OpenSink(context.Context, SinkOptions) (Sink, error) { return nil, cannot("be sent to") }

// Close does nothing.
func (Base) Close(context.Context) error { return nil }

func cannot(what string) error {
	return Mark(errors.ErrUnsupported, "this kind of system cannot %s", what)
}

type plainName struct {
	Name string `yaml:"name" doc:"The queue's name on this system."`
}

func (n *plainName) Resolve(name string) []Problem {
	n.Name = cmp.Or(n.Name, name)
	if n.Name == "" {
		return []Problem{{Key: "name", Message: "name is empty"}}
	}
	return nil
}

func (n *plainName) String() string { return n.Name }
func (n *plainName) Key() string    { return n.Name }
func (*plainName) Traits() Traits   { return Traits{} }
