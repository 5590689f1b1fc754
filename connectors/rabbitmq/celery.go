package rabbitmq

import (
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/message"
)

// Celery broadcasts commands such as revoke and ping on the fanout exchange NAME.pidbox. Workers answer
// on the direct exchange reply.NAME.pidbox, with a key that the command's body gives. Neither is durable.

const (
	celerySuffix      = ".pidbox"
	celeryReplyPrefix = "reply."
)

func isCeleryReplyExchange(name string) bool {
	return strings.HasPrefix(name, celeryReplyPrefix) && strings.HasSuffix(name, celerySuffix)
}

// celeryReplyExchange is declared as a worker would, which may not do so before its first answer.
func celeryReplyExchange(name string) *topic {
	return &topic{Exchange: name, Type: amqp.ExchangeDirect, Durable: new(false)}
}

// celeryCommands returns nil unless the exchange is the one for Celery's commands.
func celeryCommands(e exchange) *connectors.DiscoveredBroadcast {
	if !strings.HasSuffix(e.Name, celerySuffix) || e.Type != amqp.ExchangeFanout {
		return nil
	}
	return &connectors.DiscoveredBroadcast{
		Address: message.Fields{
			{Name: "exchange", Value: message.String(e.Name)},
			{Name: "type", Value: message.String(e.Type)},
			{Name: "durable", Value: message.Bool(e.Durable == nil || *e.Durable)},
		},
		ReplyTo: `json.reply_to == nil ? nil : json.reply_to.exchange + '/' + json.reply_to.routing_key`,
		Notes: []string{
			"it carries Celery's commands, such as revoke and ping, to the workers on each system, and their answers back",
			"for the results of chains with rpc://, give the task queues replies: mirror",
		},
	}
}
