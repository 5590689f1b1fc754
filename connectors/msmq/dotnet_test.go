package msmq

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/msmq/internal/headerlist"
	"github.com/qbridge/qbridge/internal/testing/messagetest"
	"github.com/qbridge/qbridge/internal/wire/srmp"
	"github.com/qbridge/qbridge/message"
)

// crossing returns a message with no more than the bridge gives every message.
func crossing(body string) *message.Message {
	m := text(body)
	m.Headers.Add(message.HeaderID, message.String("0badcafe"))
	m.Headers.Add(message.HeaderHops, message.String("1; since=1700000000"))
	return m
}

func outgoingTo(t *testing.T, keys address, m *message.Message) *connectors.Outgoing {
	t.Helper()
	keys.Queue = "q"
	return &connectors.Outgoing{To: resolved(t, valid(t, &settings{URL: "http://win", Listen: "1"}), connectors.UseHome, keys), Message: m}
}

func TestTheExtensionPropertyIsOnlyForWhatIsTheMessagesOwn(t *testing.T) {
	for name, c := range map[string]struct {
		keys   address
		adjust func(*message.Message)
		filled bool
	}{
		"bookkeeping":        {adjust: func(m *message.Message) { m.Label, m.CorrelationID = "Order", "cart-3" }},
		"made recoverable":   {keys: address{Transactional: true}, adjust: func(m *message.Message) { m.Persistent = false }},
		"a header":           {adjust: func(m *message.Message) { m.Headers.Add("tenant", message.Int32(5)) }, filled: true},
		"an id":              {adjust: func(m *message.Message) { m.ID = "order-7" }, filled: true},
		"a header, and none": {keys: address{Extension: formatNone}, adjust: func(m *message.Message) { m.Headers.Add("tenant", message.Int32(5)) }},
	} {
		m := crossing("body")
		c.adjust(m)
		out := outgoingTo(t, c.keys, m)
		for _, hasNote := range []bool{true, false} {
			w, carried, err := writeMessage(out, noon, hasNote)
			if err != nil {
				t.Fatal(err)
			}
			kept := c.filled || hasNote
			back := readMessage(w, dialect{}, noon).Message
			if len(w.Extension) > 0 != c.filled || len(back.Headers) == len(m.Headers) != kept || carried != "" != kept {
				t.Errorf("%s, note %t: the property is %q, and the headers come back as %v", name, hasNote, w.Extension, back.Headers)
			}
		}
		preview, _ := new(settings).Preview(*out)
		if slices.ContainsFunc(preview.Native, func(f connectors.NativeField) bool { return f.Name == "Extension" }) != c.filled {
			t.Errorf("%s: explain shows %v", name, preview.Native)
		}
	}
}

func TestBodyTypesSuitTheirReaders(t *testing.T) {
	for _, c := range []struct {
		contentType, body string
		dotnet, com       uint32
	}{
		{"application/octet-stream", "\x00\xff", 0x1011, 0x2011},
		{"text/plain", "hello", 30, 30},
		{"text/plain", "héllo", 0x1011, 30},
		{"text/plain; charset=utf-8", "hello", 30, 0},
		{"text/plain; charset=utf-8", "héllo", 0x1011, 0},
		{"text/plain; charset=utf-16be", "\x00h", 0x1011, 0},
		{"text/plain; charset=IBM037", "KK", 0x1011, 0},
		{"text/plain; charset=utf-16le", "h\x00", 8, 8},
		{"application/xml", "<a/>", 0, 0},
		{"", "hello", 0, 0},
	} {
		for readers, want := range map[bodyTypes]uint32{"": c.dotnet, bodyTypesCOM: c.com} {
			m := text(c.body)
			m.ContentType = c.contentType
			w := written(t, new(settings), address{BodyTypes: readers}, m)
			if back := decode(w, dialect{bodyTypes: readers}, noon).Message; w.BodyType != want || back.ContentType != c.contentType || len(back.Native) > 0 {
				t.Errorf("%q as %s for %q has the type %#x, and comes back as %+v", c.body, c.contentType, readers, w.BodyType, back)
			}
		}
	}
	for _, bodyType := range []uint32{0x1011, 0x2011, 30, 31, 768} {
		m := decode(&srmp.Message{BodyType: bodyType, Body: []byte("\xe9\x00")}, dialect{}, noon).Message
		if got := written(t, new(settings), address{}, m).BodyType; got != bodyType || bodyType > 0x1000 && m.ContentType != "application/octet-stream" {
			t.Errorf("%#x is read as %q and returns as %#x", bodyType, m.ContentType, got)
		}
	}
}

const (
	orderID = "7c9e6679-7425-40de-944b-e07fc1f90ae7"
	chainID = "0f8fad5b-d9cb-469f-a165-70867728950e"
)

// requests are extension properties in the form that each framework's serializer gives them.
var requests = map[extensionFormat]string{
	formatNServiceBus: "<?xml version=\"1.0\"?>\r\n" +
		`<ArrayOfHeaderInfo xmlns:xsd="http://www.w3.org/2001/XMLSchema" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance">` + "\r\n  " +
		`<HeaderInfo><Key>NServiceBus.MessageId</Key><Value>` + orderID + `</Value></HeaderInfo>` +
		`<HeaderInfo><Key>NServiceBus.CorrelationId</Key><Value>` + chainID + `</Value></HeaderInfo>` +
		`<HeaderInfo><Key>NServiceBus.ContentType</Key><Value>application/json</Value></HeaderInfo>` +
		`<HeaderInfo><Key>NServiceBus.ReplyToAddress</Key><Value>Sales@APP1</Value></HeaderInfo>` +
		`<HeaderInfo><Key>odd</Key><Value>&lt;é&#x0;&amp;#1;</Value></HeaderInfo>` +
		`<HeaderInfo><Key>empty</Key><Value /></HeaderInfo><HeaderInfo><Key>null</Key></HeaderInfo></ArrayOfHeaderInfo>` + "\x00\x00",
	formatRebus: `{"rbs2-msg-id":"` + orderID + `","rbs2-corr-id":"` + chainID + `","rbs2-content-type":"application/json",` +
		`"rbs2-return-address":"Sales@APP1","odd":"<é\u0000&#1;","empty":"","null":null}`,
}

func TestAFrameworksHeadersAreHeaders(t *testing.T) {
	for format, property := range requests {
		request := &srmp.Message{ID: windowsID, Extension: []byte(property), Body: []byte("{}")}
		m := decode(request, dialect{extension: format}, noon).Message
		null, hasNull := m.Headers.Get("null")
		if m.ID != orderID || m.CorrelationID != chainID || m.ContentType != "application/json" || m.ReplyTo != `DIRECT=OS:APP1\private$\Sales` ||
			len(m.Headers) != 7 || m.Headers.Text("odd") != "<é\x00&#1;" || !hasNull || null.Kind() != message.KindNull || len(m.Native) > 0 {
			t.Errorf("%s: got %+v", format, m)
		}
		m.Priority, m.HasPriority = 0, false
		w := written(t, new(settings), address{Extension: format}, m)
		if headers, _ := format.framework().parse(w.Extension); fmt.Sprint(headers) != fmt.Sprint(m.Headers) || w.Note != "" ||
			srmp.IDFromBytes(w.Correlation).String() != chainID+`\0` {
			t.Errorf("%s: it returns as %+v", format, w)
		}
		if got := decode(request, replyDialect, noon).Message; got.ID != orderID {
			t.Errorf("%s: on the bridge's reply queue it is %+v", format, got)
		}
		if got := decode(request, dialect{}, noon).Message; len(got.Headers) > 0 ||
			!bytes.Equal(written(t, new(settings), address{Extension: format}, got).Extension, request.Extension) {
			t.Errorf("%s: without the setting it is %+v", format, got)
		}
	}
}

func TestAPlainMessageGetsTheHeadersThatAFrameworkNeeds(t *testing.T) {
	m := text("{}")
	m.ID, m.ContentType, m.ReplyTo = "order-7", "application/json", `DIRECT=TCP:10.0.0.1\private$\answers`
	m.Headers.Add("a&b", message.String("<\r\n"))
	for format, want := range map[extensionFormat]string{
		formatNServiceBus: `<?xml version="1.0" encoding="utf-8"?><ArrayOfHeaderInfo>` +
			`<HeaderInfo><Key>a&#x26;b</Key><Value>&#x3C;&#xD;&#xA;</Value></HeaderInfo>` +
			`<HeaderInfo><Key>NServiceBus.MessageId</Key><Value>order-7</Value></HeaderInfo>` +
			`<HeaderInfo><Key>NServiceBus.ReplyToAddress</Key><Value>answers@10.0.0.1</Value></HeaderInfo>` +
			`<HeaderInfo><Key>NServiceBus.ContentType</Key><Value>application/json</Value></HeaderInfo></ArrayOfHeaderInfo>`,
		formatRebus: `{"a\u0026b":"\u003c\r\n","rbs2-msg-id":"order-7","rbs2-return-address":"answers@10.0.0.1","rbs2-content-type":"application/json"}`,
	} {
		if got := written(t, new(settings), address{Extension: format}, m).Extension; string(got) != want {
			t.Errorf("%s:\n got %s\nwant %s", format, got, want)
		}
	}

	bare := text("")
	bare.ReplyTo = "http://bridge/msmq/private$/answers"
	if w := written(t, new(settings), address{Extension: formatNServiceBus}, bare); w.ResponseQueue != "" {
		t.Errorf("NServiceBus fails on the response queue %s", w.ResponseQueue)
	}
	if headers, _ := headerlist.ParseJSON(written(t, new(settings), address{Extension: formatRebus}, bare).Extension); headers.Text("rbs2-msg-id") == "" {
		t.Errorf("Rebus fails on %v", headers)
	}
}

func TestAFrameworkIsAnsweredInItsOwnFormat(t *testing.T) {
	for format, property := range requests {
		answer := decode(&srmp.Message{ID: windowsID, Extension: []byte(property)}, dialect{extension: format}, noon).Answer
		reply := text("49 EUR")
		reply.CorrelationID, reply.Native = answer.CorrelationID, answer.Native
		f := format.framework()
		headers, ok := f.parse(written(t, new(settings), address{}, reply).Extension)
		if !ok || headers.Text(f.inReplyTo) != orderID || headers.Text(f.correlationID) != chainID || headers.Text(message.HeaderExtension) != "" {
			t.Errorf("%s: the reply has %v", format, headers)
		}
		reply.Headers.Add(message.HeaderFeedback, message.String(message.FeedbackArrival))
		if ack := written(t, new(settings), address{}, reply); ack.Correlation != windowsID.Bytes() || len(ack.Extension) > 0 {
			t.Errorf("%s: the acknowledgment is %+v", format, ack)
		}
	}
}

func TestAnyMessageComesBackFromAFrameworksQueue(t *testing.T) {
	for format := range requests {
		to := outgoingTo(t, address{Extension: format, Transactional: true}, nil).To.(*address)
		t.Run(string(format), rapid.MakeCheck(func(t *rapid.T) {
			m := messagetest.Message().Draw(t, "message")
			w, _, err := writeMessage(&connectors.Outgoing{To: to, Message: m}, noon, false)
			if err != nil {
				t.Fatal(err)
			}
			back := readMessage(w, to.readsAs(), noon).Message
			if m.ID != "" && back.ID != m.ID || back.CorrelationID != m.CorrelationID || back.Label != m.Label ||
				back.ContentType != m.ContentType || back.ContentEncoding != m.ContentEncoding || back.Priority != m.Priority {
				t.Fatalf("%+v came back as %+v", m.Properties, back.Properties)
			}
			_, want := m.Headers.ByName()
			_, got := back.Headers.ByName()
			for name := range want {
				if !slices.EqualFunc(got[name], want[name], message.Value.Equal) {
					t.Fatalf("%q is %v, want %v", name, got[name], want[name])
				}
			}
		}))
	}
}

func TestWhatAFrameworkDidNotWriteIsKeptWhole(t *testing.T) {
	list := func(value string) string {
		return "<ArrayOfHeaderInfo><HeaderInfo><Key>k</Key><Value>" + value + "</Value></HeaderInfo></ArrayOfHeaderInfo>"
	}
	for _, property := range []string{
		"\x01\x02", `{"a":1}`, `{"a":"b"} x`, `["a"]`, "{\"a\":\"\xff\"}", "+AHsAIg-a+ACIAOgAi-b+ACIAfQ-",
		list("&#xD800;"), list("&nbsp;"), list("&amp"), list("<![CDATA[&amp;]]>"), strings.Replace(list("v"), "<Key>k</Key>", "", 1),
	} {
		for format := range requests {
			m := decode(&srmp.Message{Extension: []byte(property)}, dialect{extension: format}, noon).Message
			if v, _ := m.Native.Get(fieldExtension); string(v.Bytes()) != property || len(m.Headers) > 0 {
				t.Errorf("%s reads %q as %+v", format, property, m)
			}
		}
	}
}

func FuzzFrameworkHeaders(f *testing.F) {
	for _, property := range requests {
		f.Add([]byte(property))
	}
	f.Fuzz(func(t *testing.T, property []byte) {
		for _, known := range frameworks {
			first, _ := known.parse(property)
			if second, ok := known.parse(known.marshal(first)); !ok || fmt.Sprint(first) != fmt.Sprint(second) {
				t.Errorf("%s: %v came back as %v", known.format, first, second)
			}
		}
	})
}
