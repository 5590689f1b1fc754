package integration

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

const (
	invoiceType = "7c9e6679-7425-40de-944b-e07fc1f90ae7"
	stockType   = "0f8fad5b-d9cb-469f-a165-70867728950e"
	unknownType = "00000000-0000-0000-0000-000000000001"
)

func TestMobileQueuesAreReachedWhereverTheyLive(t *testing.T) {
	s := newEventSite(t, `
queues:
  emea: {home: legacy, foreign_in: [cloud], type: `+invoiceType+`, label: EMEA}
  apac: {home: cloud, foreign_in: [legacy], type: `+invoiceType+`, label: APAC}
  stock: {home: cloud, foreign_in: [legacy], type: `+stockType+`}
`)
	s.mustRun("provision")
	s.launch()
	fromRabbit := func(guid, label, body string) {
		headers := amqp.Table{"Qbridge-Queue-Type": guid}
		if label != "" {
			headers["Qbridge-Queue-Label"] = label
		}
		s.rabbit.Publish("qbridge.connector", amqp.Publishing{Headers: headers, Body: []byte(body)})
	}
	fromNATS := func(guid, label, body string) {
		_, err := s.js.PublishMsg(t.Context(), &nats.Msg{
			Subject: "qbridge.connector", Header: nats.Header{"Qbridge-Queue-Type": {guid}, "Qbridge-Queue-Label": {label}}, Data: []byte(body),
		})
		noError(t, err)
	}
	// Each way in is its own pipe, so each message is awaited before the next is sent.
	sendEachWay := func() {
		for body, send := range map[string]func(){
			"rabbit":    func() { fromRabbit("{"+strings.ToUpper(invoiceType)+"}", "EMEA", "rabbit") },
			"nats":      func() { fromNATS(invoiceType, "EMEA", "nats") },
			"on legacy": func() { s.mustRun("send", "--type", invoiceType, "--label", "EMEA", "--on", "legacy", "on legacy") },
			"on cloud":  func() { s.mustRun("send", "--type", invoiceType, "--label", "EMEA", "--on", "cloud", "on cloud") },
		} {
			send()
			wantBodies(t, s.mustRun("receive", "emea", "--json", "--timeout", "2m"), body)
		}
	}
	sendEachWay()
	s.mustRun("move", "emea", "--to", "cloud")
	sendEachWay()

	fromRabbit(invoiceType, "", "several")
	fromRabbit(invoiceType, "LATAM", "no such label")
	fromRabbit(unknownType, "", "no such type")
	fromRabbit("invoices", "", "no GUID")
	fromRabbit(stockType, "", "by type alone")
	if got := storedOn(t, s.js, "stock", 1)[0]; string(got.Data) != "by type alone" || got.Header.Get("Qbridge-Queue-Type") != "" {
		t.Errorf("got %q with %v", got.Data, got.Header)
	}
	testbroker.Eventually(t, func() error { return s.haveDeadLetters(4) })
	for i, letter := range s.deadLetters() {
		if want := []string{"several", "no queue", "no queue", "no queue"}[i]; !strings.Contains(letter.Reason, want) {
			t.Errorf("the reason %q lacks %q", letter.Reason, want)
		}
	}
	s.run("send", "--type", invoiceType, "several").want(2, "apac", "emea")
	s.run("send", "--type", unknownType, "none").want(2, "no queue")
}

func TestProvisionedQueuesFollowTheCatalog(t *testing.T) {
	s := newEventSite(t, `
queues:
  invoices: {home: cloud, foreign_in: [legacy], type: `+invoiceType+`, label: EMEA}
  ticks: {home: legacy, foreign_in: [cloud], storage: memory}
  theirs: {home: cloud, foreign_in: [legacy]}
`)
	createStream(t, s.js, "theirs", "theirs")
	s.mustRun("provision")
	s.launch()
	for name, want := range map[string]struct {
		storage  jetstream.StorageType
		metadata map[string]string
	}{
		"invoices": {jetstream.FileStorage, map[string]string{"qbridge.queue": "invoices", "qbridge.home": "cloud", "qbridge.type": invoiceType, "qbridge.label": "EMEA"}},
		"ticks":    {jetstream.MemoryStorage, map[string]string{"qbridge.queue": "ticks", "qbridge.home": "legacy"}},
	} {
		stream, err := s.js.Stream(t.Context(), name)
		noError(t, err)
		config := stream.CachedInfo().Config
		maps.DeleteFunc(config.Metadata, func(key, _ string) bool { return strings.HasPrefix(key, "_nats") })
		if diff := cmp.Diff(want.metadata, config.Metadata); diff != "" || config.Storage != want.storage {
			t.Errorf("%s has %v storage, and the metadata (-want +got):\n%s", name, config.Storage, diff)
		}
	}
	for name, wantDurable := range map[string]bool{"invoices": true, "ticks": false} {
		var queue struct{ Durable bool }
		if s.rabbit.API("GET", "queues/{vhost}/"+name, "", &queue); queue.Durable != wantDurable {
			t.Errorf("%s: durable is %v", name, queue.Durable)
		}
	}
	sendNATSNumbers(t, s.js, "ticks", 1, 100)
	wantNumbers(t, takeRabbitNumbers(t, s.rabbit, "ticks", 100), 1, 100)

	for queue, home := range map[string]string{"ticks": "cloud", "invoices": "legacy"} {
		s.mustRun("move", queue, "--to", home)
	}
	s.awaitRunning()
	for name, want := range map[string]string{"ticks": "cloud", "invoices": "legacy", "theirs": ""} {
		testbroker.Eventually(t, func() error {
			stream, err := s.js.Stream(t.Context(), name)
			noError(t, err)
			if got := stream.CachedInfo().Config.Metadata["qbridge.home"]; got != want {
				return fmt.Errorf("after the move, %s names %q as its home, want %q", name, got, want)
			}
			return nil
		})
	}
}
