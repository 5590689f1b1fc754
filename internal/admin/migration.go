package admin

import (
	"errors"
	"net/http"
	"time"

	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/internal/config"
	"github.com/qbridge/qbridge/internal/ops"
	"github.com/qbridge/qbridge/internal/ops/progress"
	"github.com/qbridge/qbridge/internal/ops/retire"
)

func (s *Server) migration(r *http.Request) (any, error) {
	from := r.URL.Query().Get("from")
	if from != "" {
		if err := findSystem(from, progress.SystemsOf(s.host.File())); err != nil {
			return nil, err
		}
	}
	quietFor, err := parseQuietFor(r.URL.Query().Get("quiet_for"))
	if err != nil {
		return nil, err
	}
	report := s.progress.Report(r.Context(), from, quietFor)
	if !s.hasToken(r) {
		report = report.WithoutReasons()
	}
	return report, nil
}

func (s *Server) verify(r *http.Request) (any, error) {
	request, err := decode[struct {
		Queues     []string `json:"queues"`
		Collection string   `json:"collection"`
	}](r)
	if err != nil {
		return nil, err
	}
	chosen, catalog := ops.Queues{Names: request.Queues, Collection: request.Collection}, s.host.File().Catalog
	names, err := chosen.Resolve(catalog)
	if err != nil {
		return nil, err
	}
	var queues []*foreignq.Queue
	for _, name := range names {
		if q := catalog.Queue(name); q != nil { // and no topic
			queues = append(queues, q)
		}
	}
	if len(queues) == 0 {
		return nil, failure(http.StatusBadRequest, `give "queues" or "collection"; a topic cannot be verified`)
	}
	return started("verify", s.progress.StartVerify(queues))
}

func (s *Server) checkRetirement(r *http.Request) (any, error) {
	request, err := decode[struct {
		System   string `json:"system"`
		QuietFor string `json:"quiet_for"`
	}](r)
	if err != nil {
		return nil, err
	}
	if err := findSystem(request.System, progress.SystemsOf(s.host.File())); err != nil {
		return nil, err
	}
	quietFor, err := parseQuietFor(request.QuietFor)
	if err != nil {
		return nil, err
	}
	return started("check "+request.System, s.progress.StartCheck(request.System, quietFor))
}

func started(what string, err error) (any, error) {
	if errors.Is(err, progress.ErrBusy) {
		return nil, failure(http.StatusConflict, "cannot %s: %v", what, err)
	}
	return struct{}{}, err
}

func parseQuietFor(text string) (time.Duration, error) {
	if text == "" {
		return retire.DefaultQuietFor, nil
	}
	quietFor, err := config.ParseDuration(text)
	if err != nil {
		return 0, failure(http.StatusBadRequest, "quiet_for: %q %v", text, err)
	}
	return quietFor, nil
}
