package msmq

import (
	"errors"
	"fmt"
	"os/user"
	"sync"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/msmq/internal/mqrt"
	"github.com/qbridge/qbridge/internal/wire/srmp"
)

// A right is what an act needs on a queue, as Set-MsmqQueueAcl spells it.
type right string

const (
	rightSend       right = "WriteMessage,GetQueueProperties"
	rightPeek       right = "PeekMessage,GetQueueProperties"
	rightReceive    right = "ReceiveMessage,GetQueueProperties"
	rightProperties right = "GetQueueProperties"
	rightDelete     right = "DeleteQueue"
	rightCreate     right = "" // no queue has it
)

var account = sync.OnceValue(func() string {
	if current, err := user.Current(); err == nil {
		return current.Username
	}
	return "ACCOUNT"
})

// explain gives an error of MSMQ its class, and says what to do. It returns nil for nil.
func explain(err error, queue queueName, needed right) error {
	switch code := mqrt.CodeOf(err); code {
	case mqrt.QueueNotFound, mqrt.QueueDeleted:
		return connectors.Mark(connectors.ErrNoQueue, "the queue %s does not exist: %w", queue, err)
	case mqrt.IllegalFormatName, mqrt.IllegalPathName, mqrt.NotForFormatName:
		return connectors.Mark(connectors.ErrNoQueue, "MSMQ cannot use the name %s: %w", queue, err)
	case mqrt.Unsupported:
		return connectors.Mark(connectors.ErrNoQueue, "%s is a public queue, and this computer's MSMQ is in no domain: %w", queue, err)
	case mqrt.AccessDenied:
		if needed == rightCreate {
			return connectors.Mark(connectors.ErrDenied, "%s may not create %s: run qbridge provision as an administrator (%w)", account(), queue, err)
		}
		return connectors.Mark(connectors.ErrDenied, "%s lacks a right on %s: as an administrator, run %s (%w)", account(), queue, grantCommand(queue, needed), err)
	case mqrt.SharingViolation:
		return connectors.Mark(connectors.ErrBusy, "another program has %s open for receiving: %w", queue, err)
	case mqrt.NoResources, mqrt.StorageFailed:
		return connectors.Mark(connectors.ErrFull, "MSMQ on this computer is out of storage, at %s: empty its queues, journals and dead-letter queues, "+
			"free its disk, or raise its quota with Set-MsmqQueueManager -MessageQuota (%w)", queue, err)
	case mqrt.NoDirectory, mqrt.DirectoryError:
		return connectors.Mark(connectors.ErrUnavailable, "%s is a public queue, and Active Directory does not answer: %w", queue, err)
	default:
		return explainOutage(err, queue.String())
	}
}

// explainOutage gives no class, so that the bridge opens everything anew. It returns nil for nil.
func explainOutage(err error, doing string) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, mqrt.ErrNotInstalled):
		return fmt.Errorf("%w on this computer: as an administrator, run Enable-WindowsOptionalFeature -Online -FeatureName MSMQ-Server -All", err)
	case mqrt.CodeOf(err) == mqrt.ServiceNotAvailable:
		return fmt.Errorf("the Message Queuing service does not answer: as an administrator, run Start-Service MSMQ (%w)", err)
	default:
		return fmt.Errorf("%s: %w", doing, err)
	}
}

func grantCommand(queue queueName, needed right) string {
	return fmt.Sprintf("Get-MsmqQueue -Name %s | Set-MsmqQueueAcl -UserName %s -Allow %s", quoted(queue.bare()), quoted(account()), needed)
}

// The classes for a message that was transactional where its queue was not, and the reverse.
const (
	classQueueNotTransactional   srmp.Class = 0x8009
	classMessageNotTransactional srmp.Class = 0x800A
)

// whyUndelivered says why Windows gives a message a class.
var whyUndelivered = map[srmp.Class]string{
	srmp.ClassBadDestination:     "the queue does not exist",
	srmp.ClassDeleted:            "it was purged from the outgoing queue",
	srmp.ClassReachQueueTimeout:  "it did not reach the queue in time",
	0x8003:                       "the queue's quota was full",
	0x8004:                       "the bridge's account may not send to the queue",
	0x8006:                       "the queue takes only signed messages",
	0x8007:                       "the queue takes only encrypted messages",
	classQueueNotTransactional:   "the queue is not transactional",
	classMessageNotTransactional: "the queue is transactional",
	srmp.ClassQueueDeleted:       "the queue was deleted",
	srmp.ClassQueuePurged:        "the queue was purged",
	srmp.ClassReceiveTimeout:     "it expired in the queue",
	srmp.ClassTimeoutAtSender:    "it expired, and nothing shows that it was received",
	0xC004:                       "its consumer rejected it",

	// The bridge uses this one itself.
	srmp.ClassNormal: "that computer never acknowledged it, as when the queue is missing or the bridge may not send to it; " +
		"it may have arrived if that computer cannot reach this one",
}

func describeClass(class srmp.Class) string {
	if why, known := whyUndelivered[class]; known {
		return why
	}
	return fmt.Sprintf("it has the class %#04x", uint16(class))
}
