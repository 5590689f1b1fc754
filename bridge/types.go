package bridge

import (
	"github.com/qbridge/qbridge/bridge/internal/convert"
	"github.com/qbridge/qbridge/bridge/internal/deadletter"
	"github.com/qbridge/qbridge/bridge/internal/journal"
	"github.com/qbridge/qbridge/bridge/internal/pipe"
	"github.com/qbridge/qbridge/bridge/internal/replies"
)

// PipeStatus and these other types are what a bridge shows. Each is documented where it is declared.
type (
	PipeStatus = pipe.Status        // a pipe at one moment
	State      = pipe.State         // what a pipe is doing
	Counts     = pipe.Counts        // what became of its messages
	Histogram  = pipe.Histogram     // how long they took
	Role       = convert.Role       // the part that a native queue plays; a pipe has that of its source
	Fate       = convert.Fate       // how a message's way through a pipe ended
	DeadLetter = deadletter.Summary // a message that could not be delivered
)

// ReturnLog and these other types are what a bridge is given in Services.
type (
	ReturnLog    = replies.Log   // keeps the records behind return addresses
	Leases       = pipe.Leases   // give each queue one owner among the instances
	Lease        = pipe.Lease    // one caller's share in that ownership
	Journal      = journal.Log   // records what becomes of messages
	JournalPage  = journal.Page  // what happened on one pipe since its last page
	JournalEntry = journal.Entry // one message's fate
)

// The states.
const (
	Running = pipe.Running
	Waiting = pipe.Waiting
	Paused  = pipe.Paused
	Standby = pipe.Standby
)

// The roles.
const (
	RoleHome           = convert.RoleHome
	RoleStandIn        = convert.RoleStandIn
	RoleSubscription   = convert.RoleSubscription   // the bridge's own, to a topic
	RoleConnectorQueue = convert.RoleConnectorQueue // or a transmission queue
	RoleReplies        = convert.RoleReplies
	RoleDead           = convert.RoleDead
)

// The fates, as Counts describes them.
const (
	Delivered = convert.Delivered
	Parked    = convert.Parked
	Expired   = convert.Expired
	Duplicate = convert.Duplicate
	Dropped   = convert.Dropped
)
