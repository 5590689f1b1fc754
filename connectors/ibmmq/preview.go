package ibmmq

import (
	"cmp"
	"strconv"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/ibmmq/internal/header"
	"github.com/qbridge/qbridge/internal/wire/mqmd"
	"github.com/qbridge/qbridge/message"
)

func (*settings) Preview(out connectors.Outgoing) (connectors.Preview, error) {
	now := time.Now()
	d, err := newDraft(&out, now)
	if err != nil {
		return connectors.Preview{}, err
	}
	descriptor, data := d.wire(now)
	back := decode(d.to, &descriptor, data, now)
	preview := connectors.Preview{Native: d.descriptorFields(), Back: *back.Message}
	if len(d.folders) > 0 {
		preview.Native, preview.Carried = append(preview.Native, d.folderFields()...), message.Carried(d.packed.Extension)
	}
	return preview, back.Fault
}

func (d *draft) descriptorFields() (fields []connectors.NativeField) {
	md := &d.descriptor
	add := func(from message.Property, name, value string) {
		if value != "" {
			fields = append(fields, connectors.NativeField{From: from.String(), Name: name, Value: value})
		}
	}
	number := func(n int32) string {
		if n < 0 {
			return ""
		}
		return strconv.Itoa(int(n))
	}
	add(message.PropertyID, "MsgId", md.MsgID.String())
	add(message.PropertyCorrelationID, "CorrelId", md.CorrelID.String())
	add(message.PropertyLabel, "ApplIdentityData", md.ApplIdentityData)
	add(message.PropertyContentType, "Format", md.Format)
	add(message.PropertyContentType, "CodedCharSetId", number(md.CCSID))
	add(message.PropertyReplyTo, "ReplyToQ", md.ReplyToQ)
	add(message.PropertyReplyTo, "ReplyToQMgr", md.ReplyToQMgr)
	add(message.PropertyPriority, "Priority", number(md.Priority))
	add(message.PropertyPersistent, "Persistence", number(md.Persistence))
	add(message.PropertyExpiresAt, "Expiry", number(md.Expiry))
	add(message.PropertySentAt, "PutDate", md.PutDate)
	add(message.PropertySentAt, "PutTime", md.PutTime)
	add(message.PropertyApp, "PutApplName", md.PutApplName)
	if md.UserIdentifier == d.message.User {
		add(message.PropertyUser, "UserIdentifier", md.UserIdentifier)
	} else if md.UserIdentifier != "" {
		fields = append(fields, connectors.NativeField{Name: "UserIdentifier", Value: md.UserIdentifier})
	}
	for _, f := range d.packed.Native {
		if mqmd.IsField(f.Name) {
			fields = append(fields, connectors.NativeField{From: f.Name, Name: f.Name[len(mqmd.Prefix):], Value: f.Value.Text()})
		}
	}
	return fields
}

func (d *draft) folderFields() (fields []connectors.NativeField) {
	from := map[string]string{"jms.Cid": "correlation_id", "jms.Tms": "sent_at", "jms.Exp": "expires_at", "jms.Dlv": "persistent"}
	for _, h := range d.message.Headers {
		shown, ok := d.fitHeader(h)
		if path := cmp.Or(d.paths[h.Name], "usr."+usrName(shown.Name)); ok && (from[path] == "" || shown.Name == h.Name) {
			from[path] = "headers." + h.Name
		}
	}
	for _, e := range jmsHeaders {
		from[e.folder+"."+e.element] = "headers." + e.name
	}
	for _, e := range jmsFields {
		from[e.folder+"."+e.element] = e.name
	}
	for _, folder := range d.folders {
		name, properties, _ := header.ParseFolder(folder) // only well-formed ones are written
		own := ""
		if !isSystemFolder(name) {
			own = fieldFolders
		}
		for _, p := range flatten(name, properties) {
			fields = append(fields, connectors.NativeField{From: cmp.Or(from[p.Name], own), Name: "MQRFH2 " + p.Name, Value: p.Value.Text()})
		}
	}
	return fields
}
