package replies

import (
	"cmp"
	"strings"
	"time"

	"github.com/qbridge/qbridge/bridge/internal/client"
	"github.com/qbridge/qbridge/bridge/internal/convert"
	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/message"
)

const bodyStartSize = 100

func isReport(m *message.Message) bool {
	_, ok := m.Headers.Get(message.HeaderFeedback)
	return ok
}

// requestedReports returns what the sender asked to be told, or nil.
func requestedReports(d *connectors.Delivery) *connectors.Reports {
	m := d.Message
	wanted, byHeader := m.Headers.Get(message.HeaderReport)
	if d.Reports == nil && !byHeader || isReport(m) {
		return nil
	}
	var reports connectors.Reports
	if d.Reports != nil {
		reports = *d.Reports
	}
	for word := range strings.SplitSeq(wanted.Text(), ",") {
		if detail := detailOf(&reports, strings.ToLower(strings.TrimSpace(word))); detail != nil {
			*detail = max(*detail, connectors.WithoutBody)
		}
	}
	reports.To = cmp.Or(reports.To, m.Headers.Text(message.HeaderReportTo), m.ReplyTo)
	return &reports
}

func detailOf(reports *connectors.Reports, feedback string) *connectors.Detail {
	switch feedback {
	case message.FeedbackArrival:
		return &reports.Arrival
	case message.FeedbackFailure:
		return &reports.Failure
	case message.FeedbackExpiry:
		return &reports.Expiry
	case message.FeedbackReceived:
		return &reports.Received
	default:
		return nil
	}
}

// reportsForHome returns the reports that only the destination can make, or nil.
func reportsForHome(t *convert.Transfer) *connectors.Reports {
	if !t.Target.Traits.ReportsReceipt {
		return nil
	}
	asked := requestedReports(&t.In)
	if asked == nil || asked.To == "" {
		return nil
	}
	passed := connectors.Reports{To: asked.To, Received: asked.Received}
	if !t.Message.ExpiresAt.IsZero() {
		passed.Expiry = asked.Expiry
	}
	if passed.Received == connectors.NoReport && passed.Expiry == connectors.NoReport {
		return nil
	}
	return &passed
}

// feedbackOn says what a transfer's fate lets the bridge report, if anything.
func feedbackOn(t *convert.Transfer) string {
	switch {
	case t.Fate == convert.Expired:
		return message.FeedbackExpiry
	case t.Fate == convert.Parked, t.Fate == convert.Dropped, t.Fate == convert.Discarded:
		return message.FeedbackFailure
	case t.Target == nil || t.Target.Traits.Volatile:
		return "" // nothing confirmed it
	default:
		return message.FeedbackArrival
	}
}

// ReportOn returns the report that the sender of a final transfer asked for, or nil. If the
// sender gave no usable address, it marks the transfer as unanswerable.
func ReportOn(t *convert.Transfer, from *client.System, queue string) *convert.Transfer {
	asked := requestedReports(&t.In)
	if asked == nil {
		return nil
	}
	feedback := feedbackOn(t)
	detail := detailOf(asked, feedback)
	if detail == nil || *detail == connectors.NoReport {
		return nil
	}
	address, err := from.ReplyAddress(asked.To)
	if asked.To == "" || err != nil {
		t.Unanswerable = true
		return nil
	}
	original := t.In.Message
	var m message.Message
	m.CorrelationID, m.Persistent, m.SentAt = cmp.Or(original.ID, original.CorrelationID), original.Persistent, time.Now()
	m.Priority, m.HasPriority = original.Priority, original.HasPriority
	m.Headers.Add(message.HeaderFeedback, message.String(feedback))
	if t.Reason != "" {
		m.Headers.Add(message.HeaderReason, message.String(t.Reason))
	}
	switch *detail {
	case connectors.WithBody:
		m.Body, m.ContentType, m.ContentEncoding = original.Body, original.ContentType, original.ContentEncoding
	case connectors.WithBodyStart:
		m.Body, m.ContentType = original.Body[:min(len(original.Body), bodyStartSize)], original.ContentType
	case connectors.NoReport, connectors.WithoutBody:
	}
	applyAnswer(&m, t.In.Answer)
	report := convert.NewOutgoing(from.Target(convert.RoleReplies, queue, address), m)
	report.ReportTo, report.Out.ReportOf = asked.To, original
	return report
}
