// Package rabbitmq connects to RabbitMQ 3.10 and later over AMQP 0-9-1.
//
// Delivery is at least once: publishes are mandatory and confirmed, and nothing is
// acknowledged before it is settled. Classic and quorum queues can neither identify
// a message nor drop a repeat. A stream is read from an offset that the bridge keeps.
package rabbitmq

import (
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/message"
)

const (
	kindName = "rabbitmq"

	fieldRoutingKey  = "rabbitmq.routing_key"
	fieldExchange    = "rabbitmq.exchange"
	fieldRedelivered = "rabbitmq.redelivered"
)

// Kind returns the connector for "kind: rabbitmq".
func Kind() connectors.Kind {
	return connectors.Kind{
		Name: kindName,
		Fields: []message.FieldSpec{
			{Name: fieldRoutingKey, Kind: message.KindString, Role: message.RoleRoute},
			{Name: fieldExchange, Kind: message.KindString, Role: message.RoleArrival},
			{Name: fieldRedelivered, Kind: message.KindBool, Role: message.RoleArrival},
		},
		NewSettings: func() connectors.Settings { return &settings{} },
	}
}
