package amqp1

import (
	"math"
	"testing"

	"github.com/Azure/go-amqp"
	"github.com/google/go-cmp/cmp"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/message"
)

// through returns a message as a reader on the product gets it, and as the bridge reads it back.
func through(t *testing.T, p product, to *address, m *message.Message) (*amqp.Message, *message.Message) {
	t.Helper()
	d, err := p.newDraft(connectors.Outgoing{To: to, Message: m})
	check(t, err)
	raw, err := verbatim(d.encode(noon)).MarshalBinary()
	check(t, err)
	native := &amqp.Message{Properties: &amqp.MessageProperties{}}
	check(t, native.UnmarshalBinary(raw))
	return native, p.decode("", raw, noon).Message
}

func fromProduct(t *testing.T, p product, native *amqp.Message) *message.Message {
	t.Helper()
	raw, err := native.MarshalBinary()
	check(t, err)
	return p.decode("", raw, noon).Message
}

func contentTypeOf(m *amqp.Message) string {
	if m.Properties.ContentType == nil {
		return ""
	}
	return *m.Properties.ContentType
}

func TestTextIsShownAsTextOnActiveMQ(t *testing.T) {
	for _, test := range []struct{ contentType, body, shown string }{
		{"", "Zürich\r\n", inferredText},
		{"", "\x08\x01", ""},
		{"", "\xff", ""},
		{"", "", ""},
		{"application/octet-stream", "text", "application/octet-stream"},
		{"text/xml; charset=ISO-8859-1", "<a/>", "text/xml; charset=utf-8"},
		{"text/xml; charset=ISO-8859-1", "Z\xfcrich", "text/xml; charset=ISO-8859-1"},
		{"application/yaml", "a: b", "text/yaml"},
	} {
		m := &message.Message{Properties: message.Properties{ContentType: test.contentType}, Body: []byte(test.body)}
		for _, p := range []product{artemis, activeMQClassic} {
			native, back := through(t, p, orders, m)
			if got := contentTypeOf(native); got != test.shown || string(native.GetData()) != test.body {
				t.Errorf("%+v was written as %q of the type %q", test, native.GetData(), got)
			}
			wantSameMessage(t, m, back)
		}
		if native, _ := through(t, otherProduct, orders, m); contentTypeOf(native) != test.contentType {
			t.Errorf("%+v has the type %q on other brokers", test, contentTypeOf(native))
		}
	}
}

func TestBytesStayBytesOnActiveMQ(t *testing.T) {
	returning := elsewhere(t, fromProduct(t, activeMQClassic, &amqp.Message{Data: [][]byte{[]byte("text")}}))
	compressed := &message.Message{Properties: message.Properties{ContentType: jsonType, ContentEncoding: "gzip"}, Body: []byte("\x1f\x8b")}
	for _, m := range []*message.Message{returning, compressed} {
		native, _ := through(t, artemis, orders, m)
		if contentTypeOf(native) != m.ContentType || native.Annotations[annotationMessageType] != int8(jmsBytes) {
			t.Errorf("%q has the type %q and the annotations %v", m.Body, contentTypeOf(native), native.Annotations)
		}
	}
}

func TestDeadLettersReturnFromActiveMQAsTheyWere(t *testing.T) {
	m := &message.Message{Body: []byte("text")}
	_, back := through(t, artemis, &address{Address: "dead", deadLetters: true}, m)
	wantSameMessage(t, m, back)
}

func TestActiveMQGetsOnlyWhatItCanConvert(t *testing.T) {
	m := fromLibrary(t, &amqp.Message{
		Annotations: amqp.Annotations{"x-opt-when": noon},
		ApplicationProperties: map[string]any{
			"when": noon, "id": amqp.UUID{1}, "list": []string{"a"}, "bytes": []byte{0xff}, "small": uint8(200), "huge": uint64(math.MaxUint64), "": "x",
		},
		Data: [][]byte{{0}, {1}},
	}).Message
	for p, want := range map[product]map[string]any{
		artemis:         {"bytes": []byte{0xff}, "small": uint8(200), "huge": uint64(math.MaxUint64)},
		activeMQClassic: {"bytes": "/w==", "small": int16(200), "huge": "18446744073709551615"},
	} {
		want["when"], want["id"], want["list"] = "2030-01-01T12:00:00Z", "01000000-0000-0000-0000-000000000000", `["a"]`
		native, back := through(t, p, orders, m)
		delete(native.ApplicationProperties, message.HeaderExtension)
		if diff := cmp.Diff(want, native.ApplicationProperties); diff != "" || len(native.Data) != 1 || p == activeMQClassic && native.Annotations != nil {
			t.Errorf("got the data %q and the annotations %v\n%s", native.Data, native.Annotations, diff)
		}
		wantSameMessage(t, m, back)
	}
}

// Artemis accepts and discards a message whose annotations say that it is for a topic, where the address is a queue.
func TestNoAnnotationRoutesOrSchedules(t *testing.T) {
	for _, name := range []string{"x-opt-jms-dest", "x-opt-routing-type", annotationReplyType, "x-opt-delivery-cron", "x-opt-amq-mr-dst"} {
		stored := &message.Message{Native: message.Fields{{Name: prefixAnnotations + name, Value: message.Int8(1)}}}
		if got := toLibrary(t, stored).Annotations; got != nil {
			t.Errorf("the annotations are %v", got)
		}
	}
}

func TestAReplyAddressOnArtemisKeepsItsType(t *testing.T) {
	for kind, want := range []struct{ replyTo, capability string }{
		{"back", "queue"}, {"topic://back", "topic"}, {"temp-queue://back", "queue"}, {"temp-topic://back", "topic"},
	} {
		m := fromProduct(t, artemis, &amqp.Message{
			Annotations: amqp.Annotations{annotationReplyType: int8(kind)}, Properties: &amqp.MessageProperties{ReplyTo: new("back")},
		})
		to, err := (&settings{}).ReplyAddress(m.ReplyTo)
		check(t, err)
		a, c := to.(*address), &connection{product: artemis}
		if m.ReplyTo != want.replyTo || a.on(c) != "back" || a.capabilitiesOn(c)[0] != want.capability || a.Traits().Temporary != (kind >= 2) {
			t.Errorf("the type %d gave %q, which is %q with %v and %+v", kind, m.ReplyTo, a.on(c), a.capabilitiesOn(c), a.Traits())
		}
		native, back := through(t, artemis, orders, m)
		if *native.Properties.ReplyTo != "back" || back.ReplyTo != m.ReplyTo {
			t.Errorf("%q was written as %q, and read as %q", m.ReplyTo, *native.Properties.ReplyTo, back.ReplyTo)
		}
	}
}

func TestNoSpellingHidesTheBridgesQueueInAReplyAddress(t *testing.T) {
	for _, replyTo := range []string{"queue://dead", "temp-queue://dead", "topic://dead", "any::dead", " dead ", "dead?a=b", "/queues/dead"} {
		to, err := (&settings{}).ReplyAddress(replyTo)
		check(t, err)
		if to.Key() != "dead" {
			t.Errorf("%q has the key %q", replyTo, to.Key())
		}
	}
}

func TestAMapIsJSONElsewhere(t *testing.T) {
	entries := map[string]any{
		"b": int8(-8), "d": 2.0, "e": 1e21, "f": float32(0.1), "i": int32(7), "l": int64(7), "large": int64(1<<53 + 1), "null": nil,
		"s": int16(16), "text": "<é\n>", "x": []byte{0xff}, "yes": true,
	}
	m := fromLibrary(t, &amqp.Message{Value: entries}).Message
	const text = `{"b":-8,"d":2.0,"e":1e+21,"f":0.1,"i":7,"l":7,"large":9007199254740993,"null":null,"s":16,"text":"<é\n>","x":"/w==","yes":true}`
	// The letters are stored in extensions.
	if string(m.Body) != text || m.ContentType != jsonType || m.Native.Text(fieldMapTypes) != "b--f-l--s-x-" {
		t.Errorf("got %s of the type %q, with %v", m.Body, m.ContentType, m.Native)
	}
	back := toLibrary(t, elsewhere(t, m))
	if diff := cmp.Diff(any(entries), back.Value); diff != "" || back.Properties != nil || back.ApplicationProperties != nil {
		t.Errorf("it returned with %+v and %v\n%s", back.Properties, back.ApplicationProperties, diff)
	}
}

func TestAMapThatJSONWouldChangeStaysEncoded(t *testing.T) {
	for _, value := range []any{
		map[string]any{"a": math.NaN()}, map[string]any{"a": uint8(1)}, map[string]any{"a": []any{true}}, map[any]any{int32(1): "a"},
	} {
		if m := fromLibrary(t, &amqp.Message{Value: value}).Message; m.Native.Text(fieldBodyForm) != formEncoded {
			t.Errorf("%v became %q", value, m.Body)
		}
	}
}

func TestAMapThatWasStoredEncodedIsStillAMap(t *testing.T) {
	m := &message.Message{Body: unhex(t, "00 53 77 c1 05 02 a1 01 61 41"), Native: message.Fields{{Name: fieldBodyForm, Value: message.String(formEncoded)}}}
	if diff := cmp.Diff(any(map[string]any{"a": true}), toLibrary(t, m).Value); diff != "" {
		t.Error(diff)
	}
}

func TestARuleMakesAMapOfAJSONObject(t *testing.T) {
	asMap := func(body string) *message.Message {
		return &message.Message{
			Properties: message.Properties{App: "shop"}, Body: []byte(body), Native: message.Fields{{Name: fieldBodyForm, Value: message.String(formMap)}},
		}
	}
	native, back := through(t, artemis, orders, asMap(` {"n": 1, "a": [1], "big": 99999999999999999999, "x": 1e999, "p": 1.5}`))
	want := map[string]any{"n": int32(1), "a": "[1]", "big": "99999999999999999999", "x": "1e999", "p": 1.5}
	if diff := cmp.Diff(any(want), native.Value); diff != "" || native.Annotations[annotationMessageType] != int8(jmsMap) || back.App != "shop" {
		t.Errorf("got the annotations %v, and back the app %q\n%s", native.Annotations, back.App, diff)
	}
	if _, back := through(t, artemis, orders, asMap("{ }")); string(back.Body) != "{}" {
		t.Errorf("an empty map came back as %q", back.Body)
	}
	for _, body := range []string{"", "null", "[1]", `{"a":`, "{\"a\":\"\xff\"}"} {
		if native, _ := through(t, artemis, orders, asMap(body)); string(native.GetData()) != body || native.Value != nil {
			t.Errorf("%q became %+v, want a data section", body, native)
		}
	}
}
