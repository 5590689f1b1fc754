package ibmmq

import (
	"fmt"
	"maps"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/wire/mqmd"
	"github.com/qbridge/qbridge/message"
)

// wantReceived has JMS read what the bridge would put, and copy its properties.
func (j judge) wantReceived(t *testing.T, out connectors.Outgoing, want ibmFields) {
	t.Helper()
	d, data := encoded(t, out)
	d.Priority = max(d.Priority, 0) // as a queue manager would
	d.PutDate, d.PutTime = mqmd.Stamp(time.Now())
	got := j.ask(t, judgment{Op: "receive", Data: append(d.Append(nil, mqmd.Layout{BigEndian: true}, 2), data...)}).Fields
	for name, code := range got {
		if strings.HasPrefix(name, "refused ") {
			t.Errorf("JMS %s: %s", name, code)
		}
	}
	wantFields(t, []ibmFields{want}, []ibmFields{got})
}

// everyProperty has each type that JMS allows, as the bridge and as Java hold it.
func everyProperty() (message.Fields, ibmFields) {
	return message.Fields{
			{Name: "text", Value: message.String(` <ё & "it's"> `)}, {Name: "empty", Value: message.String("")}, {Name: "yes", Value: message.Bool(true)},
			{Name: "i1", Value: message.Int8(-128)}, {Name: "i2", Value: message.Int16(-2)}, {Name: "i4", Value: message.Int32(4)},
			{Name: "i8", Value: message.Int64(1<<53 + 1)}, {Name: "r4", Value: message.Float32(0.1)}, {Name: "r8", Value: message.Float64(1.5e300)},
			{Name: "JMSXGroupID", Value: message.String("basket-7")}, {Name: "JMSXGroupSeq", Value: message.Int32(3)}, {Name: "JMSType", Value: message.String("order")},
		}, ibmFields{
			"text": `String: <ё & "it's"> `, "empty": "String:", "yes": "Boolean:true", "i1": "Byte:-128", "i2": "Short:-2", "i4": "Integer:4",
			"i8": "Long:9007199254740993", "r4": "Float:0.1", "r8": "Double:1.5E300",
			"JMSXGroupID": "String:basket-7", "JMSXGroupSeq": "Integer:3", "JMSType": "order",
		}
}

func (j judge) receiveByJMS(t *testing.T) {
	s := validated(t, settings{QueueManager: "QM1"})
	expiry := time.Now().Add(time.Hour)
	headers, properties := everyProperty()
	awkward := message.Fields{
		{Name: "x-request-id", Value: message.String("r1")}, {Name: "1st", Value: message.Uint16(1)}, {Name: "like", Value: message.String("a\tb\nc")},
		{Name: "nothing"}, {Name: message.HeaderRoutingKey, Value: message.String("order.paid")},
	}
	for name, c := range map[string]struct {
		address    address
		properties message.Properties
		headers    message.Fields
		want       ibmFields
	}{
		"bare text": {
			properties: message.Properties{ContentType: "text/plain", ID: someUUID, CorrelationID: "ORDER-17", ReplyTo: "ANSWERS@QM2", Persistent: true},
			want: ibmFields{
				"class": "text", "body": "body", "JMSMessageID": mqmd.MsgID(someUUID).JMS(), "JMSCorrelationID": mqmd.CorrelID("ORDER-17").JMS(),
				"JMSReplyTo": "queue://QM2/ANSWERS", "JMSDeliveryMode": "2",
			},
		},
		"a JMS address": {
			address:    address{JMS: true},
			properties: message.Properties{ContentType: "application/json", CorrelationID: "ORDER-17", ReplyTo: "ANSWERS@QM2", SentAt: time.UnixMilli(1700000000123)},
			want: ibmFields{
				"class": "text", "body": "body", "JMSCorrelationID": "ORDER-17", "JMSReplyTo": "queue://QM2/ANSWERS",
				"JMSDeliveryMode": "1", "JMSTimestamp": "1700000000123",
			},
		},
		"a UUID at a JMS address": {
			address: address{JMS: true}, properties: message.Properties{CorrelationID: someUUID},
			want: ibmFields{"class": "bytes", "body": "626f6479", "JMSCorrelationID": someUUID},
		},
		"bytes at a JMS address": {
			address: address{JMS: true}, headers: message.Fields{{Name: "raw", Value: message.Bytes([]byte{0, 0xFF})}},
			want: ibmFields{"raw": "String:" + message.Bytes([]byte{0, 0xFF}).Text()},
		},
		"every type": {headers: headers, want: properties},
		"awkward headers": {
			properties: message.Properties{ContentType: "text/plain", CorrelationID: someMSMQID, ExpiresAt: expiry}, headers: awkward,
			want: ibmFields{
				"class": "text", "body": "body", "JMSCorrelationID": someMSMQID, "JMSExpiration": strconv.FormatInt(expiry.UnixMilli(), 10),
				"x_request_id": "String:r1", "_1st": "Long:1", "_like": "String:a\tb\nc", "nothing": "null", "Qbridge_Routing_Key": "String:order.paid",
			},
		},
	} {
		t.Run(name, func(t *testing.T) {
			m := withProperties(c.properties)
			m.Headers, c.address.Queue = c.headers, "Q"
			j.wantReceived(t, connectors.Outgoing{To: resolved(t, s, connectors.UseHome, c.address), Message: m}, c.want)
		})
	}
}

// sendByJMS reads what JMS would put. JMS must then read the same from the bridge's copy, and get its reply.
func (j judge) sendByJMS(t *testing.T) {
	s := validated(t, settings{QueueManager: "QM1"})
	home := resolved(t, s, connectors.UseHome, address{Queue: "Q"})
	headers, properties := everyProperty()
	for _, content := range []mqmd.Content{{Encoding: 273, CCSID: 1208}, {Encoding: 546, CCSID: 819}, {Encoding: 785, CCSID: 37}, {Encoding: 546, CCSID: 1200}} {
		for class, c := range map[string]struct{ body, correlation string }{
			"text": {"Zürich [7]", "ORDER-17"}, "bytes": {"00ff80", someUUID}, "map": {"a & b", "ID:" + strings.Repeat("c3", 24)},
		} {
			t.Run(fmt.Sprintf("%s, CCSID %d, encoding %d", class, content.CCSID, content.Encoding), func(t *testing.T) {
				sent := maps.Clone(properties).with("class", class, "body", c.body, "JMSCorrelationID", c.correlation,
					"JMSReplyTo", "queue://QM2/ANSWERS", "JMSDeliveryMode", 2, "JMSTimestamp", 1700000000123)
				put := j.ask(t, judgment{Op: "send", Encoding: content.Encoding, CCSID: content.CCSID, Fields: sent}).Data
				d, err := mqmd.Parse(put, 0)
				must(t, err)
				d.Report |= passCorrelID
				got := decode(home, &d, put[mqmd.Size2:], time.Now())
				must(t, got.Fault)
				m := got.Message
				if diff := cmp.Diff(headers.Sorted(), m.Headers.Sorted()); diff != "" || m.CorrelationID != strings.TrimPrefix(c.correlation, "ID:") ||
					m.ReplyTo != "ANSWERS@QM2" || !m.Persistent || m.SentAt.UnixMilli() != 1700000000123 || m.Native.Text(fieldMsd) != "jms_"+class {
					t.Errorf("%+v\n%s", m, diff)
				}
				j.wantReceived(t, connectors.Outgoing{To: home, Message: m}, sent)

				if ours, _ := encoded(t, connectors.Outgoing{To: home, Message: &message.Message{Headers: headers}}); ours.Group != d.Group {
					t.Errorf("the bridge writes the group as %+v, and JMS as %+v", ours.Group, d.Group)
				}

				caller, err := s.ReplyAddress(m.ReplyTo)
				must(t, err)
				reply := withProperties(message.Properties{ContentType: "text/plain", CorrelationID: got.Answer.CorrelationID})
				reply.Native = got.Answer.Native
				j.wantReceived(t, connectors.Outgoing{To: caller, Message: reply},
					ibmFields{"class": "text", "body": "body", "JMSCorrelationID": c.correlation, "JMSDeliveryMode": "2"})
				if ours, _ := encoded(t, connectors.Outgoing{To: caller, Message: reply}); ours.CorrelID != d.CorrelID {
					t.Errorf("the reply's CorrelId is %s, and the request's was %s", ours.CorrelID, d.CorrelID)
				}
			})
		}
	}
}
