package mqmd

import (
	"strings"
	"time"

	"github.com/qbridge/qbridge/message"
)

const expiryUnit = 100 * time.Millisecond

// Properties returns what d says in neutral terms. The time left counts from now.
func (d *Descriptor) Properties(now time.Time) message.Properties {
	p := message.Properties{
		ID: d.MsgID.String(), CorrelationID: d.CorrelID.String(),
		Label: d.ApplIdentityData, ContentType: d.ContentType(),
		ReplyTo: JoinName(d.ReplyToQ, d.ReplyToQMgr),
		User:    d.UserIdentifier, App: d.PutApplName, SentAt: ParseStamp(d.PutDate, d.PutTime),
		Persistent: d.Persistence == 1,
	}
	if d.Priority >= 0 {
		p.Priority, p.HasPriority = uint8(min(d.Priority, 255)), true
	}
	if d.Expiry >= 0 {
		p.ExpiresAt = now.Add(time.Duration(d.Expiry) * expiryUnit)
	}
	return p
}

// Native returns the native fields from which, with d's Properties, Describe makes
// d again.
func (d *Descriptor) Native() message.Fields {
	implied := New()
	implied.Content, _ = ContentOf(d.ContentType())
	implied.PutDate, implied.PutTime = Stamp(ParseStamp(d.PutDate, d.PutTime))
	if d.ReplyToQ != "" {
		implied.MsgType = TypeRequest
	}
	var native message.Fields
	for _, f := range fields {
		if v := f.get(d); !v.Equal(f.get(&implied)) {
			native.Add(f.name, v)
		}
	}
	return native
}

// Describe returns the descriptor that is nearest to a message's properties and
// native fields, context included.
func Describe(p *message.Properties, native message.Fields, now time.Time) Descriptor {
	d := New()
	d.MsgID, d.CorrelID = MsgID(p.ID), CorrelID(p.CorrelationID)
	d.ApplIdentityData, d.UserIdentifier, d.PutApplName = Fit(p.Label, IdentityWidth), Fit(p.User, UserWidth), Fit(p.App, ApplNameWidth)
	d.PutDate, d.PutTime = Stamp(p.SentAt)
	d.ReplyToQ, d.ReplyToQMgr = SplitName(p.ReplyTo)
	if d.ReplyToQ != "" {
		d.MsgType = TypeRequest
	}
	if p.HasPriority {
		d.Priority = int32(min(p.Priority, MaxPriority))
	}
	if p.Persistent {
		d.Persistence = 1
	}
	if !p.ExpiresAt.IsZero() {
		// Rounded up, and never 0 or -1, which MQ would refuse or take for "never".
		d.Expiry = int32(min(max((p.ExpiresAt.Sub(now)-1)/expiryUnit+1, 1), MaxNumber))
		if !p.ExpiresAt.After(now) {
			d.Expiry = 1
		}
	}
	labelled, namesCharset := ContentOf(p.ContentType)
	d.Content = labelled
	for _, n := range native {
		if f := find(n.Name); f != nil && f.kind == n.Value.Kind() {
			f.set(&d, n.Value)
		}
	}
	// A body that was transcoded on the way has outlived its old CCSID.
	if namesCharset && (Content{d.Encoding, d.CCSID, FormatString}).ContentType() != labelled.ContentType() {
		d.Encoding, d.CCSID = labelled.Encoding, labelled.CCSID
	}
	return d
}

// JoinName writes a queue on a queue manager as QUEUE@MANAGER, or as QUEUE alone.
func JoinName(queue, manager string) string {
	if queue == "" || manager == "" {
		return queue
	}
	return queue + "@" + manager
}

// SplitName is the reverse of JoinName.
func SplitName(name string) (queue, manager string) {
	queue, manager, _ = strings.Cut(name, "@")
	return Fit(queue, NameWidth), Fit(manager, NameWidth)
}

const stampLayout = "20060102150405.00"

// Stamp returns t as a PutDate and a PutTime, blank if they cannot hold it.
func Stamp(t time.Time) (date, clock string) {
	t = t.UTC()
	if t.IsZero() || t.Year() < 1 || t.Year() > 9999 {
		return "", ""
	}
	s := t.Format(stampLayout)
	return s[:8], s[8:14] + s[15:]
}

// ParseStamp is the reverse of Stamp. Applications can write anything into these
// fields: what is not a time gives the zero time.
func ParseStamp(date, clock string) time.Time {
	if len(date) != StampWidth || len(clock) < 6 {
		return time.Time{}
	}
	t, err := time.Parse(stampLayout, date+clock[:6]+"."+(clock[6:] + "00")[:2])
	if err != nil {
		return time.Time{}
	}
	return t
}
