package admin

import (
	"cmp"
	"net/http"
	"slices"
	"strings"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/internal/admin/view"
	"github.com/qbridge/qbridge/internal/config"
	"github.com/qbridge/qbridge/internal/ops"
	"github.com/qbridge/qbridge/internal/ops/monitor"
)

// Status describes a running bridge.
type Status struct {
	Name     string `json:"name"`
	Instance string `json:"instance"`
	Ready    bool   `json:"ready"`

	// ReloadError says why the file on disk is not the one in force.
	ReloadError string `json:"reload_error,omitempty"`

	Systems map[string]string   `json:"systems"` // their kinds
	Pipes   []bridge.PipeStatus `json:"pipes"`
}

// describe leaves out the pipes.
func (s *Server) describe(file *config.File) Status {
	status := Status{Name: file.Name, Instance: file.Instance, Ready: s.host.Ready(), Systems: map[string]string{}}
	if err := s.host.ReloadError(); err != nil {
		status.ReloadError = err.Error()
	}
	for name, system := range file.Systems {
		status.Systems[name] = system.Kind
	}
	return status
}

// status asks no broker, unless the request has "counts".
func (s *Server) status(r *http.Request) (any, error) {
	file, query := s.host.File(), r.URL.Query()
	chosen := ops.Queues{Names: query["queue"], Collection: query.Get("collection")}
	var names []string
	if !chosen.Empty() {
		var err error
		if names, err = chosen.Resolve(file.Catalog); err != nil {
			return nil, err
		}
	}
	if query.Has("counts") {
		return s.look(r.Context(), monitor.RoundTimeout, names), nil
	}
	status := s.describe(file)
	status.Pipes = s.host.Bridge().Status()
	if names != nil {
		status.Pipes = pipesOf(status.Pipes, names)
	}
	return status, nil
}

// pipesOf takes the names sorted.
func pipesOf(pipes []bridge.PipeStatus, names []string) []bridge.PipeStatus {
	return slices.DeleteFunc(pipes, func(p bridge.PipeStatus) bool {
		_, named := slices.BinarySearch(names, p.Queue)
		return !named
	})
}

func findSystem(name string, known []string) error {
	if !slices.Contains(known, name) {
		return failure(http.StatusNotFound, "the catalog has no system %q%s", name, config.Hint(name, known))
	}
	return nil
}

func (s *Server) queues(r *http.Request) (any, error) {
	query := r.URL.Query()
	fragment := strings.ToLower(query.Get("q"))
	found := []view.Queue{}
	for _, queue := range s.host.File().Catalog.Locate(foreignq.Query{
		Type: query.Get("type"), Label: query.Get("label"), Collection: query.Get("collection"), System: query.Get("system"),
	}) {
		if strings.Contains(strings.ToLower(queue.Name), fragment) {
			found = append(found, view.NewQueue(queue))
		}
	}
	return struct {
		Queues []view.Queue `json:"queues"`
	}{found}, nil
}

// queueDetail needs the token because a rule may hold a value from the environment.
type queueDetail struct {
	view.Queue
	Delivery foreignq.Delivery   `json:"delivery"` // as asked; each pipe has its real guarantee
	Rules    []string            `json:"rules"`
	Pipes    []bridge.PipeStatus `json:"pipes"`
	Bindings []binding           `json:"bindings,omitempty"`
}

func (s *Server) queue(r *http.Request) (any, error) {
	name, catalog := r.PathValue("name"), s.host.File().Catalog
	names, err := ops.Queues{Names: []string{name}}.Resolve(catalog)
	if err != nil {
		return nil, err
	}
	detail := queueDetail{Rules: []string{}, Pipes: pipesOf(s.host.Bridge().Status(), names), Bindings: bindingsOf(catalog, name)}
	var policy foreignq.Policy
	if queue := catalog.Queue(name); queue != nil {
		detail.Queue, policy = view.NewQueue(queue), queue.Policy
	} else {
		detail.Queue, policy = view.NewTopic(catalog.Topic(name)), catalog.Topic(name).Policy
	}
	detail.Delivery = cmp.Or(policy.Delivery, foreignq.AtLeastOnce)
	if policy.Rules != nil {
		for line := range strings.Lines(policy.Rules.String()) {
			detail.Rules = append(detail.Rules, strings.TrimSuffix(line, "\n"))
		}
	}
	return detail, nil
}
