package ibmmq

import (
	"regexp"
	"strconv"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/wire/mqmd"
	"github.com/qbridge/qbridge/message"
)

// Bits of the descriptor's Report. Above the bit of each of the first four lie two
// more, which ask for the start of the body and for all of it.
const (
	reportArrival    = 0x100
	reportDelivery   = 0x800
	reportExpiration = 0x200000
	reportException  = 0x1000000

	reportByApplication = 0x1 | 0x2 // positive and negative action
	reportActivity      = 0x4
	passCorrelID        = 0x40
	passMsgID           = 0x80

	reportByQueueManager = 7*(reportArrival|reportDelivery|reportExpiration|reportException) | reportActivity
)

func detail(report, kind int32) connectors.Detail {
	switch report / kind & 7 {
	case 1:
		return connectors.WithoutBody
	case 3:
		return connectors.WithBodyStart
	case 7:
		return connectors.WithBody
	default:
		return connectors.NoReport
	}
}

func reportBits(d connectors.Detail, kind int32) int32 { return (1<<d - 1) * kind }

// reportsOwed returns what the queue manager leaves to the bridge. On an ordinary
// queue it confirms arrival and delivery by itself; on a transmission queue it does not.
func reportsOwed(report int32, to string, transmitted bool) *connectors.Reports {
	owed := connectors.Reports{To: to, Failure: detail(report, reportException), Expiry: detail(report, reportExpiration)}
	if transmitted {
		owed.Arrival, owed.Received = detail(report, reportArrival), detail(report, reportDelivery)
	}
	if owed == (connectors.Reports{To: to}) {
		return nil
	}
	return &owed
}

// Values of Feedback, which are also reasons in a dead-letter header.
const (
	feedbackExpiration = 258
	feedbackArrival    = 259
	feedbackDelivery   = 260

	// feedbackFailure is MQFB_APPL_FIRST, for a failure that MQ has no reason code for.
	feedbackFailure = 65536
)

// feedbackText is a Feedback as a value of message.HeaderFeedback. An exception
// report holds a reason code.
func feedbackText(code int32) string {
	const firstReason, lastReason = 2000, 2999
	switch {
	case code == feedbackArrival:
		return message.FeedbackArrival
	case code == feedbackDelivery:
		return message.FeedbackReceived
	case code == feedbackExpiration:
		return message.FeedbackExpiry
	case code == feedbackFailure, code >= firstReason && code <= lastReason:
		return message.FeedbackFailure
	default:
		return strconv.Itoa(int(code))
	}
}

// feedbackCode is the reverse of feedbackText. The reason explains a failure.
func feedbackCode(text, reason string) int32 {
	for _, code := range []int32{feedbackArrival, feedbackDelivery, feedbackExpiration} {
		if text == feedbackText(code) {
			return code
		}
	}
	if code, err := strconv.ParseInt(text, 10, 32); err == nil && code >= 0 && code <= mqmd.MaxNumber {
		return int32(code)
	}
	return failureCode(reason)
}

var reasonInText = regexp.MustCompile(`MQRC_\w+ \((2\d{3})\)`)

// failureCode returns MQ's reason code if the explanation has one.
func failureCode(explanation string) int32 {
	if match := reasonInText.FindStringSubmatch(explanation); match != nil {
		code, _ := strconv.ParseInt(match[1], 10, 32) // four digits always parse
		return int32(code)
	}
	return feedbackFailure
}
