package connectors

import "strings"

// BridgeQueuer is Settings that choose the addresses of the bridge's own queues.
type BridgeQueuer interface {
	BridgeQueues(names BridgeQueueNames) BridgeQueues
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

// IsBridgeQueueName reports whether a bridge gives this name to a queue of its own, on any instance.
func IsBridgeQueueName(bridge, name string) bool {
	rest, ok := strings.CutPrefix(name, bridge+".")
	word, _, more := strings.Cut(rest, ".")
	switch word {
	case "connector":
		return ok && !more
	case "dead":
		return ok && (!more || strings.HasPrefix(rest, "dead.fallback-"))
	case "holding", "topic", "return", "mirror":
		return ok && more
	default:
		return ok && (word == "replies" || word == "local-replies" || strings.HasPrefix(strings.TrimPrefix(rest, "local-"), "replies-for-"))
	}
}

// IsBridgeConnectionName recognises "BRIDGE INSTANCE (PURPOSE)", which connectors call their connections.
func IsBridgeConnectionName(bridge, name string) bool {
	rest, ok := strings.CutPrefix(name, bridge+" ")
	_, purpose, _ := strings.Cut(rest, " ")
	return ok && strings.HasPrefix(purpose, "(") && strings.HasSuffix(purpose, ")")
}
