// Package kinds lists the connectors that are built into qbridge.
package kinds

import (
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/amqp1"
	"github.com/qbridge/qbridge/connectors/kafka"
	"github.com/qbridge/qbridge/connectors/msmq"
	"github.com/qbridge/qbridge/connectors/nats"
	"github.com/qbridge/qbridge/connectors/rabbitmq"
)

// All returns every kind of system in this build.
func All() []connectors.Kind {
	all := []connectors.Kind{
		rabbitmq.Kind(),
		nats.Kind(),
		kafka.Kind(),
		amqp1.Kind(),
		msmq.Kind(),
	}
	return append(all, ibmMQ()...)
}
