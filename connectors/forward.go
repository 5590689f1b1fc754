package connectors

// MirrorToken begins the Delivery.Token of a reply that came through a mirror. The caller's reply address follows it.
const MirrorToken = "mirror:"

// MaxForwardedID is the most bytes of an id that a responder on a Forwarder's system is sure to see.
const MaxForwardedID = 255

// Forwarder is Settings of a system whose reply address must be the name of a queue, and which
// can make queues that pass all they get on to another. A request to that system keeps its ids.
type Forwarder interface {
	// ForwardingQueue returns a queue whose String is a reply address. Provision creates it, starts
	// its ExpireUnused anew, and fails with a class of error if another queue has its name.
	// The Source of Forwarding.To gives each reply its Token. A mirror that cannot be is an error.
	ForwardingQueue(f Forwarding) (Address, error)
}

// Forwarding describes a forwarding queue.
type Forwarding struct {
	Bridge string  // the bridge's name
	To     Address // BridgeQueues.Replies

	// Token is 48 hexadecimal digits, or asks for a mirror: a queue that takes what is sent
	// to the reply address after MirrorToken, which is one from a system of the same kind.
	Token string
}
