package ibmmq

import (
	"errors"
	"fmt"
	"slices"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/ibmmq/internal/mqi"
)

// Reasons by what must happen next. Any other leaves the outcome unknown: back out,
// disconnect and start again, unless blameMessage shows that the message is at fault.
var (
	missingQueue = []mqi.Reason{
		2001, mqi.NotValidForType, mqi.QueueDeleted, 2057, 2082, mqi.UnknownObjectName, 2086, 2087, 2091, 2092, 2184, 2189,
		2196, 2197, 2198, 2199,
	}
	unavailable  = []mqi.Reason{2016, 2101}
	noRoomForNow = []mqi.Reason{2051, 2053, 2056, 2192, 2268}

	overQueueLimit   = []mqi.Reason{2030}
	overChannelLimit = []mqi.Reason{mqi.DataLengthError, 2031, 2218} // or the queue manager's, which a connection learns likewise

	badMessage = []mqi.Reason{
		2013, 2014, 2027, 2029, 2047, mqi.PersistentNotAllowed, 2050, 2061, 2106, 2135, 2141, 2142,
		2148, 2149, 2235, 2248, 2249, 2250, 2251, 2252, 2253, 2258, 2260, 2330, 2334, 2365, 2420, 2421, 2443, 2478, 2490, 2527,
	}
)

// errChannelLimit has no class, so that the pool drops its connections: each keeps the MAXMSGL that its channel had when it started.
var errChannelLimit = errors.New("a message waits for the channel's MAXMSGL to be raised")

// queueError sorts a failure to use a queue, and names the authorities that it takes.
func queueError(queue fmt.Stringer, authorities string, err error) error {
	switch reason := mqi.ReasonOf(err); {
	case err == nil:
		return nil
	case reason == mqi.NotAuthorized:
		return connectors.Mark(connectors.ErrDenied, "queue %s: %w: the login needs %s", queue, err, authorities)
	case reason == mqi.ObjectInUse:
		return connectors.Mark(connectors.ErrBusy, "queue %s: %w: another application or a channel is reading it", queue, err)
	case reason == mqi.NotValidForType:
		return connectors.Mark(connectors.ErrNoQueue, "queue %s: %w: it is not a local queue", queue, err)
	case slices.Contains(missingQueue, reason):
		return connectors.Mark(connectors.ErrNoQueue, "queue %s: %w", queue, err)
	case slices.Contains(unavailable, reason):
		return connectors.Mark(connectors.ErrUnavailable, "queue %s: %w", queue, err)
	case reason == mqi.DataLengthError:
		return fmt.Errorf("queue %s: %w: the next message is longer than the channel's MAXMSGL; raise that", queue, err)
	default:
		return fmt.Errorf("queue %s: %w", queue, err)
	}
}

func putError(to *address, context mqi.Context, err error) error {
	switch reason := mqi.ReasonOf(err); {
	case slices.Contains(overQueueLimit, reason), slices.Contains(overChannelLimit, reason):
		return connectors.Mark(connectors.ErrTooLarge, "queue %s: %w", to, err)
	case slices.Contains(badMessage, reason):
		return connectors.Mark(connectors.ErrRejected, "queue %s: %w", to, err)
	case slices.Contains(noRoomForNow, reason):
		return connectors.Mark(connectors.ErrFull, "queue %s: %w", to, err)
	case context == mqi.AllContext:
		return queueError(to, "+put on it, and +setall on it and on the queue manager (or set context: identity, or none)", err)
	case context == mqi.IdentityContext:
		return queueError(to, "+put on it, and +setid on it and on the queue manager (or set context: none)", err)
	default:
		return queueError(to, "+put on it", err)
	}
}

var connectHints = map[mqi.Reason]string{
	mqi.NotAuthorized:         "check user and password, +connect on the queue manager, and the channel's CHLAUTH rules",
	mqi.SSLAlreadyInitialized: "IBM's library uses one key store for the whole process, so every ibmmq system needs the same",
	2025:                      "each queue that the bridge reads takes a connection; raise the limit, or use a transmission queue",
	2058:                      "check queue_manager",
	2381:                      "check tls.key_store and its password or stash file",
	2393:                      "check the key store, the certificates and tls.cipher_spec",
	2538:                      "check hosts, and that the listener is running",
	2540:                      "check channel",
}

func connectError(manager string, err error) error {
	if hint := connectHints[mqi.ReasonOf(err)]; hint != "" {
		err = fmt.Errorf("%w: %s", err, hint)
	}
	return fmt.Errorf("cannot connect to queue manager %q: %w", manager, err)
}
