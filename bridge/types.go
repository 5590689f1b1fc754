package bridge

import (
	"time"

	"github.com/qbridge/qbridge/bridge/internal/convert"
	"github.com/qbridge/qbridge/bridge/internal/deadletter"
	"github.com/qbridge/qbridge/bridge/internal/journal"
	"github.com/qbridge/qbridge/bridge/internal/pipe"
	"github.com/qbridge/qbridge/bridge/internal/replies"
)

// These are what a bridge shows. Each is documented in full where it is declared.
type (
	// PipeStatus describes a pipe at one moment.
	PipeStatus = pipe.Status
	// State is what a pipe is doing.
	State = pipe.State
	// Counts say what became of a pipe's messages.
	Counts = pipe.Counts
	// Histogram counts how long they took.
	Histogram = pipe.Histogram
	// Role is the part that a native queue plays. A pipe has that of its source.
	Role = convert.Role
	// Fate is how a message's way through a pipe ended.
	Fate = convert.Fate
	// DeadLetter is a message that could not be delivered.
	DeadLetter = deadletter.Summary
)

// These are what a bridge is given in Services.
type (
	// ReturnLog keeps the records behind return addresses.
	ReturnLog = replies.Log
	// Leases give each queue one owner among the instances.
	Leases = pipe.Leases
	// Lease is one caller's share in that ownership.
	Lease = pipe.Lease
	// Journal records what becomes of messages.
	Journal = journal.Log
	// JournalPage is what happened on one pipe since its last page.
	JournalPage = journal.Page
	// JournalEntry is one message's fate.
	JournalEntry = journal.Entry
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
	Discarded = convert.Discarded
)

// The default limits of a Journal, which its store enforces.
const (
	DefaultJournalMaxAge   = 7 * 24 * time.Hour
	DefaultJournalMaxBytes = 256 << 20
)
