package ibmmq

import (
	"cmp"
	"fmt"
	"net"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/ibmmq/internal/mqi"
	"github.com/qbridge/qbridge/internal/wire/mqmd"
)

type settings struct {
	QueueManager     string          `yaml:"queue_manager" doc:"The queue manager's name. With a CCDT, *NAME selects a group."`
	Channel          string          `yaml:"channel" doc:"The server-connection channel."`
	Hosts            []string        `yaml:"hosts" doc:"Listeners as host:port, tried in order."`
	CCDT             connectors.Path `yaml:"ccdt" doc:"A client channel definition table, in place of channel and hosts."`
	CCDTURL          connectors.URL  `yaml:"ccdt_url" doc:"The URL of such a table."`
	Bindings         bool            `yaml:"bindings" doc:"Connect to a queue manager on this machine, with no channel."`
	connectors.Login `yaml:",inline"`
	TLS              *keyStore       `yaml:"tls" doc:"TLS, by IBM's key store."`
	Library          connectors.Path `yaml:"library" doc:"IBM's client library, if it is not in the usual place."`

	TransmissionQueues []string `yaml:"transmission_queue" doc:"Transmission queues that the bridge reads in place of a channel."`
	DeadLetter         string   `yaml:"dead_letter" doc:"The queue for dead letters. The default is <name>.dead."`
	StateQueue         string   `yaml:"state_queue" doc:"The queue that exactly-once delivery keeps its records in. The default is <name>.state."`
	ModelQueue         string   `yaml:"model_queue" doc:"The model of the request command's temporary queue."`
}

type keyStore struct {
	KeyStore         connectors.Path   `yaml:"key_store" doc:"A CMS (.kdb) or PKCS#12 (.p12) key store."`
	KeyStorePassword connectors.Secret `yaml:"key_store_password" doc:"Its password, if there is no stash file."`
	CertificateLabel string            `yaml:"certificate_label" doc:"The label of the bridge's certificate in the store."`
	CipherSpec       string            `yaml:"cipher_spec" doc:"The channel's CipherSpec. The default is ANY_TLS12_OR_HIGHER."`
	PeerName         string            `yaml:"peer_name" doc:"A pattern that the queue manager's distinguished name must match."`
}

// checkName checks a name that may be absent.
func checkName(ps *connectors.Problems, key, name string, width int) {
	if len(name) > width || strings.ContainsFunc(name, illegalInName) {
		ps.Add(key, "%q is not an IBM MQ name: use at most %d letters, digits and . / _ %%", name, width)
	}
}

func checkLength(ps *connectors.Problems, key, text string, width int) {
	if len(text) > width {
		ps.Add(key, "IBM MQ allows %d bytes here, and this has %d", width, len(text))
	}
}

func (s *settings) Validate() []connectors.Problem {
	const channelWidth = 20
	ps := connectors.Problems(s.Problems())
	s.ModelQueue = cmp.Or(s.ModelQueue, "SYSTEM.DEFAULT.MODEL.QUEUE")
	checkName(&ps, "queue_manager", strings.TrimPrefix(s.QueueManager, "*"), mqmd.NameWidth)
	checkName(&ps, "channel", s.Channel, channelWidth)
	checkName(&ps, "dead_letter", s.DeadLetter, mqmd.NameWidth)
	checkName(&ps, "state_queue", s.StateQueue, mqmd.NameWidth)
	checkName(&ps, "model_queue", s.ModelQueue, mqmd.NameWidth)
	for i, name := range s.TransmissionQueues {
		checkName(&ps, "transmission_queue", name, mqmd.NameWidth)
		if name == "" || slices.Contains(s.TransmissionQueues[:i], name) {
			ps.Add("transmission_queue", "%q is empty, or listed twice", name)
		}
	}
	if s.User == "" && (s.Password != "" || s.PasswordFile != "") {
		ps.Add("user", "a password needs a user")
	}
	s.validateRoute(&ps)
	if s.TLS != nil {
		s.validateTLS(&ps)
	}
	return ps
}

func (s *settings) validateRoute(ps *connectors.Problems) {
	const connectionNameWidth = 264
	direct, table := len(s.Hosts) > 0 || s.Channel != "", s.CCDT != "" || s.CCDTURL != ""
	switch {
	case s.CCDT != "" && s.CCDTURL != "":
		ps.Add("ccdt_url", "give ccdt or ccdt_url, not both")
	case direct && table, s.Bindings && (direct || table):
		ps.Add("", "choose one way to connect: channel with hosts, ccdt, or bindings")
	case direct && s.Channel == "":
		ps.Add("hosts", "hosts need a channel")
	case direct && len(s.Hosts) == 0:
		ps.Add("channel", "a channel needs hosts")
	case !direct && !table && !s.Bindings && s.QueueManager == "":
		ps.Add("", "give queue_manager, and channel with hosts, ccdt, or bindings")
	}
	name, err := connectionName(s.Hosts)
	if err != nil {
		ps.Add("hosts", "%v", err)
	}
	checkLength(ps, "hosts", name, connectionNameWidth)
}

func (s *settings) validateTLS(ps *connectors.Problems) {
	const storeWidth, labelWidth, cipherWidth = 256, 64, 32
	switch {
	case s.Bindings:
		ps.Add("tls", "local bindings use no TLS")
	case s.Channel == "" && (s.TLS.CipherSpec != "" || s.TLS.PeerName != ""):
		ps.Add("tls", "without channel and hosts, cipher_spec and peer_name come from the channel definition table")
	case s.TLS.KeyStore == "" && s.TLS.KeyStorePassword != "":
		ps.Add("tls.key_store_password", "a password needs a key_store")
	case s.Channel != "":
		s.TLS.CipherSpec = cmp.Or(s.TLS.CipherSpec, "ANY_TLS12_OR_HIGHER")
	}
	checkLength(ps, "tls.key_store", string(s.TLS.KeyStore), storeWidth)
	checkLength(ps, "tls.certificate_label", s.TLS.CertificateLabel, labelWidth)
	checkLength(ps, "tls.cipher_spec", s.TLS.CipherSpec, cipherWidth)
}

// connectionName writes hosts in MQ's way, host(port), which it also accepts.
func connectionName(hosts []string) (string, error) {
	names := make([]string, len(hosts))
	for i, given := range hosts {
		host, port, inMQForm := strings.Cut(strings.TrimSuffix(given, ")"), "(")
		if !inMQForm {
			var err error
			if host, port, err = net.SplitHostPort(given); err != nil {
				host, port = strings.Trim(given, "[]"), "1414"
			}
		}
		if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 || host == "" || strings.ContainsAny(host, " ,/@") {
			return "", fmt.Errorf("entry %d is not host:port", i+1)
		}
		names[i] = host + "(" + port + ")"
	}
	return strings.Join(names, ","), nil
}

// target reads the password as it is now.
func (s *settings) target() (*mqi.Target, error) {
	password, err := s.ReadPassword()
	if err != nil {
		return nil, err
	}
	t := &mqi.Target{
		QueueManager: s.QueueManager, Local: s.Bindings, Channel: s.Channel, CCDT: string(s.CCDTURL),
		User: s.User, Password: string(password),
	}
	if s.CCDT != "" {
		path, err := filepath.Abs(string(s.CCDT))
		if err != nil {
			return nil, err
		}
		t.CCDT = "file:///" + strings.TrimPrefix(filepath.ToSlash(path), "/")
	}
	if s.TLS != nil {
		// Clients before 9.3 add ".kdb" themselves, and later ones do if there is no extension.
		t.KeyRepository, t.KeyPassword = strings.TrimSuffix(string(s.TLS.KeyStore), ".kdb"), string(s.TLS.KeyStorePassword)
		t.CertificateLabel, t.CipherSpec, t.PeerName = s.TLS.CertificateLabel, s.TLS.CipherSpec, s.TLS.PeerName
	}
	t.ConnectionName, err = connectionName(s.Hosts)
	return t, err
}

var processUser = sync.OnceValue(func() string {
	current, err := user.Current()
	if err != nil {
		return ""
	}
	return current.Username[strings.LastIndex(current.Username, `\`)+1:]
})

// ownUser is the bridge's own identity.
func (s *settings) ownUser() string { return cmp.Or(s.User, processUser()) }

func (s *settings) BridgeQueues(names connectors.BridgeQueueNames) connectors.BridgeQueues {
	own := connectors.BridgeQueues{
		Dead:            s.ownAddress(roleDead, cmp.Or(s.DeadLetter, s.LegalName(names.Dead))),
		Replies:         s.ownAddress(roleReplies, s.LegalName(names.Replies)),
		ConnectorQueues: []connectors.Address{s.ownAddress(roleConnector, s.LegalName(names.Connector))},
	}
	for _, name := range s.TransmissionQueues {
		own.ConnectorQueues = append(own.ConnectorQueues, s.ownAddress(roleTransmission, name))
	}
	return own
}

// ReturnAddress leaves the token to the ids: a responder can only put to a queue that is defined.
func (*settings) ReturnAddress(replies connectors.Address, _ string) (string, bool) {
	return replies.String(), false
}
