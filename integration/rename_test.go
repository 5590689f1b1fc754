package integration

import (
	"fmt"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

func TestARenameSkipsNoBacklog(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct{ catalog, renamed, exchange string }{
		"the topic":         {"topics:\n  events: {from: [near], addresses: {near: amq.topic, far: amq.topic}}", "events", "amq.topic"},
		"a stream's system": {"queues:\n  orders: {home: far, foreign_in: [near], addresses: {near: {start: new}}}", "near", ""},
		"a topic's system":  {"topics:\n  orders: {from: [near], addresses: {near: amq.topic, far: amq.topic}}", "far", "amq.topic"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			near, far := testbroker.NewVHost(t), testbroker.NewVHost(t)
			near.Declare("orders", amqp.Table{"x-queue-type": "stream"})
			far.Declare("orders", nil)
			noError(t, far.Channel().QueueBind("orders", "#", "amq.topic", false, nil))
			before := fmt.Sprintf("systems:\n  near: {kind: rabbitmq, url: %q}\n  far: {kind: rabbitmq, url: %q}\n%s", near.URL, far.URL, test.catalog)
			after := strings.NewReplacer(test.renamed+":", "other:", "["+test.renamed+"]", "[other]").Replace(before)
			refusal := fmt.Sprintf("%q takes the place of %q", "other", test.renamed)

			s := newSite(t, "%s", before)
			bridge := s.start()
			s.awaitRunning()
			s.configure("%s", after)
			bridge.awaitLog(notReloaded, 1)
			s.run("status").want(0, refusal)
			bridge.stop()

			near.PublishTo(test.exchange, "orders", amqp.Publishing{}, amqp.Publishing{})
			s.run("run").want(2, "qbridge.yaml:", refusal)
			s.configure("%s", before)
			bridge.restart()
			far.Take("orders", 2)
		})
	}
}

func TestASystemMayBeReplacedInTwoEdits(t *testing.T) {
	t.Parallel()
	const text = "systems:\n  near: {kind: rabbitmq, url: %q}\n  %s: {kind: rabbitmq, url: %q}\n%s"
	const topic = "topics:\n  orders: {from: [near], addresses: {near: amq.topic, %s: amq.topic}}"
	near, far := testbroker.NewVHost(t), testbroker.NewVHost(t)
	s := newSite(t, text, near.URL, "far", far.URL, fmt.Sprintf(topic, "far"))
	s.start()
	s.configure(text, near.URL, "other", far.URL, "")
	s.mustRun("reload")
	s.configure(text, near.URL, "other", far.URL, fmt.Sprintf(topic, "other"))
	s.mustRun("reload")
	s.awaitRunning()
}
