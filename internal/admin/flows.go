package admin

import (
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/internal/ops/monitor"
)

// flowsTimeout is short because the console asks again in a moment.
const flowsTimeout = 300 * time.Millisecond

// Flows is the status, with what the brokers hold.
type Flows struct {
	Status
	Time      time.Time                 `json:"time"`   // of the counts, so that rates do not depend on the browser's clock
	Queues    []string                  `json:"queues"` // the catalog's, with or without a pipe
	Pipes     []monitor.Pipe            `json:"pipes"`
	Health    map[string]monitor.Health `json:"health"` // by system
	Exchanges []bridge.ExchangeStatus   `json:"exchanges,omitempty"`

	// Counting: some counts are absent only because their broker has yet to be asked.
	Counting bool `json:"counting,omitempty"`
}

func (s *Server) flows(r *http.Request) (any, error) {
	return s.look(r.Context(), flowsTimeout, nil), nil
}

// look waits so long for the brokers. It takes the names of some queues, sorted, or nil for all.
func (s *Server) look(ctx context.Context, wait time.Duration, names []string) Flows {
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	shot, file := s.monitor.Look(ctx, monitor.Query{Queues: names}), s.host.File()
	flows := Flows{s.describe(file), shot.Time, file.Catalog.QueueNames(), shot.Pipes, shot.Health, s.host.Bridge().Exchanges(), shot.Counting}
	if names == nil {
		return flows
	}
	isNamed := func(queue string) bool {
		_, named := slices.BinarySearch(names, queue)
		return named
	}
	flows.Queues = names
	flows.Pipes = slices.DeleteFunc(flows.Pipes, func(p monitor.Pipe) bool { return !isNamed(p.Queue) })
	flows.Counting = flows.Counting && slices.ContainsFunc(flows.Pipes, func(p monitor.Pipe) bool { return p.Backlog == nil || p.DeadLetters == nil })
	flows.Exchanges = slices.DeleteFunc(flows.Exchanges, func(e bridge.ExchangeStatus) bool {
		exchange := file.Catalog.Exchange(e.Exchange)
		return exchange == nil || !slices.ContainsFunc(exchange.Bindings, func(b foreignq.Binding) bool { return isNamed(b.Queue) })
	})
	return flows
}

// tokenAccepted lets the console try a token. The guard has done the work.
func (*Server) tokenAccepted(*http.Request) (any, error) { return struct{}{}, nil }
