package integration

import (
	"crypto/tls"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

const tokenFile = "qbridge-state/admin-token"

// apiCall is a request to a site's bridge.
type apiCall struct {
	route   string // "POST /api/v1/pause"
	body    string
	token   string
	headers map[string]string
}

// call demands the status code, and returns the answer's body.
func (s *site) call(c apiCall, status int) string {
	s.t.Helper()
	method, path, _ := strings.Cut(c.route, " ")
	request, err := http.NewRequestWithContext(s.t.Context(), method, "http://"+s.http+path, strings.NewReader(c.body))
	noError(s.t, err)
	if c.token != "" {
		request.Header.Set("Authorization", "Bearer "+c.token)
	}
	for name, value := range c.headers {
		request.Header.Set(name, value)
	}
	request.Host = c.headers["Host"]
	response, err := harnessClient.Do(request)
	noError(s.t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	noError(s.t, err)
	if response.StatusCode != status {
		s.t.Fatalf("%s with %v answered %s, want %d: %s", c.route, c.headers, response.Status, status, body)
	}
	return string(body)
}

// callJSON makes a call that must succeed, with the generated token.
func callJSON[T any](s *site, route, body string) (answer T) {
	s.t.Helper()
	noError(s.t, json.Unmarshal([]byte(s.call(apiCall{route: route, body: body, token: s.token()}, http.StatusOK)), &answer))
	return answer
}

func (s *site) token() string { return strings.TrimSpace(s.readFile(tokenFile)) }

func TestAFarOutageLeavesTheBridgeReady(t *testing.T) {
	t.Parallel()
	s := newTwoNATS(t, ordersToFar)
	s.mustRun("provision")
	s.farServer.Stop()
	s.start()
	s.call(apiCall{route: "GET /healthz"}, http.StatusOK)
	s.call(apiCall{route: "GET /readyz"}, http.StatusOK)
	s.call(apiCall{route: "GET /readyz?pipes"}, http.StatusServiceUnavailable)
	s.farServer.Start()
	s.awaitRunning()
	s.run("run").want(1, "another bridge")
}

func TestTheAPIIsGuarded(t *testing.T) {
	t.Parallel()
	s := newTwoNATS(t, ordersToFar)
	bridge := s.provisionAndStart("--log-level", "debug")
	info, err := os.Stat(s.path(tokenFile))
	noError(t, err)
	if info.Mode().Perm() != 0o600 {
		t.Errorf("the token's mode is %v", info.Mode())
	}
	token, pause := s.token(), `{"queues": ["orders"]}`

	for _, route := range []string{
		"GET /api/v1/queues/orders", "GET /api/v1/dead", "GET /api/v1/dead/1", "POST /api/v1/dead/replay",
		"POST /api/v1/dead/drop", "POST /api/v1/pause", "POST /api/v1/resume", "POST /api/v1/reload",
	} {
		for _, wrong := range []string{"", token[1:], token + "x"} {
			s.call(apiCall{route: route, body: pause, token: wrong}, http.StatusUnauthorized)
		}
	}
	for _, elsewhere := range []map[string]string{{"Origin": "http://other.example"}, {"Sec-Fetch-Site": "cross-site"}, {"Sec-Fetch-Site": "same-site"}} {
		s.call(apiCall{route: "POST /api/v1/pause", body: pause, token: token, headers: elsewhere}, http.StatusForbidden)
	}
	s.call(apiCall{route: "GET /api/v1/pause", body: pause, token: token}, http.StatusMethodNotAllowed)

	rebound := map[string]string{"Host": "other.example:8484"}
	s.call(apiCall{route: "GET /api/v1/status", headers: rebound}, http.StatusForbidden)
	s.call(apiCall{route: "GET /api/v1/queues", headers: rebound}, http.StatusForbidden)
	s.call(apiCall{route: "GET /api/v1/status", headers: rebound, token: token}, http.StatusOK)
	s.call(apiCall{route: "GET /metrics", headers: rebound}, http.StatusForbidden)
	s.call(apiCall{route: "GET /metrics", headers: rebound, token: token}, http.StatusOK)
	s.call(apiCall{route: "GET /healthz", headers: rebound}, http.StatusOK)

	for body, status := range map[string]int{
		``: 400, `{}`: 400, `{"queue": "orders"}`: 400, `{"queues": ["order"]}`: 404,
		`{"queues": ["` + strings.Repeat("x", 1<<20) + `"]}`: 413,
	} {
		s.call(apiCall{route: "POST /api/v1/pause", body: body, token: token}, status)
	}
	if orders := s.pipes()[0]; orders.State != "running" {
		t.Errorf("a refused request took effect: %+v", orders)
	}

	bridge.restart()
	s.call(apiCall{route: "POST /api/v1/pause", body: pause, token: token, headers: map[string]string{"Origin": "http://" + s.http}}, http.StatusOK)
	s.awaitState("orders", "paused", "")
	if strings.Contains(bridge.log(), token) {
		t.Error("the token is in the log")
	}
}

func TestQueuesThroughTheAPI(t *testing.T) {
	t.Parallel()
	s := newTwoNATS(t, rejectingQueues+"include: [billing.yaml]\n")
	s.writeFile("billing.yaml", `
queues:
  billing/invoices: {home: far, foreign_in: [near], addresses: {near: inv}, type: 7c9e6679-7425-40de-944b-e07fc1f90ae7, label: EMEA}
`)
	s.start()
	type queue struct {
		Queue, Home string
		Addresses   map[string]string
		Rules       []string
		Pipes       []struct{ Guarantee string }
	}
	for query, want := range map[string][]string{
		"":                   {"billing/invoices", "orders", "refunds"},
		"q=FUND":             {"refunds"},
		"collection=billing": {"billing/invoices"},
		"type=7C9E6679-7425-40DE-944B-E07FC1F90AE7&label=EMEA": {"billing/invoices"},
		"label=APAC": nil,
	} {
		var got []string
		for _, q := range callJSON[struct{ Queues []queue }](s.site, "GET /api/v1/queues?"+query, "").Queues {
			got = append(got, q.Queue)
		}
		if slices.Sort(got); !slices.Equal(got, want) {
			t.Errorf("%q found %v, want %v", query, got, want)
		}
	}
	invoices := callJSON[queue](s.site, "GET /api/v1/queues/billing/invoices", "")
	if invoices.Home != "far" || invoices.Addresses["near"] != "inv" || len(invoices.Pipes) != 1 || invoices.Pipes[0].Guarantee != "exactly-once" {
		t.Errorf("the queue is %+v", invoices)
	}
	if rules := callJSON[queue](s.site, "GET /api/v1/queues/orders", "").Rules; len(rules) != 1 || !strings.Contains(rules[0], "no tenant") {
		t.Errorf("the rules are %q", rules)
	}
}

func TestDeadLettersAndReloadThroughTheAPI(t *testing.T) {
	t.Parallel()
	s := newTwoNATS(t, rejectingQueues)
	s.provisionAndStart()
	sendNATSNumbers(t, s.near, "orders", 1, 3)
	s.awaitSettled("orders", 0, 3)

	type list struct {
		Letters []deadLetter `json:"dead_letters"`
		More    bool
	}
	type outcome struct{ Done, Failed int }
	page := callJSON[list](s.site, "GET /api/v1/dead?queue=orders&limit=2", "")
	if len(page.Letters) != 2 || !page.More {
		t.Fatalf("the first page is %+v", page)
	}
	second := page.Letters[1].ID
	if got := callJSON[struct{ Message printedMessage }](s.site, "GET /api/v1/dead/"+second, ""); got.Message.Body != "2" {
		t.Errorf("the second dead letter is %+v", got)
	}
	s.call(apiCall{route: "POST /api/v1/dead/drop", body: `{}`, token: s.token()}, http.StatusBadRequest)
	if got := callJSON[outcome](s.site, "POST /api/v1/dead/drop", `{"ids": ["`+second+`"]}`); got != (outcome{Done: 1}) {
		t.Errorf("the drop: %+v", got)
	}
	s.call(apiCall{route: "GET /api/v1/dead/" + second, token: s.token()}, http.StatusNotFound)
	if got := callJSON[outcome](s.site, "POST /api/v1/dead/replay", `{"all": true}`); got != (outcome{Failed: 2}) {
		t.Errorf("the replay under the same rules: %+v", got)
	}

	s.reconfigure("queues: {orders: {home: nowhere}}\n")
	if answer := s.call(apiCall{route: "POST /api/v1/reload", token: s.token()}, http.StatusUnprocessableEntity); !strings.Contains(answer, "qbridge.yaml:1:") {
		t.Errorf("a bad reload answered %s", answer)
	}
	s.reconfigure(ordersToFar)
	callJSON[struct{}](s.site, "POST /api/v1/reload", "")
	if got := callJSON[outcome](s.site, "POST /api/v1/dead/replay", `{"queue": "orders"}`); got != (outcome{Done: 2}) {
		t.Errorf("the replay under the new rules: %+v", got)
	}
	if got := storedNumbers(t, s.far, "orders", 2); !slices.Equal(got, []int{1, 3}) {
		t.Errorf("the home holds %v", got)
	}
}

func TestBridgeRunsWhereItCannotWriteItsState(t *testing.T) {
	t.Parallel()
	const unwritable = "state: {dir: qbridge.yaml/state}\n" // even for root
	s := newTwoNATS(t, unwritable+ordersToFar)
	bridge := s.provisionAndStart()
	bridge.awaitLog("set http.token", 1)
	sendNATSNumbers(t, s.near, "orders", 1, 3)
	wantNumbers(t, storedNumbers(t, s.far, "orders", 3), 1, 3)
	s.run("status").want(0, "running")
	s.run("pause", "orders").want(1, "http.token")
	s.call(apiCall{route: "GET /api/v1/dead", headers: map[string]string{"Authorization": "Bearer "}}, http.StatusUnauthorized)

	s.reconfigure(unwritable + "http: {listen: '" + s.http + "', token: sesame}\n" + ordersToFar)
	bridge.awaitLog(reloaded, 1)
	s.call(apiCall{route: "GET /api/v1/dead", token: "sesame"}, http.StatusOK)
}

func TestPauseWithNoHTTPServer(t *testing.T) {
	t.Parallel()
	s := newTwoNATS(t, "http: off\n"+ordersToFar)
	s.mustRun("provision")
	s.run("pause", "orders").want(0, "recorded in the state")
	bridge := s.background("run", "--log-format", "json")
	bridge.awaitLog(`"msg":"pipe paused"`, 1)
	bridge.awaitLog("bridge started", 1)
	s.run("status").want(1, "http: off")
	sendNATSNumbers(t, s.near, "orders", 1, 3)
	s.mustRun("resume", "orders")
	wantNumbers(t, storedNumbers(t, s.far, "orders", 3), 1, 3)
	bridge.stop()
}

func TestHTTPSWithClientCertificates(t *testing.T) {
	t.Parallel()
	certs, strangers := testbroker.NewCerts(t), testbroker.NewCerts(t)
	s := newTwoNATS(t, "")
	s.reconfigure("http: {listen: '" + s.http + "', tls: {ca_file: " + certs.CA + ", cert_file: " + certs.ServerCert +
		", key_file: " + certs.ServerKey + "}}\n" + ordersToFar)
	s.background("run").awaitLog("bridge started", 1)
	s.mustRun("pause", "orders")
	s.run("status").want(0, "paused")

	health := func(presented []tls.Certificate) error {
		secure := certs.ClientTLS(t)
		secure.Certificates = presented
		response, err := (&http.Client{Transport: &http.Transport{TLSClientConfig: secure, DisableKeepAlives: true}}).Get("https://" + s.http + "/healthz")
		if err != nil {
			return err
		}
		return response.Body.Close()
	}
	noError(t, health(certs.ClientTLS(t).Certificates))
	if health(nil) == nil || health(strangers.ClientTLS(t).Certificates) == nil || s.get("/healthz", nil) == nil {
		t.Error("a client got in without a certificate from the authority")
	}

	s.writeFile("other.yaml", strings.ReplaceAll(s.readFile("qbridge.yaml"), certs.Dir, strangers.Dir))
	s.run("status", "-c", "other.yaml").want(1, "the server's certificate is not the one in")
}
