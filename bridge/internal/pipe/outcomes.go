package pipe

import (
	"time"

	"github.com/qbridge/qbridge/bridge/internal/client"
	"github.com/qbridge/qbridge/bridge/internal/convert"
	"github.com/qbridge/qbridge/bridge/internal/replies"
	"github.com/qbridge/qbridge/connectors"
)

// verifyUnroutable probes the destination of each unroutable message. If the exchange or stream
// itself is offline or missing, that is an outage, and the message becomes pending again.
func (s *session) verifyUnroutable() (failure error) {
	var probed *convert.Target
	var outage error
	for _, t := range s.held {
		if !t.Unroutable {
			continue
		}
		if t.Target != probed {
			s.side.DropBroken()
			probed, outage = t.Target, s.side.Probe(s.work, t.Target)
		}
		t.Unroutable = false
		if outage != nil {
			t.Outcome = convert.Outcome{}
			failure = client.FirstError(failure, outage)
		}
	}
	return failure
}

// report sends the reports that senders asked for, and sets Reported on each transfer that has none
// outstanding. A report that its address refuses is parked or dropped, and does not block the pipe.
func (s *session) report(final []*convert.Transfer) error {
	var subjects, reports []*convert.Transfer
	for _, t := range final {
		if t.Reported {
			continue
		}
		if r := replies.ReportOn(t, s.From, s.Name); r != nil {
			subjects, reports = append(subjects, t), append(reports, r)
		} else {
			t.Reported = true
		}
	}
	if len(reports) == 0 {
		return nil
	}
	failure := s.side.Deliver(reports...)
	if failure != nil {
		failure = s.resendReports(subjects, reports)
	}
	failure = client.FirstError(failure, s.parker.Park(s.work, s.side, reports))
	for i, r := range reports {
		subjects[i].Reported = r.IsFinal()
		subjects[i].Unanswerable = subjects[i].Unanswerable || r.IsFinal() && r.Fate != convert.Delivered
	}
	if failure != nil {
		return s.From.Explain(failure).While("cannot send a report")
	}
	return nil
}

// resendReports sends the pending reports one by one. It parks each that fails while its system answers.
func (s *session) resendReports(subjects, reports []*convert.Transfer) error {
	for i, r := range reports {
		switch err := s.side.Deliver(r); {
		case err == nil:
		case s.work.Err() != nil, s.awaitsLeader(subjects[i], err):
			return err
		case connectors.InDoubt(err) && !s.side.Reachable(s.From):
			s.lastOutage = time.Now()
			return err
		default:
			r.Park(err.Error())
		}
	}
	return nil
}
