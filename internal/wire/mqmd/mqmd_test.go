package mqmd

import (
	"encoding/binary"
	"encoding/hex"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/qbridge/qbridge/internal/text/charset"
	"github.com/qbridge/qbridge/message"
)

func full() Descriptor {
	return Descriptor{
		Report: 0x40, MsgType: 65537, Expiry: 600, Feedback: 65540, Content: Content{785, 37, FormatString},
		Priority: 7, Persistence: 1, MsgID: ID{0xC3, 23: 1}, CorrelID: ID{0, 0xFF, 0x80},
		ReplyToQ: "REPLIES", ReplyToQMgr: "QM2", UserIdentifier: "alice", AccountingToken: [32]byte{3, 31: 6},
		ApplIdentityData: "Invoice [7]", PutApplType: 2, PutApplName: "PAYROLL", PutDate: "20191017", PutTime: "16024736",
		ApplOriginData: "ORIG", Group: Group{ID{9}, 2, 880, 11, 16},
	}
}

// The offsets are those of IBM's cmqc.h.
func TestFieldsLieWhereIBMPutsThem(t *testing.T) {
	d := full()
	d.BackoutCount = 5
	data := d.Append(nil, Layout{}, 2)
	if len(data) != Size2 || len(d.Append(nil, Layout{}, 1)) != Size1 {
		t.Fatalf("version 2 has %d bytes", len(data))
	}
	for at, want := range map[int]uint32{
		4: 2, 8: 0x40, 12: 65537, 16: 600, 20: 65540, 24: 785, 28: 37, 40: 7, 44: 1, 96: 5, 272: 2, 348: 2, 352: 880, 356: 11, 360: 16,
	} {
		if got := binary.LittleEndian.Uint32(data[at:]); got != want {
			t.Errorf("offset %d holds %d, want %d", at, got, want)
		}
	}
	for at, want := range map[int]string{
		0: "MD  ", 32: "MQSTR   ", 48: "\xC3", 72: "\x00\xFF\x80", 100: "REPLIES ", 148: "QM2 ", 196: "alice ", 208: "\x03",
		240: "Invoice [7] ", 276: "PAYROLL ", 304: "20191017", 312: "16024736", 320: "ORIG", 324: "\x09",
	} {
		if got := string(data[at : at+len(want)]); got != want {
			t.Errorf("offset %d holds %q, want %q", at, got, want)
		}
	}
}

// No captured MQMD or MQMDE is published, so these bytes are constructed.
func TestEveryLayoutReadsBack(t *testing.T) {
	for start, layout := range map[string]Layout{
		"4d44202001000000": {}, "4d44202000000001": {BigEndian: true},
		"d4c4404001000000": {Charset: charset.IBM500}, "d4c4404000000001": {BigEndian: true, Charset: charset.IBM500},
	} {
		want := full()
		one := want.Append(nil, layout, 1)
		if got := hex.EncodeToString(one[:8]); got != start {
			t.Errorf("begins %s, want %s", got, start)
		}
		first, err1 := Parse(one, 0)
		second, err2 := Parse(want.Append(nil, layout, 2), 0)
		extension, err3 := ParseExtension((&Extension{want.Content, want.Group}).Append(nil, layout))
		if err1 != nil || err2 != nil || err3 != nil {
			t.Fatal(err1, err2, err3)
		}
		first.Extend(extension)
		if first != want || second != want {
			t.Errorf("%s: %s%s", start, cmp.Diff(want, first), cmp.Diff(want, second))
		}
	}
}

func TestAStructureInASCIIIsReadWhicheverUnicodeIsStated(t *testing.T) {
	want := full()
	for _, ccsid := range []int32{1200, 1202, 1204, 1208} {
		if got, err := Parse(want.Append(nil, Layout{}, 2), ccsid); err != nil || got != want {
			t.Errorf("CCSID %d: %v%s", ccsid, err, cmp.Diff(want, got))
		}
	}
}

func TestDescriptorSurvivesAsAMessage(t *testing.T) {
	now := time.Now()
	for _, change := range []func(*Descriptor){
		func(*Descriptor) {},
		func(d *Descriptor) { *d = New() },
		func(d *Descriptor) { d.PutDate, d.PutTime = "someday", "140046" },
		func(d *Descriptor) { d.Content = Content{546, 5348, FormatString} },
		func(d *Descriptor) { d.Content = Content{546, 1200, FormatString} },
		func(d *Descriptor) { d.Content = Content{273, 930, FormatString} },
		func(d *Descriptor) { d.Content = Content{273, 500, "MQCICS"} },
		func(d *Descriptor) { d.MsgType, d.CorrelID = TypeDatagram, CorrelID("order-1") },
	} {
		want := full()
		change(&want)
		properties := want.Properties(now)
		if got := Describe(&properties, want.Native(), now); got != want {
			t.Error(cmp.Diff(want, got))
		}
	}
}

func TestTextIsLabelled(t *testing.T) {
	for content, want := range map[Content]string{
		{546, 1208, FormatString}: "utf-8", {546, 1200, FormatString}: "utf-16le", {273, 1200, FormatString}: "utf-16be",
		{546, 819, FormatString}: "iso-8859-1", {546, 437, FormatString}: "ibm437", {546, 850, FormatString}: "ibm850",
		{546, 1252, FormatString}: "windows-1252", {785, 37, FormatString}: "ibm037", {785, 500, FormatString}: "ibm500",
		{785, 1047, FormatString}: "ibm1047", {785, 1140, FormatString}: "ibm01140", {546, 819, ""}: "",
	} {
		if got := strings.TrimPrefix(content.ContentType(), textPrefix); got != want {
			t.Errorf("%v is labelled %q, want %q", content, got, want)
		}
	}
}

func TestTranscodedBodyLosesItsOldCCSID(t *testing.T) {
	stale := message.Fields{{Name: FieldCCSID, Value: message.Int32(5348)}}
	if d := Describe(&message.Properties{ContentType: utf8Text}, stale, time.Now()); d.CCSID != CCSIDUTF8 {
		t.Errorf("CCSID %d", d.CCSID)
	}
}

func TestExpiryIsNeverZeroOrUnlimited(t *testing.T) {
	now := time.Now()
	for at, want := range map[time.Time]int32{
		now.Add(3 * time.Second): 30, now.Add(101 * time.Millisecond): 2, now: 1, now.Add(-100 * time.Millisecond): 1,
		now.AddDate(-400, 0, 0): 1, now.AddDate(400, 0, 0): MaxNumber, {}: Unlimited,
	} {
		if got := Describe(&message.Properties{ExpiresAt: at}, nil, now).Expiry; got != want {
			t.Errorf("%v left gives Expiry %d, want %d", at.Sub(now), got, want)
		}
	}
}

func TestLongIDsStayDistinct(t *testing.T) {
	if prefix := strings.Repeat("x", 30); MsgID(prefix+"1") == MsgID(prefix+"2") {
		t.Error("two ids share a MsgId")
	}
}

// Messages on queues hold these bytes, so they must not change.
func TestGUIDsFitAsBytes(t *testing.T) {
	const guid, digits = "0f8fad5b-d9cb-469f-a165-70867728950e", "0f8fad5bd9cb469fa16570867728950e"
	for text, flags := range map[string]string{
		guid: "00", strings.ToUpper(guid): "01", digits: "02", "{" + guid + "}": "04", "urn:uuid:" + guid: "08", "ID:" + guid: "10", guid + `\258`: "20",
	} {
		want := "5142ff" + flags + digits + "00000000"
		if flags == "20" {
			want = want[:44] + "0102"
		}
		if id := MsgID(text); hex.EncodeToString(id[:]) != want || id.String() != text || CorrelID(text) != id {
			t.Errorf("%s is %x, and reads as %s", text, id[:], id)
		}
	}
	for _, text := range []string{"0F" + guid[2:], guid + `\01`, guid + `\4294967296`, guid + `\`, "(" + guid + ")"} {
		if id := MsgID(text); strings.HasPrefix(string(id[:]), guidMark) {
			t.Errorf("%s would come back as %s", text, id)
		}
	}
	for flags := range 256 {
		for _, last := range []byte{0, 1} {
			if id := (ID{'Q', 'B', 0xFF, byte(flags), 0xAB, 23: last}); CorrelID(id.String()) != id {
				t.Errorf("%x reads as %s, which is other bytes", id[:], id)
			}
		}
	}
}

func FuzzParse(f *testing.F) {
	d := full()
	f.Add(d.Append(nil, Layout{}, 2))
	f.Add(d.Append(nil, Layout{BigEndian: true, Charset: charset.IBM500}, 1))
	f.Add((&Extension{d.Content, d.Group}).Append(nil, Layout{}))
	d.Format, d.CCSID = FormatString, 1<<20
	f.Add(d.Append(nil, Layout{}, 2))
	f.Fuzz(func(t *testing.T, data []byte) {
		if e, err := ParseExtension(data); err == nil {
			if again, err := ParseExtension(e.Append(nil, Layout{})); err != nil || again.Group != e.Group {
				t.Errorf("%v became %v, %v", e, again, err)
			}
		}
		d, err := Parse(data, 0)
		if err != nil {
			return
		}
		properties := d.Properties(time.Now())
		again := Describe(&properties, d.Native(), time.Now())
		if again.MsgID != d.MsgID || again.CorrelID != d.CorrelID || again.Group != d.Group || again.CCSID != d.CCSID {
			t.Error(cmp.Diff(d, again))
		}
	})
}

func BenchmarkParse(b *testing.B) {
	d := full()
	data := d.Append(nil, Layout{}, 2)
	b.ReportAllocs()
	for b.Loop() {
		if _, err := Parse(data, 0); err != nil {
			b.Fatal(err)
		}
	}
}

func BenchmarkAppend(b *testing.B) {
	d, data := full(), make([]byte, 0, Size2)
	b.ReportAllocs()
	for b.Loop() {
		d.Append(data, Layout{}, 2)
	}
}
