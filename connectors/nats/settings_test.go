package nats

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"
	"pgregory.net/rapid"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/routing"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

func TestSettingsProblems(t *testing.T) {
	url := []connectors.URL{"nats://host"}
	for want, s := range map[string]*settings{
		"needs url or embedded": {},
		"the scheme must be":    at("amqp://me:hunter2@host"),
		"is not a URL":          at("nats://me:hunter2@host:port"),
		"url or embedded, not":  {URLs: url, Embedded: &embeddedSettings{Dir: "d"}},
		"needs dir":             {Embedded: &embeddedSettings{}},
		"not a host and port":   {Embedded: &embeddedSettings{Dir: "d", Listen: "4222"}},
		"token or creds_file":   {URLs: url, Token: "hunter2", CredsFile: "f"},
		"a password needs":      {URLs: url, Login: connectors.Login{Password: "hunter2"}},
		"cannot have a wild":    {URLs: url, DeadLetter: "dead.*"},
	} {
		if got := fmt.Sprint(s.Validate()); !strings.Contains(got, want) || strings.Contains(got, "hunter2") {
			t.Errorf("got %s, want %q and no secret", got, want)
		}
	}
}

func TestURLLists(t *testing.T) {
	s := valid(t, &settings{URLs: []connectors.URL{"nats://me:a,b@one:1, tls://two:2", "three,four:4"}})
	login := must(s.readLogin())
	if want := []string{"nats://one:1", "tls://two:2", "nats://three", "nats://four:4"}; !slices.Equal(s.servers, want) ||
		login.User != "me" || login.Password != "a,b" {
		t.Errorf("got %v and %+v", s.servers, login)
	}
}

func TestAddressProblems(t *testing.T) {
	for want, a := range map[string]address{
		"holds a space":       {Subject: "a b"},
		"empty word":          {Subject: "a..b"},
		"before its end":      {Subject: "a.>.b"},
		"reserved":            {Subject: "$JS.API.STREAM.PURGE.x"},
		"at most 1024":        {Subject: strings.Repeat("a", 1025)},
		`name "a.b"`:          {Stream: "a.b"},
		"start must be":       {Start: "last"},
		"a core subject has":  {Core: true, Consumer: "c"},
		"replicas must be fr": {Replicas: 7},
	} {
		a.settings = new(settings)
		if got := fmt.Sprint(a.Resolve("orders")); !strings.Contains(got, want) {
			t.Errorf("got %s, want %q", got, want)
		}
	}
}

func TestLegalName(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		name := rapid.OneOf(rapid.String(), rapid.StringMatching(`[a.*>$ ]{0,6}`)).Draw(t, "name")
		legal := new(settings).LegalName(name)
		if err := checkLiteral(legal); err != nil || checkLiteral(name) == nil && legal != name || checkName(uniqueNameFor(legal)) != nil {
			t.Fatalf("%q became %q: %v", name, legal, err)
		}
	})
}

func TestPatterns(t *testing.T) {
	for _, c := range []struct {
		a, b            string
		covers, overlap bool
	}{
		{"a.b", "a.b", true, true}, {"a.*", "a.b", true, true}, {"a.>", "a.b.c", true, true}, {"a.>", "a.*", true, true},
		{"a.>", "a", false, false}, {"a.*", "a.b.c", false, false}, {"a.*", "a.>", false, true}, {"a.b", "a.*", false, true},
		{"*.b", "a.*", false, true}, {"a", "a.b", false, false}, {"a.b", "a.c", false, false}, {"a.b", "a", false, false},
	} {
		if routing.Includes(c.a, c.b) != c.covers || routing.Overlap(c.a, c.b) != c.overlap || routing.Overlap(c.b, c.a) != c.overlap {
			t.Errorf("wrong about %+v", c)
		}
	}
}

func fileWith(t *testing.T, text []byte) connectors.Path {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, text, 0o600); err != nil {
		t.Fatal(err)
	}
	return connectors.Path(path)
}

func TestLogins(t *testing.T) {
	operator, account, user := must(nkeys.CreateOperator()), must(nkeys.CreateAccount()), must(nkeys.CreateUser())
	public := func(key nkeys.KeyPair) string { return must(key.PublicKey()) }
	accountClaims := jwt.NewAccountClaims(public(account))
	system := must(nkeys.CreateAccount())
	creds := must(jwt.FormatUserConfig(must(jwt.NewUserClaims(public(user)).Encode(account)), must(user.Seed())))
	certs := testbroker.NewCerts(t)

	for name, c := range map[string]struct {
		server string
		login  func(s *settings)
	}{
		"user in the URL": {`authorization { user: me, password: "p@ss" }`, func(s *settings) {
			s.URLs[0] = connectors.URL(strings.Replace(string(s.URLs[0]), "//", "//me:p%40ss@", 1))
		}},
		"token file": {"authorization { token: secret }", func(s *settings) { s.TokenFile = fileWith(t, []byte("secret\r\n")) }},
		"nkey": {fmt.Sprintf("authorization { users: [{nkey: %s}] }", public(user)), func(s *settings) {
			s.NKeyFile = fileWith(t, must(user.Seed()))
		}},
		"creds": {fmt.Sprintf("operator: %q\nsystem_account: %s\nresolver: MEMORY\nresolver_preload: {%s: %q, %s: %q}",
			must(jwt.NewOperatorClaims(public(operator)).Encode(operator)), public(system),
			public(account), must(accountClaims.Encode(operator)),
			public(system), must(jwt.NewAccountClaims(public(system)).Encode(operator)),
		), func(s *settings) { s.CredsFile = fileWith(t, creds) }},
		"client certificate": {
			fmt.Sprintf("tls { cert_file: %q, key_file: %q, ca_file: %q, verify: true, timeout: 30 }", certs.ServerCert, certs.ServerKey, certs.CA),
			func(s *settings) { s.TLS = clientTLS(certs) },
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := &bench{T: t, ctx: t.Context(), server: testbroker.StartNATS(t, c.server)}
			if _, err := b.open(valid(t, at(b.server.URL))).link(b.ctx, readConn); err == nil {
				t.Error("it connected with no login")
			}
			s := at(b.server.URL)
			s.URLs = append(s.URLs, connectors.URL(testbroker.FreeAddr(t))) // one server is down
			c.login(s)
			sys := b.open(valid(t, s))
			testbroker.Eventually(t, func() error { _, err := sys.link(b.ctx, readConn); return err })
		})
	}
}

func clientTLS(certs testbroker.Certs) *connectors.TLS {
	return &connectors.TLS{CAFile: connectors.Path(certs.CA), CertFile: connectors.Path(certs.ClientCert), KeyFile: connectors.Path(certs.ClientKey)}
}

func TestEmbeddedListenerWithTLSAndLogin(t *testing.T) {
	t.Parallel()
	certs, listen := testbroker.NewCerts(t), testbroker.FreeAddr(t)
	s := valid(t, &settings{
		Embedded: &embeddedSettings{Dir: connectors.Path(t.TempDir()), Listen: listen}, Token: "secret",
		TLS: &connectors.TLS{CertFile: connectors.Path(certs.ServerCert), KeyFile: connectors.Path(certs.ServerKey)},
	})
	sys, _ := s.Open(connectors.Env{Bridge: "qbridge"}).(embeddedSystem)
	b := &bench{T: t, ctx: t.Context(), settings: s, system: sys.system}
	defer func() { b.check(sys.Close(b.ctx)) }()
	b.check(sys.Listen(b.ctx))
	queue := b.standIn(address{})
	b.provision(queue)

	secure, patient := nats.Secure(certs.ClientTLS(t)), nats.Timeout(testbroker.Patience)
	_, err := nats.Connect(listen, secure, patient, nats.Token("wrong"))
	b.wantClass(err, nats.ErrAuthorization)
	conn := must(nats.Connect(listen, secure, patient, nats.Token("secret")))
	defer conn.Close()
	must(conn.Request(queue.Subject, []byte("1"), testbroker.Patience))
	b.wantStored(queue, []int{1})
	if traits := queue.Traits(); !traits.Local || !traits.Spooled {
		t.Errorf("the traits are %+v", traits)
	}
}
