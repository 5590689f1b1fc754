package cli

import (
	"strings"
	"testing"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/kinds"
)

func TestCheckListsFindingsInTheOrderOfTheFile(t *testing.T) {
	o := execute(t, "check", "-c", writeConfig(t, `systems:
  windows: {kind: msmq, listen: "bridge.invalid:8080"}
  cloud: {kind: nats, url: "nats://nats.invalid"}
  legacy: {kind: rabbitmq, url: "amqp://rabbit.invalid"}
queues:
  a: {home: cloud, foreign_in: [legacy], delivery: exactly-once}
  b: {home: cloud, foreign_in: [windows]}
`))
	o.want(t, exitSuccess, "yaml:2:3: note", "yaml:6:3: note")
	if all := o.stdout + o.stderr; strings.Index(all, "yaml:2:3") > strings.Index(all, "yaml:6:3") {
		t.Errorf("line 6 comes before line 2:\n%s", all)
	}
}

func TestCheckNamesMissingFiles(t *testing.T) {
	path := writeConfig(t, `http: {tls: {cert_file: qbridge.yaml, key_file: absent.key}}
systems:
  a: {kind: nats, embedded: {dir: a}}
`)
	execute(t, "check", "-c", path).want(t, exitSuccess, "yaml:1:49: warning: key_file: ", "absent.key does not exist", "1 warning")
	execute(t, "check", "--connect", "-c", path).want(t, exitFailure, "yaml:1:49: error: key_file: ")
}

type blindSettings struct{ connectors.Base }

func (s *blindSettings) Open(connectors.Env) connectors.System { return s }

func TestASystemThatCannotBeAskedIsNotCalledReady(t *testing.T) {
	path := writeConfig(t, `systems: {a: {kind: nats, embedded: {dir: a}}, b: {kind: blind}}
queues: {orders: {home: a, foreign_in: [b]}}
`)
	blind := connectors.Kind{Name: "blind", NewSettings: func() connectors.Settings { return new(blindSettings) }}
	for _, c := range [][2]string{{"provision", "nor tell whether it exists"}, {"check --connect", "(orders on b) could not be checked"}} {
		var out strings.Builder
		code := Main(t.Context(), Process{Args: append(strings.Fields(c[0]), "-c", path), Stdout: &out, Stderr: &out, Kinds: append(kinds.All(), blind)})
		outcome{code: code, stdout: out.String()}.want(t, exitFailure, c[1])
	}
}

func TestOnlyRabbitMQReservesHoldingQueues(t *testing.T) {
	const systems = `systems:
  cloud: {kind: nats, url: "nats://nats.invalid"}
  legacy: {kind: rabbitmq, url: "amqp://rabbit.invalid"}
`
	execute(t, "check", "-c", writeConfig(t, systems+"queues: {qbridge.holding.orders: {home: legacy}}")).want(t, exitUsage, "the bridge's own holding queue")
	execute(t, "check", "-c", writeConfig(t, systems+"queues: {qbridge.holding.orders: {home: cloud}}")).want(t, exitSuccess, "is valid")
}
