package msmq

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/msmq/internal/mqmsg"
	"github.com/qbridge/qbridge/connectors/msmq/internal/mqrt"
	"github.com/qbridge/qbridge/internal/wire/srmp"
	"github.com/qbridge/qbridge/message"
)

// nativeSettings are valid but for the operating system.
func nativeSettings(t testing.TB, s settings) *settings {
	t.Helper()
	s.Transport = nativeTransport
	if found := slices.DeleteFunc(s.Validate(), func(p connectors.Problem) bool { return p.Key == "transport" }); len(found) > 0 {
		t.Fatal(found)
	}
	return &s
}

func TestMistakesInNativeSettings(t *testing.T) {
	found := fmt.Sprint((&settings{Transport: nativeTransport, Listen: "1", TimeToReachQueue: 1, Login: connectors.Login{Password: "hunter2"}}).Validate())
	for _, want := range []string{"{listen listen is for transport: http", "{password ", "{time_to_reach_queue "} {
		if !strings.Contains(found, want) || strings.Contains(found, "hunter2") {
			t.Errorf("got %s, want %q", found, want)
		}
	}
	if strings.Contains(found, "{transport transport: native calls MSMQ") == mqrt.Supported {
		t.Errorf("where MSMQ can be called is %t, got %s", mqrt.Supported, found)
	}
}

func TestNativeAddresses(t *testing.T) {
	const guid = "01020304-0506-0708-090a-0b0c0d0e0f10"
	s := nativeSettings(t, settings{})
	for given, want := range map[string]string{
		"My Orders":                              `.\private$\My Orders`,
		`PRIVATE$\a#b`:                           `.\private$\a#b`,
		`.\Private$\a`:                           `.\private$\a`,
		thisComputer() + `\private$\a`:           `.\private$\a`,
		`FormatName:Direct=os:.\private$\a`:      `.\private$\a`,
		`.\a`:                                    `.\a`,
		`far\private$\a`:                         `DIRECT=OS:far\private$\a`,
		`far\a`:                                  `DIRECT=OS:far\a`,
		`DIRECT=TCP:192.0.2.1\private$\a`:        `DIRECT=TCP:192.0.2.1\private$\a`,
		"https://far/msmq/private$/a":            "DIRECT=https://far/msmq/private$/a",
		"PUBLIC=" + guid:                         "PUBLIC=" + guid,
		"PRIVATE=" + guid + `\1f`:                "PRIVATE=" + guid + `\1f`,
		"MULTICAST=234.1.1.1:8001":               "MULTICAST=234.1.1.1:8001",
		`DIRECT=OS:far\a,DIRECT=OS:farther\b`:    `DIRECT=OS:far\a,DIRECT=OS:farther\b`,
		"a;journal":                              "",
		"a\x00b":                                 "",
		`.\private$\`:                            "",
		`.\private$`:                             "",
		`far\a\b`:                                "",
		"PUBLIC=orders":                          "",
		"DIRECT=OS:orders":                       "",
		`DIRECT=OS:.\SYSTEM$;DEADLETTER`:         "",
		strings.Repeat("q", maxQueueName+1):      "",
		`DIRECT=OS:far\a,b`:                      "",
		"DIRECT=ftp://far/msmq/private$/a":       "",
		`DIRECT=SPX:00000012:00a0234f7500\queue`: "",
	} {
		home, err := connectors.ParseAddress(s, connectors.UseHome, given)
		if err != nil && (want != "" || !strings.Contains(err.Error(), "is no MSMQ queue")) || err == nil && home.String() != want {
			t.Errorf("%q is %v, %v; want %q", given, home, err, want)
		}
		readable := strings.HasPrefix(want, ".") || strings.HasPrefix(want, "P")
		if _, err := connectors.ParseAddress(s, connectors.UseStandIn, given); (err == nil) != readable {
			t.Errorf("%q as a stand-in: %v", given, err)
		}
	}
}

func TestWhereNativeRepliesMayGo(t *testing.T) {
	open, listed := nativeSettings(t, settings{}), nativeSettings(t, settings{ReceiptHosts: []string{"App1"}})
	for replyTo, want := range map[string][2]bool{
		`DIRECT=OS:.\private$\a`:              {true, true},
		`DIRECT=OS:app1\private$\a`:           {true, true},
		`DIRECT=OS:app2\private$\a`:           {true, false},
		"DIRECT=http://app1/msmq/private$/a":  {false, true},
		"DIRECT=http://app2/msmq/private$/a":  {false, false},
		"MULTICAST=234.1.1.1:8001":            {false, false},
		`DIRECT=OS:app1\a,DIRECT=OS:app2\b`:   {false, false},
		`DIRECT=OS:app1\private$\a;something`: {false, false},
	} {
		for i, s := range []*settings{open, listed} {
			if _, err := s.ReplyAddress(replyTo); (err == nil) != want[i] {
				t.Errorf("%s with receipt_hosts %q: %v", replyTo, s.ReceiptHosts, err)
			}
		}
	}
}

func TestTheBridgesOwnQueuesHaveLegalNames(t *testing.T) {
	s, bridge := nativeSettings(t, settings{}), strings.Repeat("b", 60)
	own := s.BridgeQueues(connectors.BridgeQueueNames{Dead: bridge + ".dead", Connector: bridge + ".connector", Replies: bridge + ".replies." + strings.Repeat("i", 99)})
	system := s.openNative(connectors.Env{Bridge: bridge})
	for _, a := range append(own.ConnectorQueues, own.Dead, own.Replies, system.state) {
		for _, p := range a.(*address).parts() {
			if _, err := parseQueueName(p.String()); err != nil || system.ownQueueKind(p.queueName) == "" {
				t.Errorf("%s is not known as the bridge's: %v", p, err)
			}
		}
	}
	if own.ConnectorQueues[1].Key() != system.returned.Key() || system.ownQueueKind(privateName(bridge+".orders")) != "" {
		t.Errorf("the returned queue is %s and %s, or an application's queue is taken for the bridge's", own.ConnectorQueues[1], system.returned)
	}
}

func TestADeadLetterOnWindowsKeepsItsFormat(t *testing.T) {
	m := text("body")
	m.ID, m.Label, m.ReplyTo, m.SentAt = "order-7", "Order", `DIRECT=OS:win\private$\answers`, noon
	m.Headers.Add("tenant", message.Int32(5))
	m.Native.Add(fieldExtension, message.Bytes([]byte("an application's own")))
	w, err := writeWhole(m, true)
	if err != nil {
		t.Fatal(err)
	}
	if got := readWhole(&mqmsg.Message{Body: w.Body, Extension: golden(t, "whole-1", w.Extension)}); !reflect.DeepEqual(got, m) {
		t.Errorf("got %+v, want %+v", got, m)
	}
}

func TestACopyKeepsItsFormat(t *testing.T) {
	want := mqmsg.Message{
		ID: windowsID, Destination: `DIRECT=OS:far\private$\orders`, ResponseQueue: `DIRECT=OS:win\private$\answers`, ExpiresAt: noon, Recoverable: true, Journal: true,
		Priority: 6, Label: "Order", Correlation: [20]byte{1, 19: 2}, AppSpecific: 7, BodyType: 8, Body: []byte("body"), Extension: []byte("two\nlines"),
	}
	kept := copyOf(&want, copyRecord{To: want.Destination, Class: srmp.ClassReachQueueTimeout})
	kept.Extension = golden(t, "copy-1", kept.Extension)
	if got, r, err := originalOf(kept); err != nil || r.Class != srmp.ClassReachQueueTimeout || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %+v, %v", got, r, err)
	}
}

func TestNoHeaderIsDroppedBesideAnApplicationsOwnExtension(t *testing.T) {
	s := nativeSettings(t, settings{})
	write := func(format extensionFormat, own []byte, header string) (*mqmsg.Message, error) {
		m := text("body")
		m.ID = windowsID.String()
		m.Headers.Add(header, message.String("acme"))
		m.Native.Add(fieldExtension, message.Bytes(own))
		to := resolved(t, s, connectors.UseHome, address{Queue: "q", Extension: format})
		w, _, err := writeNative(&connectors.Outgoing{To: to, Message: m}, false, "", noon)
		return w, err
	}
	opaque := []byte("an application's own")
	if _, err := write("", opaque, "tenant"); !errors.Is(err, connectors.ErrRejected) || !strings.Contains(err.Error(), `"tenant"`) {
		t.Errorf("a header with no place: %v", err)
	}
	for header, format := range map[string]extensionFormat{"tenant": formatNone, message.HeaderHops: "", "traceparent": ""} {
		if w, err := write(format, opaque, header); err != nil || !bytes.Equal(w.Extension, opaque) {
			t.Errorf("%s with the extension %q: got %+v, %v", header, format, w, err)
		}
	}
	for _, l := range []layout{guidFirst, lengthFirst} {
		list := l.append(nil, [16]byte{1}, opaque)
		w, err := write("", list, "tenant")
		if err != nil {
			t.Fatal(err)
		}
		back := readMessage(w, dialect{}, noon).Message
		if own, _ := back.Native.Get(fieldExtension); back.Headers.Text("tenant") != "acme" || !bytes.Equal(own.Bytes(), list) {
			t.Errorf("beside a list that is %s, it came back as %+v", l, back)
		}
	}
}
