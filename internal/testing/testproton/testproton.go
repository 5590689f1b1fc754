// Package testproton runs Apache Qpid Proton for tests, as an AMQP 1.0 application
// and as a peer that shares no code with the bridge.
//
// It needs Proton's Python binding: Debian's python3-qpid-proton, or another
// interpreter named by QBRIDGE_TEST_PYTHON. Only -short skips the tests that use it.
package testproton

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	_ "embed" // for the scripts
	"encoding/json"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

var (
	//go:embed application.py
	applicationScript string

	//go:embed peer.py
	peerScript string
)

const advice = "Qpid Proton is needed: install python3-qpid-proton, or set QBRIDGE_TEST_PYTHON"

func python(t testing.TB, script string, args ...string) *exec.Cmd {
	t.Helper()
	if testing.Short() {
		t.Skip("needs Qpid Proton")
	}
	ctx, cancel := context.WithTimeout(context.Background(), testbroker.Patience)
	t.Cleanup(cancel)
	interpreter := cmp.Or(os.Getenv("QBRIDGE_TEST_PYTHON"), "/usr/bin/python3")
	return exec.CommandContext(ctx, interpreter, append([]string{"-c", script}, args...)...)
}

// Message maps the fields of a proton.Message that are set to their values, written
// with their types: "id" to "ulong(7)". Each entry of a map section has a key of its
// own, such as "properties.tenant".
type Message map[string]string

// Application is a client of the broker at a URL, whose path is a RabbitMQ virtual
// host. It takes messages as the Python arguments of a proton.Message: `body="x", id=ulong(7)`.
type Application struct {
	T   testing.TB
	URL string
}

// Send waits until the broker has accepted every message.
func (a Application) Send(address string, messages ...string) {
	a.T.Helper()
	a.run("send", address, messages...)
}

// Receive waits for the next n messages, and accepts them.
func (a Application) Receive(address string, n int) []Message {
	a.T.Helper()
	return a.run("receive", address, strconv.Itoa(n))
}

// Request sends a message whose reply-to is a temporary queue, and returns the answer.
func (a Application) Request(address, message string) Message {
	a.T.Helper()
	return a.run("request", address, message)[0]
}

// Respond answers the next request with a message, under the request's correlation id or else its id.
func (a Application) Respond(address, message string) (request Message) {
	a.T.Helper()
	return a.run("respond", address, message)[0]
}

// Describe returns the messages as Receive would, had they come straight from Send.
func (a Application) Describe(messages ...string) []Message {
	a.T.Helper()
	return a.run("describe", "", messages...)
}

func (a Application) run(command, address string, args ...string) (messages []Message) {
	a.T.Helper()
	cmd := python(a.T, applicationScript, append([]string{command, a.URL, address}, args...)...)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err == nil {
		err = json.Unmarshal(out, &messages)
	}
	if err != nil {
		a.T.Fatalf("Proton's %s on %s: %v\n%s(%s)", command, address, err, &stderr, advice)
	}
	return messages
}

// StartPeer starts a small broker, and returns its URL. It lets anyone in, and
// peer.py lists its addresses.
func StartPeer(t testing.TB) string {
	t.Helper()
	addr := testbroker.FreeAddr(t)
	cmd := python(t, peerScript, addr)
	cmd.Stderr = os.Stderr
	lifeline, err := cmd.StdinPipe() // the peer ends when this closes, even if this process is killed
	if err != nil {
		t.Fatal(err)
	}
	out, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatalf("%v (%s)", err, advice)
	}
	t.Cleanup(func() {
		_ = lifeline.Close()
		_ = cmd.Wait()
	})
	if line, err := bufio.NewReader(out).ReadString('\n'); strings.TrimSpace(line) != "ready" {
		t.Fatalf("the peer did not start: %v (%s)", err, advice)
	}
	return "amqp://" + addr
}
