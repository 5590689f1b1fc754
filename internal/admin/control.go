package admin

import (
	"net/http"

	"github.com/qbridge/qbridge/internal/ops"
)

func (s *Server) pause(r *http.Request) (any, error)  { return s.setPaused(r, true) }
func (s *Server) resume(r *http.Request) (any, error) { return s.setPaused(r, false) }

func (s *Server) setPaused(r *http.Request, paused bool) (any, error) {
	chosen, err := decode[ops.Queues](r)
	if err != nil {
		return nil, err
	}
	if chosen.Empty() {
		return nil, failure(http.StatusBadRequest, `give "queues" or "collection"`)
	}
	if chosen.From != "" {
		if err := findSystem(chosen.From, s.host.File().SystemNames()); err != nil {
			return nil, err
		}
	}
	names, err := s.host.SetPaused(r.Context(), chosen, paused)
	return ops.Queues{Names: names}, err
}

func (s *Server) reload(r *http.Request) (any, error) {
	if err := s.host.Reload(r.Context()); err != nil {
		return nil, failure(http.StatusUnprocessableEntity, "%v", err)
	}
	return struct{}{}, nil
}
