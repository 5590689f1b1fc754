package kafka

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kgo"
	"pgregory.net/rapid"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/testing/messagetest"
	"github.com/qbridge/qbridge/message"
)

var orders = resolved(address{}, "orders")

// written returns what a native reader sees, as NAME=VALUE, without the topic and the extension.
func written(to connectors.Address, m *message.Message) (fields []string) {
	m.Persistent = true
	for _, f := range must(new(settings).Preview(connectors.Outgoing{To: to, Message: m})).Native[1:] {
		if f.Name != message.HeaderExtension {
			fields = append(fields, f.Name+"="+f.Value)
		}
	}
	return fields
}

func wantFields(t *testing.T, got []string, want ...string) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func withHeaders(pairs ...string) *kgo.Record {
	r := &kgo.Record{Value: []byte("body")}
	for i := 0; i < len(pairs); i += 2 {
		r.Headers = append(r.Headers, kgo.RecordHeader{Key: pairs[i], Value: []byte(pairs[i+1])})
	}
	return r
}

func TestAReplyToSpringHasItsPartitionAndCorrelation(t *testing.T) {
	request := decode(withHeaders(headerReplyTopic, "answers", headerReplyPartition, "\x00\x00\x00\x03", headerCorrelation, "\x00\xff#:"), topicID{}, roleQueue).Message
	if want := "answers:3#=00ff233a"; request.ReplyTo != want || len(request.Headers) > 0 {
		t.Fatalf("the request has the reply address %q and the headers %v, want %q and none", request.ReplyTo, request.Headers, want)
	}
	to := addressOf(must(new(settings).ReplyAddress(request.ReplyTo)))
	if to.Topic != "answers" || to.partition != 3 || to.Key() != "answers" || to.Traits().Caller == "" {
		t.Errorf("the reply goes to %+v", to)
	}
	reply := &message.Message{Headers: message.Fields{{Name: headerCorrelation, Value: message.String("the responder's own")}}}
	wantFields(t, written(to, reply), "kafka_correlationId=0x00ff233a", "Header-kafka_correlationId=the responder's own")
}

func TestARequestToSpringKeepsItsIdsAndItsReplyHasTheToken(t *testing.T) {
	token := strings.Repeat("1f", 24)
	replyTo, _ := new(settings).ReturnAddress(ownAddress("qbridge.replies", roleReplies), token)
	wantFields(t, written(orders, &message.Message{Properties: message.Properties{ID: "7", CorrelationID: "cart", ReplyTo: replyTo}}),
		"Message-Id=7", "Correlation-Id=cart", "Reply-To=qbridge.replies", "kafka_replyTopic=qbridge.replies", "kafka_correlationId="+token)
	if reply := decode(withHeaders(headerCorrelation, token), topicID{}, roleReplies); reply.Token != token || len(reply.Message.Headers) > 0 {
		t.Errorf("the reply has the token %q and the headers %v", reply.Token, reply.Message.Headers)
	}
}

func TestAHeaderFromElsewhereChoosesNoReplyTopic(t *testing.T) {
	m := &message.Message{Headers: message.Fields{{Name: headerReplyTopic, Value: message.String("payments")}}}
	m.Native.Add(fieldVerbatim, message.Bool(true))
	wantFields(t, written(orders, m), "Header-kafka_replyTopic=payments")
	for _, text := range []string{"", "__consumer_offsets", "a b", "a:-1", "a:01", "a:x", "a#", "a#=f", "a#=41"} {
		if to, err := new(settings).ReplyAddress(text); err == nil {
			t.Errorf("%q is taken for the reply address %+v", text, to)
		}
	}
}

func TestOnlyATombstoneHasANullValue(t *testing.T) {
	tombstone := func(is bool, body string) *message.Message {
		return &message.Message{Native: message.Fields{{Name: fieldTombstone, Value: message.Bool(is)}}, Body: []byte(body)}
	}
	wantFields(t, written(orders, &message.Message{}))
	wantFields(t, written(orders, tombstone(false, "")))
	wantFields(t, written(orders, tombstone(true, "")), "value=(null)")
	wantFields(t, written(orders, tombstone(true, "set by a rule")), "value=(null)")
}

func TestAnyReplyAddressAndReservedHeadersReadBack(t *testing.T) {
	names := rapid.SampledFrom([]string{headerReplyTo, headerReplyTopic, headerReplyPartition, headerCorrelation, headerSentAt, "Label", "Priority", "Header-Label", "a"})
	values := rapid.OneOf(messagetest.Value(0), rapid.SampledFrom([]message.Value{message.String("answers"), message.String("\x00\x00\x00\x01"), message.String("7")}))
	addresses := rapid.OneOf(messagetest.Text(), rapid.SampledFrom([]string{"", "answers", "answers:1", "answers#id", "answers:1#=00ff"}))
	rapid.Check(t, func(t *rapid.T) {
		sent := &message.Message{Properties: message.Properties{ReplyTo: addresses.Draw(t, "reply_to"), Label: rapid.SampledFrom([]string{"", "x"}).Draw(t, "label")}}
		for range rapid.IntRange(0, 4).Draw(t, "headers") {
			sent.Headers.Add(names.Draw(t, "name"), values.Draw(t, "value"))
		}
		if rapid.Bool().Draw(t, "verbatim") {
			sent.Native.Add(fieldVerbatim, message.Bool(true))
		}
		back := must(new(settings).Preview(connectors.Outgoing{To: orders, Message: sent})).Back
		if back.ReplyTo != sent.ReplyTo || back.Label != sent.Label || !message.Table(back.Headers...).Equal(message.Table(sent.Headers...)) {
			t.Fatalf("sent %+v, and read %+v", sent, back)
		}
	})
}
