package config

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/message"
)

// fakeKinds stand in for the connectors. Only "nats" has topics and deduplicates.
var fakeKinds = []connectors.Kind{
	{Name: "rabbitmq", NewSettings: func() connectors.Settings { return &fakeSettings{} }},
	{
		Name:        "nats",
		Fields:      []message.FieldSpec{{Name: "nats.subject", Kind: message.KindString, Role: message.RoleRoute}},
		NewSettings: func() connectors.Settings { return &fakeStreams{fakeSettings{streams: true}} },
	},
}

type fakeSettings struct {
	connectors.Settings // nil: the loader must call no other method

	URL              []connectors.URL `yaml:"url" doc:"Where it is."`
	connectors.Login `yaml:",inline"`
	TLS              *connectors.TLS     `yaml:"tls" doc:"Certificates."`
	DeadLetter       string              `yaml:"dead_letter" doc:"The dead-letter queue."`
	Heartbeat        time.Duration       `yaml:"heartbeat" doc:"A duration."`
	MaxBytes         connectors.ByteSize `yaml:"max_bytes" doc:"A size."`
	CCSID            int16               `yaml:"ccsid" doc:"A small number."`
	Compress         *bool               `yaml:"compress" doc:"A boolean."`

	streams bool
}

type fakeStreams struct {
	fakeSettings `yaml:",inline"`
}

func (*fakeStreams) Subscription(topic connectors.Address, _ string) connectors.Address { return topic }

func (s *fakeSettings) Validate() []connectors.Problem {
	problems := append(s.Problems(), s.TLS.Problems()...)
	if len(s.URL) == 0 || s.URL[0] == "" {
		problems = append(problems, connectors.Problem{Key: "url", Message: "url is required"})
	}
	return problems
}

func (s *fakeSettings) NewAddress(connectors.Use) connectors.Address {
	return &fakeAddress{streams: s.streams}
}

func (s *fakeSettings) BridgeQueues(names connectors.BridgeQueueNames) connectors.BridgeQueues {
	return connectors.BridgeQueues{
		Dead:            &fakeAddress{Queue: cmp.Or(s.DeadLetter, names.Dead), streams: s.streams},
		Replies:         &fakeAddress{Queue: names.Replies},
		ConnectorQueues: []connectors.Address{&fakeAddress{Queue: names.Connector}},
		HoldingPrefix:   &fakeAddress{Queue: names.HoldingPrefix},
	}
}

type fakeAddress struct {
	Queue     string         `yaml:"queue" doc:"Its name."`
	QueueType string         `yaml:"queue_type" enum:"classic,quorum" doc:"Its type."`
	Core      bool           `yaml:"core" doc:"It stores nothing."`
	Arguments message.Fields `yaml:"arguments" doc:"Its arguments."`

	streams bool
}

func (a *fakeAddress) Resolve(name string) []connectors.Problem {
	if a.Queue = cmp.Or(a.Queue, name); a.streams && strings.Contains(a.Queue, " ") {
		return []connectors.Problem{{Key: "queue", Message: "a subject has no spaces"}}
	}
	return nil
}

func (a *fakeAddress) String() string { return a.Queue }
func (a *fakeAddress) Key() string    { return a.Queue }

func (a *fakeAddress) Traits() connectors.Traits {
	traits := connectors.Traits{Volatile: a.Core}
	if a.streams {
		traits.Deduplication, traits.Patterns = connectors.DeduplicatesByDefault, []string{a.Queue}
		traits.RoutesPerMessage = strings.ContainsAny(a.Queue, "*>")
	}
	return traits
}

// systems begins most files in these tests, and has five lines.
const systems = `version: 1
systems:
  legacy: {kind: rabbitmq, url: "amqp://old"}
  cloud: {kind: nats, url: "nats://new"}
  host: {kind: rabbitmq, url: "amqp://third"}
`

const mainFile = "qbridge.yaml"

// writeFiles makes a directory with the main file and others, as pairs of name and
// text, and returns the main file's path.
func writeFiles(t testing.TB, text string, others ...string) string {
	t.Helper()
	dir := t.TempDir()
	for files := append([]string{mainFile, text}, others...); len(files) > 0; files = files[2:] {
		path := filepath.Join(dir, files[0])
		noError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		noError(t, os.WriteFile(path, []byte(files[1]), 0o600))
	}
	return filepath.Join(dir, mainFile)
}

func mustLoad(t testing.TB, text string, others ...string) *File {
	t.Helper()
	file, err := Load(writeFiles(t, text, others...), fakeKinds)
	noError(t, err)
	return file
}

// problemsOf returns the error of a bad configuration, with relative paths.
func problemsOf(t *testing.T, text string, others ...string) string {
	t.Helper()
	path := writeFiles(t, text, others...)
	_, err := Load(path, fakeKinds)
	if err == nil {
		t.Fatalf("accepted:\n%s", text)
	}
	return relative(path, err.Error())
}

func relative(path, text string) string {
	return strings.ReplaceAll(filepath.ToSlash(text), filepath.ToSlash(filepath.Dir(path))+"/", "")
}

func readText(t testing.TB, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	noError(t, err)
	return string(data)
}

func noError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func settingsOf(file *File, system string) *fakeSettings {
	if streams, ok := file.Systems[system].Settings.(*fakeStreams); ok {
		return &streams.fakeSettings
	}
	settings, _ := file.Systems[system].Settings.(*fakeSettings)
	return settings
}
