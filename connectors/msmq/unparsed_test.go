package msmq

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/testing/msmqpeer"
	"github.com/qbridge/qbridge/internal/wire/srmp"
)

// postAs gives the listener an entity with the headers that Windows sends, as if from an address.
func (s *site) postAs(sender, queue, contentType string, entity []byte) (status int) {
	s.t.Helper()
	to, err := srmp.ParseQueueURL(msmqpeer.QueueURL(s.settings.Listen, queue))
	s.must(err)
	request, answer := srmp.NewRequest(s.ctx, to, contentType, entity), httptest.NewRecorder()
	request.RemoteAddr = sender + ":1"
	request.Header.Set("SOAPAction", `"MSMQMessage"`) // as a server spells it
	s.system.serve(answer, request)
	return answer.Code
}

func TestAMessageThatCannotBeParsedIsKeptBeforeItsSenderDeletesIt(t *testing.T) {
	s := newSite(t, msmqpeer.Options{})
	m := s.order("1")
	m.ID = windowsID
	goodType, good := m.Marshal()
	for i, c := range []struct {
		contentType, fault string
		entity             []byte
	}{
		{goodType, "Content-Length", good[:len(good)/2]},
		{"application/soap+xml", "not a SOAP Envelope", []byte("<a>")},
		{"text/xml", "path/to is missing", nil},
	} {
		for range 2 { // the first answer may be lost
			if status := s.postAs("127.0.0.1", "orders", c.contentType, c.entity); status != 400 {
				t.Errorf("%s: got %d", c.fault, status)
			}
		}
		all := s.spooled(s.orders)
		if len(all) != i+1 {
			t.Fatalf("%s: %d are spooled, want %d", c.fault, len(all), i+1)
		}
		if d := all[i]; d.Fault == nil || !strings.Contains(d.Fault.Error(), c.fault) || !bytes.Equal(d.Message.Body, c.entity) {
			t.Errorf("got the fault %v and the body %q", d.Fault, d.Message.Body)
		}
	}
	s.post(m, 200)
	if all := s.spooled(s.orders); len(all) != 4 {
		t.Error("the whole message was taken for a repeat of its first half")
	}
}

func TestASenderKeepsWhatTheBridgeCanNeitherParseNorStore(t *testing.T) {
	s := newSite(t, msmqpeer.Options{})
	s.disk.with(func() { s.disk.sendFails = true })
	// Receipts are no messages, and one that was kept would hold up the later ones.
	for queue, want := range map[string]int{"orders": 500, "nowhere": 500, srmp.OrderQueue: 400, receiptQueue: 400} {
		if status := s.postAs("127.0.0.1", queue, "text/xml", []byte("<a>")); status != want {
			t.Errorf("%s: got %d, want %d", queue, status, want)
		}
	}
}

func TestAStreamGoesOnPastMessagesThatCannotBeParsed(t *testing.T) {
	s := newSite(t, msmqpeer.Options{})
	// It breaks some envelopes, as an application's SOAP entry with a bare ampersand would.
	breaker := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		entity, _ := io.ReadAll(r.Body)
		w.WriteHeader(s.postAs("127.0.0.1", "orders", r.Header.Get("Content-Type"), bytes.Replace(entity, []byte("R+D"), []byte("R&D"), 1)))
	}))
	defer breaker.Close()
	labels := []string{"R+D", "plain", "R+D", "plain", "R+D"}
	for _, label := range labels {
		s.windows.SendTransactional(msmqpeer.Message{To: msmqpeer.QueueURL(breaker.Listener.Addr().String(), "orders"), Label: label, DeadLetter: true})
	}
	source, err := s.system.OpenSource(s.ctx, s.orders, connectors.SourceOptions{})
	s.must(err)
	var got []string
	for len(got) < len(labels) {
		if deleted := s.windows.Deleted(); len(deleted) > 0 {
			t.Fatalf("the sender has deleted %d", len(deleted))
		}
		batch, err := source.Receive(s.ctx, connectors.Demand{Messages: 10, Bytes: 1 << 20, Window: 10, WindowBytes: 1 << 20})
		s.must(err)
		for _, d := range batch {
			if d.Fault != nil && bytes.Contains(d.Message.Body, []byte("R&D")) {
				d.Message.Label = "R+D"
			}
			got = append(got, d.Message.Label)
		}
		s.must(source.Settle(s.ctx, len(batch)))
	}
	s.must(s.windows.Flush(s.ctx))
	s.must(source.Close(s.ctx))
	if deleted := s.windows.Deleted(); !slices.Equal(got, labels) || len(deleted) > 0 {
		t.Errorf("got %q, and the sender has deleted %d", got, len(deleted))
	}
}

func TestOneSendersJunkIsBoundedAndHoldsUpNoOther(t *testing.T) {
	s := newSite(t, msmqpeer.Options{})
	var status int
	for _, junk := range numbered(200) {
		status = s.postAs("127.0.0.2", "orders", "text/xml", []byte(junk))
	}
	if kept := len(s.spooled(s.orders)); kept != 64 || status != 500 {
		t.Errorf("%d were kept, and the last got %d", kept, status)
	}
	m := s.order("good")
	goodType, good := m.Marshal()
	if other, own := s.postAs("127.0.0.3", "orders", "text/xml", []byte("<a>")), s.postAs("127.0.0.2", "orders", goodType, good); other != 400 || own != 200 {
		t.Errorf("another sender's got %d, and a good message %d", other, own)
	}
}

func TestTheQuotaForJunkIsBoundedInAllAndComesBack(t *testing.T) {
	var quota unparsedQuota
	largest, kept := &arrival{At: noon, entity: make([]byte, srmp.MaxSize)}, 0
	for n := range byte(100) {
		largest.sender = netip.AddrFrom4([4]byte{127, 0, 0, n})
		if quota.take(largest) == nil {
			kept++
		}
	}
	largest.At = noon.Add(time.Hour)
	if err := quota.take(largest); kept != 16 || err != nil {
		t.Errorf("%d were kept, and an hour later: %v", kept, err)
	}
}
