package integration

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/internal/testing/testapps"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

// nestSite runs configs/nestjs.yaml, and returns the URL of its NATS server too.
func nestSite(t *testing.T) (s *site, rabbit *testbroker.VHost, natsURL string) {
	t.Helper()
	s, rabbit = exampleSite(t, "nestjs.yaml")
	for _, variable := range s.env {
		if url, ok := strings.CutPrefix(variable, "NATS_URL="); ok {
			natsURL = url
		}
	}
	s.mustRun("provision")
	s.start()
	s.awaitRunning()
	return s, rabbit, natsURL
}

func TestExampleNestJS(t *testing.T) {
	s, rabbit, natsURL := nestSite(t)
	service, err := nats.Connect(natsURL, nats.Timeout(testbroker.Patience))
	noError(t, err)
	defer service.Close()
	_, err = service.Subscribe(`{"cmd":"sum"}`, func(m *nats.Msg) { _ = m.Respond([]byte("3")) })
	noError(t, errors.Join(err, service.Flush()))

	rabbit.Declare("caller", nil)
	for _, body := range []string{`{"data": 1}`, `{"pattern": "a b"}`, `{"pattern": "*"}`, `{"pattern": "qbridge.dead"}`, `{"pattern": {"cmd": "sum"}, "data": [1, 2]}`} {
		rabbit.Publish("math", amqp.Publishing{ReplyTo: "caller", CorrelationId: "c", Body: []byte(body)})
	}
	if reply := rabbit.Take("caller", 1)[0]; string(reply.Body) != "3" || reply.CorrelationId != "c" {
		t.Errorf("the reply is %+v", reply)
	}
	s.awaitSettled("math", 1, 4)
}

// nestProgram installs NestJS, and returns a copy of testdata/nestjs.mjs that can import it.
func nestProgram(t *testing.T) string {
	t.Helper()
	installed := testbroker.Cached(t, "nestjs-12.1.1", func(dir string) error {
		output, err := exec.Command("npm", "install", "--prefix", dir, "--ignore-scripts", "--no-audit", "--no-fund",
			"@nestjs/common@12.1.1", "@nestjs/core@12.1.1", "@nestjs/microservices@12.1.1", "@nats-io/transport-node@3.4.0",
			"amqplib@2.3.1", "amqp-connection-manager@5.0.0", "reflect-metadata@0.2.2", "rxjs@7.8.2").CombinedOutput()
		if err != nil {
			return fmt.Errorf("%w: %s", err, output)
		}
		return nil
	})
	dir := t.TempDir()
	program := filepath.Join(dir, "nestjs.mjs")
	source, err := os.ReadFile("testdata/nestjs.mjs")
	noError(t, errors.Join(err, os.WriteFile(program, source, 0o600), os.Symlink(filepath.Join(installed, "node_modules"), filepath.Join(dir, "node_modules"))))
	return program
}

func TestAppNestJS(t *testing.T) {
	testapps.Need(t)
	program := nestProgram(t)
	s, rabbit, natsURL := nestSite(t)
	client := func(job string) string {
		output, err := exec.CommandContext(t.Context(), "node", program, job, rabbit.URL).CombinedOutput()
		if err != nil {
			t.Fatalf("%s: %v\n%s", job, err, output)
		}
		return string(output)
	}

	s.mustRun("pause", "orders") // so that events wait for the service
	client("emit")
	log := s.path("service.log")
	testbroker.StartProgram(t, log, "node", program, "serve", natsURL).Await(func() error {
		if text, _ := os.ReadFile(log); !strings.Contains(string(text), "listening") {
			return errors.New("the service is not listening")
		}
		return nil
	})
	s.mustRun("resume", "orders")
	output := client("call")
	for _, want := range []string{
		`find: [{"id":7,"customer":"Zoë"}]`, `watch: [0,1,2]`, `cancel: {"status":"error","message":"already shipped"}`,
		`list: [[1,2,3]]`, `sum: [6]`, `right doubles: 200`,
	} {
		if !strings.Contains(output, want+"\n") {
			t.Errorf("want %s in:\n%s", want, output)
		}
	}
	noError(t, s.haveDeadLetters(0))
}
