package srmp

import (
	"bufio"
	"bytes"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/google/uuid"
)

var (
	sender = uuid.MustParse("01020304-0506-0708-090a-0b0c0d0e0f10")
	noon   = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)
)

func fullMessage() *Message {
	return &Message{
		To: "http://win/msmq/private$/orders", ID: ID{sender, 7}, Label: " a <b> & \"ü\"\r\n",
		ResponseQueue: "http://app/msmq/private$/answers",
		SentAt:        noon, ExpiresAt: noon.Add(time.Hour), ReachBy: noon.Add(time.Minute), Durable: true,
		Requests: ReceiptRequests{"http://app/msmq/private$/a", "http://app/msmq/private$/b", true, true},
		Stream:   &Stream{StreamID{sender, 1 << 40}, 5, 2, "http://app/msmq/private$/order_queue$?a=1&b=2"},
		Priority: 6, Journal: true, DeadLetter: true, Trace: true, Correlation: [20]byte{0, 0xFF, 0x80},
		ConnectorType: sender, AppSpecific: 1<<32 - 1, BodyType: 8, HashAlgorithm: 32772,
		Body: []byte("\r\n--MSMQ - SOAP boundary, 1--\r\n"), Extension: []byte{0, 1, 2},
	}
}

func TestEveryFieldSurvivesWritingAndReading(t *testing.T) {
	final := &Message{
		To: "http://app/q", ID: ID{sender, 8}, SentAt: noon, Class: ClassReceiveTimeout, Note: "1.<a>",
		StreamReceipt:     &StreamReceipt{StreamID{sender, 3}, 9},
		CommitmentReceipt: &Receipt{ID{sender, 7}, noon, true},
	}
	for _, want := range []*Message{fullMessage(), final} {
		got, err := Parse(want.Marshal())
		if err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Error(diff)
		}
	}
}

func TestLayout(t *testing.T) {
	m := fullMessage()
	_, got := m.multipart(m.envelope(), boundaryPrefix+"42")
	want, err := os.ReadFile("testdata/full.golden")
	if err != nil {
		t.Fatal(err)
	}
	if !bytes.Equal(got, want) {
		t.Errorf("got:\n%q\nwant:\n%q", got, want)
	}
}

func TestIDInACorrelationIsInWindowsOrder(t *testing.T) {
	id := ID{sender, 0x0201}
	want := [20]byte{4, 3, 2, 1, 6, 5, 8, 7, 9, 10, 11, 12, 13, 14, 15, 16, 1, 2, 0, 0}
	if id.Bytes() != want || IDFromBytes(want) != id {
		t.Errorf("got %x and %v", id.Bytes(), IDFromBytes(want))
	}
}

func envelopeWith(entries string) string {
	return `<e:Envelope xmlns:e="` + spaceSOAP + `" xmlns="` + spaceSRMP + `"><e:Header>` +
		`<r:path xmlns:r="` + spacePath + `"><r:to> http://h/q </r:to></r:path>` + entries + `</e:Header></e:Envelope>`
}

func TestParseAcceptsVariations(t *testing.T) {
	envelope := envelopeWith(`<stream><current>2</current><streamId>uid:` + sender.String() + `\4</streamId><end/></stream>` +
		`<services xmlns="urn:an-application"><durable/></services>`)
	entity := "preamble\r\n--b\r\ncontent-type: text/xml\r\n\r\n" + envelope +
		"\r\n--b\r\nContent-ID: <Body@x>\r\ncontent-length: 2\r\n\r\nhi\r\n--b\r\nContent-Id: certificate@x\r\n\r\nder\r\n" +
		"--b\r\nContent-Id: photo@x\r\n\r\njpeg\r\n--b--"
	got, err := Parse(`Multipart/Related; type="a;boundary=c"; Boundary=b`, []byte(entity))
	if err != nil {
		t.Fatal(err)
	}
	want := &Message{To: "http://h/q", ID: Anonymous, Priority: 3, Body: []byte("hi"), UnknownPart: "photo@x"}
	want.Stream = &Stream{ID: StreamID{sender, 4}, Current: 2, Previous: 1}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestParseNamesTheFault(t *testing.T) {
	const related = "multipart/related; boundary=b"
	first := "--b\r\n\r\n" + envelopeWith("")
	for _, c := range []struct{ contentType, entity, want string }{
		{"multipart/related", "", "names no boundary"},
		{related, "text", "does not occur"},
		{related, "--b--", "no parts"},
		{related, "--b\r\nContent-Length: 99\r\n\r\nshort--b--", "part 1: its Content-Length"},
		{related, "--b\r\nContent-Length: -1\r\n\r\n--b--", "part 1: its Content-Length"},
		{related, "--b\r\nContent-Length: 2\r\n\r\nlonger--b--", "no boundary follows"},
		{related, first + "--b", "part 2: its headers do not end"},
		{related, strings.Repeat("--b\r\n\r\n", 20) + "--b--", "more than 16 parts"},
		{"text/xml", "", "path/to is missing"},
		{"text/xml", "<html/>", "not a SOAP Envelope"},
		{"text/xml", envelopeWith("<a>"), "syntax error"},
		{"text/xml", `<!DOCTYPE a [<!ENTITY b "c">]>` + envelopeWith(""), "document type"},
		{"text/xml", envelopeWith(strings.Repeat("<a>", 40) + strings.Repeat("</a>", 40)), "deeper than 32"},
		{"text/xml", envelopeWith("<Stream><current>1</current></Stream>"), "lacks streamId"},
	} {
		if _, err := Parse(c.contentType, []byte(c.entity)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.70q: got %v, want an error with %q", c.entity, err, c.want)
		}
	}
}

func TestABadPropertyIsNamedAndCostsNoMessage(t *testing.T) {
	msmq := func(children string) string {
		return envelopeWith(`<Msmq xmlns="` + spaceMSMQ + `">` + children + `</Msmq>`)
	}
	for _, c := range []struct{ entity, want string }{
		{envelopeWith("<properties><expiresAt>soon</expiresAt></properties>"), `properties/expiresAt: cannot read "soon"`},
		{msmq("<Priority>8</Priority>"), "above 7"},
		{msmq("<Class>65536</Class>"), "Msmq/Class"},
		{msmq("<Correlation>" + strings.Repeat("A", 32) + "</Correlation>"), "Msmq/Correlation"},
	} {
		if m, err := Parse("text/xml", []byte(c.entity)); err != nil || !strings.Contains(m.Unreadable, c.want) {
			t.Errorf("%.70q: got %+v and %v, want a message that names %q", c.entity, m, err, c.want)
		}
	}
}

func TestTheNullIDStaysAnonymous(t *testing.T) {
	contentType, entity := (&Message{To: "http://h/q", ID: Anonymous, StreamReceipt: &StreamReceipt{}}).Marshal()
	entity = bytes.Replace(entity, []byte("<SourceQmGuid>"+uuid.Nil.String()), []byte("<SourceQmGuid>"+sender.String()), 1)
	if m, err := Parse(contentType, entity); err != nil || m.ID != Anonymous {
		t.Errorf("got %+v, %v", m, err)
	}
}

func TestALabelThatXMLForbidsCostsNoMessage(t *testing.T) {
	contentType, entity := (&Message{To: "http://h/q", Label: "a__b", Body: []byte("\x01\xff")}).Marshal()
	entity = bytes.Replace(entity, []byte("a__b"), []byte("a\x01\xffb"), 1)
	if m, err := Parse(contentType, entity); err != nil || m.Label != "a\uFFFD\uFFFDb" || string(m.Body) != "\x01\xff" {
		t.Errorf("got %+v, %v", m, err)
	}
}

func TestParseQueueURL(t *testing.T) {
	for text, want := range map[string]string{
		"http://Win/MSMQ/PRIVATE$/Orders":              "Win private$/Orders",
		`DIRECT=HTTPS://win:8443/msmq\private$\a b`:    "win:8443 private$/a b",
		"MSMQ:DIRECT=http://win/msmq/private%24/a%20b": "win private$/a b",
		"http://win/msmq/private$/100%?Stream=x":       "win private$/100%",
		"http://[::1]:80/msmq/public":                  "[::1]:80 public",
		"http://win/behind/a/proxy/private$/q":         "win private$/q",
		"http://win/msmq/private$/":                    "",
		"http://win/orders":                            "",
		"http://user@win/msmq/private$/q":              "",
		"http://win/msmq/../admin/private$/q":          "",
		"http://win/msmq/private$/q?a\nb":              "",
		"file:///msmq/private$/q":                      "",
	} {
		got := ""
		if u, err := ParseQueueURL(text); err == nil {
			if got = u.Host + " " + u.Name; u.Private {
				got = u.Host + " private$/" + u.Name
			}
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", text, got, want)
		}
	}
}

func TestRequestIsThatOfWindows(t *testing.T) {
	to, err := ParseQueueURL("http://Win/MSMQ/private$/My Receipts?SenderStream=XRntV")
	if err != nil {
		t.Fatal(err)
	}
	var wire bytes.Buffer
	if err := NewRequest(t.Context(), to, "text/xml", []byte("<a/>")).Write(&wire); err != nil {
		t.Fatal(err)
	}
	want := "POST /msmq/private$/my%20receipts?senderstream=xrntv HTTP/1.1\r\nHost: Win\r\nContent-Length: 4\r\nContent-Type: text/xml\r\n" +
		"Proxy-Accept: NonInteractiveClient\r\nSOAPAction: \"MSMQMessage\"\r\n\r\n<a/>"
	if wire.String() != want {
		t.Errorf("got %q", wire.String())
	}
}

// sample reads one of the specification's examples, which are Microsoft's and so are kept outside the repository.
func sample(t *testing.T, name string) (contentType string, entity []byte) {
	t.Helper()
	raw, err := os.ReadFile(filepath.Join("../../../../shared/samples/srmp", name+".http"))
	if os.IsNotExist(err) {
		t.Skip("the specification's examples are absent")
	}
	_, afterRequestLine, _ := bytes.Cut(raw, crlf) // the multicast example's target is not a path
	request, err := http.ReadRequest(bufio.NewReader(strings.NewReader("POST / HTTP/1.1\r\n" + string(afterRequestLine))))
	if err != nil {
		t.Fatal(err)
	}
	if entity, err = io.ReadAll(request.Body); err != nil {
		t.Fatal(err)
	}
	return request.Header.Get("Content-Type"), entity
}

func TestWindowsExamplesAreRewrittenByteForByte(t *testing.T) {
	for _, name := range []string{
		"4.2-msmq-element", "4.3-c-delivery-receipt", "4.3-e-commitment-receipt",
		"4.4-b-stream-receipt-1", "4.4-d-stream-receipt-2", "4.4-f-stream-receipt-3", "4.5-multicast",
	} {
		wantType, want := sample(t, name)
		m, err := Parse(wantType, want)
		if err != nil {
			t.Fatal(name, err)
		}
		gotType, got := m.Marshal()
		if boundary, _ := boundaryOf(wantType); boundary != "" {
			gotType, got = m.multipart(m.envelope(), boundary)
		}
		if gotType != wantType || !bytes.Equal(got, want) {
			t.Errorf("%s:\n got %s %q\nwant %s %q", name, gotType, got, wantType, want)
		}
	}
}

func TestOtherExamples(t *testing.T) {
	stream := StreamID{uuid.MustParse("2744e4e1-2b48-43e8-b441-42745f280d53"), 4839986701558349830}
	for name, want := range map[string]Message{
		"4.1-minimal": {Label: "mqsender label", Priority: 3, Body: []byte("First Message")},
		"4.3-a-receipt-request": {
			Priority: 3, Body: []byte("Both delivery and commitment receipt requests"), ResponseQueue: "http://machine1/MSMQ/private$/Q1",
			Requests: ReceiptRequests{"http://machine1/MSMQ/private$/receipts", "http://machine1/MSMQ/private$/deliverydone", true, true},
		},
		"4.4-a-stream-1": {
			Label: "mqsender label", Body: []byte("First Message"),
			Stream: &Stream{stream, 1, 0, "http://machine1/MSMQ/private$/receipts?SenderStream=XRntV"},
		},
		"4.4-c-stream-2": {Label: "mqsender label", Body: []byte("Message 0"), Stream: &Stream{stream, 2, 1, ""}},
		"4.4-e-stream-3": {Label: "mqsender label", Body: []byte("Last Message"), Stream: &Stream{stream, 3, 2, ""}},
	} {
		got, err := Parse(sample(t, name))
		if err != nil {
			t.Fatal(name, err)
		}
		ignore := cmpopts.IgnoreFields(Message{}, "To", "ID", "SentAt", "ExpiresAt", "ReachBy", "HashAlgorithm")
		if diff := cmp.Diff(want, *got, ignore); diff != "" {
			t.Error(name, diff)
		}
	}
}

func FuzzParse(f *testing.F) {
	contentType, entity := fullMessage().Marshal()
	f.Add(contentType, entity)
	f.Add("text/xml", []byte(envelopeWith("<deliveryReceipt/>")))
	f.Fuzz(func(t *testing.T, contentType string, entity []byte) {
		first, err := Parse(contentType, entity)
		if err != nil {
			return
		}
		second, err := Parse(first.Marshal())
		if err != nil {
			t.Fatalf("cannot read what was written: %v", err)
		}
		first.UnknownPart, first.Unreadable = "", ""
		if first.Requests.CommitmentTo == "" {
			first.Requests.Positive, first.Requests.Negative = false, false
		}
		if diff := cmp.Diff(first, second, cmpopts.EquateEmpty()); diff != "" {
			t.Error(diff)
		}
	})
}

func BenchmarkMarshal(b *testing.B) {
	m := fullMessage()
	m.Body = make([]byte, 1024)
	b.ReportAllocs()
	for b.Loop() {
		m.Marshal()
	}
}

func BenchmarkParse(b *testing.B) {
	m := fullMessage()
	m.Body = make([]byte, 1024)
	contentType, entity := m.Marshal()
	b.ReportAllocs()
	for b.Loop() {
		if _, err := Parse(contentType, entity); err != nil {
			b.Fatal(err)
		}
	}
}

func TestAnEnvelopeMayBeginWithAByteOrderMark(t *testing.T) {
	want, err := Parse("text/xml", []byte(envelopeWith("")))
	if err != nil {
		t.Fatal(err)
	}
	got, err := Parse("text/xml", []byte("\uFEFF"+`<?xml version="1.0" encoding="utf-8"?>`+envelopeWith("")))
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v and %v, want %+v", got, err, want)
	}
}
