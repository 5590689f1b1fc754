package nats

import (
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/message"
)

// shortestMaxAge is the least that the server takes.
const shortestMaxAge = 100 * time.Millisecond

func (*settings) Adopt(at connectors.Address, old connectors.Behaviour) connectors.Adoption {
	adoption := connectors.Adoption{NameKey: "subject", Updates: true}
	if addressOf(at).Core {
		return adoption
	}
	limits := old.PortableLimits()
	if limits.MaxAge >= shortestMaxAge {
		adoption.Keys.Add("max_age", message.String(limits.MaxAge.String()))
	}
	if limits.MaxMessages > 0 {
		adoption.Keys.Add("max_messages", message.Int64(limits.MaxMessages))
	}
	if limits.MaxBytes > 0 {
		adoption.Keys.Add("max_bytes", message.Int64(limits.MaxBytes))
	}
	return adoption
}

// plannedLimits are those that Provision gives a missing stream.
func (a *address) plannedLimits() *connectors.Limits {
	return &connectors.Limits{MaxMessages: a.MaxMessages, MaxBytes: int64(a.MaxBytes), MaxAge: a.maxAge(), RefusesWhenFull: true}
}

// maxAge is 0 for a stand-in, whose messages would otherwise expire because the bridge is stopped or paused.
func (a *address) maxAge() time.Duration {
	if a.use == connectors.UseStandIn {
		return 0
	}
	return a.MaxAge
}

// limitsDue returns the time and length limits that can be set now on a stream that the bridge created.
// The server applies a limit to stored messages too, so one that might delete any is postponed.
func limitsDue(stream *jetstream.StreamInfo, a *address) (maxAge time.Duration, maxMessages int64) {
	const (
		idleAfter = 10 * time.Second
		burst     = 10_000 // what a stream in use may take in before the update reaches it
	)
	config, state := &stream.Config, &stream.State
	maxAge, maxMessages = config.MaxAge, config.MaxMsgs
	if config.Metadata[metadataQueue] == "" || a.role != roleQueue {
		return maxAge, maxMessages
	}
	now := stream.TimeStamp
	if wanted := a.maxAge(); a.MaxAge > 0 && (wanted == 0 || state.Msgs == 0 || now.Sub(state.FirstTime) < wanted/2) {
		maxAge = wanted
	}
	room := a.MaxMessages - int64(state.Msgs)
	raises := config.MaxMsgs > 0 && a.MaxMessages > config.MaxMsgs
	if a.MaxMessages > 0 && (raises || room >= burst || room > 0 && now.Sub(state.LastTime) > idleAfter) {
		maxMessages = a.MaxMessages
	}
	return maxAge, maxMessages
}

// limitDifference names a time or length limit of the address that its stream does not have, or returns "".
func limitDifference(config *jetstream.StreamConfig, a *address) string {
	advice := changeTheStream
	if config.Metadata[metadataQueue] != "" {
		advice = "'qbridge provision' sets it when that can cost no message, as on a stream that is empty and idle"
	}
	switch {
	case a.maxAge() > 0 && config.MaxAge != a.MaxAge:
		return fmt.Sprintf("stream %s has max_age %v, and the address says %v: %s", config.Name, config.MaxAge, a.MaxAge, advice)
	case a.MaxMessages > 0 && config.MaxMsgs != a.MaxMessages:
		return fmt.Sprintf("stream %s has max_msgs %d, and the address says %d: %s", config.Name, config.MaxMsgs, a.MaxMessages, advice)
	default:
		return ""
	}
}
