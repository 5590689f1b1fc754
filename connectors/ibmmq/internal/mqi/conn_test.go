package mqi

import (
	"bytes"
	"strings"
	"testing"

	"github.com/qbridge/qbridge/internal/testing/mqsim"
	"github.com/qbridge/qbridge/internal/wire/mqmd"
)

func start(t *testing.T) (*mqsim.QueueManager, *Conn, *Queue) {
	t.Helper()
	qm := mqsim.Start(t, mqsim.Options{})
	qm.Define("Q")
	library, err := Load(qm.Library)
	must(t, err)
	conn, err := library.Connect(&Target{
		QueueManager: qm.Name, Channel: mqsim.Channel, ConnectionName: strings.Replace(qm.Address, ":", "(", 1) + ")",
		User: mqsim.User, Password: mqsim.Password,
	})
	must(t, err)
	t.Cleanup(conn.Disconnect)
	q, err := conn.Open(Name{Queue: "Q"}, InputExclusive|Output)
	must(t, err)
	return qm, conn, q
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestMessagesOfAnySizeComeBackWhole(t *testing.T) {
	_, conn, q := start(t)
	var buffer Buffer
	for _, size := range []int{0, firstRoom, firstRoom + 1, 3 << 20, 5} {
		d, data := mqmd.New(), bytes.Repeat([]byte{byte(size + 1)}, size)
		must(t, q.Put(&d, data, DefaultContext))
		must(t, conn.Commit())
		if values, err := conn.Inquire(Name{Queue: q.Name}, Depth, OpenInputCount); err != nil || values[0] != 1 || values[1] != 1 {
			t.Errorf("depth and readers: %v, %v", values, err)
		}
		if m, err := q.Get(&buffer, Take, Selector{}, 0); err != nil || !bytes.Equal(m.Data, data) {
			t.Errorf("%d bytes came back as %d, %v", size, len(m.Data), err)
		}
	}
}

func TestDisconnectNeverCommits(t *testing.T) {
	for _, failures := range []int{0, 1, 100} {
		qm, conn, q := start(t)
		qm.Put("Q", mqsim.Text("held"))
		_, err := q.Get(&Buffer{}, Take, Selector{}, 0)
		must(t, err)
		for range failures {
			qm.Fail(mqsim.Fault{Call: "MQBACK", Reason: 2195})
		}
		if conn.Disconnect(); qm.Depth("Q") != 1 {
			t.Errorf("with %d failing calls of MQBACK, the message is gone", failures)
		}
	}
}

func TestRollbackReportedAsAWarningIsAnError(t *testing.T) {
	qm, conn, _ := start(t)
	qm.Fail(mqsim.Fault{Call: "MQCMIT", Reason: mqsim.BackedOut})
	if err := conn.Commit(); err == nil || err.Error() != "MQCMIT: MQRC_BACKED_OUT (2003)" {
		t.Errorf("got %v", err)
	}
}

func TestContextMustBeOpenedFor(t *testing.T) {
	_, _, q := start(t)
	d := mqmd.New()
	if err := q.Put(&d, nil, IdentityContext); ReasonOf(err) != 2096 {
		t.Errorf("got %v", err)
	}
}
