package amqp1

import (
	"strings"
	"testing"

	"github.com/Azure/go-amqp"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/message"
)

const uuidTokenText = "00000000-0700-1000-8000-000000000009"

var uuidToken = amqp.UUID{4: 7, 6: 0x10, 8: 0x80, 15: 9}

func TestOnlyArtemisGetsATokenAsAUUID(t *testing.T) {
	token := strings.Repeat("11", 24)
	for p, want := range map[product]string{artemis: uuidTokenText, activeMQClassic: token, rabbitMQ: token, otherProduct: token} {
		m := &message.Message{Properties: message.Properties{ID: token}}
		d, err := p.newDraft(connectors.Outgoing{To: orders, Message: m, TokenAsUUID: uuidTokenText})
		check(t, err)
		if got := d.propertiesSection()[propertyMessageID]; got.Text() != want || (got.Kind() == message.KindUUID) != (p == artemis) || d.Extension != "" {
			t.Errorf("product %d got the id %v and the extension %q, want just %v", p, got, d.Extension, want)
		}
	}
}

func TestARequestComesBackFromArtemisWithTheTypeOfItsOwnID(t *testing.T) {
	for _, idType := range []string{"", idUUID, idBinary, idUlong} {
		m := &message.Message{Properties: message.Properties{ID: strings.Repeat("11", 24), ReplyTo: "qbridge.replies.one"}}
		if idType != "" {
			m.Native.Add(fieldMessageIDType, message.String(idType))
		}
		d, err := artemis.newDraft(connectors.Outgoing{To: orders, Message: m, TokenAsUUID: uuidTokenText})
		check(t, err)
		raw, err := verbatim(d.encode(noon)).MarshalBinary()
		check(t, err)
		if back := artemis.decode("qbridge", raw, noon).Message; back.ID != uuidTokenText || back.Native.Text(fieldMessageIDType) != idType {
			t.Errorf("the type %q came back as the id %q with %v", idType, back.ID, back.Native)
		}
		if back := artemis.decode("other", raw, noon).Message; idType == "" && back.Native.Text(fieldMessageIDType) != idUUID {
			t.Errorf("another's request lost the type of its id: %v", back.Native)
		}
	}
}

func TestATokenReturnsFromArtemisAsItWasIssued(t *testing.T) {
	for client, returned := range map[string]any{"core": "ID:" + uuidTokenText, "Qpid JMS": uuidToken} {
		raw, err := (&amqp.Message{Properties: &amqp.MessageProperties{CorrelationID: returned}}).MarshalBinary()
		check(t, err)
		d := artemis.decode("", raw, noon)
		artemis.readReply(&d)
		if d.Message.CorrelationID != uuidTokenText || d.Message.Native.Text(fieldCorrelationIDType) != "" || d.Answer != nil {
			t.Errorf("from %s came %q with %v and %+v", client, d.Message.CorrelationID, d.Message.Native, d.Answer)
		}
	}
}

func TestOnlyActiveMQHasAPrefixBeforeAReturnedToken(t *testing.T) {
	for p, want := range map[product]string{activeMQClassic: "token", artemis: "token", rabbitMQ: "ID:token"} {
		d := connectors.Delivery{Message: &message.Message{Properties: message.Properties{CorrelationID: "ID:token"}}}
		if p.readReply(&d); d.Message.CorrelationID != want {
			t.Errorf("product %d gave %q, want %q", p, d.Message.CorrelationID, want)
		}
	}
}
