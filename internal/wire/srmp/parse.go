package srmp

import (
	"bytes"
	"cmp"
	"crypto/x509"
	"encoding/base64"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/google/uuid"
)

const (
	spaceSOAP = "http://schemas.xmlsoap.org/soap/envelope/"
	spaceSRMP = "http://schemas.xmlsoap.org/srmp/"
	spacePath = "http://schemas.xmlsoap.org/rp/"
	spaceMSMQ = "msmq.namespace.xml"

	spaceBridge = "urn:qbridge:srmp:1"

	// MaxDepth bounds the nesting of XML elements in an envelope.
	MaxDepth = 32
)

// entrySpaces lists the header entries that we read. Others are an application's own.
var entrySpaces = map[string]string{
	"path": spacePath, "Msmq": spaceMSMQ, "Bridge": spaceBridge,
	"properties": spaceSRMP, "services": spaceSRMP, "Stream": spaceSRMP, "stream": spaceSRMP,
	"streamReceipt": spaceSRMP, "deliveryReceipt": spaceSRMP, "commitmentReceipt": spaceSRMP,
}

// Parse reads an HTTP entity. The message's Body and Extension point into it.
func Parse(contentType string, entity []byte) (*Message, error) {
	boundary, err := boundaryOf(contentType)
	if err != nil {
		return nil, err
	}
	parts := []part{{data: entity}}
	if boundary != "" {
		if parts, err = splitParts(entity, boundary); err != nil {
			return nil, fmt.Errorf("multipart entity: %w", err)
		}
	}
	p := parser{m: Message{Priority: DefaultPriority, ID: Anonymous}}
	m, err := p.envelope(parts[0].data)
	if err != nil {
		return nil, fmt.Errorf("envelope: %w", err)
	}
	m.attach(parts[1:], p.signed)
	return m, nil
}

func (m *Message) attach(parts []part, signed bool) {
	for _, p := range parts {
		switch name, _, _ := strings.Cut(p.id, "@"); {
		case name == "extension" && m.Extension == nil:
			m.Extension = p.data
		case (name == "body" || name == "") && m.Body == nil:
			m.Body = p.data
		case name == "certificate", signed && isCertificate(p.data): // the specification does not name that part
		default:
			m.UnknownPart = cmp.Or(p.id, "body")
		}
	}
}

func isCertificate(data []byte) bool {
	_, err := x509.ParseCertificate(data)
	return err == nil
}

// A parser walks an envelope once, and stores each element of the header as it closes.
type parser struct {
	m       Message
	path    []byte // of the open element, from the header entry down: "path/rev/via"
	starts  []int  // where each open element's name begins in path
	text    []byte
	depth   int
	header  bool // inside the SOAP header
	ignored int  // the depth of an open element that is none of ours, or 0

	source      uuid.UUID
	hasMSMQ     bool
	hasPrevious bool
	signed      bool
}

func (p *parser) envelope(envelope []byte) (*Message, error) {
	// A sender deletes a message that cannot be parsed, and no label is worth that.
	decoder := xml.NewDecoder(bytes.NewReader(bytes.Map(XMLRune, envelope)))
	for {
		token, err := decoder.Token()
		switch t := token.(type) {
		case xml.StartElement:
			err = p.open(t.Name)
		case xml.EndElement:
			err = p.close()
		case xml.CharData:
			if p.ignored == 0 {
				p.text = append(p.text, t...)
			}
		case xml.Directive:
			err = errors.New("SOAP forbids a document type declaration")
		}
		if errors.Is(err, io.EOF) {
			return p.finish()
		} else if err != nil {
			return nil, err
		}
	}
}

// XMLRune replaces what a label may hold and XML may not.
func XMLRune(r rune) rune {
	if r < ' ' && r != '\t' && r != '\n' && r != '\r' || r == 0xFFFE || r == 0xFFFF {
		return utf8.RuneError
	}
	return r
}

func (p *parser) open(name xml.Name) error {
	p.depth++
	p.text = p.text[:0]
	switch {
	case p.depth > MaxDepth:
		return fmt.Errorf("elements nest deeper than %d", MaxDepth)
	case p.ignored != 0:
	case p.depth == 1:
		if name != (xml.Name{Space: spaceSOAP, Local: "Envelope"}) {
			return fmt.Errorf("the root is %.40q, not a SOAP Envelope", name.Local)
		}
	case p.depth == 2:
		p.header = name == xml.Name{Space: spaceSOAP, Local: "Header"}
	case !p.header, p.depth == 3 && (name.Space == "" || entrySpaces[name.Local] != name.Space):
		p.ignored = p.depth
		p.signed = p.signed || p.header && name.Local == "Signature"
	default:
		p.starts = append(p.starts, len(p.path))
		if p.depth == 3 {
			p.openEntry(name.Local)
		} else {
			p.path = append(append(p.path, '/'), name.Local...)
		}
	}
	return nil
}

func (p *parser) openEntry(name string) {
	switch name {
	case "Stream", "stream":
		name, p.m.Stream = "Stream", new(Stream)
	case "streamReceipt":
		p.m.StreamReceipt = new(StreamReceipt)
	case "deliveryReceipt":
		p.m.DeliveryReceipt = new(Receipt)
	case "commitmentReceipt":
		p.m.CommitmentReceipt = new(Receipt)
	case "Msmq":
		p.hasMSMQ = true
	}
	p.path = append(p.path, name...)
}

func (p *parser) close() error {
	p.depth--
	if p.ignored != 0 {
		if p.depth < p.ignored {
			p.ignored = 0
		}
		return nil
	}
	if len(p.starts) == 0 {
		return nil
	}
	if set := setters[string(p.path)]; set != nil {
		if err := set(p, text(p.text)); err != nil {
			fault := fmt.Sprintf("%s: cannot read %.60q", p.path, p.text)
			if !bytes.HasPrefix(p.path, []byte("properties/")) && !bytes.HasPrefix(p.path, []byte("Msmq/")) {
				return errors.New(fault)
			}
			p.m.Unreadable = cmp.Or(p.m.Unreadable, fault)
		}
	}
	last := len(p.starts) - 1
	p.path, p.starts = p.path[:p.starts[last]], p.starts[:last]
	return nil
}

func (p *parser) finish() (*Message, error) {
	m := &p.m
	switch s := m.Stream; {
	case m.To == "":
		return nil, errors.New("path/to is missing")
	case s != nil && (s.Current == 0 || s.ID == StreamID{}):
		return nil, errors.New("the Stream entry lacks streamId or current")
	case s != nil && !p.hasPrevious:
		s.Previous = s.Current - 1
	case s != nil && s.Previous >= s.Current:
		return nil, errors.New("in the Stream entry, previous is not below current")
	}
	if m.Priority > MaxPriority {
		m.Priority, m.Unreadable = DefaultPriority, cmp.Or(m.Unreadable, fmt.Sprintf("the priority is above %d", MaxPriority))
	}
	if !p.hasMSMQ {
		// By the specification, expiresAt is the time to reach the queue. Only MSMQ, which has TTrq for that, means more by it.
		m.ID, m.ReachBy, m.ExpiresAt = Anonymous, m.ExpiresAt, time.Time{}
	} else if p.source != uuid.Nil && m.ID != Anonymous {
		m.ID.Source = p.source
	}
	return m, nil
}

// setters stores an element's text by its path. Elements that are not listed are ignored.
var setters = map[string]func(*parser, text) error{
	"path/action":  func(p *parser, t text) error { return t.label(&p.m.Label) },
	"path/to":      func(p *parser, t text) error { return t.url(&p.m.To) },
	"path/id":      (*parser).ownID,
	"path/rev/via": func(p *parser, t text) error { return t.url(&p.m.ResponseQueue) },

	"properties/expiresAt": func(p *parser, t text) error { return t.date(&p.m.ExpiresAt) },
	"properties/sentAt":    func(p *parser, t text) error { return t.date(&p.m.SentAt) },

	"services/durable":                               func(p *parser, _ text) error { return present(&p.m.Durable) },
	"services/deliveryReceiptRequest/sendTo":         func(p *parser, t text) error { return t.url(&p.m.Requests.DeliveryTo) },
	"services/commitmentReceiptRequest/sendTo":       func(p *parser, t text) error { return t.url(&p.m.Requests.CommitmentTo) },
	"services/commitmentReceiptRequest/positiveOnly": func(p *parser, _ text) error { return present(&p.m.Requests.Positive) },
	"services/commitmentReceiptRequest/negativeOnly": func(p *parser, _ text) error { return present(&p.m.Requests.Negative) },

	"Stream/streamId":             func(p *parser, t text) error { return t.streamID(&p.m.Stream.ID) },
	"Stream/current":              func(p *parser, t text) error { return number(t, &p.m.Stream.Current) },
	"Stream/previous":             func(p *parser, t text) error { p.hasPrevious = true; return number(t, &p.m.Stream.Previous) },
	"Stream/start/sendReceiptsTo": func(p *parser, t text) error { return t.url(&p.m.Stream.ReceiptsTo) },

	"streamReceipt/streamId":      func(p *parser, t text) error { return t.streamID(&p.m.StreamReceipt.ID) },
	"streamReceipt/lastOrdinal":   func(p *parser, t text) error { return number(t, &p.m.StreamReceipt.Last) },
	"deliveryReceipt/receivedAt":  func(p *parser, t text) error { return t.date(&p.m.DeliveryReceipt.At) },
	"deliveryReceipt/id":          func(p *parser, t text) error { return t.id(&p.m.DeliveryReceipt.For) },
	"commitmentReceipt/decidedAt": func(p *parser, t text) error { return t.date(&p.m.CommitmentReceipt.At) },
	"commitmentReceipt/id":        func(p *parser, t text) error { return t.id(&p.m.CommitmentReceipt.For) },
	"commitmentReceipt/decision":  func(p *parser, t text) error { return t.decision(&p.m.CommitmentReceipt.Negative) },

	"Msmq/Class":         func(p *parser, t text) error { return number(t, &p.m.Class) },
	"Msmq/Priority":      func(p *parser, t text) error { return number(t, &p.m.Priority) },
	"Msmq/Journal":       func(p *parser, _ text) error { return present(&p.m.Journal) },
	"Msmq/DeadLetter":    func(p *parser, _ text) error { return present(&p.m.DeadLetter) },
	"Msmq/Trace":         func(p *parser, _ text) error { return present(&p.m.Trace) },
	"Msmq/Correlation":   func(p *parser, t text) error { return t.correlation(&p.m.Correlation) },
	"Msmq/ConnectorType": func(p *parser, t text) error { return t.guid(&p.m.ConnectorType) },
	"Msmq/App":           func(p *parser, t text) error { return number(t, &p.m.AppSpecific) },
	"Msmq/BodyType":      func(p *parser, t text) error { return number(t, &p.m.BodyType) },
	"Msmq/HashAlgorithm": func(p *parser, t text) error { return number(t, &p.m.HashAlgorithm) },
	"Msmq/SourceQmGuid":  func(p *parser, t text) error { return t.guid(&p.source) },
	"Msmq/TTrq":          func(p *parser, t text) error { return t.date(&p.m.ReachBy) },

	"Bridge/Note": func(p *parser, t text) error { p.m.Note = string(t); return nil },
}

// text is the content of an element.
type text string

var errForm = errors.New("not in the expected form")

func (t text) trimmed() string { return strings.TrimSpace(string(t)) }

func present(flag *bool) error {
	*flag = true
	return nil
}

func number[N ~uint8 | ~uint16 | ~uint32](t text, into *N) error {
	n, err := strconv.ParseUint(t.trimmed(), 10, 32)
	*into = N(n)
	if uint64(*into) != n {
		return strconv.ErrRange
	}
	return err
}

func (t text) label(into *string) error {
	if label, ok := strings.CutPrefix(string(t), labelPrefix); ok {
		*into = label
	}
	return nil
}

func (t text) url(into *string) error {
	*into = t.trimmed()
	return nil
}

func (t text) date(into *time.Time) error {
	date, err := time.Parse(dateLayout, t.trimmed())
	if err == nil && date.Before(Never) {
		*into = time.Unix(max(date.Unix(), 0), 0).UTC()
	}
	return err
}

func (t text) guid(into *uuid.UUID) (err error) {
	*into, err = uuid.Parse(t.trimmed())
	return err
}

func (t text) id(into *ID) (err error) {
	n, source, _ := strings.Cut(strings.TrimPrefix(t.trimmed(), "uuid:"), "@")
	*into, err = newID(source, n)
	return err
}

// ownID takes an unreadable id for none, since senders other than MSMQ may use any URI.
func (p *parser) ownID(t text) error {
	if t.id(&p.m.ID) != nil {
		p.m.ID = Anonymous
	}
	return nil
}

func (t text) streamID(into *StreamID) (err error) {
	*into, err = ParseStreamID(t.trimmed())
	return err
}

func (t text) decision(negative *bool) error {
	*negative = t.trimmed() == "negative"
	if !*negative && t.trimmed() != "positive" {
		return errForm
	}
	return nil
}

func (t text) correlation(into *[20]byte) error {
	b, err := base64.StdEncoding.DecodeString(t.trimmed())
	if err != nil || len(b) > len(into) {
		return errForm
	}
	copy(into[:], b)
	return nil
}
