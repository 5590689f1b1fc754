package ibmmq

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/testing/mqsim"
	"github.com/qbridge/qbridge/internal/wire/mqmd"
	"github.com/qbridge/qbridge/message"
)

const (
	someUUID   = "0f8fad5b-d9cb-469f-a165-70867728950e"
	someMSMQID = someUUID + `\4294967295`
)

// readBack returns a message as the bridge reads it once an application has passed it on.
func (r *rig) readBack(m mqsim.Message) *message.Message {
	r.Put("IN", m)
	return r.take(r.standIn("IN")).Message
}

// answer has a request cross, and gives a reply the form that the bridge would.
func (r *rig) answer(request mqsim.Message, reply *message.Message) connectors.Outgoing {
	r.Put("IN", request)
	d := r.take(r.standIn("IN"))
	to, err := r.settings.ReplyAddress(d.Message.ReplyTo)
	must(r.t, err)
	reply.ID, reply.CorrelationID, reply.Native = d.Answer.ID, d.Answer.CorrelationID, d.Answer.Native
	return connectors.Outgoing{To: to, Message: reply}
}

func hasFolderWith(m mqsim.Message, text string) bool {
	return slices.ContainsFunc(m.Folders, func(folder string) bool { return strings.Contains(folder, text) })
}

func TestAReplyTakesItsRequestsPersistence(t *testing.T) {
	r := newRig(t, mqsim.Options{})
	for _, c := range []struct {
		replyTo        string
		request, reply int32
	}{{"OUT", 0, 0}, {"OUT", 1, 1}, {"APP.5F00AA@QM2", 0, 0}, {"ANSWERS@QM2", 1, 1}, {"AMQ.5F00AA@QM2", 1, 0}} {
		for _, persistent := range []bool{false, true} {
			request := mqsim.Text("question")
			request.ReplyToQ, request.ReplyToQMgr = mqmd.SplitName(c.replyTo)
			request.Persistence = c.request
			put, err := newDraft(new(r.answer(request, withProperties(message.Properties{Persistent: persistent}))), time.Now())
			must(t, err)
			if put.descriptor.Persistence != c.reply || len(put.folders) > 0 {
				t.Errorf("%+v, sent as persistent %v: the persistence is %d, and the folders are %q", c, persistent, put.descriptor.Persistence, put.folders)
			}
		}
	}
}

func TestAnIDAloneLeavesTheBodyBare(t *testing.T) {
	r := newRig(t, mqsim.Options{})
	for _, id := range []string{
		someMSMQID, someUUID + `\0`, someUUID, strings.ToUpper(someUUID), "{" + strings.ToUpper(someUUID) + "}",
		strings.ReplaceAll(someUUID, "-", ""), "urn:uuid:" + someUUID, "ID:" + someUUID,
	} {
		got := r.deliver(address{}, withProperties(message.Properties{ID: id, CorrelationID: id}))
		if len(got.Folders) > 0 || got.MsgID != got.CorrelID {
			t.Errorf("%s: MsgId %x, CorrelId %x and the folders %q", id, got.MsgID, got.CorrelID, got.Folders)
		}
		if back := r.readBack(got); back.ID != id || back.CorrelationID != id {
			t.Errorf("%s came back as %s and %s", id, back.ID, back.CorrelationID)
		}
	}
}

func TestAJMSCallerGetsItsCorrelationID(t *testing.T) {
	r := newRig(t, mqsim.Options{})
	for _, id := range []string{"ORDER-17", someUUID} {
		request := mqsim.Text("question")
		request.Folders = []string{"<mcd><Msd>jms_map</Msd></mcd>", "<jms><Cid>" + id + "</Cid></jms>"}
		request.ReplyToQ, request.Report = "OUT", mqsim.ReportPassCorrelID
		copy(request.CorrelID[:], id)
		must(t, r.send(r.answer(request, withProperties(message.Properties{ContentType: "text/plain"})))[0])
		if got := r.Get("OUT"); got.CorrelID != request.CorrelID || !hasFolderWith(got, "<Cid>"+id+"</Cid>") || !hasFolderWith(got, "<Msd>jms_text</Msd>") {
			t.Errorf("%s: CorrelId %x and the folders %q", id, got.CorrelID, got.Folders)
		}

		// To JMS a MsgId is bytes, whatever text they spell.
		request.MsgID, request.Report = mqmd.MsgID(id), 0
		must(t, r.send(r.answer(request, withProperties(message.Properties{})))[0])
		if got := r.Get("OUT"); got.CorrelID != request.MsgID || hasFolderWith(got, id) || !hasFolderWith(got, "<Msd>jms_bytes</Msd>") {
			t.Errorf("MsgId %s: CorrelId %x and the folders %q", id, got.CorrelID, got.Folders)
		}
	}
}

func TestAJMSAddressAlwaysGetsJMSFolders(t *testing.T) {
	r := newRig(t, mqsim.Options{})
	if got := r.deliver(address{JMS: true}, withProperties(message.Properties{})); !hasFolderWith(got, "<Msd>jms_bytes</Msd>") {
		t.Errorf("%q", got.Folders)
	}
	got := r.deliver(address{JMS: true}, withProperties(message.Properties{CorrelationID: "ORDER-17", ContentType: "application/json"}))
	if !hasFolderWith(got, "<Msd>jms_text</Msd>") || !hasFolderWith(got, "<Cid>ORDER-17</Cid>") {
		t.Errorf("%q", got.Folders)
	}
	raw := withHeader("raw", message.Bytes([]byte{0, 0xFF}))
	if got := r.deliver(address{JMS: true}, raw); hasFolderWith(got, "bin.hex") || !cmp.Equal(r.readBack(got).Headers, raw.Headers) {
		t.Errorf("JMS has no property of bytes: %q", got.Folders)
	}
	if problems := (&address{settings: r.settings, JMS: true, RFH2: new(false)}).Resolve("Q"); len(problems) != 1 {
		t.Errorf("jms with no MQRFH2: %v", problems)
	}
}

func TestPropertyNamesAreJavaIdentifiers(t *testing.T) {
	r := newRig(t, mqsim.Options{})
	m := withHeader("x-request-id", message.String("r1"))
	m.Headers.Add(message.HeaderRoutingKey, message.String("order.paid"))
	m.Headers.Add("Qbridge_Queue", message.String("not the bridge's"))
	got := r.deliver(address{}, m)
	if p := got.Properties; len(p) != 3 || p["x_request_id"] != "r1" || p["Qbridge_Routing_Key"] != "order.paid" || p["Qbridge_Extension"] == "" {
		t.Errorf("%q", p)
	}
	if diff := cmp.Diff(m.Headers.Sorted(), r.readBack(got).Headers.Sorted()); diff != "" {
		t.Error(diff)
	}
}

func TestAnyMQRFH2TellsJMSTheExpiry(t *testing.T) {
	r := newRig(t, mqsim.Options{})
	m := withProperties(message.Properties{ExpiresAt: time.Now().Add(time.Hour)})
	if got := r.deliver(address{}, m); len(got.Folders) > 0 {
		t.Errorf("for an expiry alone: %q", got.Folders)
	}
	m.Headers.Add("tenant", message.String("acme"))
	if got := r.deliver(address{}, m); !hasFolderWith(got, "<Exp>"+strconv.FormatInt(m.ExpiresAt.UnixMilli(), 10)+"</Exp>") {
		t.Errorf("%q", got.Folders)
	}
}

func TestAJMSGroupIsAnMQGroup(t *testing.T) {
	r := newRig(t, mqsim.Options{})
	for sequence, want := range map[int32]int32{3: 3, 0: 1, -1: 1} {
		m := withHeader("JMSXGroupID", message.String("basket-7"))
		m.Headers.Add("JMSXGroupSeq", message.Int32(sequence))
		if got := r.deliver(address{}, m).Group; got != (mqmd.Group{GroupID: mqmd.CorrelID("basket-7"), MsgSeqNumber: want, MsgFlags: 8, OriginalLength: -1}) {
			t.Errorf("JMSXGroupSeq %d: %+v", sequence, got)
		}
	}
}

func TestPropertiesInOtherFoldersAreHeaders(t *testing.T) {
	r := newRig(t, mqsim.Options{})
	sent := mqsim.Text("body")
	sent.Folders = []string{
		"<mq_usr><x-ref dt='i4'>7</x-ref></mq_usr>", "<shop content='properties'><card><kind>debit</kind><pin>1234</pin></card><till>4</till></shop>",
		"<own><a>1</a></own>", "<broken content='properties'>text</broken>",
	}
	m := r.readBack(sent)
	if diff := cmp.Diff(message.Fields{
		{Name: "x-ref", Value: message.Int32(7)}, {Name: "shop.till", Value: message.String("4")},
		{Name: "shop.card.pin", Value: message.String("1234")}, {Name: "shop.card.kind", Value: message.String("debit")},
	}.Sorted(), m.Headers.Sorted()); diff != "" {
		t.Error(diff)
	}
	if got := r.deliver(address{}, m); len(got.Folders) != 3 || !slices.Equal(got.Folders[1:], sent.Folders[:2]) ||
		!cmp.Equal(r.readBack(got).Native.Sorted(), m.Native.Sorted()) {
		t.Errorf("came back with %q", got.Folders)
	}
	m.Headers.Delete("shop.card.pin")
	m.Headers.Set("shop.till", message.String("5"))
	if got := r.deliver(address{}, m); !hasFolderWith(got, "<shop content='properties'><card><kind>debit</kind></card><till>5</till></shop>") {
		t.Errorf("after a rule's changes: %q", got.Folders)
	}
}

func TestNoHeaderIsPutInAFolderThatMQActsOn(t *testing.T) {
	r := newRig(t, mqsim.Options{})
	for _, path := range []string{"psc.Command", "mqps.Top", "jms.Rto", "own.a><b", "own.", "alone"} {
		m := withHeader(path, message.String("x"))
		m.Native.Add(fieldPropertyPaths, message.Array(message.String(path)))
		if got := r.deliver(address{}, m); len(got.Folders) != 1 || !hasFolderWith(got, "<usr>") || !hasFolderWith(got, ">x</") {
			t.Errorf("%s: %q", path, got.Folders)
		}
	}
}
