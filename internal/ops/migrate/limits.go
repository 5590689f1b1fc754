package migrate

import (
	"fmt"
	"time"

	"github.com/qbridge/qbridge/connectors"
)

// discards reports whether a queue is known to drop messages that only wait in it.
func discards(l *connectors.Limits) bool {
	return l != nil && (l.MaxAge > 0 || l.KeepsNothing || !l.RefusesWhenFull && (l.MaxMessages > 0 || l.MaxBytes > 0))
}

// describeLimits completes sentences about a queue.
func describeLimits(l *connectors.Limits) (clauses []string) {
	add := func(applies bool, format string, args ...any) {
		if applies {
			clauses = append(clauses, fmt.Sprintf(format, args...))
		}
	}
	whenFull := "discards its oldest messages"
	if l.RefusesWhenFull {
		whenFull = "refuses messages"
	}
	add(l.AutoDelete, "is auto-delete: it is deleted with its messages when its last consumer leaves")
	add(l.MaxUnused > 0, "is deleted with its messages after %v without a consumer", l.MaxUnused)
	add(l.MaxAge > 0, "has a time limit of %v: messages that wait longer expire", l.MaxAge)
	add(l.MaxMessages > 0, "has a length limit of %d, beyond which it %s", l.MaxMessages, whenFull)
	add(l.MaxBytes > 0, "has a length limit of %d bytes, beyond which it %s", l.MaxBytes, whenFull)
	add(l.MaxDeliveries > 0, "has a delivery limit of %d", l.MaxDeliveries)
	add(l.KeepsNothing, "discards every message that no consumer is ready for")
	return clauses
}

// load is what a home would have to hold.
type load struct {
	messages, bytes    int64
	uncounted, unsized bool // there may be more of either
}

func (l *load) add(info connectors.QueueInfo) {
	// What the bridge's headers and the broker's framing can add to a body.
	const overhead = 512
	n := max(info.Ready, 0) + max(info.Unsettled, 0)
	l.messages, l.bytes = l.messages+n, l.bytes+info.Bytes+n*overhead
	l.uncounted = l.uncounted || info.Ready == connectors.Unknown
	l.unsized = l.unsized || n > 0 && info.Bytes == 0
}

// destruction says how a new home would destroy part of a backlog, or is "". The old home's time limit may be 0.
func destruction(home connectors.QueueInfo, backlog load, hasConsumers bool, oldMaxAge time.Duration) string {
	// Consumers need time to start, and then to work off a backlog that arrives at once.
	shortest := time.Hour
	if hasConsumers {
		shortest = time.Minute
	}
	l, total := home.Limits, backlog
	if l == nil || backlog.messages == 0 && !backlog.uncounted {
		return ""
	}
	total.add(home)
	const raise = "raise the limit or have it refuse messages when full, or let consumers empty the old home first"
	switch drops := !l.RefusesWhenFull; {
	case l.KeepsNothing:
		return "discards every message that no consumer is ready for: give it a durable consumer, or lift the limit"
	case drops && l.MaxMessages > 0 && total.messages > l.MaxMessages:
		return fmt.Sprintf("discards its oldest messages beyond %d, and would have to hold %d: %s", l.MaxMessages, total.messages, raise)
	case drops && l.MaxBytes > 0 && total.bytes > l.MaxBytes:
		return fmt.Sprintf("discards its oldest messages beyond %d bytes, and would have to hold up to %d: %s", l.MaxBytes, total.bytes, raise)
	case drops && (l.MaxMessages > 0 && backlog.uncounted || l.MaxBytes > 0 && (backlog.uncounted || total.unsized)):
		return "discards its oldest messages when full, and the backlog's size is not known: have it refuse messages when full"
	case l.MaxAge > 0 && l.MaxAge < shortest && (oldMaxAge == 0 || l.MaxAge < oldMaxAge):
		return fmt.Sprintf("has a time limit of %v, too short for a backlog: raise it to %v, or let consumers empty the old home first", l.MaxAge, shortest)
	case l.MaxUnused > 0 && l.MaxUnused < shortest && !hasConsumers:
		return fmt.Sprintf("is deleted after %v without a consumer: start its consumers first", l.MaxUnused)
	default:
		return ""
	}
}
