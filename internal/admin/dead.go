package admin

import (
	"net/http"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/internal/admin/view"
	"github.com/qbridge/qbridge/internal/ops/deadletters"
)

const (
	usualListed = 100
	mostListed  = 10_000
	mostShown   = 1 << 20 // bytes of a body; the command "dead show" has no limit
)

// deadList has the dead letters of the systems that could be read, and in Error why the others could not.
type deadList struct {
	Letters []bridge.DeadLetter `json:"dead_letters"`
	More    bool                `json:"more"`
	Error   string              `json:"error,omitempty"`
}

func (s *Server) deadLetters(r *http.Request) (any, error) {
	limit, err := limitOf(r, usualListed, mostListed)
	if err != nil {
		return nil, err
	}
	list := deadList{Letters: []bridge.DeadLetter{}}
	chosen := deadletters.Selection{Queue: r.URL.Query().Get("queue")}
	_, err = deadletters.Visit(r.Context(), s.host.Bridge(), chosen, func(letter bridge.DeadLetter) bool {
		list.More = len(list.Letters) == limit
		if !list.More {
			letter.Message = nil
			list.Letters = append(list.Letters, letter)
		}
		return !list.More
	})
	if err != nil {
		list.Error = err.Error()
	}
	return list, nil
}

func (s *Server) deadLetter(r *http.Request) (any, error) {
	var found *view.DeadLetter
	chosen := deadletters.Selection{IDs: []string{r.PathValue("id")}}
	_, err := deadletters.Visit(r.Context(), s.host.Bridge(), chosen, func(letter bridge.DeadLetter) bool {
		found = new(view.NewDeadLetter(letter, mostShown))
		return false
	})
	switch {
	case found != nil:
		return found, nil
	case err != nil:
		return nil, failure(http.StatusBadGateway, "%v", err)
	default:
		return nil, failure(http.StatusNotFound, "no dead letter has the id %q", r.PathValue("id"))
	}
}

// deadOutcome sums up a replay or a drop, which may have done part of its work.
type deadOutcome struct {
	Done      int                  `json:"done"`
	Discarded int                  `json:"discarded,omitempty"`
	Skipped   int                  `json:"skipped"`
	Failed    int                  `json:"failed"`
	Failures  []deadletters.Result `json:"failures,omitempty"` // the first few
	Missing   []string             `json:"missing,omitempty"`
	Error     string               `json:"error,omitempty"`
}

func (s *Server) replay(r *http.Request) (any, error) { return s.actOnDead(r, deadletters.Replay) }
func (s *Server) drop(r *http.Request) (any, error)   { return s.actOnDead(r, deadletters.Drop) }

func (s *Server) actOnDead(r *http.Request, act deadletters.Action) (any, error) {
	chosen, err := decode[deadletters.Selection](r)
	if err != nil {
		return nil, err
	}
	if err := chosen.Validate(); err != nil {
		return nil, failure(http.StatusBadRequest, `%v: give "ids", "queue" or "all"`, err)
	}
	var outcome deadOutcome
	outcome.Missing, err = act(r.Context(), s.host.Bridge(), chosen, func(result deadletters.Result) {
		switch result.Fate {
		case deadletters.Skipped:
			outcome.Skipped++
		case deadletters.Failed:
			outcome.Failed++
			if outcome.Failed <= usualListed {
				result.Message = nil
				outcome.Failures = append(outcome.Failures, result)
			}
		case deadletters.Discarded:
			outcome.Discarded++
			s.log.Info("dead letter discarded", "id", result.ID, "queue", result.Queue)
		default:
			outcome.Done++
			s.log.Info("dead letter "+string(result.Fate), "id", result.ID, "queue", result.Queue)
		}
	})
	if err != nil {
		outcome.Error = err.Error()
	}
	return outcome, nil
}
