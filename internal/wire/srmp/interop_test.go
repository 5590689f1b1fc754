package srmp

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"fmt"
	"testing"
	"time"
)

func TestQuotesInALabelAreNotEscaped(t *testing.T) {
	m := &Message{To: "http://h/msmq/q", Label: `O'Neil's "<&>"`}
	contentType, entity := m.Marshal()
	back, err := Parse(contentType, entity)
	if err != nil || back.Label != m.Label || !bytes.Contains(entity, []byte(`MSMQ:O'Neil's "&lt;&amp;&gt;"`)) {
		t.Errorf("got %s, %v", entity, err)
	}
}

func TestExpiresAtIsTheTimeToReachTheQueueUnlessMSMQWroteIt(t *testing.T) {
	const properties = "<properties><expiresAt>20260301T120000</expiresAt></properties>"
	noon := time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)
	for entries, want := range map[string][2]time.Time{properties: {noon, {}}, properties + `<Msmq xmlns="msmq.namespace.xml"/>`: {{}, noon}} {
		m, err := Parse("text/xml", []byte(envelopeWith(entries)))
		if err != nil || !m.ReachBy.Equal(want[0]) || !m.ExpiresAt.Equal(want[1]) {
			t.Errorf("%s: got %+v, %v", entries, m, err)
		}
	}
}

func TestASignersCertificateIsKnownUnderAnyName(t *testing.T) {
	public, private, _ := ed25519.GenerateKey(rand.Reader)
	certificate, err := x509.CreateCertificate(rand.Reader, new(x509.Certificate), new(x509.Certificate), public, private)
	if err != nil {
		t.Fatal(err)
	}
	const signature = `<Signature xmlns="http://www.w3.org/2000/02/xmldsig#"/>`
	for _, c := range []struct {
		entries    string
		attachment []byte
		unknown    bool
	}{{signature, certificate, false}, {signature, []byte("jpeg"), true}, {"", certificate, true}} {
		entity := fmt.Appendf(nil, "--b\r\nContent-Type: text/xml\r\n\r\n%s--b\r\nContent-Id: signer@x\r\nContent-Length: %d\r\n\r\n%s--b--",
			envelopeWith(c.entries), len(c.attachment), c.attachment)
		if m, err := Parse("multipart/related; boundary=b", entity); err != nil || m.UnknownPart != "" != c.unknown {
			t.Errorf("%q with %d bytes: got %+v, %v", c.entries, len(c.attachment), m, err)
		}
	}
}
