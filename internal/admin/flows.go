package admin

import (
	"context"
	"net/http"
	"time"

	"github.com/qbridge/qbridge/internal/admin/metrics"
)

// flowsTimeout is short because the console asks again in a moment.
const flowsTimeout = 300 * time.Millisecond

// flows is what the console polls: the status, with each source's backlog.
type flows struct {
	Status
	Time   time.Time      `json:"time"`   // of the counts, so that rates do not depend on the browser's clock
	Queues []string       `json:"queues"` // the catalog's, with or without a pipe
	Pipes  []metrics.Pipe `json:"pipes"`
}

func (s *Server) flows(r *http.Request) (any, error) {
	ctx, cancel := context.WithTimeout(r.Context(), flowsTimeout)
	defer cancel()
	file := s.host.File()
	answer := flows{Status: s.describe(file), Queues: file.Catalog.QueueNames(), Pipes: s.sampler.Pipes(ctx)}
	answer.Time = time.Now()
	return answer, nil
}

// tokenAccepted lets the console try a token. The guard has done the work.
func (*Server) tokenAccepted(*http.Request) (any, error) { return struct{}{}, nil }
