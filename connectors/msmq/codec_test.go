package msmq

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/uuid"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/wire/mqmd"
	"github.com/qbridge/qbridge/internal/wire/srmp"
	"github.com/qbridge/qbridge/message"
)

var (
	noon      = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)
	windowsID = srmp.ID{Source: uuid.MustParse("01020304-0506-0708-090a-0b0c0d0e0f10"), Number: 7}
)

func written(t testing.TB, s *settings, keys address, m *message.Message) *srmp.Message {
	t.Helper()
	s.URL, keys.Queue = "http://win", "q"
	w, _, err := encode(&connectors.Outgoing{To: resolved(t, valid(t, s), connectors.UseHome, keys), Message: m}, noon)
	if err != nil {
		t.Fatal(err)
	}
	if w, err = srmp.Parse(w.Marshal()); err != nil {
		t.Fatal(err)
	}
	return w
}

func TestNativePropertiesAreMappedAndComeBack(t *testing.T) {
	native := &srmp.Message{
		To: "http://win/msmq/private$/q", ID: windowsID, Label: "Order", ResponseQueue: `MSMQ:DIRECT=OS:win\private$\answers`,
		SentAt: noon, ExpiresAt: noon.Add(time.Hour), ReachBy: noon.Add(time.Hour), Durable: true, Priority: 7,
		Journal: true, DeadLetter: true, Trace: true, Correlation: windowsID.Bytes(), AppSpecific: 42, BodyType: bodyWideString,
		HashAlgorithm: hashSHA1, Body: []byte("h\x00i\x00"), Extension: []byte("<ArrayOfHeaderInfo/>"),
	}
	m := decode(native, dialect{}, noon).Message
	const id = `01020304-0506-0708-090a-0b0c0d0e0f10\7`
	want := message.Properties{
		ID: id, CorrelationID: id, Label: "Order", ContentType: "text/plain; charset=utf-16le", ReplyTo: native.ResponseQueue,
		ExpiresAt: noon.Add(time.Hour), SentAt: noon, Priority: 9, HasPriority: true, Persistent: true,
	}
	if m.Properties != want || m.Native.Text("msmq.app_specific") != "42" {
		t.Errorf("got %+v", m)
	}
	m.Headers.Add("tenant", message.Int32(5))
	back := written(t, new(settings), address{}, m)
	if again := decode(back, dialect{}, noon).Message; again.ID != id || again.Headers.Text("tenant") != "5" {
		t.Errorf("beside an application's own extension, the bridge's gave %+v", again)
	}
	back.ID, back.Note = native.ID, ""
	if diff := cmp.Diff(native, back); diff != "" {
		t.Error(diff)
	}
}

func TestPriorityScales(t *testing.T) {
	for neutral, want := range []uint8{0, 1, 2, 2, 3, 4, 5, 5, 6, 7, 7} {
		if got := nativePriority(uint8(neutral)); got != want || nativePriority(neutralPriority(want)) != want {
			t.Errorf("%d becomes %d, want %d, which reads as %d", neutral, got, want, neutralPriority(want))
		}
	}
}

func TestTimers(t *testing.T) {
	for _, c := range []struct{ reachBy, expiresAt, want time.Time }{
		{},
		{reachBy: noon.Add(time.Minute)},
		{reachBy: noon.Add(-time.Minute), expiresAt: noon.Add(time.Hour), want: noon.Add(time.Hour)}, // the sender has checked it, by its own clock
		{reachBy: noon.Add(time.Minute), expiresAt: noon.Add(time.Hour), want: noon.Add(time.Hour)},
	} {
		if got := decode(&srmp.Message{ReachBy: c.reachBy, ExpiresAt: c.expiresAt}, dialect{}, noon).Message.ExpiresAt; !got.Equal(c.want) {
			t.Errorf("%+v: got %v", c, got)
		}
	}
	for at, want := range map[time.Time]time.Time{
		noon.Add(time.Millisecond): noon.Add(time.Second), noon: noon, noon.AddDate(50, 0, 0): srmp.Never.Add(-time.Second),
	} {
		if w := written(t, new(settings), address{}, &message.Message{Properties: message.Properties{ExpiresAt: at}}); !w.ExpiresAt.Equal(want) {
			t.Errorf("%v is written as %v", at, w.ExpiresAt)
		}
	}
}

func TestALongLabelIsCutBetweenCharacters(t *testing.T) {
	m := text("")
	m.Label = strings.Repeat("😀", 200) + "a"
	w := written(t, new(settings), address{}, m)
	if w.Label != strings.Repeat("😀", 124) || decode(w, dialect{}, noon).Message.Label != m.Label {
		t.Errorf("got %q", w.Label)
	}
	w.Label = "edited"
	if got := decode(w, dialect{}, noon).Message.Label; got != "edited" {
		t.Errorf("an application's change gave %q", got)
	}
}

func TestATranscodedBodyLosesItsOldBodyType(t *testing.T) {
	m := decode(&srmp.Message{BodyType: bodyWideString, Body: []byte("hi")}, dialect{}, noon).Message
	m.ContentType = "text/plain; charset=utf-8"
	if w := written(t, new(settings), address{}, m); w.BodyType != bodyANSIString {
		t.Errorf("UTF-8 has the body type %d", w.BodyType)
	}
}

func TestNoClassIsWrittenThatWindowsWouldDrop(t *testing.T) {
	m := text("")
	m.Native.Add(fieldClass, message.Uint16(0x8004))
	if w := written(t, new(settings), address{}, m); w.Class != srmp.ClassNormal || decode(w, dialect{}, noon).Message.Native.Text(fieldClass) != "32772" {
		t.Errorf("got %+v", w)
	}
}

func unhex(text string) []byte {
	b, _ := hex.DecodeString(text)
	return b
}

var (
	mqmdBytes  = unhex("81495b59be8fd011864d00a024ede0af")
	mqmdeBytes = unhex("f568ae189b98d3118df90000f81aea1f")
)

func TestAnApplicationSetsMQFieldsInEitherLayout(t *testing.T) {
	d := mqmd.New()
	d.MsgID, d.ApplIdentityData, d.ApplOriginData, d.Feedback, d.ReplyToQ = mqmd.CorrelID("order-7"), "From MQMD", "ORIG", 275, "ANSWERS"
	md := append(d.Append(nil, mqmd.Layout{}, 1), make([]byte, 40)...) // as in Microsoft's example
	mde := (&mqmd.Extension{Group: mqmd.Group{MsgSeqNumber: 3, OriginalLength: -1}}).Append(nil, mqmd.Layout{})
	size := func(n int) []byte { return binary.LittleEndian.AppendUint32(nil, uint32(n)) }
	for name, property := range map[string][]byte{
		"guid-first":   slices.Concat(mqmdeBytes, size(72), mde, mqmdBytes, size(364), md),
		"length-first": slices.Concat(size(384), mqmdBytes, md, size(92), mqmdeBytes, mde),
	} {
		m := decode(&srmp.Message{ID: windowsID, Label: "Label", Durable: true, Extension: property}, dialect{}, noon).Message
		_, opaque := m.Native.Get(fieldExtension)
		if m.ID != "order-7" || m.Label != "From MQMD" || !m.Persistent || m.ReplyTo != "ANSWERS" || opaque ||
			m.Native.Text("ibmmq.ApplOriginData") != "ORIG" || m.Native.Text("ibmmq.Feedback") != "275" || m.Native.Text("ibmmq.MsgSeqNumber") != "3" {
			t.Errorf("%s: got %+v", name, m)
		}
		cut := property[:len(property)-1]
		if v, _ := decode(&srmp.Message{Extension: cut}, dialect{}, noon).Message.Native.Get(fieldExtension); !bytes.Equal(v.Bytes(), cut) {
			t.Errorf("%s: a property that fits no layout became %v", name, v)
		}
	}
}

func TestAnApplicationReadsAndChangesMQFields(t *testing.T) {
	m := text("body")
	m.ID, m.Label = "order-7", strings.Repeat("long ", 10)
	m.Native.Add("ibmmq.ApplOriginData", message.String("ORIG"))
	m.Native.Add("ibmmq.MsgSeqNumber", message.Int32(3))
	m.Headers.Add("tenant", message.Int32(5))

	property := written(t, &settings{ExtensionLayout: lengthFirst}, address{}, m).Extension
	if !bytes.HasPrefix(property, slices.Concat([]byte{92, 0, 0, 0}, mqmdeBytes, []byte("MDE "))) {
		t.Errorf("length-first begins %x", property[:24])
	}
	w := written(t, new(settings), address{}, m)
	header, md := w.Extension[92:112], w.Extension[112:]
	if !bytes.Equal(header, slices.Concat(mqmdBytes, []byte{0x44, 1, 0, 0})) || string(md[48:55]) != "order-7" || string(md[320:324]) != "ORIG" {
		t.Fatalf("the MQMD field is %x %q", header, md[:324])
	}
	copy(md[48:], "order-8")
	copy(md[320:], "EDIT")
	back := decode(w, dialect{}, noon).Message
	if back.ID != "order-8" || back.Label != m.Label || back.Native.Text("ibmmq.ApplOriginData") != "EDIT" || back.Headers.Text("tenant") != "5" {
		t.Errorf("got %+v", back)
	}

	w = written(t, new(settings), address{MQMD: new(false)}, m)
	if bytes.Contains(w.Extension, mqmdBytes) || decode(w, dialect{}, noon).Message.Native.Text("ibmmq.ApplOriginData") != "ORIG" {
		t.Errorf("with mqmd: false, got %q", w.Extension)
	}
	if w = written(t, new(settings), address{MQMD: new(true)}, text("")); !bytes.HasPrefix(w.Extension, mqmdBytes) {
		t.Errorf("with mqmd: true, got %q", w.Extension)
	}
}

func TestAnMQMDDoesNotMakeACarriedUserTrusted(t *testing.T) {
	m := text("")
	m.User = "root"
	carried := decode(written(t, new(settings), address{}, m), dialect{}, noon).Message
	if back := decode(written(t, new(settings), address{MQMD: new(true)}, carried), dialect{}, noon).Message; back.User != "root" || !back.UserIsCarried() {
		t.Errorf("got %+v", back)
	}
}

func FuzzExtensionProperty(f *testing.F) {
	d := mqmd.New()
	d.MsgFlags = 8
	f.Add(guidFirst.append(guidFirst.appendDescriptor(nil, &d), guidBridge, []byte("1.AAAAAAA")))
	f.Add(lengthFirst.append(lengthFirst.appendDescriptor(nil, &d), [16]byte{1}, []byte("own")))
	f.Fuzz(func(t *testing.T, property []byte) {
		first := decode(&srmp.Message{ID: windowsID, SentAt: noon, Extension: property}, dialect{}, noon).Message
		second := decode(written(t, new(settings), address{}, first), dialect{}, noon).Message
		for _, field := range first.Native {
			if !slices.ContainsFunc(second.Native, func(f message.Field) bool { return f.Name == field.Name && f.Value.Equal(field.Value) }) {
				t.Errorf("%v is lost from %v", field, second.Native)
			}
		}
		if first.ID != second.ID || first.Label != second.Label || first.CorrelationID != second.CorrelationID {
			t.Errorf("%+v came back as %+v", first.Properties, second.Properties)
		}
	})
}

func benchmarkMessage() *message.Message {
	m := text(strings.Repeat("x", 1024))
	m.ID, m.Label, m.Persistent = "order-7", "Order", true
	for _, name := range numbered(5) {
		m.Headers.Add("header-"+name, message.String("value"))
	}
	return m
}

func BenchmarkEncode(b *testing.B) {
	to := resolved(b, valid(b, &settings{URL: "http://win"}), connectors.UseHome, address{Queue: "q"})
	out := connectors.Outgoing{To: to, Message: benchmarkMessage()}
	b.ReportAllocs()
	for b.Loop() {
		if _, _, err := encode(&out, noon); err != nil {
			b.Fatal(err)
		}
	}
}

func BenchmarkDecode(b *testing.B) {
	w := written(b, new(settings), address{}, benchmarkMessage())
	b.ReportAllocs()
	for b.Loop() {
		decode(w, dialect{}, noon)
	}
}

func TestWhicheverOfLabelAndApplIdentityDataWasChangedStands(t *testing.T) {
	m := text("body")
	m.Label = "Order"
	w := written(t, new(settings), address{MQMD: new(true)}, m)
	w.Label = "Invoice"
	if got := decode(w, dialect{}, noon).Message; got.Label != "Invoice" || len(got.Native) > 0 {
		t.Errorf("a new label gave %+v", got)
	}
	w.Label, w.Extension = "Order", bytes.Replace(w.Extension, []byte("Order"), []byte("Quote"), 1)
	if got := decode(w, dialect{}, noon).Message.Label; got != "Quote" {
		t.Errorf("new ApplIdentityData gave %q", got)
	}
}

func TestALabelComesBackWholeBesideAnMQMD(t *testing.T) {
	for _, label := range []string{"a\x00b", "\x00b", "a\x01b", "a\xffb", "a\uFFFEb", "a \x00", "\x01" + strings.Repeat("é", 300)} {
		m := text("body")
		m.Label = label
		w := written(t, new(settings), address{MQMD: new(true)}, m)
		if got := decode(w, dialect{}, noon).Message.Label; got != label {
			t.Errorf("%q came back as %q", label, got)
		}
		w.Label = "edited"
		if got := decode(w, dialect{}, noon).Message.Label; got != "edited" {
			t.Errorf("an application's change to %q gave %q", label, got)
		}
	}
}
