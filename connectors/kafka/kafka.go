// Package kafka connects the bridge to Apache Kafka.
//
// A record counts as stored once all replicas in sync have it, and only committed records are read.
// Each partition is read from an offset that is kept in a consumer group. Messages with a
// deduplication key are written in transactions, together with their keys.
//
// franz-go runs the connections, logins and wire formats. The requests that fetch and produce are
// made here, so that all pipes share a few connections while each has its own limits and failures.
package kafka

import (
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/message"
)

const kindName = "kafka"

// The fields that only Kafka has. Their names and values are stored in extensions, so they never change.
const (
	fieldKey       = "kafka.key"
	fieldTombstone = "kafka.tombstone"
	fieldPartition = "kafka.partition"
	fieldOffset    = "kafka.offset"

	// fieldVerbatim marks a record with a header that has a property's name but is not that
	// property, such as a second Label. The header then keeps its name when it comes back to Kafka.
	fieldVerbatim = "kafka.verbatim"
)

// Kind returns the connector for "kind: kafka".
func Kind() connectors.Kind {
	return connectors.Kind{
		Name: kindName,
		Fields: []message.FieldSpec{
			{Name: fieldKey},
			{Name: fieldTombstone, Kind: message.KindBool},
			{Name: fieldPartition, Kind: message.KindInt32, Role: message.RoleArrival},
			{Name: fieldOffset, Kind: message.KindInt64, Role: message.RoleArrival},
		},
		NewSettings: func() connectors.Settings { return new(settings) },
	}
}
