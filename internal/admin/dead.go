package admin

import (
	"cmp"
	"net/http"
	"strconv"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/internal/admin/view"
	"github.com/qbridge/qbridge/internal/ops/deadletters"
)

const (
	usualListed = 100
	mostListed  = 10_000
	mostShown   = 1 << 20 // bytes of a body; the command "dead show" has no limit
)

// limitOf reads the parameter "limit".
func limitOf(r *http.Request) (int, error) {
	text := r.URL.Query().Get("limit")
	if text == "" {
		return usualListed, nil
	}
	limit, err := strconv.Atoi(text)
	if err != nil || limit < 1 || limit > mostListed {
		return 0, failure(http.StatusBadRequest, "limit must be from 1 to %d", mostListed)
	}
	return limit, nil
}

// deadList has the dead letters of the systems that could be read, and in Error why the others could not.
type deadList struct {
	Letters []bridge.DeadLetter `json:"dead_letters"`
	More    bool                `json:"more"`
	Error   string              `json:"error,omitempty"`
}

func (s *Server) deadLetters(r *http.Request) (any, error) {
	limit, err := limitOf(r)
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

// searchDead pages through the dead letters, newest first. Given the "listing" of an earlier answer, it
// reads no broker, and its pages do not shift as more are parked.
func (s *Server) searchDead(r *http.Request) (any, error) {
	query := r.URL.Query()
	limit, err := limitOf(r)
	if err != nil {
		return nil, err
	}
	offset, err := strconv.Atoi(cmp.Or(query.Get("offset"), "0"))
	if err != nil || offset < 0 {
		return nil, failure(http.StatusBadRequest, "offset must be a whole number, from 0")
	}
	listing := s.listings.Get(r.Context(), s.host.Bridge(), query.Get("listing"), query.Get("queue"))
	return listing.Search(query.Get("q"), offset, limit), nil
}

// letterDetail adds what JSON alone cannot show.
type letterDetail struct {
	view.DeadLetter
	Reading view.Reading `json:"reading"`
}

func (s *Server) deadLetter(r *http.Request) (any, error) {
	var found *letterDetail
	chosen := deadletters.Selection{IDs: []string{r.PathValue("id")}, System: r.URL.Query().Get("system")}
	_, err := deadletters.Visit(r.Context(), s.host.Bridge(), chosen, func(letter bridge.DeadLetter) bool {
		found = &letterDetail{view.NewDeadLetter(letter, mostShown), view.NewReading(letter.Message, mostShown)}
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
	InDoubt   int                  `json:"in_doubt,omitempty"`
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
	if chosen.System != "" {
		if err := findSystem(chosen.System, s.host.File().SystemNames()); err != nil {
			return nil, err
		}
	}
	defer s.monitor.RecountDeadLetters()
	var outcome deadOutcome
	outcome.Missing, err = act(r.Context(), s.host.Bridge(), chosen, func(result deadletters.Result) {
		s.listings.Note(result)
		switch result.Fate {
		case deadletters.Skipped:
			outcome.Skipped++
		case deadletters.Failed:
			outcome.Failed++
			if outcome.Failed <= usualListed {
				result.Message = nil
				outcome.Failures = append(outcome.Failures, result)
			}
		case deadletters.InDoubt:
			outcome.InDoubt++
			s.log.Warn("dead letter dropped", "id", result.ID, "queue", result.Queue, "reason", result.Error)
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
