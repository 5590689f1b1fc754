// Package ibmmq connects the bridge to IBM MQ, through IBM's own client library,
// which is loaded when a connection is first needed.
//
// Gets and puts are batched under syncpoint. A get is committed only once its
// message is settled, and every other way out backs out first. A state queue in the
// same unit of work as the puts makes them exactly-once.
//
// What the message descriptor cannot hold travels in an MQRFH2. Old applications
// cannot read one, so the bridge's bookkeeping, context fields and GUIDs never cause one.
//
// It calls the MQI itself, since IBM's mq-golang-jms20 cannot set identity context or
// address a remote queue manager, and needs IBM's SDK to compile.
//
// The tests run on a simulated queue manager; see docs/ibmmq.md.
package ibmmq

import (
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/wire/mqmd"
	"github.com/qbridge/qbridge/message"
)

const kindName = "ibmmq"

// Fields from the MQRFH2.
const (
	fieldMsd           = mqmd.Prefix + "Msd" // the JMS message class
	fieldSet           = mqmd.Prefix + "Set"
	fieldFmt           = mqmd.Prefix + "Fmt"
	fieldDst           = mqmd.Prefix + "Dst"
	fieldFolders       = mqmd.Prefix + "Folders"
	fieldSystemFolders = mqmd.Prefix + "SystemFolders"
	fieldPropertyPaths = mqmd.Prefix + "PropertyPaths"
)

// Facts about a message's arrival.
const (
	fieldQueue          = mqmd.Prefix + "Queue"
	fieldBackoutCount   = mqmd.Prefix + "BackoutCount"
	fieldRemoteQName    = mqmd.Prefix + "RemoteQName"
	fieldRemoteQMgrName = mqmd.Prefix + "RemoteQMgrName"
)

// Kind returns the kind "ibmmq".
func Kind() connectors.Kind {
	fields := append(mqmd.Specs(),
		message.FieldSpec{Name: fieldFolders, Kind: message.KindArray},
		message.FieldSpec{Name: fieldSystemFolders, Kind: message.KindArray},
		message.FieldSpec{Name: fieldPropertyPaths, Kind: message.KindArray},
		message.FieldSpec{Name: fieldBackoutCount, Kind: message.KindInt32, Role: message.RoleArrival},
	)
	for _, name := range []string{fieldMsd, fieldSet, fieldFmt, fieldDst} {
		fields = append(fields, message.FieldSpec{Name: name, Kind: message.KindString})
	}
	for _, name := range []string{fieldQueue, fieldRemoteQName, fieldRemoteQMgrName} {
		fields = append(fields, message.FieldSpec{Name: name, Kind: message.KindString, Role: message.RoleArrival})
	}
	return connectors.Kind{Name: kindName, Fields: fields, NewSettings: func() connectors.Settings { return &settings{} }}
}
