package ibmmq

import (
	"cmp"
	"mime"
	"slices"
	"strings"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/ibmmq/internal/header"
	"github.com/qbridge/qbridge/connectors/ibmmq/internal/mqi"
	"github.com/qbridge/qbridge/internal/wire/mqmd"
	"github.com/qbridge/qbridge/message"
)

// A draft is a message in MQ's terms, before its headers are joined to its body.
type draft struct {
	to         *address
	message    *message.Message
	descriptor mqmd.Descriptor // with the body's Content
	packed     message.Packed
	paths      propertyPaths
	forJMS     bool
	folders    []string // none if there is no MQRFH2
}

// newDraft fails only with ErrRejected.
func newDraft(out *connectors.Outgoing, now time.Time) (_ *draft, err error) {
	to := out.To.(*address)
	forJMS := to.JMS
	if to.role == roleReply {
		reply := *out
		reply.Message, forJMS = asCallerExpects(to, out.Message)
		out = &reply
	}
	m := out.Message
	if m.Route != "" && m.Route != to.Queue && to.role != roleDead {
		return nil, connectors.Mark(connectors.ErrRejected, "the route %q is outside the address %s", m.Route, to)
	}
	d := &draft{to: to, message: m, descriptor: describe(to, out, now), paths: pathsOf(m.Native)}
	d.addressJMS(forJMS)
	if d.packed, err = message.Pack(d.message, d.shape(now)); err != nil {
		return nil, connectors.Mark(connectors.ErrRejected, "%w", err)
	}
	if d.getsRFH2() {
		d.folders = writeFolders(&d.packed, d.paths, &d.descriptor, m.ExpiresAt)
	}
	return d, nil
}

// addressJMS gives the message a JMS class if its reader needs one, and gives a message that
// has a class the CorrelId that a JMS sender would.
func (d *draft) addressJMS(needsClass bool) {
	_, classed := d.message.Native.Get(fieldMsd)
	if !classed && !needsClass || d.descriptor.IsSegment() || d.to.RFH2 != nil && !*d.to.RFH2 {
		return
	}
	if !classed {
		m := *d.message
		m.Native = append(slices.Clip(m.Native), message.Field{Name: fieldMsd, Value: message.String(jmsClass(d.descriptor.Format))})
		d.message = &m
	}
	d.forJMS, d.descriptor.CorrelID = true, mqmd.JMSID(d.message.CorrelationID)
}

// fitHeader is Shape.Header.
func (d *draft) fitHeader(f message.Field) (message.Field, bool) {
	if d.paths[f.Name] != "" {
		value, held := header.FitValue(f.Value)
		return message.Field{Name: f.Name, Value: value}, held
	}
	if d.forJMS && f.Value.Kind() == message.KindBytes {
		f.Value = message.String(f.Value.Text()) // JMS can read bytes, but refuses to copy them to another message
	}
	return fitJMSOrUsr(f)
}

// shape says what will be read back, if an MQRFH2 is written.
func (d *draft) shape(now time.Time) *message.Shape {
	m, sure, context := d.message, d.descriptor, d.to.context()
	var stamped message.Property
	if d.to.role == roleDead {
		// The put settles for less context if it must, and a dead letter has to be whole.
		clearOrigin(&sure)
		context, stamped = mqi.IdentityContext, message.PropertyLabel
	}
	if sure.MsgID == (mqmd.ID{}) {
		stamped |= message.PropertyID
	}
	if sure.Priority == mqmd.QueuePriority {
		stamped |= message.PropertyPriority
	}
	if context != mqi.AllContext {
		stamped |= message.PropertySentAt | message.PropertyApp
	}
	if context == mqi.DefaultContext {
		stamped |= message.PropertyUser
	}
	back := sure.Properties(now)
	if isJMSCorrelation(m.CorrelationID) {
		back.CorrelationID = m.CorrelationID
	}
	if class, isJMS := m.Native.Get(fieldMsd); isJMS && foldersHold(message.Field{Name: fieldMsd, Value: class}) && m.SentAt.UnixMilli() > 0 {
		back.SentAt, stamped = m.SentAt.Truncate(time.Millisecond), stamped&^message.PropertySentAt
	}
	return &message.Shape{
		Properties: func(message.Properties) message.Properties { return back },
		Stamped:    stamped,
		Header:     d.fitHeader,
		Native:     func(f message.Field) bool { return sure.Holds(f) || foldersHold(f) },
	}
}

func (d *draft) getsRFH2() bool {
	switch {
	case d.descriptor.IsSegment():
		return false // it would land in the middle of the reassembled message
	case d.to.RFH2 != nil:
		return *d.to.RFH2
	default:
		return d.needsRFH2()
	}
}

// needsRFH2 reports whether the application's own data would be lost without one.
func (d *draft) needsRFH2() bool {
	m := d.message
	return d.to.role == roleDead && d.packed.Extension != "" ||
		slices.ContainsFunc(m.Headers, d.isApplicationHeader) ||
		slices.ContainsFunc(m.Native, func(f message.Field) bool {
			// Descriptor fields are held as far as the context allows.
			return f.Name != fieldSystemFolders && !mqmd.IsField(f.Name)
		}) ||
		!holdsID(m.ID, d.descriptor.MsgID) || !holdsID(m.CorrelationID, d.descriptor.CorrelID) ||
		mqmd.Fit(m.Label, mqmd.IdentityWidth) != m.Label || m.Priority > mqmd.MaxPriority ||
		m.ContentEncoding != "" || !holdsContentType(m.ContentType, d.packed.ContentType)
}

// bookkeeping are the bridge's own headers, which never cause an MQRFH2.
var bookkeeping = []string{message.HeaderID, message.HeaderHops, message.HeaderReason, message.HeaderExtension, message.HeaderExchange, message.HeaderRoutingKey}

func (d *draft) isApplicationHeader(h message.Field) bool {
	return !slices.Contains(bookkeeping, h.Name) && !impliedByDescriptor(h, &d.descriptor)
}

func holdsID(text string, id mqmd.ID) bool { return id.String() == text || isHexOf(text, id) }

// holdsContentType reports whether Format and CCSID say all that a content type does.
func holdsContentType(contentType, back string) bool {
	if contentType == "" || contentType == back {
		return true
	}
	media, parameters, err := mime.ParseMediaType(contentType)
	delete(parameters, "charset")
	return err == nil && len(parameters) == 0 && (media == "text/plain" && back != "" || media == "application/octet-stream")
}

// wire returns the arguments of MQPUT.
func (d *draft) wire(now time.Time) (mqmd.Descriptor, []byte) {
	descriptor, body, layout := d.descriptor, d.message.Body, mqmd.Layout{}
	if len(d.folders) == 0 && d.to.role != roleDead {
		return descriptor, body
	}
	rfh2 := header.RFH2{Content: descriptor.Content, Folders: d.folders}
	if len(d.folders) > 0 {
		descriptor.Content = header.Describing(mqmd.FormatRFH2, layout)
	}
	var data []byte
	if d.to.role == roleDead {
		dlh := deadLetterHeader(d.message, d.to.settings, now)
		dlh.Content, descriptor.Content = descriptor.Content, header.Describing(mqmd.FormatDead, layout)
		data = dlh.Append(data, layout)
	}
	data = slices.Grow(data, rfh2.Size()+len(body))
	if len(d.folders) > 0 {
		data = rfh2.Append(data, layout)
	}
	return descriptor, append(data, body...)
}

// deadLetterHeader names the queue that the sender put to, so that MQ's own
// dead-letter handler can retry the message.
func deadLetterHeader(m *message.Message, s *settings, now time.Time) header.DeadLetter {
	h := header.DeadLetter{
		Reason:       failureCode(m.Headers.Text(message.HeaderDeadReason)),
		DestQName:    cmp.Or(m.Arrival.Text(fieldRemoteQName), m.Arrival.Text(fieldQueue), s.LegalName(m.Headers.Text(message.HeaderDeadQueue))),
		DestQMgrName: cmp.Or(m.Arrival.Text(fieldRemoteQMgrName), strings.TrimPrefix(s.QueueManager, "*")),
		PutApplType:  ownApplType, PutApplName: ownApplName,
	}
	h.PutDate, h.PutTime = mqmd.Stamp(now)
	return h
}
