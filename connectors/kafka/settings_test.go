package kafka

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/qbridge/qbridge/connectors"
)

func wantProblem(t *testing.T, input string, problems []connectors.Problem, want string) {
	t.Helper()
	if got := fmt.Sprint(problems); len(problems) != 1 || !strings.Contains(got, want) || strings.Contains(got, "hunter2") {
		t.Errorf("%s: got %s, want one problem that says %q", input, got, want)
	}
}

func TestMistakesInSettings(t *testing.T) {
	for keys, want := range map[string]string{
		`{}`:                                   "brokers is missing",
		`{brokers: ["a:1,b:2"]}`:               "as a list",
		`{brokers: ["SSL://me:hunter2@a:1"]}`:  "no scheme or login",
		`{brokers: ["::1"]}`:                   "square brackets",
		`{brokers: [""]}`:                      "host:port",
		`{brokers: ["a:70000"]}`:               "from 1 to 65535",
		`{brokers: [a], compression: brotli}`:  "compression must be",
		`{brokers: [a], user: u, password: p}`: "need sasl",
		`{brokers: [a], sasl: plain, user: u}`: "needs user, and password",
		`{brokers: [a], sasl: oauthbearer}`:    "needs token_file",
		`{brokers: [a], sasl: gssapi}`:         "sasl must be",
		`{brokers: [a], token_file: t}`:        "no effect",
	} {
		var s settings
		if err := yaml.Unmarshal([]byte(keys), &s); err != nil {
			t.Fatal(err)
		}
		wantProblem(t, keys, s.Validate(), want)
	}
	if got := valid(t, &settings{Brokers: []string{"a", "[::1]", "b:1"}}).Brokers; !slices.Equal(got, []string{"a:9092", "[::1]:9092", "b:1"}) {
		t.Errorf("the brokers are %v", got)
	}
}

func TestAnUnreadableLoginIsNotBlamedOnKafka(t *testing.T) {
	empty := filepath.Join(t.TempDir(), "token")
	if err := os.WriteFile(empty, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	missing := connectors.Login{User: "bridge", PasswordFile: connectors.Path(empty + ".missing")}
	for _, s := range []*settings{{SASL: saslOAuth, TokenFile: connectors.Path(empty)}, {SASL: saslPlain, Login: missing}, {SASL: saslScram256, Login: missing}} {
		_, _, err := s.mechanism().Authenticate(t.Context(), "localhost")
		if text := (&system{settings: s}).explainConnection(err).Error(); !strings.HasPrefix(text, "cannot log in") || !strings.Contains(text, empty) {
			t.Errorf("%s: %s", s.SASL, text)
		}
	}
}

func TestATokenFileAsEditorsSaveIt(t *testing.T) {
	s := settings{TokenFile: connectors.Path(filepath.Join(t.TempDir(), "token"))}
	for saved, want := range map[string]string{"a.b": "a.b", "a.b\r\n\n": "a.b", "\xef\xbb\xbfa.b\n": "a.b", "\xff\xfea\x00.\x00b\x00": "a.b", "\n": ""} {
		if err := os.WriteFile(string(s.TokenFile), []byte(saved), 0o600); err != nil {
			t.Fatal(err)
		}
		if got, err := s.readToken(t.Context()); got.Token != want || (err != nil) != (want == "") {
			t.Errorf("%q is read as %q, with the error %v", saved, got.Token, err)
		}
	}
}

func TestTLSToAPlainListenerSaysSo(t *testing.T) {
	b := newBench(t)
	b.settings.TLS = &connectors.TLS{}
	_, err := b.system.topic(b.ctx, b.topic, 0)
	b.wantError(err, nil, "cannot start TLS with "+b.Brokers[0])
}

func TestMistakesInAddresses(t *testing.T) {
	for keys, want := range map[string]string{
		`{topic: "a/b"}`:     "not a legal name",
		`{topic: ".."}`:      "not a legal name",
		`{topic: __offsets}`: "Kafka's own",
		`{start: earliest}`:  "all or new",
		`{on_gap: ignore}`:   "wait or skip",
		`{partitions: -1}`:   "partitions must be",
		`{replicas: 70000}`:  "replicas must be",
		`{group: workers}`:   "group is for queues",
	} {
		a := new(settings).NewAddress(connectors.UseTopic)
		if err := yaml.Unmarshal([]byte(keys), a); err != nil {
			t.Fatal(err)
		}
		wantProblem(t, keys, a.Resolve("orders"), want)
	}
	for _, name := range []string{"a b/ü", ".", "___x", strings.Repeat("x", 300)} {
		if err := checkTopic(new(settings).LegalName(name)); err != nil {
			t.Errorf("the legal form of %q: %v", name, err)
		}
	}
}
