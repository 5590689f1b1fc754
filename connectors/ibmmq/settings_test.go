package ibmmq

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/testing/mqsim"
)

func TestMistakesInSettings(t *testing.T) {
	for want, s := range map[string]settings{
		"give queue_manager":   {},
		"hosts need a channel": {Hosts: []string{"mq"}},
		"needs hosts":          {Channel: "C"},
		"one way to connect":   {Channel: "C", Hosts: []string{"mq"}, Bindings: true},
		"entry 2 is not":       {Channel: "C", Hosts: []string{"mq", "mq:port"}},
		"at most 20":           {Channel: strings.Repeat("C", 21), Hosts: []string{"mq"}},
		"listed twice":         {Bindings: true, TransmissionQueues: []string{"X", "X"}},
		"needs a user":         {Bindings: true, Login: connectors.Login{Password: "p"}},
		"come from the":        {CCDT: "ccdt.json", TLS: &keyStore{CipherSpec: "ANY"}},
	} {
		if got := s.Validate(); len(got) != 1 || !strings.Contains(got[0].Message, want) {
			t.Errorf("got %v, want one problem with %q", got, want)
		}
	}
}

func TestNames(t *testing.T) {
	s := validated(t, settings{QueueManager: "QM1"})
	long := strings.Repeat("queue-", 10)
	if a, b := s.LegalName(long+"a"), s.LegalName(long+"b"); a == b || len(a) != 48 || s.LegalName("my-queue") != "my_queue" {
		t.Error(a, b)
	}
	for name, key := range map[string]string{"Q": "Q", "Q@QM1": "Q", "Q@FAR": "Q@FAR", "my-queue": "", long: ""} {
		if a, err := connectors.ParseAddress(s, connectors.UseHome, name); err != nil != (key == "") || err == nil && a.Key() != key {
			t.Errorf("%q: %v, %v", name, a, err)
		}
	}
	if got, _ := connectionName([]string{"a", "b:1", "c(2)", "[::1]:3"}); got != "a(1414),b(1),c(2),::1(3)" {
		t.Error(got)
	}
}

func TestWaysToConnect(t *testing.T) {
	qm, standby := mqsim.Start(t, mqsim.Options{}), mqsim.Start(t, mqsim.Options{})
	qm.Define("Q")
	t.Setenv("MQSIM_SOCKET", qm.ListenLocally())
	passwordFile := filepath.Join(t.TempDir(), "password")
	must(t, os.WriteFile(passwordFile, []byte(mqsim.Password+"\n"), 0o600))
	const client, local = 64 | 2048 | 33554432, 64 | 1024
	secure := simulated(qm)
	secure.Hosts, secure.Password, secure.PasswordFile = []string{qm.Address, standby.Address}, "", connectors.Path(passwordFile)
	secure.TLS = &keyStore{KeyStore: "/keys/me.kdb", KeyStorePassword: "secret", CertificateLabel: "me", PeerName: "CN=QM1"}
	for want, s := range map[mqsim.Connection]settings{
		{Options: local}: {Bindings: true},
		{Options: client, CCDT: "file:///etc/ccdt.json"}: {CCDT: "/etc/ccdt.json", QueueManager: "*ANY"},
		{
			Options: client, Channel: mqsim.Channel, User: mqsim.User, CipherSpec: "ANY_TLS12_OR_HIGHER", PeerName: "CN=QM1",
			KeyRepository: "/keys/me", KeyPassword: "secret", CertificateLabel: "me",
		}: secure,
	} {
		s.Library = connectors.Path(qm.Library)
		valid := validated(t, s)
		_, err := connectors.Inspect(t.Context(), open(t, valid), resolved(t, valid, connectors.UseHome, address{Queue: "Q"}))
		if diff := cmp.Diff(want, qm.LastConnection()); err != nil || diff != "" {
			t.Error(err, diff)
		}
	}
}

func TestConnectionsShareOneKeyStore(t *testing.T) {
	qm := mqsim.Start(t, mqsim.Options{})
	qm.Define("Q")
	read := func(store connectors.Path) error {
		s := simulated(qm)
		s.TLS = &keyStore{KeyStore: store}
		valid := validated(t, s)
		source, err := open(t, valid).OpenSource(t.Context(), resolved(t, valid, connectors.UseStandIn, address{Queue: "Q"}), connectors.SourceOptions{})
		if err != nil {
			return err
		}
		return source.Close(t.Context())
	}
	must(t, read("/keys/me.kdb"))
	wantError(t, read("/keys/other.kdb"), "MQRC_SSL_ALREADY_INITIALIZED (2391)", "one key store")
	must(t, read("/keys/me.kdb"))
}

func TestProvisionWritesTheMQSCThatIsNeeded(t *testing.T) {
	t.Parallel()
	qm := mqsim.Start(t, mqsim.Options{})
	s := simulated(qm)
	s.TransmissionQueues = []string{"BRIDGE.XMITQ"}
	valid := validated(t, s)
	system := open(t, valid)
	own := connectors.BridgeQueuesOf(valid, connectors.BridgeQueueNames{Dead: "qbridge.dead", Connector: "qbridge.connector", Replies: "qbridge.replies.web-0"})
	all := append(own.ConnectorQueues, own.Dead, own.Replies,
		resolved(t, valid, connectors.UseHome, address{Queue: "invoices"}),
		resolved(t, valid, connectors.UseStandIn, address{Queue: "ORDERS"}),
		resolved(t, valid, connectors.UseStandIn, address{Queue: "CLAIMS", QueueManager: "FAR"}))
	plan := func() (script, grants string) {
		for _, a := range all {
			change, err := connectors.Provision(t.Context(), system, a, connectors.ProvisionOptions{DryRun: true})
			must(t, err)
			script, grants = script+change.Script, grants+change.Grants
		}
		return script, grants
	}
	qm.Stop()
	offline, _ := plan()
	qm.Resume()
	script, grants := plan()
	if offline != script || strings.Contains(script, "AUTHREC") ||
		!strings.Contains(grants, "PROFILE('invoices') OBJTYPE(QUEUE) PRINCIPAL('bridge') AUTHADD(PUT,INQ,SETID)") {
		t.Errorf("with no queue manager:\n%s\nwith one:\n%s\n%s", offline, script, grants)
	}
	qm.MQSC(script + grants)
	if script, _ = plan(); script != "" {
		t.Errorf("still missing:\n%s", script)
	}
	for _, queue := range []string{"ORDERS", "CLAIMS", "ANY@QBRIDGE", "ANY@FAR"} {
		qm.Put(queue, mqsim.Text("body"))
	}
	if qm.Depth("BRIDGE.XMITQ") != 4 {
		t.Error("the definitions do not lead to the transmission queue")
	}
}

const dump = `* Script generated by dmpmqcfg
ALTER QMGR +
*  ALTDATE(2024-01-01) +
   DEADQ('DLQ') +
   FORCE
DEFINE QLOCAL('Orders.In') +
   BOQNAME('ORDERS.BACKOUT') +
*  CURDEPTH(0) +
   DESCR('it''s USAGE(XMITQ) in name only') +
   MAXDEPTH(100) +
   MAXMSGL(4194304) +
   NOTRIGGER +
   REPLACE
def ql(orders.backout) defpsist(yes)
DEFINE QLOCAL('DLQ') BOQNAME(' ')
DEFINE QALIAS('ORDERS') TARGET('Orders.In')
DEFINE QLOCAL('SYSTEM.ADMIN.COMMAND.QUEUE')
DEFINE QLOCAL('TO.QM2') USAGE(XMITQ)
DEFINE QLOCAL('qbridge.dead')
DEFINE QREMOTE('FAR') RQMNAME('QM2')
`

func TestDiscover(t *testing.T) {
	discoverer, _ := open(t, validated(t, settings{QueueManager: "QM1"})).(connectors.Discoverer)
	want := []connectors.Discovered{
		{Name: "DLQ", NotConsumed: "it is the queue manager's dead-letter queue"},
		{Name: "ORDERS.BACKOUT", NotConsumed: "it is the backout queue of Orders.In"},
		{Name: "Orders.In", Notes: []string{
			"MAXDEPTH(100): the length limit does not carry over",
			"BOQNAME(ORDERS.BACKOUT): consumers elsewhere will not move failing messages there",
			"applications may know it by an alias: ORDERS",
		}},
	}
	for _, text := range []string{dump, strings.ReplaceAll(dump, "\n", "\r\n"), strings.ReplaceAll(dump, "\n", "\r")} {
		got, err := discoverer.Discover(t.Context(), strings.NewReader(text))
		got = slices.DeleteFunc(got, func(d connectors.Discovered) bool { return d.Skipped != "" })
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Error(err, diff)
		}
	}
	_, err := discoverer.Discover(t.Context(), strings.NewReader(`{"queues": []}`))
	wantError(t, err, "no DEFINE")
	if _, err := discoverer.Discover(t.Context(), nil); !errors.Is(err, errors.ErrUnsupported) {
		t.Error(err)
	}
}
