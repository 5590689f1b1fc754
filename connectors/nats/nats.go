// Package nats connects the bridge to NATS: JetStream streams, plain subjects, and
// a server embedded in the process.
//
// A stream confirms each message and stores a keyed one only once. A plain subject
// stores nothing, so it can lose some. Headers are text: their types, and names
// or values that NATS forbids or acts on, ride in the extension.
package nats

import (
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/message"
)

const (
	kindName     = "nats"
	fieldSubject = "nats.subject"
)

// Kind returns the connector for "kind: nats".
func Kind() connectors.Kind {
	return connectors.Kind{
		Name:        kindName,
		Fields:      []message.FieldSpec{{Name: fieldSubject, Kind: message.KindString, Role: message.RoleRoute}},
		NewSettings: func() connectors.Settings { return new(settings) },
	}
}
