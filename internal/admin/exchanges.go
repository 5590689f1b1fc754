package admin

import (
	"net/http"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/internal/admin/view"
)

type binding struct {
	Exchange string   `json:"exchange"`
	Queue    string   `json:"queue"`
	Keys     []string `json:"keys,omitempty"` // none on a fanout exchange
}

type exchangeDetail struct {
	Exchange  string                  `json:"exchange"`
	Type      connectors.ExchangeType `json:"type"`
	Addresses map[string]string       `json:"addresses"`
	Bindings  []binding               `json:"bindings"`
}

func (s *Server) exchange(r *http.Request) (any, error) {
	e := s.host.File().Catalog.Exchange(r.PathValue("name"))
	if e == nil {
		return nil, failure(http.StatusNotFound, "the catalog has no exchange %q", r.PathValue("name"))
	}
	detail := exchangeDetail{e.Name, e.Type, view.Addresses(e.Addresses), []binding{}}
	for _, b := range e.Bindings {
		detail.Bindings = append(detail.Bindings, binding{e.Name, b.Queue, b.Keys})
	}
	return detail, nil
}

func bindingsOf(catalog *foreignq.Catalog, queue string) (bindings []binding) {
	for _, e := range catalog.Exchanges() {
		for _, b := range e.Bindings {
			if b.Queue == queue {
				bindings = append(bindings, binding{e.Name, b.Queue, b.Keys})
			}
		}
	}
	return bindings
}
