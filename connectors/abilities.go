package connectors

import "github.com/qbridge/qbridge/message"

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

// BridgeQueuer is Settings that choose the addresses of the bridge's own queues.
type BridgeQueuer interface {
	BridgeQueues(names BridgeQueueNames) BridgeQueues
}

// BridgeQueueNames are the default names of the bridge's own queues.
type BridgeQueueNames struct {
	Dead, Connector, Replies string

	HoldingPrefix string // begins the name of each holding queue
}

// BridgeQueues are the addresses of the bridge's own queues on one system.
type BridgeQueues struct {
	Dead    Address
	Replies Address // set by a Replier

	// ConnectorQueues hold messages that name their own destinations: the connector
	// queue, and any transmission queues.
	ConnectorQueues []Address

	// HoldingPrefix is set where the connector moves a stand-in's messages to a queue of
	// its own. Its Key begins the Key of every such queue.
	HoldingPrefix Address
}

// BridgeQueuesOf gives only a dead-letter queue, unless the settings are a BridgeQueuer.
func BridgeQueuesOf(settings Settings, names BridgeQueueNames) BridgeQueues {
	if b, ok := settings.(BridgeQueuer); ok {
		return b.BridgeQueues(names)
	}
	dead := settings.NewAddress(UseHome)
	dead.Resolve(names.Dead) // a name that the system refuses shows when the queue is used
	return BridgeQueues{Dead: dead}
}

// Replier is Settings of a system whose messages have a reply address.
type Replier interface {
	// ReplyAddress parses a reply address that an application on this system
	// set: a Message.ReplyTo, or a Reports.To.
	ReplyAddress(replyTo string) (Address, error)

	// ReturnAddress gives the ReplyTo that makes a responder's answer arrive at
	// BridgeQueues.Replies. If it can hold the token, which is 48 hexadecimal digits,
	// it reports true, and the Source gives the token back in Delivery.Token.
	// Otherwise the bridge puts the token in the request's ids.
	ReturnAddress(replies Address, token string) (replyTo string, holdsToken bool)
}

// ReplyAddress fails with errors.ErrUnsupported, unless the settings are a Replier.
func ReplyAddress(settings Settings, replyTo string) (Address, error) {
	if r, ok := settings.(Replier); ok {
		return r.ReplyAddress(replyTo)
	}
	return nil, cannot("take replies")
}

// ReturnAddress is the queue's own address, unless the settings are a Replier.
func ReturnAddress(settings Settings, replies Address, token string) (replyTo string, holdsToken bool) {
	if r, ok := settings.(Replier); ok {
		return r.ReturnAddress(replies, token)
	}
	return replies.String(), false
}

// Previewer is Settings that can show a message's native form with no broker.
type Previewer interface {
	// Preview uses the same code as a Sink and a Source. It fails with ErrRejected where
	// a Sink always would.
	Preview(out Outgoing) (Preview, error)
}

// PreviewOf fails with errors.ErrUnsupported, unless the settings are a Previewer.
func PreviewOf(settings Settings, out Outgoing) (Preview, error) {
	if p, ok := settings.(Previewer); ok {
		return p.Preview(out)
	}
	return Preview{}, cannot("show a message's native form")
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

// OriginReader is Settings of a system whose deliveries say through which exchange they came.
type OriginReader interface {
	// Origin goes by the message's Arrival. It reports false for one that was sent straight to its queue.
	Origin(m *message.Message) (Origin, bool)
}

// Origin is the exchange to which a message was published, and its routing key there.
type Origin struct {
	Exchange string // "" if not known
	Key      string
}

// SetHeaders replaces any earlier origin, since frameworks copy headers onto new messages.
func (o Origin) SetHeaders(headers *message.Fields) {
	headers.Delete(message.HeaderExchange)
	if o.Exchange != "" {
		headers.Add(message.HeaderExchange, message.String(o.Exchange))
	}
	headers.Set(message.HeaderRoutingKey, message.String(o.Key))
}

// TopicSettings is Settings of a system that has topics.
type TopicSettings interface {
	// Subscription returns the address of the bridge's own durable subscription to
	// a topic. Provision creates and binds it, and it takes nothing from anyone.
	Subscription(topic Address, name string) Address
}

// Namer is Settings of a system that forbids some names.
type Namer interface {
	// LegalName returns name if it is a legal address, or else the nearest that is.
	LegalName(name string) string
}
