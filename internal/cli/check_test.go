package cli

import (
	"strings"
	"testing"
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
