package pipe

import (
	"context"

	"github.com/qbridge/qbridge/bridge/internal/client"
	"github.com/qbridge/qbridge/bridge/internal/convert"
	"github.com/qbridge/qbridge/bridge/internal/sent"
	"github.com/qbridge/qbridge/connectors"
)

func goesAtMostOnce(t *convert.Transfer) bool { return t.Target.AtMostOnce() }

// newSentRecord returns nil if the pipe needs none. A leased queue's record is in the shared store, for its next owner.
func (p *Plan) newSentRecord() *sent.Record {
	switch {
	case !p.Needs.AtMostOnce || p.Traits.Volatile:
		return nil
	case p.leaseName() == "":
		return sent.NewRecord(p.From.Env.Store, p.ID(), p.From.Timeout)
	default:
		return sent.NewRecord(p.From.Env.SharedStore, p.ID(), p.From.Timeout)
	}
}

// settleFirst removes at-most-once messages from the source before they are sent, so that no crash can
// repeat them, and drops those that have come before. They must be the oldest that are not settled.
func (s *session) settleFirst(transfers []*convert.Transfer) error {
	if err := s.journal.Record(s.work, nil); err != nil { // so that a loss shows
		return err
	}
	if err := s.sent.Load(s.work); err != nil {
		return err
	}
	if err := s.settle(transfers); err != nil {
		return err
	}
	for _, t := range transfers {
		if s.sent != nil && goesAtMostOnce(t) && !s.sent.Admit(&t.In) {
			t.Drop("at most once: its source delivered it again after it was acknowledged")
		}
	}
	return nil
}

// sendRecorded saves the record of at-most-once messages, and only then sends.
func (s *session) sendRecorded(transfers []*convert.Transfer) (client.Sent, error) {
	if err := s.sent.Save(s.work); err != nil {
		return nil, err
	}
	return s.data.Send(transfers)
}

// forgetAlike runs after the source has closed cleanly; see sent.Record.ForgetAlike.
func (s *session) forgetAlike(ctx context.Context) {
	if s.sent == nil || s.aborted() != nil || !s.owned() {
		return
	}
	var unsettled []*connectors.Delivery
	for _, t := range s.held {
		if !t.Settled {
			unsettled = append(unsettled, &t.In)
		}
	}
	s.sent.ForgetAlike(unsettled)
	if err := s.sent.Save(ctx); err != nil {
		s.pipe.log.Warn("prefetched messages may be dropped, if they are just like some that were sent", "error", err)
	}
}
