package msmq

import (
	"bytes"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/message"
)

// golden returns a file that every later release must read. Never change one.
func golden(t *testing.T, name string, written []byte) []byte {
	t.Helper()
	data, err := os.ReadFile("testdata/" + name + ".golden")
	if err != nil {
		t.Fatal(err)
	}
	if !bytes.Equal(data, written) {
		t.Errorf("%s is written as\n%s\nwant\n%s", name, written, data)
	}
	return data
}

func TestStateRecordsKeepTheirFormat(t *testing.T) {
	const receipts = "http://win/msmq/private$/order_queue$"
	for name, want := range map[string]record{
		"incoming-1": &incomingRecord{expiring{Until: noon}, 1<<62 + 1, 5, receipts},
		"outgoing-1": &outgoingRecord{
			Source: windowsID.Source, Number: 1<<62 + 1, ReceiptsTo: receipts, Earlier: 10, Assigned: 3, Confirmed: 1,
			Pending: map[string]uint32{strings.Repeat("b", 40): 3}, Stored: []string{strings.Repeat("a", 40)},
		},
		"temporary-1": &temporaryRecord{expiring{Until: noon}, []byte("request")},
		"request-1":   &requestRecord{Token: "00000000-0100-1000-8000-0123456789ab", ReportsTo: `DIRECT=OS:win\private$\qbridge.replies`, Acknowledge: 10},
		"ledger-1":    &ledgerRecord{Keys: []string{strings.Repeat("a", 40), strings.Repeat("b", 40)}},
	} {
		got := reflect.New(reflect.TypeOf(want).Elem()).Interface().(record)
		if err := unmarshalRecord(golden(t, name, marshalRecord(want)), got); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s reads as %+v, %v", name, got, err)
		}
	}
}

func TestSpooledRequestsKeepTheirFormat(t *testing.T) {
	m := text("")
	m.ID, m.Label = "order-7", "Order"
	m.Headers.Add(message.HeaderFeedback, message.String(message.FeedbackArrival)) // a receipt has no random boundary
	a := &arrival{At: noon, Token: strings.Repeat("0a", 24), ReceiptsTo: "http://win/msmq/private$/order_queue$"}
	a.ContentType, a.entity = written(t, new(settings), address{}, m).Marshal()
	d, _, _ := unspool(connectors.Delivery{Message: text(string(golden(t, "arrival-1", a.marshal())))}, dialect{})
	if d.Fault != nil || d.Message.ID != "order-7" || d.Message.Label != "Order" || d.Token != a.Token {
		t.Errorf("got %+v, %+v", d, d.Message)
	}
	if got := spoolName(&address{Queue: "My Orders"}); got != "my_orders-8482a26da07b8502" {
		t.Errorf("the spool is named %s", got)
	}
}

func TestTheExtensionPropertyKeepsItsFormat(t *testing.T) {
	m := text("body")
	m.Headers.Add("tenant", message.Int32(5))
	w := written(t, new(settings), address{}, m)
	w.Extension = golden(t, "extension-1", w.Extension)
	if got, _ := decode(w, dialect{}, noon).Message.Headers.Get("tenant"); !got.Equal(message.Int32(5)) {
		t.Errorf("got %v", got)
	}
}

func TestARecordThatCannotBeReadIsNamedAndKept(t *testing.T) {
	for data, want := range map[string]string{`{"version":2}` + "\nx": "version 2", "\x00\x01": "damaged"} {
		d, _, _ := unspool(connectors.Delivery{Message: text(data)}, dialect{})
		if d.Fault == nil || !strings.Contains(d.Fault.Error(), want) || string(d.Message.Body) != data {
			t.Errorf("got %v and %q", d.Fault, d.Message.Body)
		}
	}
}
