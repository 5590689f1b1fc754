package header

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/qbridge/qbridge/internal/text/charset"
	"github.com/qbridge/qbridge/internal/wire/mqmd"
	"github.com/qbridge/qbridge/message"
)

// No captured MQXQH, MQMDE, EBCDIC header or UTF-16 folder is published, so the
// bytes in this file are constructed.
var layouts = []mqmd.Layout{{}, {BigEndian: true}, {Charset: charset.IBM500}, {BigEndian: true, Charset: charset.IBM500}}

func chain(layout mqmd.Layout) (Transmission, DeadLetter, []byte) {
	xqh := Transmission{"ORDERS", "FAR", mqmd.New()}
	xqh.Descriptor.Content = Describing(mqmd.FormatDead, layout)
	xqh.Descriptor.ApplIdentityData, xqh.Descriptor.MsgFlags, xqh.Descriptor.GroupID = "[label]", 8, mqmd.ID{1}
	dlh := DeadLetter{2053, "Q", "QM", Describing(mqmd.FormatRFH2, layout), 6, "app", "20240229", "23595999"}
	first := RFH2{content(273, -2, mqmd.FormatRFH2), []string{"<mcd><Msd>jms_text</Msd></mcd>"}}
	second := RFH2{content(785, 37, mqmd.FormatString), []string{"<usr><city>Zürich</city></usr>", "<own/>"}}
	data := first.Append(dlh.Append(xqh.Append(nil, layout), layout), layout)
	layout.BigEndian = true
	return xqh, dlh, append(second.Append(data, layout), "body"...)
}

func walk(data []byte) (xqh Transmission, dlh DeadLetter, rfh2 RFH2, body []byte, err error) {
	if xqh, data, err = ParseTransmission(data, 0); err == nil {
		dlh, data, err = ParseDeadLetter(data, xqh.Descriptor.CCSID)
	}
	if err == nil {
		rfh2, data, err = ParseRFH2(data, dlh.CCSID)
	}
	return xqh, dlh, rfh2, data, err
}

func TestChainInEveryLayout(t *testing.T) {
	want := RFH2{content(785, 37, "MQSTR"), []string{"<mcd><Msd>jms_text</Msd></mcd>", "<usr><city>Zürich</city></usr>", "<own/>"}}
	for _, layout := range layouts {
		wantXQH, wantDLH, data := chain(layout)
		xqh, dlh, rfh2, body, err := walk(data)
		if diff := cmp.Diff(wantXQH, xqh) + cmp.Diff(wantDLH, dlh) + cmp.Diff(want, rfh2); err != nil || diff != "" || string(body) != "body" {
			t.Errorf("%+v: %v, body %q\n%s", layout, err, body, diff)
		}
		for size := range len(data) - len("body") {
			if _, _, _, _, err := walk(data[:size]); err == nil {
				t.Fatalf("%d of %d bytes read as whole headers", size, len(data))
			}
		}
	}
}

func TestUTF16FolderFollowsItsMarkOrTheHeadersByteOrder(t *testing.T) {
	const folder = "<usr><a>ё</a></usr> "
	for _, c := range []struct {
		set       *charset.Charset
		bigEndian bool
		mark      string
	}{{charset.UTF16LE, false, ""}, {charset.UTF16BE, true, ""}, {charset.UTF16BE, false, "\uFEFF"}, {charset.UTF16BE, true, "\uFEFF"}} {
		text, _ := c.set.Encode([]byte(c.mark + folder + c.mark))
		w := mqmd.Writer{Layout: mqmd.Layout{BigEndian: c.bigEndian}, Data: []byte("RFH ")}
		w.Int(2, int32(40+len(text)), 546, 1208)
		w.Text("", 8)
		w.Int(0, 1200, int32(len(text)))
		w.Bytes(text)
		if h, _, err := ParseRFH2(w.Data, 819); err != nil || !slices.Equal(h.Folders, []string{strings.TrimSpace(folder)}) {
			t.Errorf("%s: %q, %v", c.set.Name(), h.Folders, err)
		}
	}
}

func TestUTF8FolderMayBeginWithAMark(t *testing.T) {
	const folder, marked = "<usr><a>ё</a></usr>", "\uFEFF<usr><a>ё</a></usr> "
	w := mqmd.Writer{Data: []byte("RFH ")}
	w.Int(2, int32(40+len(marked)), 546, 1208)
	w.Text("", 8)
	w.Int(0, 1208, int32(len(marked)))
	w.Bytes([]byte(marked))
	if h, _, err := ParseRFH2(w.Data, 819); err != nil || !slices.Equal(h.Folders, []string{folder}) {
		t.Errorf("%q, %v", h.Folders, err)
	}
}

var everyType = message.Fields{
	{Name: "s", Value: message.String(" <a&b> ")}, {Name: "e", Value: message.String("")}, {Name: "n"},
	{Name: "b", Value: message.Bool(true)}, {Name: "x", Value: message.Bytes([]byte{0, 255})},
	{Name: "i1", Value: message.Int8(-1)}, {Name: "i2", Value: message.Int16(2)}, {Name: "i4", Value: message.Int32(4)},
	{Name: "i8", Value: message.Int64(1<<53 + 1)}, {Name: "r4", Value: message.Float32(0.1)}, {Name: "r8", Value: message.Float64(1.5)},
}

func TestFolderKeepsTypes(t *testing.T) {
	const want = `<usr><s> &lt;a&amp;b&gt; </s><e></e><n xsi:nil='true'></n><b dt='boolean'>1</b><x dt='bin.hex'>00FF</x>` +
		`<i1 dt='i1'>-1</i1><i2 dt='i2'>2</i2><i4 dt='i4'>4</i4><i8 dt='i8'>9007199254740993</i8><r4 dt='r4'>0.1</r4><r8 dt='r8'>1.5</r8></usr>`
	if got := Folder("usr", everyType); got != want {
		t.Errorf("wrote %s", got)
	}
	if _, got, err := ParseFolder(want); err != nil || !cmp.Equal(got, everyType) {
		t.Errorf("read %v, %v", got, err)
	}
}

func TestFolderAsOthersWriteIt(t *testing.T) {
	_, got, err := ParseFolder(`<usr content="properties"> <a dt = "boolean" >true</a ><b/><c dt='i1'>300</c>` +
		`<d>R&D &#x41;&#66;&apos;</d><g><h dt="int">1</h></g><n xsi:nil="true"/> </usr>`)
	want := message.Fields{
		{Name: "a", Value: message.Bool(true)}, {Name: "b", Value: message.String("")}, {Name: "c", Value: message.String("300")},
		{Name: "d", Value: message.String("R&D AB'")}, {Name: "g", Value: message.Table(message.Field{Name: "h", Value: message.Int64(1)})}, {Name: "n"},
	}
	if err != nil || !cmp.Equal(got, want) {
		t.Errorf("read %v, %v", got, err)
	}
	deep := strings.Repeat("<a>", 40) + strings.Repeat("</a>", 40)
	for _, bad := range []string{"", "usr", "<usr>", "<usr><a></b></usr>", "<usr a></usr>", "<usr a='></usr>", "<usr>x</usr>", "<a/><b/>", deep} {
		if _, _, err := ParseFolder(bad); err == nil {
			t.Errorf("%q was accepted", bad)
		}
	}
}

func TestFitName(t *testing.T) {
	for name, want := range map[string]string{
		"x-ref": "x_ref", "my key": "my_key", "a.b:c": "a_b_c", "1st": "_1st", "JMS_IBM_Report_COA": "_JMS_IBM_Report_COA", "like": "_like", "": "",
	} {
		if got, _ := FitName(name); got != want {
			t.Errorf("%q becomes %q, want %q", name, got, want)
		}
	}
}

func FuzzChain(f *testing.F) {
	for _, layout := range layouts {
		_, _, data := chain(layout)
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		_, _, h, _, err := walk(data)
		if err != nil {
			return
		}
		if again, _, err := ParseRFH2(h.Append(nil, mqmd.Layout{}), 0); err != nil || !slices.Equal(again.Folders, h.Folders) {
			t.Errorf("%q became %q, %v", h.Folders, again.Folders, err)
		}
	})
}

func FuzzFolder(f *testing.F) {
	f.Add(Folder("usr", everyType))
	f.Add(`<a><b c="d"><e>&#x41;</e></b></a>`)
	f.Fuzz(func(t *testing.T, folder string) {
		_, properties, _ := ParseFolder(folder)
		var fitted message.Fields
		for _, p := range properties {
			name, named := FitName(p.Name)
			if value, held := FitValue(p.Value); named && held {
				fitted.Add(name, value)
			}
		}
		if _, again, err := ParseFolder(Folder("usr", fitted)); err != nil || !cmp.Equal(again, fitted) {
			t.Errorf("%v became %v, %v", fitted, again, err)
		}
	})
}

func BenchmarkParseChain(b *testing.B) {
	_, _, data := chain(mqmd.Layout{})
	b.ReportAllocs()
	for b.Loop() {
		if _, _, _, _, err := walk(data); err != nil {
			b.Fatal(err)
		}
	}
}

func BenchmarkFolder(b *testing.B) {
	b.ReportAllocs()
	for b.Loop() {
		if _, _, err := ParseFolder(Folder("usr", everyType)); err != nil {
			b.Fatal(err)
		}
	}
}
