package integration

import (
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
)

// A replay that is killed before it has removed its letters leaves them to the next, as storing them again does here.
func TestASecondReplayOfALetterDeliversNothing(t *testing.T) {
	s := newLogSite(t, `queues:
  keyed: {home: cloud, foreign_in: [legacy]}
  TOPIC: {home: log, foreign_in: [legacy], delivery: exactly-once}
  risky: {home: cloud, foreign_in: [legacy], delivery: at-most-once}
`)
	s.mustRun("provision")
	name := strings.TrimPrefix(s.topic, "orders-")
	park := func(body string) {
		for _, queue := range []string{"keyed", s.topic, "risky"} {
			s.rabbit.Publish(name+".dead", amqp.Publishing{Body: []byte(body), Headers: amqp.Table{
				"Qbridge-Dead-Version": "1", "Qbridge-Dead-Id": queue + body, "Qbridge-Dead-Bridge": name,
				"Qbridge-Dead-Queue": queue, "Qbridge-Dead-Via": "stand-in",
			}})
		}
	}
	park("1")
	s.run("dead", "replay", "--all").want(0, "replayed 3 dead letters")
	park("1")
	park("2")
	s.run("dead", "replay", "--all").want(1, "replayed 5 dead letters", "removed 1 dead letter that may or may not have arrived")
	noError(t, s.haveDeadLetters(0))

	wantNumbers(t, storedNumbers(t, s.js, "keyed", 2), 1, 2)
	wantNumbers(t, storedNumbers(t, s.js, "risky", 2), 1, 2)
	var onKafka []int
	for _, r := range s.kafka.Read(s.topic, 2) {
		onKafka = append(onKafka, numberIn(t, r.Value))
	}
	wantNumbers(t, onKafka, 1, 2)
}
