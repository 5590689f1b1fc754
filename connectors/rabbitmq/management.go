package rabbitmq

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/wait"
)

const (
	pageSize       = 500 // the API's most
	topologyMemory = 2 * time.Second
	queueColumns   = "name,type,durable,auto_delete,exclusive,arguments,effective_policy_definition,consumers"
)

func (s *system) vhost() string { return s.settings.nodes[0].Vhost }

// pathOf locates a collection in the virtual host, or one named member.
func (s *system) pathOf(collection, name string) string {
	path := collection + "/" + url.PathEscape(s.vhost())
	if name != "" {
		path += "/" + url.PathEscape(name)
	}
	return path
}

// get reads what pathOf locates from the management API.
func (s *system) get(ctx context.Context, collection, name, query string, result any) error {
	return s.getPath(ctx, s.pathOf(collection, name)+"?"+query, result)
}

func (s *system) getPath(ctx context.Context, path string, result any) error {
	return s.manage(ctx, http.MethodGet, path, nil, result)
}

// manage sends a request to the management API, and decodes any answer into result. It logs in
// as management_url says, or else as for AMQP.
func (s *system) manage(ctx context.Context, method, path string, body []byte, result any) error {
	api := s.settings.ManagementURL
	base := strings.TrimSuffix(strings.TrimRight(api.String(), "/#"), "/api")
	request, err := http.NewRequestWithContext(ctx, method, base+"/api/"+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	user, password, err := s.settings.login(s.settings.nodes[0])
	if err != nil {
		return err
	}
	if u, _ := url.Parse(string(api)); u.User != nil { // Validate has parsed it
		user = u.User.Username()
		password, _ = u.User.Password()
	}
	request.SetBasicAuth(user, password)
	request.Header.Set("Content-Type", "application/json")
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

// listQueues reads some columns of every queue in the virtual host.
func listQueues[T any](ctx context.Context, s *system, columns, query string) (all []T, _ error) {
	const atOnce = 3 // for each page the broker sorts all its queues, on one core
	type page struct {
		Items []T `json:"items"`
		Count int `json:"page_count"`
	}
	for read, count := 0, 1; read < count; {
		pages := make([]page, min(count-read, atOnce))
		var group errgroup.Group
		for i := range pages {
			paged := fmt.Sprintf("page=%d&page_size=%d&sort=name&columns=%s&%s", read+i+1, pageSize, columns, query)
			group.Go(func() error { return s.get(ctx, "queues", "", strings.TrimSuffix(paged, "&"), &pages[i]) })
		}
		if err := group.Wait(); err != nil {
			return nil, err
		}
		for _, p := range pages {
			all, read, count = append(all, p.Items...), read+1, p.Count
		}
	}
	return all, nil
}

func (s *system) fetchTopology(ctx context.Context) (*topology, error) {
	t, began := &topology{}, time.Now()
	columns := queueColumns
	if _, sweeping := connectors.SweepStart(ctx); sweeping {
		t.sweep.began, columns = began, queueColumns+","+countedColumns
	}
	var err error
	if t.Queues, err = listQueues[queueFacts](ctx, s, columns, ""); err != nil {
		return nil, err
	}
	if err := s.get(ctx, "bindings", "", "", &t.Bindings); err != nil {
		return nil, err
	}
	if err := s.get(ctx, "exchanges", "", "columns=name,type,arguments,durable,auto_delete,internal", &t.Exchanges); err != nil {
		return nil, err
	}
	if err := s.getPath(ctx, "overview?columns=rabbitmq_version,rates_mode,disable_stats", t); err != nil {
		return nil, err
	}
	// These are more current than a queue's effective policy, but not every login may list them.
	_ = s.get(ctx, "policies", "", "", &t.Policies)
	_ = s.get(ctx, "operator-policies", "", "", &t.operatorPolicies)
	t.restarted, t.connectionNames = s.lastRestart(ctx), s.connectionNames(ctx)
	t.fetchedIn = time.Since(began)
	t.index()
	return t, nil
}

// virtualHosts returns those that the login may see.
func (s *system) virtualHosts(ctx context.Context) ([]virtualHost, error) {
	var vhosts []virtualHost
	err := s.getPath(ctx, "vhosts?columns=name,default_queue_type", &vhosts)
	return vhosts, err
}

// defaultType is "" if none is set, or the management API does not tell.
func (s *system) defaultType(ctx context.Context) string {
	vhosts, _ := s.virtualHosts(ctx)
	return findVhost(vhosts, s.vhost()).defaultType()
}

// nodeFacts is a node of the cluster, as the management API describes it.
type nodeFacts struct {
	Name    string `json:"name"`
	Running bool   `json:"running"`
	Uptime  int64  `json:"uptime"` // in milliseconds
}

// listNodes needs the monitoring tag.
func (s *system) listNodes(ctx context.Context) (nodes []nodeFacts, _ error) {
	err := s.getPath(ctx, "nodes?columns=name,running,uptime", &nodes)
	return nodes, err
}

// lastRestart is zero if it is not known. A node that is down has taken its counts with it, as if it restarted now.
func (s *system) lastRestart(ctx context.Context) (last time.Time) {
	nodes, err := s.listNodes(ctx)
	if err != nil {
		return time.Time{}
	}
	for _, node := range nodes {
		if !node.Running {
			return time.Now()
		}
		last = wait.Latest(last, time.Now().Add(-time.Duration(node.Uptime)*time.Millisecond))
	}
	return last
}

// connectionFacts is a client's connection, as the management API describes it.
type connectionFacts struct {
	Name  string `json:"name"`
	Given string `json:"user_provided_name"`
	User  string `json:"user"`
	Host  string `json:"peer_host"`
}

// listConnections returns those that the login may see.
func (s *system) listConnections(ctx context.Context) (connections []connectionFacts, _ error) {
	err := s.get(ctx, "vhosts", "connections", "columns=name,user_provided_name,user,peer_host", &connections)
	return connections, err
}

func (s *system) connectionNames(ctx context.Context) map[string]string {
	connections, _ := s.listConnections(ctx) // without them, consumers go by their tags
	names := map[string]string{}
	for _, c := range connections {
		names[c.Name] = c.Given
	}
	return names
}

// recentTopology lets a command inspect many queues for the price of one listing.
func (s *system) recentTopology(ctx context.Context) (*topology, error) {
	if start, sweeping := connectors.SweepStart(ctx); sweeping {
		return s.topologySince(ctx, start)
	}
	maxAge := topologyMemory
	if last := s.topology.last("").value; last != nil {
		maxAge += 4 * last.fetchedIn
	}
	return s.topology.get(ctx, "", maxAge, s.fetchTopology)
}
