package connectors

import "github.com/qbridge/qbridge/message"

// Behaviour is what applications rely on in a queue. Only its own connector looks inside.
type Behaviour interface {
	// PortableLimits are the time and length limits that another kind of system can impose
	// without discarding a message that this queue would have kept somewhere.
	PortableLimits() Limits

	// Compare says what applications would notice if next took the queue's place. Changes need
	// the operator's consent, and notes do not. Each is a sentence whose subject is the queue.
	Compare(next QueueInfo) (changes, notes []string)
}

// Adopter is Settings of a system on which a queue can be made to behave as one elsewhere does.
type Adopter interface {
	// Adopt returns what the address needs for that.
	Adopt(address Address, old Behaviour) Adoption
}

// Adopt asks for nothing, unless the settings are an Adopter and the behaviour is known.
func Adopt(settings Settings, address Address, old Behaviour) Adoption {
	if a, ok := settings.(Adopter); ok && old != nil {
		return a.Adopt(address, old)
	}
	return Adoption{}
}

// Adoption is the keys to add to an address. Those that it has already stay as they are.
type Adoption struct {
	NameKey string // the key for which an address that is a string stands
	Name    string // by which applications will look for the queue; "" if any will do
	Keys    message.Fields

	// Updates: Provision also applies the keys to a queue that exists.
	Updates bool

	// Notes name what an address cannot say, and an operator has to set up.
	Notes []string
}

// Address returns a whole address: a string, or a table of keys.
func (a Adoption) Address(name string) message.Value {
	if len(a.Keys) == 0 {
		return message.String(name)
	}
	return message.Table(append(message.Fields{{Name: a.NameKey, Value: message.String(name)}}, a.Keys...)...)
}
