// Package msmq connects the bridge to Microsoft Message Queuing, by either of two transports that share one
// mapping of properties.
//
// The native transport, in the files named so, calls the queue manager of the Windows computer that the bridge
// runs on. It removes a message only when that is settled, and confirms a send once Windows has it on disk in
// such a way that it comes back if it cannot be delivered.
//
// The other speaks SRMP, MSMQ's protocol over HTTP, which only pushes. To take messages the bridge is the computer
// that senders post to, and answers 200 once a message is on disk in a local spool. To deliver them it posts to a
// real queue, and waits for a receipt where one can come. A queue that exists on Windows cannot be read that way.
package msmq

import (
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/message"
)

const kindName = "msmq"

// The fields that only MSMQ has.
const (
	fieldAppSpecific = "msmq.app_specific"
	fieldBodyType    = "msmq.body_type"
	fieldClass       = "msmq.class"
	fieldExtension   = "msmq.extension"
	fieldJournal     = "msmq.journal"
	fieldDeadLetter  = "msmq.dead_letter"
	fieldTrace       = "msmq.trace"

	fieldID            = "msmq.id"
	fieldDestination   = "msmq.destination"
	fieldAdminQueue    = "msmq.admin_queue"
	fieldReachQueueBy  = "msmq.reach_queue_by"
	fieldTransactional = "msmq.transactional"
)

// Kind returns the kind of system named "msmq".
func Kind() connectors.Kind {
	return connectors.Kind{
		Name: kindName,
		Fields: []message.FieldSpec{
			{Name: fieldAppSpecific, Kind: message.KindUint32},
			{Name: fieldBodyType, Kind: message.KindUint32},
			{Name: fieldClass, Kind: message.KindUint16},
			{Name: fieldExtension, Kind: message.KindBytes},
			{Name: fieldJournal, Kind: message.KindBool},
			{Name: fieldDeadLetter, Kind: message.KindBool},
			{Name: fieldTrace, Kind: message.KindBool},
			{Name: fieldID, Kind: message.KindString, Role: message.RoleArrival},
			{Name: fieldDestination, Kind: message.KindString, Role: message.RoleArrival},
			{Name: fieldAdminQueue, Kind: message.KindString, Role: message.RoleArrival},
			{Name: fieldReachQueueBy, Kind: message.KindTimestamp, Role: message.RoleArrival},
			{Name: fieldTransactional, Kind: message.KindBool, Role: message.RoleArrival},
		},
		NewSettings: func() connectors.Settings { return &settings{} },
	}
}
