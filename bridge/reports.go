package bridge

import (
	"cmp"
	"strings"
	"time"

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
func (e *errand) reportsForHome() *connectors.Reports {
	if e.reports == nil || e.reports.To == "" || !e.target.traits.ReportsReceipt {
		return nil
	}
	passed := connectors.Reports{To: e.reports.To, Received: e.reports.Received}
	if !e.message.ExpiresAt.IsZero() {
		passed.Expiry = e.reports.Expiry
	}
	if passed.Received == connectors.NoReport && passed.Expiry == connectors.NoReport {
		return nil
	}
	return &passed
}

// feedback says what the errand's fate lets the bridge report, if anything.
func (e *errand) feedback() string {
	switch {
	case e.fate == Expired:
		return message.FeedbackExpiry
	case e.fate == Parked, e.fate == Dropped:
		return message.FeedbackFailure
	case e.target == nil || e.target.traits.Volatile:
		return "" // nothing confirmed it
	default:
		return message.FeedbackArrival
	}
}

func (e *errand) wantedReport() connectors.Detail {
	if e.reports == nil || e.feedback() == "" {
		return connectors.NoReport
	}
	return *detailOf(e.reports, e.feedback())
}

// report returns the errand that tells the sender of e, or nil if it gave no usable address.
func (s *session) report(e *errand) *errand {
	address, err := s.from.replyAddress(e.reports.To)
	if e.reports.To == "" || err != nil {
		return nil
	}
	original := e.in.Message
	r := &errand{takenAt: e.takenAt}
	m := &r.message
	m.CorrelationID, m.Persistent, m.SentAt = cmp.Or(original.ID, original.CorrelationID), original.Persistent, time.Now()
	m.Priority, m.HasPriority = original.Priority, original.HasPriority
	m.Headers.Add(message.HeaderFeedback, message.String(e.feedback()))
	if e.reason != "" {
		m.Headers.Add(message.HeaderReason, message.String(oneLine(e.reason)))
	}
	switch e.wantedReport() {
	case connectors.WithBody:
		m.Body, m.ContentType, m.ContentEncoding = original.Body, original.ContentType, original.ContentEncoding
	case connectors.WithBodyStart:
		m.Body, m.ContentType = original.Body[:min(len(original.Body), bodyStartSize)], original.ContentType
	case connectors.NoReport, connectors.WithoutBody:
	}
	applyAnswer(m, e.in.Answer)
	r.in, r.size = connectors.Delivery{Message: m}, int64(m.Size())
	r.target = newTarget(RoleReplies, s.name, s.from, address, &plainPolicy)
	r.out = connectors.Outgoing{To: address, Message: m, ReportOf: original}
	r.reportTo = e.reports.To
	return r
}

// reportAll tells the senders who asked. A report that cannot be delivered fares
// like a reply: it is parked or dropped, and holds up nothing.
func (s *session) reportAll(errands []*errand) error {
	var subjects, reports []*errand
	for _, e := range errands {
		if !e.owesReport {
			continue
		}
		if r := s.report(e); r != nil {
			subjects, reports = append(subjects, e), append(reports, r)
		} else {
			e.owesReport, e.unanswerable = false, true
		}
	}
	if len(reports) == 0 {
		return nil
	}
	trouble := firstOf(s.aside.deliver(reports), s.parkAll(reports))
	for i, r := range reports {
		if r.done() {
			subjects[i].owesReport = false
			subjects[i].unanswerable = subjects[i].unanswerable || r.fate != Delivered
		}
	}
	if trouble != nil {
		return at(s.from, trouble).while("cannot send a report")
	}
	return nil
}
