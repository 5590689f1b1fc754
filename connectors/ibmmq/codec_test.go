package ibmmq

import (
	"bytes"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/ibmmq/internal/header"
	"github.com/qbridge/qbridge/internal/testing/mqsim"
	"github.com/qbridge/qbridge/internal/wire/mqmd"
	"github.com/qbridge/qbridge/message"
)

func withProperties(p message.Properties) *message.Message {
	return &message.Message{Properties: p, Body: []byte("body")}
}

func withHeader(name string, v message.Value) *message.Message {
	return &message.Message{Headers: message.Fields{{Name: name, Value: v}}, Body: []byte("body")}
}

// everyField has no field at its default.
func everyField() mqsim.Message {
	return mqsim.Message{Body: []byte{0xC1, 0xC2, 0xC3}, Descriptor: mqmd.Descriptor{
		Report: mqsim.ReportPassCorrelID, MsgType: 70000, Expiry: mqmd.Unlimited, Feedback: 70001,
		Content: mqmd.Content{Encoding: 785, CCSID: 37, Format: "MQSTR"}, Priority: 7, Persistence: 1,
		MsgID: mqmd.ID{0xC3, 23: 1}, CorrelID: mqmd.ID{0, 0xFF, 0x80}, ReplyToQ: "ANSWERS", ReplyToQMgr: "QM2",
		UserIdentifier: "alice", AccountingToken: [32]byte{1, 31: 2}, ApplIdentityData: "Invoice [7]",
		PutApplType: 2, PutApplName: "PAYROLL", PutDate: "20191017", PutTime: "16024736", ApplOriginData: "ORIG",
		Group: mqmd.Group{GroupID: mqmd.ID{9}, MsgSeqNumber: 2, Offset: 880, MsgFlags: 11, OriginalLength: 3},
	}}
}

func TestEveryFieldSurvivesAsFarAsContextAllows(t *testing.T) {
	r := newRig(t, mqsim.Options{Mainframe: true})
	sent := everyField()
	r.Put("FAR.ORDERS", sent)
	d := r.take(r.transmissionQueue())
	if !slices.Equal(d.AddressedTo, []string{"ORDERS@FAR", "ORDERS"}) || d.Fault != nil || d.Message.Label != "Invoice [7]" ||
		d.Message.CorrelationID != "00ff80"+strings.Repeat("0", 42) || d.Message.ContentType != "text/plain; charset=ibm037" {
		t.Fatalf("from an EBCDIC transmission queue: %+v\n%+v", d, d.Message)
	}
	for _, c := range []struct {
		context string
		trust   bool
		lost    []string
	}{
		{"all", true, nil},
		{"all", false, []string{"UserIdentifier", "AccountingToken"}},
		{"identity", true, []string{"PutApplType", "PutApplName", "PutDate", "PutTime", "ApplOriginData"}},
		{"none", true, []string{"UserIdentifier", "AccountingToken", "ApplIdentityData", "PutApplType", "PutApplName", "PutDate", "PutTime", "ApplOriginData"}},
	} {
		must(t, r.send(connectors.Outgoing{To: r.home(address{Queue: "OUT", Context: c.context}), Message: d.Message, TrustUser: c.trust})[0])
		got := r.Get("OUT")
		var changed []string
		cmp.Equal(sent, got, cmp.Reporter(&differences{fields: &changed}))
		if changed = slices.Compact(changed); !slices.Equal(changed, c.lost) {
			t.Errorf("context %s, trust %v: %q changed, want %q", c.context, c.trust, changed, c.lost)
		}
	}
}

// differences collects the names of the struct fields that differ.
type differences struct {
	path   cmp.Path
	fields *[]string
}

func (d *differences) PushStep(step cmp.PathStep) { d.path = append(d.path, step) }
func (d *differences) PopStep()                   { d.path = d.path[:len(d.path)-1] }

func (d *differences) Report(result cmp.Result) {
	if path := d.path.String(); !result.Equal() {
		*d.fields = append(*d.fields, path[strings.LastIndex(path, ".")+1:])
	}
}

func TestOnlyATrustedUserBecomesTheIdentity(t *testing.T) {
	r := newRig(t, mqsim.Options{})
	carried := withProperties(message.Properties{})
	carried.SetCarriedUser("root")
	for _, m := range []*message.Message{carried, withProperties(message.Properties{User: "administrator2"}), withProperties(message.Properties{})} {
		m.Native.Add(mqmd.FieldAccountingToken, message.Bytes(bytes.Repeat([]byte{7}, 32)))
		must(t, r.send(connectors.Outgoing{To: r.home(address{Queue: "OUT"}), Message: m, TrustUser: true})[0])
		if got := r.Get("OUT"); got.UserIdentifier != mqsim.User || got.AccountingToken != [32]byte{} {
			t.Errorf("user %q became %q, with the token %x", m.User, got.UserIdentifier, got.AccountingToken)
		}
	}
}

func TestRFH2IsOnlyForTheApplicationsOwnData(t *testing.T) {
	r := newRig(t, mqsim.Options{})
	never, always := false, true
	for name, c := range map[string]struct {
		message *message.Message
		written bool
	}{
		"bookkeeping":     {withHeader(message.HeaderHops, message.String("1")), false},
		"short ids":       {withProperties(message.Properties{ID: "order-7", CorrelationID: "a41f", Label: "Order", ContentType: "text/plain"}), false},
		"hexadecimal ids": {withProperties(message.Properties{ID: "ID:" + strings.Repeat("ab", 24), CorrelationID: strings.Repeat("AB", 24)}), false},
		"context":         {withProperties(message.Properties{User: "alice", App: "shop", SentAt: time.Unix(1700000000, 0)}), false},
		"a header":        {withHeader("tenant", message.String("acme")), true},
		"a long id":       {withProperties(message.Properties{ID: strings.Repeat("x", 36)}), true},
		"a long label":    {withProperties(message.Properties{Label: strings.Repeat("é", 17)}), true},
		"a content type":  {withProperties(message.Properties{ContentType: "application/json"}), true},
		"a high priority": {withProperties(message.Properties{Priority: 10, HasPriority: true}), true},
	} {
		for setting, want := range map[*bool]bool{nil: c.written, &never: false, &always: true} {
			if got := r.deliver(address{RFH2: setting}, c.message); len(got.Folders) > 0 != want || string(got.Body) != "body" {
				t.Errorf("%s: folders %q and body %q, want an MQRFH2: %v", name, got.Folders, got.Body, want)
			}
		}
	}
}

func TestPreviewShowsWhatIsLostWithoutRFH2(t *testing.T) {
	r := newRig(t, mqsim.Options{})
	m := withHeader("x-ref", message.Uint8(7))
	m.Label = "Order"
	kept, err := connectors.PreviewOf(r.settings, connectors.Outgoing{To: r.home(address{Queue: "OUT"}), Message: m})
	must(t, err)
	if !slices.Contains(kept.Native, connectors.NativeField{From: "headers.x-ref", Name: "MQRFH2 usr.x_ref", Value: "7"}) ||
		!slices.Contains(kept.Native, connectors.NativeField{From: "label", Name: "ApplIdentityData", Value: "Order"}) ||
		!slices.Equal(kept.Carried, []string{"headers.x-ref"}) {
		t.Errorf("%+v", kept)
	}
	lost, err := connectors.PreviewOf(r.settings, connectors.Outgoing{To: r.home(address{Queue: "OUT", RFH2: new(false)}), Message: m})
	if err != nil || len(lost.Back.Headers) > 0 || len(lost.Carried) > 0 || lost.Back.Label != "Order" {
		t.Errorf("%+v, %v", lost, err)
	}
}

func TestNativeReadersSeePlainProperties(t *testing.T) {
	r := newRig(t, mqsim.Options{})
	m := withHeader("Traceparent", message.String("00-ab-cd-01"))
	m.Headers.Add("my key", message.Int32(-1))
	m.Headers.Add("JMS_IBM_Report_COA", message.Int32(256))
	got := r.deliver(address{}, m)
	delete(got.Properties, "Qbridge_Extension")
	if diff := cmp.Diff(map[string]string{"traceparent": "00-ab-cd-01", "my_key": "-1", "_JMS_IBM_Report_COA": "256"}, got.Properties); diff != "" {
		t.Error(diff)
	}
}

func TestJMSMessageComesBackAsOne(t *testing.T) {
	r := newRig(t, mqsim.Options{})
	const correlation = "a correlation id of more than 24 bytes"
	sent := mqsim.Text("body")
	sent.CorrelID = mqmd.CorrelID(correlation)
	sent.Folders = []string{
		"<mcd><Msd>jms_text</Msd><Type>order</Type></mcd>",
		"<jms><Dst>queue:///IN</Dst><Tms>1571328167362</Tms><Exp>1</Exp><Cid>" + correlation + "</Cid><Seq>3</Seq><Rto>queue:///OLD</Rto></jms>",
		"<usr><n dt='i4'>-1</n><Qbridge_Queue>orders</Qbridge_Queue></usr>", "<own><a>1</a></own>", "<psc><Command>RegSub</Command></psc>",
	}
	r.Put("IN", sent)
	m := r.take(r.standIn("IN")).Message
	want := message.Fields{
		{Name: "JMSType", Value: message.String("order")}, {Name: "JMSXGroupSeq", Value: message.Int32(3)},
		{Name: "n", Value: message.Int32(-1)}, {Name: message.HeaderQueue, Value: message.String("orders")},
	}
	if !cmp.Equal(m.Headers, want) || m.CorrelationID != correlation || m.SentAt.UnixMilli() != 1571328167362 || !m.ExpiresAt.IsZero() {
		t.Errorf("%+v", m)
	}
	got := r.deliver(address{}, m)
	if got.Folders = slices.Delete(got.Folders, 2, 3); got.CorrelID != sent.CorrelID || !slices.Equal(got.Folders, []string{
		sent.Folders[0],
		"<jms><Dst>queue:///IN</Dst><Seq>3</Seq><Tms>1571328167362</Tms><Dlv>2</Dlv><Cid>" + correlation + "</Cid></jms>", sent.Folders[3],
	}) {
		t.Errorf("came back with %q", got.Folders)
	}
}

func TestSegmentsKeepEveryByte(t *testing.T) {
	r := newRig(t, mqsim.Options{})
	segment := everyField()
	segment.Format, segment.Body = mqmd.FormatRFH2, []byte("the middle of a message")
	r.Put("IN", segment)
	d := r.take(r.standIn("IN"))
	d.Message.Headers.Add("added", message.String("by a rule"))
	if got := r.deliver(address{}, d.Message); d.Fault != nil || got.Content != segment.Content || !bytes.Equal(got.Body, segment.Body) {
		t.Errorf("%v: %+v", d.Fault, got)
	}
}

func TestFormatAndCCSIDOfAnAddress(t *testing.T) {
	r := newRig(t, mqsim.Options{})
	for _, c := range []struct {
		address     address
		contentType string
		want        mqmd.Content
	}{
		{address{}, "", mqmd.Content{Encoding: 546, CCSID: 1208}},
		{address{}, "application/xml; charset=UTF-16BE", mqmd.Content{Encoding: 273, CCSID: 1200, Format: "MQSTR"}},
		{address{Format: "MQSTR", CCSID: 819}, "", mqmd.Content{Encoding: 546, CCSID: 819, Format: "MQSTR"}},
		{address{Format: "none", CCSID: 819}, "text/plain; charset=ibm500", mqmd.Content{Encoding: 546, CCSID: 500}},
	} {
		if got := r.deliver(c.address, withProperties(message.Properties{ContentType: c.contentType})); got.Content != c.want {
			t.Errorf("%q: %v, want %v", c.contentType, got.Content, c.want)
		}
	}
}

func TestUnreadableMessageIsParkedWhole(t *testing.T) {
	r := newRig(t, mqsim.Options{})
	d := mqmd.New()
	d.Format = mqmd.FormatRFH2
	data := append((&header.RFH2{Folders: []string{"<usr><a></usr>"}}).Append(nil, mqmd.Layout{}), "body"...)
	wantError(t, decode(r.settings.ownAddress(roleTransmission, "XMITQ"), &mqmd.Descriptor{}, nil, time.Now()).Fault, "no MQXQH")
	bad := decode(r.standIn("IN"), &d, data, time.Now())
	wantError(t, bad.Fault, "malformed")
	must(t, r.send(connectors.Outgoing{To: r.own.Dead, Message: bad.Message})[0])
	if parked := r.take(r.own.Dead).Message; !bytes.Equal(parked.Body, data) || parked.Native.Text(mqmd.FieldFormat) != mqmd.FormatRFH2 {
		t.Errorf("%+v", parked)
	}
}

func TestDeadLetterIsWholeWithAnyAuthority(t *testing.T) {
	r := newRig(t, mqsim.Options{})
	r.Put("FAR.ORDERS", everyField())
	m := r.take(r.transmissionQueue()).Message
	m.Headers.Add(message.HeaderDeadReason, message.String("queue OUT: MQPUT: MQRC_MSG_TOO_BIG_FOR_Q (2030)"))
	for _, denied := range []mqsim.Authority{0, mqsim.AuthoritySetAll, mqsim.AuthoritySetAll | mqsim.AuthoritySetID} {
		r.Deny("qbridge.dead", denied)
		must(t, r.send(connectors.Outgoing{To: r.own.Dead, Message: m})[0])
		native := r.Browse("qbridge.dead")[0]
		if *native.DeadLetter != (mqsim.DeadLetter{Reason: 2030, DestQName: "ORDERS", DestQMgrName: "FAR"}) || denied == 0 && native.PutApplName != "PAYROLL" {
			t.Errorf("%+v, %+v", native.DeadLetter, native)
		}
		back := r.take(r.own.Dead).Message
		if denied&mqsim.AuthoritySetID != 0 {
			back.User = m.User
			token, _ := m.Native.Get(mqmd.FieldAccountingToken)
			back.Native.Set(mqmd.FieldAccountingToken, token)
		}
		if diff := cmp.Diff(m.Properties, back.Properties) + cmp.Diff(m.Native.Sorted(), back.Native.Sorted()); diff != "" {
			t.Errorf("denied %d: %s", denied, diff)
		}
	}
}

func FuzzDecode(f *testing.F) {
	s := validated(f, settings{QueueManager: "QM1"})
	to := resolved(f, s, connectors.UseHome, address{Queue: "Q", RFH2: new(true)})
	rfh2 := (&header.RFH2{Folders: []string{"<usr><a dt='i4'>1</a></usr>", "<jms><Gid>g</Gid></jms>", "<own/>"}}).Append(nil, mqmd.Layout{})
	xqh := header.Transmission{RemoteQName: "Q", Descriptor: mqmd.New()}
	xqh.Descriptor.Format = mqmd.FormatRFH2
	f.Add(mqmd.FormatRFH2, rfh2)
	f.Add(mqmd.FormatRFH2, (&header.RFH2{Folders: []string{"<mq_usr><a-b>1</a-b></mq_usr>", "<p content='properties'><g><a>1</a></g><g>2</g></p>"}}).Append(nil, mqmd.Layout{}))
	f.Add(mqmd.FormatTransmission, append(xqh.Append(nil, mqmd.Layout{}), rfh2...))
	f.Fuzz(func(t *testing.T, format string, data []byte) {
		d := mqmd.New()
		d.Format = mqmd.Fit(format, mqmd.FormatWidth)
		m := decode(to, &d, data, time.Now()).Message
		preview, err := connectors.PreviewOf(s, connectors.Outgoing{To: to, Message: m})
		if err != nil {
			t.Fatal(err)
		}
		if _, inPieces := m.Native.Get(mqmd.FieldMsgFlags); !bytes.Equal(preview.Back.Body, m.Body) || !inPieces && !cmp.Equal(preview.Back.Headers.Sorted(), m.Headers.Sorted()) {
			t.Errorf("%+v came back as %+v", m, preview.Back)
		}
	})
}

func BenchmarkCodec(b *testing.B) {
	to := resolved(b, validated(b, settings{QueueManager: "QM1"}), connectors.UseHome, address{Queue: "Q"})
	out := connectors.Outgoing{To: to, Message: &message.Message{Properties: message.Properties{ID: "order-7", Persistent: true}, Body: make([]byte, 1024)}}
	for _, name := range []string{"tenant", "region", "kind", "source", "version"} {
		out.Message.Headers.Add(name, message.String("a value"))
	}
	now := time.Now()
	encode := func() (mqmd.Descriptor, []byte) {
		d, err := newDraft(&out, now)
		if err != nil {
			b.Fatal(err)
		}
		return d.wire(now)
	}
	b.Run("encode", func(b *testing.B) {
		b.ReportAllocs()
		for b.Loop() {
			encode()
		}
	})
	b.Run("decode", func(b *testing.B) {
		descriptor, data := encode()
		b.ReportAllocs()
		for b.Loop() {
			decode(to, &descriptor, data, now)
		}
	})
}
