package integration

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

// pipeStatus is a line of "status --json". It shares no code with the product, so it pins the fields' names.
type pipeStatus struct {
	Queue     string `json:"queue"`
	From      string `json:"from"`
	To        string `json:"to"`
	State     string `json:"state"`
	Reason    string `json:"reason"`
	Taken     int    `json:"taken"`
	Delivered int    `json:"delivered"`
	Parked    int    `json:"parked"`
	Expired   int    `json:"expired"`
	Gaps      int    `json:"gaps"`
	InFlight  int    `json:"in_flight"`
}

// deadLetter is a line of "dead list --json".
type deadLetter struct {
	ID     string `json:"id"`
	Queue  string `json:"queue"`
	System string `json:"system"`
	Reason string `json:"reason"`
}

var harnessClient = &http.Client{Timeout: testbroker.Patience, Transport: &http.Transport{DisableKeepAlives: true}}

// get asks the bridge's HTTP server, and decodes the answer into result unless that is nil.
func (s *site) get(path string, result any) error {
	response, err := harnessClient.Get("http://" + s.http + path)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	switch {
	case err != nil:
		return err
	case response.StatusCode != http.StatusOK:
		return fmt.Errorf("%s: %s: %s", path, response.Status, body)
	case result == nil:
		return nil
	}
	return json.Unmarshal(body, result)
}

// pipes returns every pipe of the running bridge.
func (s *site) pipes() []pipeStatus {
	s.t.Helper()
	var status struct{ Pipes []pipeStatus }
	noError(s.t, s.get("/api/v1/status", &status))
	return status.Pipes
}

// awaitRunning waits until every pipe runs or stands by.
func (s *site) awaitRunning() {
	s.t.Helper()
	testbroker.Eventually(s.t, func() error { return s.get("/readyz?pipes", nil) })
}

// awaitPipe waits until one of the queue's pipes satisfies ok, and returns it.
func (s *site) awaitPipe(queue string, ok func(pipeStatus) bool) (found pipeStatus) {
	s.t.Helper()
	testbroker.Eventually(s.t, func() error {
		pipes := s.pipes()
		for _, found = range pipes {
			if found.Queue == queue && ok(found) {
				return nil
			}
		}
		return fmt.Errorf("no pipe of %s is as wanted: %+v", queue, pipes)
	})
	return found
}

// awaitState waits until one of the queue's pipes is in the state, with a reason that holds the fragment.
func (s *site) awaitState(queue, state, reason string) pipeStatus {
	s.t.Helper()
	return s.awaitPipe(queue, func(p pipeStatus) bool { return p.State == state && strings.Contains(p.Reason, reason) })
}

// awaitSettled waits until one of the queue's pipes has delivered and parked just so many, with nothing in flight.
func (s *site) awaitSettled(queue string, delivered, parked int) pipeStatus {
	s.t.Helper()
	return s.awaitPipe(queue, func(p pipeStatus) bool {
		return p.Delivered == delivered && p.Parked == parked && p.InFlight == 0
	})
}

// deadLetters runs "dead list" with the flags.
func (s *site) deadLetters(flags ...string) []deadLetter {
	s.t.Helper()
	return jsonLines[deadLetter](s.mustRun(append([]string{"dead", "list", "--json"}, flags...)...))
}

// haveDeadLetters returns an error unless there are just n.
func (s *site) haveDeadLetters(n int) error {
	s.t.Helper()
	if letters := s.deadLetters(); len(letters) != n {
		return fmt.Errorf("want %d dead letters, have %+v", n, letters)
	}
	return nil
}
