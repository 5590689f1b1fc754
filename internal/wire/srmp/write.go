package srmp

import (
	"bytes"
	"encoding/base64"
	"math/rand/v2"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"
)

const boundaryPrefix = "MSMQ - SOAP boundary, "

// Marshal returns the HTTP entity for m, and its content type.
func (m *Message) Marshal() (contentType string, entity []byte) {
	envelope := m.envelope()
	if m.IsReceipt() && len(m.Body)+len(m.Extension) == 0 {
		return "text/xml", envelope
	}
	for {
		// Windows splits by length, but a proxy or a scanner on the way may look for the boundary.
		boundary := boundaryPrefix + strconv.Itoa(rand.IntN(1<<30))
		if b := []byte(boundary); !bytes.Contains(envelope, b) && !bytes.Contains(m.Body, b) && !bytes.Contains(m.Extension, b) {
			return m.multipart(envelope, boundary)
		}
	}
}

// multipart departs from RFC 2046 as Windows does: no line break precedes a boundary.
func (m *Message) multipart(envelope []byte, boundary string) (contentType string, entity []byte) {
	w := writer{bytes.NewBuffer(make([]byte, 0, len(envelope)+len(m.Body)+len(m.Extension)+640))}
	part := func(mediaType, name string, data []byte) {
		w.raw("--", boundary, "\r\nContent-Type: ", mediaType, "\r\nContent-Length: ", strconv.Itoa(len(data)), "\r\n")
		if name != "" {
			w.raw("Content-Id: ", name, "@", m.ID.Source.String(), "\r\n")
		}
		w.raw("\r\n")
		w.Write(data)
	}
	part("text/xml; charset=UTF-8", "", envelope)
	part("application/octet-stream", "body", m.Body)
	if len(m.Extension) > 0 {
		part("application/octet-stream", "extension", m.Extension)
	}
	w.raw("--", boundary, "--\r\n")
	return `multipart/related; boundary="` + boundary + `"; type=text/xml`, w.Bytes()
}

func (m *Message) envelope() []byte {
	w := writer{bytes.NewBuffer(make([]byte, 0, 1792+len(m.Note)))}
	w.raw(`<se:Envelope xmlns:se="`, spaceSOAP, `" xmlns="`, spaceSRMP, `"><se:Header>`)
	w.path(m)
	w.raw(`<properties se:mustUnderstand="1">`)
	w.date("expiresAt", m.ExpiresAt)
	w.date("sentAt", m.SentAt)
	w.raw("</properties>")
	w.services(m)
	w.stream(m.Stream)
	w.receipts(m)
	w.msmq(m)
	if m.Note != "" {
		w.raw(`<Bridge xmlns="`, spaceBridge, `">`)
		w.text("Note", m.Note)
		w.raw("</Bridge>")
	}
	w.raw("</se:Header><se:Body></se:Body></se:Envelope>")
	return w.Bytes()
}

type writer struct{ *bytes.Buffer }

func (w writer) path(m *Message) {
	w.raw(`<path xmlns="`, spacePath, `" se:mustUnderstand="1">`)
	w.text("action", labelPrefix+m.Label)
	w.text("to", m.To)
	if !m.IsReceipt() {
		w.id(m.ID)
	}
	if m.ResponseQueue != "" {
		w.raw("<rev>")
		w.text("via", m.ResponseQueue)
		w.raw("</rev>")
	}
	if m.IsReceipt() {
		w.id(m.ID)
	}
	w.raw("</path>")
}

func (w writer) services(m *Message) {
	r := m.Requests
	if !m.Durable && r.DeliveryTo == "" && r.CommitmentTo == "" {
		return
	}
	w.raw(`<services se:mustUnderstand="1">`)
	w.flag("durable", m.Durable)
	if r.DeliveryTo != "" {
		w.raw("<deliveryReceiptRequest>")
		w.text("sendTo", r.DeliveryTo)
		w.raw("</deliveryReceiptRequest>")
	}
	if r.CommitmentTo != "" {
		w.raw("<commitmentReceiptRequest>")
		w.text("sendTo", r.CommitmentTo)
		w.flag("positiveOnly", r.Positive)
		w.flag("negativeOnly", r.Negative)
		w.raw("</commitmentReceiptRequest>")
	}
	w.raw("</services>")
}

func (w writer) stream(s *Stream) {
	if s == nil {
		return
	}
	w.raw(`<Stream se:mustUnderstand="1">`)
	w.text("streamId", s.ID.String())
	w.number("current", s.Current)
	if s.Previous != s.Current-1 {
		w.number("previous", s.Previous)
	}
	if s.ReceiptsTo != "" {
		w.raw("<start>")
		w.text("sendReceiptsTo", s.ReceiptsTo)
		w.raw("</start>")
	}
	w.raw("</Stream>")
}

func (w writer) receipts(m *Message) {
	if r := m.StreamReceipt; r != nil {
		w.raw("<streamReceipt>")
		w.text("streamId", r.ID.String())
		w.number("lastOrdinal", r.Last)
		w.raw("</streamReceipt>")
	}
	if r := m.DeliveryReceipt; r != nil {
		w.raw("<deliveryReceipt>")
		w.date("receivedAt", r.At)
		w.id(r.For)
		w.raw("</deliveryReceipt>")
	}
	if r := m.CommitmentReceipt; r != nil {
		decision := "positive"
		if r.Negative {
			decision = "negative"
		}
		w.raw("<commitmentReceipt>")
		w.date("decidedAt", r.At)
		w.text("decision", decision)
		w.id(r.For)
		w.raw("</commitmentReceipt>")
	}
}

func (w writer) msmq(m *Message) {
	w.raw(`<Msmq xmlns="`, spaceMSMQ, `">`)
	w.number("Class", uint32(m.Class))
	w.number("Priority", uint32(m.Priority))
	w.flag("Journal", m.Journal)
	w.flag("DeadLetter", m.DeadLetter)
	w.raw("<Correlation>", base64.StdEncoding.EncodeToString(m.Correlation[:]), "</Correlation>")
	w.flag("Trace", m.Trace)
	if m.ConnectorType != uuid.Nil {
		w.text("ConnectorType", m.ConnectorType.String())
	}
	w.number("App", m.AppSpecific)
	w.number("BodyType", m.BodyType)
	w.number("HashAlgorithm", m.HashAlgorithm)
	if m.Stream != nil {
		w.raw("<Eod><First/><Last/></Eod>") // each message is a transaction of its own
	}
	w.raw("<SourceQmGuid>", m.ID.Source.String(), "</SourceQmGuid>")
	w.date("TTrq", m.ReachBy)
	w.raw("</Msmq>")
}

func (w writer) raw(pieces ...string) {
	for _, p := range pieces {
		w.WriteString(p)
	}
}

// escaper leaves quotes alone: an element's text may hold them, and no example shows Windows reading them escaped.
var escaper = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;", "\t", "&#x9;", "\n", "&#xA;", "\r", "&#xD;")

func (w writer) text(name, value string) {
	w.raw("<", name, ">")
	_, _ = escaper.WriteString(w.Buffer, strings.Map(XMLRune, value)) // writing to a buffer cannot fail
	w.raw("</", name, ">")
}

func (w writer) number(name string, n uint32) {
	w.raw("<", name, ">")
	w.Write(strconv.AppendUint(w.AvailableBuffer(), uint64(n), 10))
	w.raw("</", name, ">")
}

func (w writer) flag(name string, set bool) {
	if set {
		w.raw("<", name, "/>")
	}
}

func (w writer) id(id ID) {
	w.raw("<id>uuid:", strconv.FormatUint(uint64(id.Number), 10), "@", id.Source.String(), "</id>")
}

func (w writer) date(name string, t time.Time) {
	if t.IsZero() || t.After(Never) {
		t = Never
	} else if t.Unix() < 0 {
		t = time.Unix(0, 0)
	}
	w.raw("<", name, ">")
	w.Write(t.UTC().AppendFormat(w.AvailableBuffer(), dateLayout))
	w.raw("</", name, ">")
}
