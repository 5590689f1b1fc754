package rabbitmq

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/qbridge/qbridge/connectors"
)

const (
	pageSize       = 500 // the API's most
	topologyMemory = 2 * time.Second
	queueColumns   = "name,type,durable,auto_delete,exclusive,arguments,effective_policy_definition"
)

// get reads a collection in the virtual host from the management API, or one named member.
func (s *system) get(ctx context.Context, collection, name, query string, result any) error {
	path := collection + "/" + url.PathEscape(s.settings.nodes[0].Vhost)
	if name != "" {
		path += "/" + url.PathEscape(name)
	}
	return s.getPath(ctx, path+"?"+query, result)
}

func (s *system) getPath(ctx context.Context, path string, result any) error {
	request, err := s.settings.managementRequest(ctx, http.MethodGet, path, http.NoBody)
	if err != nil {
		return err
	}
	return s.doManagement(request, result)
}

// doManagement decodes the answer into result, if there is one.
func (s *system) doManagement(request *http.Request, result any) error {
	api := s.settings.ManagementURL
	tls, err := s.settings.certificates(s.settings.nodes[0]).Client()
	if err != nil {
		return err
	}
	client := http.Client{Transport: &http.Transport{TLSClientConfig: tls, DisableKeepAlives: true}}
	response, err := client.Do(request)
	if err != nil {
		return fmt.Errorf("cannot reach the management API at %s: %w", api, errors.Unwrap(err))
	}
	defer func() { _ = response.Body.Close() }()
	switch response.StatusCode {
	case http.StatusOK:
	case http.StatusCreated, http.StatusNoContent:
		return nil
	case http.StatusUnauthorized, http.StatusForbidden:
		return connectors.Mark(connectors.ErrDenied, "the management API at %s refused the login: check the password, and that the user has the management tag", api)
	default:
		return fmt.Errorf("the management API at %s answered %s for %s", api, response.Status, request.URL.EscapedPath())
	}
	if err := json.NewDecoder(response.Body).Decode(result); err != nil {
		return fmt.Errorf("%s does not answer like RabbitMQ's management API: %w", api, err)
	}
	return nil
}

// managementRequest logs in as management_url says, or else as for AMQP.
func (s *settings) managementRequest(ctx context.Context, method, path string, body io.Reader) (*http.Request, error) {
	user, password, err := s.login(s.nodes[0])
	if err != nil {
		return nil, err
	}
	if u, _ := url.Parse(string(s.ManagementURL)); u.User != nil { // Validate has parsed it
		user = u.User.Username()
		password, _ = u.User.Password()
	}
	base := strings.TrimSuffix(strings.TrimRight(s.ManagementURL.String(), "/#"), "/api")
	request, err := http.NewRequestWithContext(ctx, method, base+"/api/"+path, body)
	if err == nil {
		request.SetBasicAuth(user, password)
	}
	return request, err
}

func (s *system) fetchTopology(ctx context.Context) (*topology, error) {
	t := &topology{}
	for page, pages := 1, 1; page <= pages; page++ {
		var answer struct {
			Items []queueFacts `json:"items"`
			Pages int          `json:"page_count"`
		}
		query := fmt.Sprintf("page=%d&page_size=%d&sort=name&columns=%s", page, pageSize, queueColumns)
		if err := s.get(ctx, "queues", "", query, &answer); err != nil {
			return nil, err
		}
		t.Queues, pages = append(t.Queues, answer.Items...), answer.Pages
	}
	if err := s.get(ctx, "bindings", "", "", &t.Bindings); err != nil {
		return nil, err
	}
	if err := s.get(ctx, "exchanges", "", "columns=name,type", &t.Exchanges); err != nil {
		return nil, err
	}
	if err := s.getPath(ctx, "overview?columns=rabbitmq_version,rates_mode,disable_stats", t); err != nil {
		return nil, err
	}
	// These are more current than a queue's effective policy, but not every login may list them.
	_ = s.get(ctx, "policies", "", "", &t.Policies)
	t.restarted, t.connectionNames = s.lastRestart(ctx), s.connectionNames(ctx)
	t.index()
	return t, nil
}

// lastRestart needs the monitoring tag. A node that is down has taken its counts with it, as if it restarted now.
func (s *system) lastRestart(ctx context.Context) (last time.Time) {
	var nodes []struct {
		Running bool  `json:"running"`
		Uptime  int64 `json:"uptime"`
	}
	if s.getPath(ctx, "nodes?columns=running,uptime", &nodes) != nil {
		return time.Time{}
	}
	for _, node := range nodes {
		started := time.Now()
		if node.Running {
			started = started.Add(-time.Duration(node.Uptime) * time.Millisecond)
		}
		if started.After(last) {
			last = started
		}
	}
	return last
}

// connectionNames covers the connections that the login may see.
func (s *system) connectionNames(ctx context.Context) map[string]string {
	var connections []struct {
		Name  string `json:"name"`
		Given string `json:"user_provided_name"`
	}
	if s.get(ctx, "vhosts", "connections", "columns=name,user_provided_name", &connections) != nil {
		return nil
	}
	names := map[string]string{}
	for _, c := range connections {
		names[c.Name] = c.Given
	}
	return names
}

// topologyCache lets a command inspect many queues for the price of one listing.
type topologyCache struct {
	mu       sync.Mutex
	topology *topology
	expires  time.Time

	types     probeCache[string]
	arguments probeCache[queueFacts]
}

func (s *system) recentTopology(ctx context.Context) (*topology, error) {
	c := &s.topology
	c.mu.Lock()
	t, fresh := c.topology, time.Now().Before(c.expires)
	c.mu.Unlock()
	if fresh {
		return t, nil
	}
	began := time.Now()
	t, err := s.fetchTopology(ctx)
	if err == nil {
		c.mu.Lock()
		c.topology, c.expires = t, time.Now().Add(topologyMemory+4*time.Since(began))
		c.mu.Unlock()
	}
	return t, err
}
