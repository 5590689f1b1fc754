package integration

import (
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

func TestMSMQFrameworksReadWhatTheBridgeWrites(t *testing.T) {
	t.Parallel()
	v := testbroker.NewVHost(t)
	s := newMSMQSite(t, "rabbitmq", v.URL, `
  prices: {home: far, foreign_in: [windows], addresses: {windows: {extension: nservicebus}}}
  billing: {home: windows, foreign_in: [far], addresses: {windows: {extension: rebus, transactional: true}}}
  plain: {home: windows, foreign_in: [far]}`)
	s.windows.CreateTransactionalQueue("billing")
	s.windows.CreateQueue("plain")
	s.windows.CreateQueue("sales")
	s.start()
	s.awaitRunning()

	request := s.message("prices", "{}")
	request.ResponseQueue = s.windows.QueueURL("sales")
	request.Extension = []byte(`<ArrayOfHeaderInfo><HeaderInfo><Key>NServiceBus.MessageId</Key><Value>m-1</Value></HeaderInfo>` +
		`<HeaderInfo><Key>NServiceBus.EnclosedMessageTypes</Key><Value>Shop.GetPrice</Value></HeaderInfo></ArrayOfHeaderInfo>`)
	s.windows.Send(request)
	asked := v.Take("prices", 1)[0]
	if asked.MessageId != "m-1" || asked.Headers["NServiceBus.EnclosedMessageTypes"] != "Shop.GetPrice" {
		t.Errorf("RabbitMQ has the id %q and %v", asked.MessageId, asked.Headers)
	}
	v.Publish(asked.ReplyTo, amqp.Publishing{CorrelationId: asked.CorrelationId, Body: []byte("49")})
	if reply := string(s.receive("sales").Extension); !strings.Contains(reply, "<Key>NServiceBus.RelatedTo</Key><Value>m-1</Value>") {
		t.Errorf("the reply's extension property is %q", reply)
	}

	v.Publish("billing", amqp.Publishing{MessageId: "m-2", Headers: amqp.Table{"rbs2-msg-type": "Shop.Bill"}})
	if bill := string(s.receive("billing").Extension); !strings.Contains(bill, `"rbs2-msg-type":"Shop.Bill"`) || !strings.Contains(bill, `"rbs2-msg-id":"m-2"`) {
		t.Errorf("Rebus gets %q", bill)
	}

	v.Publish("plain", amqp.Publishing{Body: []byte("1")})
	if got := s.receive("plain").Extension; len(got) > 0 {
		t.Errorf("a message with nothing to carry has the extension property %q", got)
	}
	s.awaitSettled("plain", 1, 0)
	s.windows.Drop(1)
	v.Publish("plain", amqp.Publishing{Body: []byte("2")})
	s.awaitState("plain", "waiting", "sent no receipt")
}
