package connectors

import (
	"cmp"
	"context"
	"errors"
)

// Base has every method of Settings and System but Kind and Open, so a connector
// that embeds it writes only what its system can do. Its addresses are plain names,
// and it has no replies or connector queue. What it cannot do is errors.ErrUnsupported.
type Base struct{}

// Validate finds no mistake.
func (Base) Validate() []Problem { return nil }

// NewAddress returns an address that is only a name, and has no traits.
func (Base) NewAddress(Use) Address { return new(plainName) }

// Own has only a dead-letter queue.
func (Base) Own(names OwnNames) Own {
	return Own{Dead: &plainName{Name: names.Dead, deadLetters: true}}
}

// ReplyAddress is unsupported.
func (Base) ReplyAddress(string) (Address, error) { return nil, cannot("take replies") }

// ReturnAddress is never called while Own has no Replies.
func (Base) ReturnAddress(replies Address, _ string) (replyTo string, holdsToken bool) {
	return replies.String(), false
}

// Preview is unsupported.
func (Base) Preview(Outgoing) (Preview, error) {
	return Preview{}, cannot("show a message's native form")
}

// OpenSource is unsupported.
func (Base) OpenSource(context.Context, Address, SourceOptions) (Source, error) {
	return nil, cannot("be read")
}

// OpenSink is unsupported.
func (Base) OpenSink(context.Context, SinkOptions) (Sink, error) { return nil, cannot("be sent to") }

// Provision takes every queue to exist.
func (Base) Provision(context.Context, Address, ProvisionOptions) (Change, error) {
	return Change{}, nil
}

// Inspect knows no counts.
func (Base) Inspect(context.Context, Address) (QueueInfo, error) {
	return QueueInfo{Ready: Unknown, Unsettled: Unknown, Consumers: Unknown}, nil
}

// Scan finds Own.Dead empty, as it is on a system that is never read. So a connector
// that writes OpenSource also writes Scan, and OpenSink to park with.
func (Base) Scan(_ context.Context, address Address, _ func(Delivery) (Verdict, error)) error {
	if name, ok := address.(*plainName); ok && name.deadLetters {
		return nil
	}
	return cannot("be browsed")
}

// Close does nothing.
func (Base) Close(context.Context) error { return nil }

func cannot(what string) error {
	return Mark(errors.ErrUnsupported, "this kind of system cannot %s", what)
}

type plainName struct {
	Name string `yaml:"name" doc:"The queue's name on this system."`

	deadLetters bool
}

func (n *plainName) Resolve(name string) []Problem {
	if n.Name = cmp.Or(n.Name, name); n.Name == "" {
		return []Problem{{Key: "name", Message: "name is empty"}}
	}
	return nil
}

func (n *plainName) String() string { return n.Name }
func (n *plainName) Key() string    { return n.Name }
func (*plainName) Traits() Traits   { return Traits{} }
