//go:build !noibmmq

package integration

import (
	"strings"
	"testing"

	"github.com/qbridge/qbridge/internal/testing/mqsim"
	"github.com/qbridge/qbridge/internal/testing/msmqsim"
	"github.com/qbridge/qbridge/internal/testing/testwine"
)

func TestWindowsKeepsLabelAndApplIdentityDataTogether(t *testing.T) {
	s := newNativeSite(t).installMSMQ()
	qm := mqsim.Start(t, mqsim.Options{})
	s.computer.InstallDLL("mqsim.dll", testwine.Source(t, "internal/testing/mqsim/library/mqsim.c"), "-static", "-lpthread", "-lws2_32")
	qm.Library = `C:\windows\system32\mqsim.dll`
	qm.Define("TO.HOST", "TO.WINDOWS")
	s.msmq.Create(private("to-host"), msmqsim.Queue{Transactional: true})
	s.msmq.Create(private("to-windows"), msmqsim.Queue{Transactional: true})
	s.setUp("", "\n  host: "+qm.YAML()+`
queues:
  to-host: {home: host, foreign_in: [windows], addresses: {host: TO.HOST}}
  to-windows: {home: windows, foreign_in: [host], addresses: {host: TO.WINDOWS}}`)
	s.start()

	long := strings.Repeat("0123456789", 5)
	for _, c := range []struct{ label, changedOnHost, want string }{{"Order 7", "", "Order 7"}, {long, "", long}, {long, "Invoice 8", "Invoice 8"}} {
		s.msmq.Send(private("to-host"), msmqsim.Message{Label: c.label, Body: []byte("body"), Transactional: true})
		m := qm.Get("TO.HOST")
		if want := c.label[:min(len(c.label), 32)]; m.ApplIdentityData != want {
			t.Errorf("the label %q became the ApplIdentityData %q", c.label, m.ApplIdentityData)
		}
		if c.changedOnHost != "" {
			m.ApplIdentityData = c.changedOnHost
		}
		qm.Put("TO.WINDOWS", m)
		s.awaitMessages(private("to-windows"), 1)
		if back := s.msmq.Receive(private("to-windows"))[0]; back.Label != c.want {
			t.Errorf("the label %q came back as %q, want %q", c.label, back.Label, c.want)
		}
	}
}
