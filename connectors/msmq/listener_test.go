package msmq

import (
	"bytes"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/testing/msmqpeer"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
	"github.com/qbridge/qbridge/internal/wire/srmp"
)

func (s *site) request(method, contentType string, body io.Reader, origin string) (status int, said string) {
	s.t.Helper()
	request, err := http.NewRequestWithContext(s.ctx, method, s.orders.url, body)
	s.must(err)
	request.Close = true
	request.Header.Set("Content-Type", contentType)
	if origin != "" {
		request.Header.Set("Origin", origin)
	}
	response, err := new(http.Transport).RoundTrip(request)
	s.must(err)
	defer response.Body.Close()
	answer, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(answer)
}

// raw writes to the listener, and returns all that it answers before it hangs up.
func (s *site) raw(text string) string {
	s.t.Helper()
	conn, err := net.Dial("tcp", s.settings.Listen)
	s.must(err)
	defer conn.Close()
	s.must(conn.SetDeadline(time.Now().Add(testbroker.Patience)))
	_, err = io.WriteString(conn, text)
	s.must(err)
	answer, err := io.ReadAll(conn)
	if os.IsTimeout(err) {
		s.t.Fatal("the listener kept the connection open")
	}
	return string(answer)
}

func TestOnlyWhatCannotBeParsedGets400(t *testing.T) {
	s := newSite(t, msmqpeer.Options{})
	good := s.order("good")
	goodType, goodEntity := good.Marshal()
	unknown := msmqpeer.Message{To: msmqpeer.QueueURL(s.settings.Listen, "nowhere")}
	unknownType, unknownEntity := unknown.Marshal()
	dead := msmqpeer.Message{To: msmqpeer.QueueURL(s.settings.Listen, "qbridge.dead")}
	deadType, deadEntity := dead.Marshal()
	for _, c := range []struct {
		method, contentType, origin string
		entity                      []byte
		status                      int
		said                        string
	}{
		{"POST", goodType, "", goodEntity[:len(goodEntity)/2], 400, "Content-Length"},
		{"POST", "text/xml", "", []byte("<a>"), 400, "not a SOAP Envelope"},
		{"POST", "text/plain", "", goodEntity, 400, "neither multipart/related nor text/xml"},
		{"POST", unknownType, "", unknownEntity, 500, `no queue named "nowhere"`},
		{"POST", deadType, "", deadEntity, 500, "no queue named"},
		{"POST", goodType, "http://page.invalid", goodEntity, 403, "web pages"},
		{"GET", "", "", nil, 405, "only POST"},
	} {
		if status, said := s.request(c.method, c.contentType, bytes.NewReader(c.entity), c.origin); status != c.status || !strings.Contains(said, c.said) {
			t.Errorf("got %d %q, want %d %q", status, said, c.status, c.said)
		}
	}
	s.wantSpooled()
}

func TestAMessageWithABadPropertyIsKeptToBeParked(t *testing.T) {
	s := newSite(t, msmqpeer.Options{})
	m := s.order("1")
	m.Priority = 5
	contentType, entity := m.Marshal()
	entity = bytes.Replace(entity, []byte("<Priority>5"), []byte("<Priority>x"), 1)
	if status, said := s.request("POST", contentType, bytes.NewReader(entity), ""); status != 200 {
		t.Fatalf("got %d %q, and the sender would delete the message", status, said)
	}
	if d := s.spooled(s.orders)[0]; d.Fault == nil || !strings.Contains(d.Fault.Error(), "Msmq/Priority") || !bytes.Equal(d.Message.Body, entity) {
		t.Errorf("got the fault %v and the body %q", d.Fault, d.Message.Body)
	}
}

func TestAMessageThatIsNotOnDiskGets500(t *testing.T) {
	s := newSite(t, msmqpeer.Options{})
	s.disk.with(func() { s.disk.sendFails = true })
	m := s.order("1")
	contentType, entity := m.Marshal()
	if status, said := s.request("POST", contentType, bytes.NewReader(entity), ""); status != 500 || strings.Contains(said, "/secret") {
		t.Errorf("got %d %q", status, said)
	}
	s.awaitLog("no space left")
	s.windows.Send(m)
	s.disk.with(func() { s.disk.sendFails = false })
	s.must(s.windows.Flush(s.ctx))
	s.wantSpooled("1")
}

func TestQueuesMatchInAnyCaseWhileTheyAreAdmitted(t *testing.T) {
	s := newSite(t, msmqpeer.Options{})
	m := msmqpeer.Message{To: "HTTP://" + s.settings.Listen + `/MSMQ\PRIVATE$\oRDERS`, Body: []byte("1")}
	s.post(m, 200)
	s.system.Admit(nil)
	_, err := connectors.Provision(s.ctx, s.system, s.orders, connectors.ProvisionOptions{})
	s.must(err)
	s.post(m, 500)
	s.wantSpooled("1")
}

func TestRepeatsOfAnIDAreDroppedEvenAfterACrash(t *testing.T) {
	s := newSite(t, msmqpeer.Options{})
	m, anonymous := s.order("once"), s.order("anonymous")
	m.ID, anonymous.ID = srmp.ID{Source: uuid.New(), Number: 7}, srmp.Anonymous
	s.post(m, 200)
	s.post(anonymous, 200)
	s.crash()
	s.start()
	s.windows.Send(m)
	s.must(s.windows.Flush(s.ctx))
	s.forget()
	s.windows.Send(m)
	s.windows.Send(anonymous)
	s.must(s.windows.Flush(s.ctx))
	s.wantSpooled("once", "anonymous", "anonymous")
	if all := s.spooled(s.orders); all[1].Identity == all[2].Identity {
		t.Errorf("two anonymous messages share the identity %q", all[1].Identity)
	}
}

func TestSizeIsBounded(t *testing.T) {
	s := newSite(t, msmqpeer.Options{})
	s.post(s.order(strings.Repeat("x", srmp.MaxSize)), 200)
	s.post(s.order(strings.Repeat("x", srmp.MaxSize+1)), 413)
	const head = "POST /msmq/private$/orders HTTP/1.1\r\nHost: h\r\nContent-Type: text/xml\r\n"
	if answer := s.raw(head + "Content-Length: 9999999999\r\n\r\n"); !strings.Contains(answer, " 413 ") {
		t.Errorf("a huge Content-Length got %q", answer)
	}
	chunked := io.MultiReader(bytes.NewReader(make([]byte, maxEntity+1)))
	if status, _ := s.request("POST", "text/xml", chunked, ""); status != 413 {
		t.Errorf("a long chunked entity got %d", status)
	}
	testbroker.Eventually(t, func() error { return s.system.reading.Acquire(s.ctx, maxBytesBeingRead) })
	s.post(s.order("no memory is left"), 500)
}

func TestSlowClientsAreCutOff(t *testing.T) {
	s := newSite(t, msmqpeer.Options{})
	s.crash()
	s.system = s.open()
	s.system.silenceLimit = 50 * time.Millisecond
	s.must(s.system.Listen(s.ctx))
	s.raw("POST /msmq/private$/orders HTTP/1.1\r\n")
	// A 400 here would make the sender delete a message that the network had cut.
	if answer := s.raw("POST /q HTTP/1.1\r\nHost: h\r\nContent-Type: text/xml\r\nContent-Length: 99\r\n\r\n<se"); strings.Contains(answer, " 400 ") {
		t.Errorf("half an entity got %q", answer)
	}
}

func TestAllowedNetworks(t *testing.T) {
	for network, want := range map[string]int{"192.0.2.0/24": 500, "127.0.0.0/8": 200, "127.0.0.1": 200} {
		t.Run(network, func(t *testing.T) {
			s := newSite(t, msmqpeer.Options{}, func(s *settings) { s.AllowedNetworks = []string{"2001:db8::/32", network} })
			s.post(s.order("1"), want)
			if got := len(s.spooled(s.orders)); (got == 1) != (want == 200) {
				t.Errorf("%d messages were spooled", got)
			}
		})
	}
}

func TestTLSWithClientCertificatesBothWays(t *testing.T) {
	certs := testbroker.NewCerts(t)
	files := func(cert, key string) *connectors.TLS {
		return &connectors.TLS{CAFile: connectors.Path(certs.CA), CertFile: connectors.Path(cert), KeyFile: connectors.Path(key)}
	}
	s := newSite(t, msmqpeer.Options{ServerTLS: certs.ServerTLS(t), ClientTLS: certs.ClientTLS(t)}, func(s *settings) {
		s.TLS, s.PostTLS = files(certs.ServerCert, certs.ServerKey), files(certs.ClientCert, certs.ClientKey)
	})
	s.windows.SendTransactional(s.order("in"))
	s.must(s.windows.Flush(s.ctx))
	s.windows.CreateTransactionalQueue("out")
	s.must(connectors.SendOne(s.ctx, s.sink(nil), keyed(s.home("out", true), "out")[0]))

	anonymous := certs.ClientTLS(t)
	anonymous.Certificates = nil
	if status, err := startPeer(t, msmqpeer.Options{ClientTLS: anonymous}).Post(s.ctx, s.order("stranger")); err == nil {
		t.Errorf("a client with no certificate got %d", status)
	}
	s.wantSpooled("in")
}

func TestAnUnknownAttachmentIsKeptWhole(t *testing.T) {
	s := newSite(t, msmqpeer.Options{})
	m := s.order("body")
	m.Extension = []byte("jpeg")
	contentType, entity := m.Marshal()
	entity = bytes.Replace(entity, []byte("extension@"), []byte("photo@"), 1)
	if status, said := s.request("POST", contentType, bytes.NewReader(entity), ""); status != 200 {
		t.Fatal(status, said)
	}
	if d := s.spooled(s.orders)[0]; d.Fault == nil || !bytes.Equal(d.Message.Body, entity) {
		t.Errorf("got the fault %v and the body %q", d.Fault, d.Message.Body)
	}
}

func TestTheSpecificationsExamplesArrive(t *testing.T) {
	s := newSite(t, msmqpeer.Options{}, func(s *settings) { s.URL = "" })
	plain := resolved(t, s.settings, connectors.UseStandIn, address{Queue: "simpleq"})
	s.orders = resolved(t, s.settings, connectors.UseStandIn, address{Queue: "tsimpleq"})
	s.system.Admit([]connectors.Address{plain, s.orders})
	for _, name := range []string{"4.1-minimal", "4.2-msmq-element", "4.3-a-receipt-request", "4.4-a-stream-1", "4.4-c-stream-2", "4.4-c-stream-2", "4.4-e-stream-3"} {
		request, err := os.ReadFile(filepath.Join("../../../shared/samples/srmp", name+".http"))
		if os.IsNotExist(err) {
			t.Skip("the specification's examples are absent")
		}
		if answer := s.raw(strings.Replace(string(request), "\r\n", "\r\nConnection: close\r\n", 1)); !strings.HasPrefix(answer, "HTTP/1.1 200") {
			t.Errorf("%s: %q", name, answer)
		}
	}
	s.wantSpooled("First Message", "Message 0", "Last Message")
	if got := s.spooled(plain); len(got) != 3 || got[0].Message.Label != "mqsender label" || got[2].Reports == nil {
		t.Errorf("got %+v", got)
	}
}

func TestHistoryIsBoundedInSizeAndTime(t *testing.T) {
	var h history
	queue, ids := &address{Queue: "q"}, numbered(2*rememberedIDs+1)
	for _, id := range ids {
		h.add(queue, id, noon)
	}
	oldestKept := ids[len(ids)-rememberedIDs]
	if h.has(queue, ids[0], noon) || !h.has(queue, oldestKept, noon.Add(29*time.Minute)) ||
		h.has(queue, oldestKept, noon.Add(31*time.Minute)) || h.has(&address{Queue: "other"}, oldestKept, noon) {
		t.Error("the history does not hold just the queue's last messages of the last half hour")
	}
}
