package message

// HeaderPrefix begins the name of every header that belongs to the bridge.
const HeaderPrefix = "Qbridge-"

// Headers that the bridge reads and writes. All hold text.
const (
	HeaderExtension = "Qbridge-Extension" // see Pack
	HeaderID        = "Qbridge-Id"        // the same on every copy of a message
	HeaderHops      = "Qbridge-Hops"      // recent crossings

	// A message that came through a named exchange says so with these.
	HeaderExchange   = "Qbridge-Exchange"
	HeaderRoutingKey = "Qbridge-Routing-Key"

	// On a connector queue, a message names its destination with these.
	HeaderQueue      = "Qbridge-Queue"
	HeaderQueueType  = "Qbridge-Queue-Type"
	HeaderQueueLabel = "Qbridge-Queue-Label"

	HeaderReport   = "Qbridge-Report"    // the reports that the sender asks for
	HeaderReportTo = "Qbridge-Report-To" // where they go; by default the reply address
	HeaderFeedback = "Qbridge-Feedback"  // marks a report, and says of what
	HeaderReason   = "Qbridge-Reason"    // why a message failed, on a report

	// A dead letter says with these where it was going and why it did not arrive.
	HeaderDeadQueue  = "Qbridge-Dead-Queue"
	HeaderDeadReason = "Qbridge-Dead-Reason"
	HeaderDeadAt     = "Qbridge-Dead-At" // RFC 3339
)

// Values of HeaderFeedback. Any other value is some system's own code, and is
// carried as it is.
const (
	FeedbackArrival  = "arrival"  // the home has stored the message
	FeedbackFailure  = "failure"  // it could not be delivered
	FeedbackExpiry   = "expiry"   // its time ran out
	FeedbackReceived = "received" // a consumer has taken it
)
