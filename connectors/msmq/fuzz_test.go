package msmq

import (
	"bytes"
	"strings"
	"testing"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/wire/srmp"
)

// A spooled request is either read, or kept to be parked.
func FuzzSpooledRequest(f *testing.F) {
	a := &arrival{At: noon, Token: strings.Repeat("0a", 24)}
	a.ContentType, a.entity = (&srmp.Message{To: "http://h/q", ID: windowsID, Label: "Order", Body: []byte("body")}).Marshal()
	f.Add(a.marshal())
	f.Fuzz(func(t *testing.T, record []byte) {
		d, _, w := unspool(connectors.Delivery{Message: text(string(record))}, dialect{})
		if w == nil && (d.Fault == nil || !bytes.Equal(d.Message.Body, record)) {
			t.Errorf("got the fault %v and the body %q", d.Fault, d.Message.Body)
		}
	})
}

// No format name leads to a host that is not configured.
func FuzzFormatName(f *testing.F) {
	for _, name := range []string{`DIRECT=OS:win\private$\a`, "FormatName:DIRECT=http://app/msmq/private$/a commitments=http://win/msmq/b"} {
		f.Add(name)
	}
	s := &settings{URL: "http://win/msmq", ReceiptHosts: []string{"app"}}
	if problems := s.Validate(); len(problems) > 0 {
		f.Fatal(problems)
	}
	f.Fuzz(func(t *testing.T, name string) {
		parsed, err := s.ReplyAddress(name)
		if err != nil {
			return
		}
		for _, target := range []string{parsed.(*address).postTo, parsed.(*address).commitmentsTo} {
			to, err := srmp.ParseQueueURL(target)
			if target != "" && (err != nil || !strings.EqualFold(to.Hostname(), "win") && !strings.EqualFold(to.Hostname(), "app")) {
				t.Errorf("%q leads to %q, %v", name, target, err)
			}
		}
	})
}
