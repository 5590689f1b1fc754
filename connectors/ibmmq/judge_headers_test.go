package ibmmq

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/ibmmq/internal/header"
	"github.com/qbridge/qbridge/internal/text/charset"
	"github.com/qbridge/qbridge/internal/wire/mqmd"
	"github.com/qbridge/qbridge/message"
)

// generator makes structures for one layout.
type generator struct {
	*rand.Rand
	layout  mqmd.Layout
	own     mqmd.Content // announces a header in that layout
	letters []rune
}

// forEachLayout runs 50 rounds in each byte order and in each of five code pages, three of them EBCDIC.
func forEachLayout(t *testing.T, round func(t *testing.T, g generator)) {
	for _, ccsid := range []int{1208, 819, 37, 500, 1047} {
		for _, bigEndian := range []bool{false, true} {
			g := generator{Rand: rand.New(rand.NewPCG(uint64(ccsid), 1)), layout: mqmd.Layout{BigEndian: bigEndian}}
			g.letters = []rune("ABCXYZabcxyz0189._/% []!^|@#$") // the last few differ among the EBCDIC pages
			if ccsid != mqmd.CCSIDUTF8 {
				g.layout.Charset, _ = charset.ByCCSID(ccsid)
				g.letters = append(g.letters, 'é', 'Ü', '¬')
			}
			g.own = header.Describing("", g.layout)
			t.Run(fmt.Sprintf("CCSID %d, encoding %d", ccsid, g.own.Encoding), func(t *testing.T) {
				for n := 0; n < 50 && !t.Failed(); n++ {
					round(t, g)
				}
			})
		}
	}
}

// text is empty, fills its field, or lies between.
func (g generator) text(width int) string {
	letters := make([]rune, []int{0, width, g.IntN(width)}[g.IntN(3)])
	for i := range letters {
		letters[i] = g.letters[g.IntN(len(g.letters))]
	}
	return mqmd.Fit(string(letters), width)
}

func (g generator) number() int32 { return int32(g.Uint32()) }

func (g generator) bytes(n int) []byte {
	b := make([]byte, n)
	for i := range b {
		b[i] = byte(g.Uint32())
	}
	return b
}

func (g generator) announcing(format string) mqmd.Content { return header.Describing(format, g.layout) }

func (g generator) descriptor() mqmd.Descriptor {
	return mqmd.Descriptor{
		Report: g.number(), MsgType: g.number(), Expiry: g.number(), Feedback: g.number(),
		Content:  mqmd.Content{Encoding: g.number(), CCSID: g.number(), Format: g.text(8)},
		Priority: g.number(), Persistence: g.number(), MsgID: mqmd.ID(g.bytes(24)), CorrelID: mqmd.ID(g.bytes(24)), BackoutCount: g.number(),
		ReplyToQ: g.text(48), ReplyToQMgr: g.text(48), UserIdentifier: g.text(12), AccountingToken: [32]byte(g.bytes(32)), ApplIdentityData: g.text(32),
		PutApplType: g.number(), PutApplName: g.text(28), PutDate: g.text(8), PutTime: g.text(8), ApplOriginData: g.text(4),
		Group: mqmd.Group{GroupID: mqmd.ID(g.bytes(24)), MsgSeqNumber: g.number(), Offset: g.number(), MsgFlags: g.number(), OriginalLength: g.number()},
	}
}

func (g generator) folders() (folders []string) {
	for n := range 1 + g.IntN(3) {
		folders = append(folders, header.Folder("f"+strconv.Itoa(n), message.Fields{
			{Name: "s", Value: message.String(g.text(20) + "<ё&>")}, {Name: "n", Value: message.Int32(g.number())},
		}))
	}
	return folders
}

// with adds fields, given as a name and then its value.
func (f ibmFields) with(pairs ...any) ibmFields {
	for i := 0; i < len(pairs); i += 2 {
		format := "%v"
		if _, raw := pairs[i+1].([]byte); raw {
			format = "%x"
		}
		f[pairs[i].(string)] = fmt.Sprintf(format, pairs[i+1])
	}
	return f
}

func contentFields(structure string, c mqmd.Content) ibmFields {
	return ibmFields{"type": structure}.with("Encoding", c.Encoding, "CodedCharSetId", c.CCSID, "Format", c.Format)
}

func (f ibmFields) withGroup(g mqmd.Group) ibmFields {
	return f.with("GroupId", g.GroupID[:], "MsgSeqNumber", g.MsgSeqNumber, "Offset", g.Offset, "MsgFlags", g.MsgFlags, "OriginalLength", g.OriginalLength)
}

func descriptorFields(d mqmd.Descriptor) ibmFields {
	return contentFields("MQMD", d.Content).with(
		"Report", d.Report, "MsgType", d.MsgType, "Expiry", d.Expiry, "Feedback", d.Feedback, "Priority", d.Priority, "Persistence", d.Persistence,
		"MsgId", d.MsgID[:], "CorrelId", d.CorrelID[:], "BackoutCount", d.BackoutCount, "ReplyToQ", d.ReplyToQ, "ReplyToQMgr", d.ReplyToQMgr,
		"UserIdentifier", d.UserIdentifier, "AccountingToken", d.AccountingToken[:], "ApplIdentityData", d.ApplIdentityData,
		"PutApplType", d.PutApplType, "PutApplName", d.PutApplName, "PutDate", d.PutDate, "PutTime", d.PutTime, "ApplOriginData", d.ApplOriginData)
}

// wantFields ignores any other fields that IBM's classes report.
func wantFields(t *testing.T, want, got []ibmFields) {
	t.Helper()
	for i := range min(len(want), len(got)) {
		maps.DeleteFunc(got[i], func(name, _ string) bool { _, wanted := want[i][name]; return !wanted })
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("as IBM's classes read it: %s", diff)
	}
}

func (j judge) exchangeDescriptors(t *testing.T) {
	forEachLayout(t, func(t *testing.T, g generator) {
		d, version := g.descriptor(), 1+g.Int32N(2)
		fields := descriptorFields(d).with("Version", version)
		if version == 2 {
			fields.withGroup(d.Group)
		} else {
			d.Group = mqmd.NoGroup
		}
		read := j.ask(t, judgment{Op: "read", Encoding: g.own.Encoding, CCSID: g.own.CCSID, Data: d.Append(nil, g.layout, version)})
		wantFields(t, []ibmFields{fields}, read.Headers)
		written := j.ask(t, judgment{Op: "write", Encoding: g.own.Encoding, CCSID: g.own.CCSID, Headers: []ibmFields{fields}})
		if got, err := mqmd.Parse(written.Data, g.own.CCSID); err != nil || got != d || len(read.Data) > 0 {
			t.Errorf("as IBM's classes wrote it: %v, %s", err, cmp.Diff(d, got))
		}
	})
}

// exchangeHeaders chains an MQXQH, an MQMDE, an MQDLH and an MQRFH2.
func (j judge) exchangeHeaders(t *testing.T) {
	forEachLayout(t, func(t *testing.T, g generator) {
		xqh := header.Transmission{RemoteQName: g.text(48), RemoteQMgrName: g.text(48), Descriptor: g.descriptor()}
		xqh.Descriptor.Content = g.announcing(mqmd.FormatDead)
		dlh := header.DeadLetter{
			Reason: g.number(), DestQName: g.text(48), DestQMgrName: g.text(48), Content: g.announcing(mqmd.FormatRFH2),
			PutApplType: g.number(), PutApplName: g.text(28), PutDate: g.text(8), PutTime: g.text(8),
		}
		rfh2 := header.RFH2{Content: mqmd.Content{Encoding: 785, CCSID: 37, Format: mqmd.FormatString}, Folders: g.folders()}

		outer, embedded := ibmFields{"type": "MQXQH"}.with("RemoteQName", xqh.RemoteQName, "RemoteQMgrName", xqh.RemoteQMgrName), xqh.Descriptor
		embedded.Content = g.announcing(mqmd.FormatExtension)
		for name, value := range descriptorFields(embedded) {
			if name != "type" {
				outer["MsgDesc."+name] = value
			}
		}
		fields := []ibmFields{
			outer, contentFields("MQMDE", xqh.Descriptor.Content).withGroup(xqh.Descriptor.Group),
			contentFields("MQDLH", dlh.Content).with("Reason", dlh.Reason, "DestQName", dlh.DestQName, "DestQMgrName", dlh.DestQMgrName,
				"PutApplType", dlh.PutApplType, "PutApplName", dlh.PutApplName, "PutDate", dlh.PutDate, "PutTime", dlh.PutTime),
			contentFields("MQRFH2", rfh2.Content).with("NameValueCCSID", 1208, "FolderStrings", strings.Join(rfh2.Folders, "\x1e")),
		}

		body := g.bytes(g.IntN(20))
		ours := append(rfh2.Append(dlh.Append(xqh.Append(nil, g.layout), g.layout), g.layout), body...)
		read := j.ask(t, judgment{Op: "read", Encoding: g.own.Encoding, CCSID: g.own.CCSID, Format: mqmd.FormatTransmission, Data: ours})
		if wantFields(t, fields, read.Headers); !bytes.Equal(read.Data, body) {
			t.Errorf("IBM's classes found the body %x, not %x", read.Data, body)
		}

		fields[3].with("NameValueCCSID", []int{1208, 1200}[g.IntN(2)])
		theirs := j.ask(t, judgment{Op: "write", Encoding: g.own.Encoding, CCSID: g.own.CCSID, Headers: fields}).Data
		gotXQH, rest, err := header.ParseTransmission(append(theirs, body...), g.own.CCSID)
		must(t, err)
		gotDLH, rest, err := header.ParseDeadLetter(rest, gotXQH.Descriptor.CCSID)
		must(t, err)
		gotRFH2, rest, err := header.ParseRFH2(rest, gotDLH.CCSID)
		if diff := cmp.Diff(xqh, gotXQH) + cmp.Diff(dlh, gotDLH) + cmp.Diff(rfh2, gotRFH2); err != nil || diff != "" || !bytes.Equal(rest, body) {
			t.Errorf("as IBM's classes wrote it, with NameValueCCSID %s: %v, the body %x\n%s", fields[3]["NameValueCCSID"], err, rest, diff)
		}
	})
}

func (j judge) readDeadLetter(t *testing.T) {
	s := validated(t, settings{QueueManager: "QM1"})
	m := withHeader(message.HeaderDeadReason, message.String("MQPUT: MQRC_MSG_TOO_BIG_FOR_Q (2030)"))
	m.Headers.Add(message.HeaderDeadQueue, message.String("ORDERS"))
	d, data := encoded(t, connectors.Outgoing{To: s.ownAddress(roleDead, "DEAD"), Message: m})
	read := j.ask(t, judgment{Op: "read", Encoding: d.Encoding, CCSID: d.CCSID, Format: d.Format, Data: data})
	wantFields(t, []ibmFields{{"type": "MQDLH", "Reason": "2030", "DestQName": "ORDERS", "DestQMgrName": "QM1"}, {"type": "MQRFH2"}}, read.Headers)
	if string(read.Data) != "body" {
		t.Errorf("the body is %q", read.Data)
	}
}

func encoded(t *testing.T, out connectors.Outgoing) (mqmd.Descriptor, []byte) {
	t.Helper()
	d, err := newDraft(&out, time.Now())
	must(t, err)
	return d.wire(time.Now())
}
