package nats

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/message"
)

func texts(pairs ...string) (fields message.Fields) {
	for i := 0; i < len(pairs); i += 2 {
		fields.Add(pairs[i], message.String(pairs[i+1]))
	}
	return fields
}

func persistent(body string, headers message.Fields) *message.Message {
	return &message.Message{Properties: message.Properties{Persistent: true}, Headers: headers, Body: []byte(body)}
}

func TestHeadersAreInertAndComeBack(t *testing.T) {
	b := newBench(t)
	stream, queue := b.stream(jetstream.StreamConfig{AllowRollup: true}), b.standIn(address{Subject: "s", Start: startAll})
	b.publish("s", []int{1})
	m := persistent("", texts(
		"Nats-Rollup", "all", "Nats-Expected-Stream", "other", "Nats-Msg-Id", "same", "X-Nats-TTL", "1", "note", "Nats-Rollup: all",
		"Status", "404", "Label", "mine", "my key", "a\r\nb: c", "a:b", " x ", "city", "Zürich", "twice", "1", "twice", "2", "empty", "",
	))
	m.Label = "label"
	b.check(b.sendOne(queue, m))
	b.check(b.sendOne(queue, m))

	native := must(stream.GetMsg(b.ctx, 3)).Header
	native.Del(message.HeaderExtension)
	if diff := cmp.Diff(nats.Header{
		"Nats_Rollup": {"all"}, "Nats_Expected-Stream": {"other"}, "Nats_Msg-Id": {"same"}, "X-Nats_TTL": {"1"}, "note": {"Nats%2DRollup: all"},
		"Header-Status": {"404"}, "Header-Label": {"mine"}, "Label": {"label"}, "my_key": {"a%0D%0Ab: c"}, "a_b": {"%20x%20"},
		"city": {"Z%C3%BCrich"}, "twice": {"1", "2"}, "empty": {""},
	}, native); diff != "" {
		t.Error(diff)
	}
	got := b.take(b.source(b.system, queue), 3, 3)[2].Message
	if diff := cmp.Diff(m.Headers.Sorted(), got.Headers.Sorted()); diff != "" || got.Label != "label" {
		t.Error(diff, got.Label)
	}
}

func TestNativeMessageGoesBackAsItCame(t *testing.T) {
	b := newBench(t)
	from, to := b.standIn(address{}), b.home(address{Subject: "s"})
	b.provision(from)
	stream := b.stream(jetstream.StreamConfig{})
	header := nats.Header{
		"city": {"Zürich £ 東京\u00a0"}, "Status": {"shipped"}, "Message-Id": {"7"}, "Priority": {"9"}, "Reply-To": {"antwort.ü"},
		"Sent-At": {"2023-11-14T22:13:20.5Z"}, "traceparent": {"00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"},
	}
	must(b.js.PublishMsg(b.ctx, &nats.Msg{Subject: from.Subject, Header: header, Data: []byte("body")}))
	m := b.take(b.source(b.system, from), 1, 1)[0].Message
	if m.ID != "7" || m.Priority != 9 || !m.SentAt.Equal(time.UnixMilli(1700000000500)) || len(m.Headers) != 3 {
		t.Errorf("read %+v", m)
	}
	b.check(b.sendOne(to, m))
	if diff := cmp.Diff(header, must(stream.GetMsg(b.ctx, 1)).Header); diff != "" {
		t.Error(diff)
	}
}

func TestRoutes(t *testing.T) {
	s := valid(t, at("nats://host"))
	wild := resolved(t, s, connectors.UseHome, address{Subject: "orders.>"})
	for route, legal := range map[string]bool{
		"orders.eu.new": true, "": false, "orders": false, "other.new": false, "orders.*": false, "orders.a b": false, "orders.a\r\nPUB x 0": false,
	} {
		p, err := connectors.PreviewOf(s, connectors.Outgoing{To: wild, Message: &message.Message{Route: route}})
		if (err == nil) != legal || legal && p.Back.Arrival.Text(fieldSubject) != route {
			t.Errorf("route %q gave %v", route, err)
		}
	}
}

func TestPreviewRefusesHugeHeaders(t *testing.T) {
	s := valid(t, at("nats://host"))
	out := connectors.Outgoing{To: resolved(t, s, connectors.UseHome, address{}), Message: persistent("", texts("big", strings.Repeat("x", 70_000)))}
	if _, err := connectors.PreviewOf(s, out); err == nil || !strings.Contains(err.Error(), "headers are too large") {
		t.Errorf("got %v", err)
	}
}

func TestHeaderMapKeepsNothingOfTheLastMessage(t *testing.T) {
	lists := [][]string{nil, {"a", "1"}, {"a", "2"}, {"b", "3"}, {"a", "4", "b", "5"}, {"b", "6", "a", "7"}, {"a", "8", "a", "9"}}
	var h headerMap
	check := func(pairs, more []string) {
		want := nats.Header{}
		for pair := range slices.Chunk(slices.Concat(pairs, more), 2) {
			want.Add(pair[0], pair[1])
		}
		if got := h.of(pairs, more...); !maps.EqualFunc(got, want, slices.Equal) {
			t.Errorf("got %v, want %v", got, want)
		}
	}
	for _, first := range lists {
		for _, second := range lists {
			check(first, nil)
			check(second, nil)
			check(first, second)
			check(second, first)
		}
	}
}

func TestPositionInBothForms(t *testing.T) {
	want := position{deliveries: 1, stream: 20, consumer: 3, storedAt: 1700, behind: 5}
	for _, reply := range []string{"$JS.ACK.S.C.1.20.3.1700.5", "$JS.ACK._.hash.S.C.1.20.3.1700.5", "$JS.ACK.hub.hash.S.C.1.20.3.1700.5.token"} {
		if got, ok := parsePosition(reply); !ok || got != want {
			t.Errorf("%s gave %+v", reply, got)
		}
	}
	for _, reply := range []string{
		"_INBOX.S.C.1.20.3.1700.5", "$JS.ACK.S.C.1.20.3.1700", "$JS.ACK.S.C.1..3.1700.5", "$JS.ACK.S.C.1.20.3.1700.5x",
		"$JS.ACK.S.C.1.-20.3.1700.5", "$JS.ACK.S.C.1.18446744073709551616.3.1700.5",
	} {
		if _, ok := parsePosition(reply); ok {
			t.Errorf("%s passed for a position", reply)
		}
	}
}

func TestAMessageGetsNoHeaderOfTheOneBefore(t *testing.T) {
	reader := decoder{from: &address{settings: &settings{}}}
	for _, pairs := range [][]string{
		{"a", "1", "b", "2"}, {"a", "3", "b", "4", "b", "5"}, {"a", "6", "c", "7"}, {"a", "8", "b", "9", "c", "10"}, {"c", "11"}, {}, {"d", "12"},
	} {
		got := reader.decode("orders", "", new(headerMap).of(pairs), nil).Message.Headers
		if diff := cmp.Diff(texts(pairs...), got); diff != "" {
			t.Errorf("%v:\n%s", pairs, diff)
		}
	}
}

func typical(b *testing.B) connectors.Outgoing {
	b.Helper()
	m := persistent(strings.Repeat("x", 1024), nil)
	m.ID, m.ContentType = "order-123456", "application/json"
	for i := range 5 {
		m.Headers.Add(fmt.Sprint("header-", i), message.String("a typical value"))
	}
	return connectors.Outgoing{To: resolved(b, valid(b, at("nats://host")), connectors.UseHome, address{}), Message: m}
}

func BenchmarkEncode(b *testing.B) {
	out, header, arena := typical(b), headerMap{}, []string(nil)
	b.ReportAllocs()
	for b.Loop() {
		arena = arena[:0]
		w := must(encode(&out, "orders", true, &arena))
		header.of(w.pairs)
	}
}

func BenchmarkDecode(b *testing.B) {
	out := typical(b)
	w := must(encode(&out, "orders", true, new([]string)))
	header, reader := new(headerMap).of(w.pairs), decoder{from: addressOf(out.To), stored: true}
	b.ReportAllocs()
	for b.Loop() {
		reader.decode("orders", "", header, w.body)
	}
}
