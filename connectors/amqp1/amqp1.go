// Package amqp1 connects the bridge to brokers and peers that speak AMQP 1.0.
//
// Delivery is at least once, and only the outcome "accepted" counts as delivered.
// The protocol cannot create a queue, and only RabbitMQ describes one.
//
// Azure/go-amqp runs the connections, sessions and links. Messages pass through it
// as bytes, and are encoded here; raw.go says why.
package amqp1

import (
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/message"
)

const kindName = "amqp1"

// The fields that only AMQP 1.0 has. Their names and values are stored in
// extensions, so they never change.
const (
	fieldTo                = "amqp1.to"
	fieldGroupID           = "amqp1.group_id"
	fieldGroupSequence     = "amqp1.group_sequence"
	fieldReplyToGroupID    = "amqp1.reply_to_group_id"
	fieldMessageIDType     = "amqp1.message_id_type"
	fieldCorrelationIDType = "amqp1.correlation_id_type"
	fieldBodyForm          = "amqp1.body_form"
	fieldDataSizes         = "amqp1.data_sizes" // of a body in several data sections
	fieldMapTypes          = "amqp1.map_types"  // see mapbody.go
	fieldDeliveryCount     = "amqp1.delivery_count"

	// Each of these is followed by a key.
	prefixDeliveryAnnotations = "amqp1.delivery_annotations."
	prefixAnnotations         = "amqp1.annotations."
	prefixFooter              = "amqp1.footer."
	prefixEncoded             = "amqp1.encoded." // the exact bytes of a header that is not of a simple type
)

// Kind returns the kind "amqp1".
func Kind() connectors.Kind {
	return connectors.Kind{
		Name: kindName,
		Fields: []message.FieldSpec{
			{Name: fieldTo, Kind: message.KindString},
			{Name: fieldGroupID, Kind: message.KindString},
			{Name: fieldGroupSequence, Kind: message.KindUint32},
			{Name: fieldReplyToGroupID, Kind: message.KindString},
			{Name: fieldMessageIDType, Kind: message.KindString},
			{Name: fieldCorrelationIDType, Kind: message.KindString},
			{Name: fieldBodyForm, Kind: message.KindString},
			{Name: fieldDeliveryCount, Kind: message.KindUint32, Role: message.RoleArrival},
		},
		NewSettings: func() connectors.Settings { return &settings{} },
	}
}
