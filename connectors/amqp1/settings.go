package amqp1

import (
	"cmp"
	"errors"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/qbridge/qbridge/connectors"
)

// The SASL mechanisms, and "none" for a peer without that layer.
const (
	saslPlain     = "plain"
	saslAnonymous = "anonymous"
	saslExternal  = "external"
	saslNone      = "none"
)

type settings struct {
	URLs             []connectors.URL `yaml:"url" doc:"The broker, as amqp://host:port or amqps://host:port. Of several, the first that answers is used."`
	connectors.Login `yaml:",inline"`
	SASL             string          `yaml:"sasl" enum:"plain,anonymous,external,none" doc:"How to log in. The default is plain with a user, external with only a client certificate, and otherwise anonymous."`
	Hostname         string          `yaml:"hostname" doc:"The host name in the open frame, which selects a virtual host. The default is the URL's host, or vhost:NAME if its path is /NAME."`
	TLS              *connectors.TLS `yaml:"tls" doc:"Certificates for amqps."`
	Capabilities     []string        `yaml:"capabilities" doc:"The capabilities of every address that gives none. The default on ActiveMQ Artemis is queue."`
	DeadLetter       string          `yaml:"dead_letter" doc:"The address of the dead-letter queue, which must exist. The default is the bridge's name and .dead."`

	servers []*url.URL
}

func (s *settings) Validate() []connectors.Problem {
	problems := connectors.Problems(slices.Concat(s.Problems(), s.TLS.Problems(), capabilityProblems(s.Capabilities)))
	if len(s.URLs) == 0 {
		problems.Add("url", "url is missing: give the broker as amqp://host:port")
	}
	for _, text := range s.URLs {
		server, err := parseURL(text)
		if err != nil {
			problems.Add("url", "%v", err)
			continue
		}
		s.servers = append(s.servers, server)
		if s.TLS != nil && server.Scheme != "amqps" {
			problems.Add("tls", "tls has no effect unless the url begins amqps://")
		}
		s.checkLogin(server, &problems)
	}
	if s.DeadLetter != "" {
		if _, err := connectors.ParseAddress(s, connectors.UseHome, s.DeadLetter); err != nil {
			problems.Add("dead_letter", "%v", err)
		}
	}
	return problems
}

// parseURL never quotes the URL, which may hold a password.
func parseURL(text connectors.URL) (*url.URL, error) {
	u, err := url.Parse(string(text))
	switch {
	case err != nil, strings.Contains(u.Path+u.RawQuery+u.Fragment, "@"):
		return nil, errors.New("this is not a valid URL: percent-encode its password, or give that as password")
	case u.Scheme != "amqp" && u.Scheme != "amqps":
		return nil, errors.New("the URL must begin amqp:// or amqps://")
	case u.Hostname() == "":
		return nil, errors.New("the URL has no host")
	case u.RawQuery != "" || u.Fragment != "":
		return nil, errors.New("the URL takes nothing after ? or #")
	}
	port := cmp.Or(u.Port(), map[string]string{"amqp": "5672", "amqps": "5671"}[u.Scheme])
	if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
		return nil, errors.New("the URL's port must be from 1 to 65535")
	}
	u.Host = net.JoinHostPort(u.Hostname(), port)
	return u, nil
}

func (s *settings) checkLogin(server *url.URL, problems *connectors.Problems) {
	hasPassword := s.Password != "" || s.PasswordFile != ""
	switch mechanism := s.mechanism(server); {
	case !slices.Contains([]string{saslPlain, saslAnonymous, saslExternal, saslNone}, mechanism):
		problems.Add("sasl", "sasl must be plain, anonymous, external or none")
	case s.user(server) == "" && (mechanism == saslPlain || hasPassword):
		problems.Add("user", "a login with a password needs a user")
	case mechanism == saslExternal && !s.hasCertificate():
		problems.Add("sasl", "sasl: external needs tls.cert_file and tls.key_file")
	}
}

func (s *settings) user(server *url.URL) string { return cmp.Or(s.User, server.User.Username()) }

func (s *settings) hasCertificate() bool { return s.TLS != nil && s.TLS.CertFile != "" }

func (s *settings) mechanism(server *url.URL) string {
	switch {
	case s.SASL != "":
		return strings.ToLower(s.SASL)
	case s.user(server) != "":
		return saslPlain
	case s.hasCertificate():
		return saslExternal
	default:
		return saslAnonymous
	}
}

func (s *settings) hostname(server *url.URL) string {
	if vhost := strings.TrimPrefix(server.Path, "/"); vhost != "" && s.Hostname == "" {
		return "vhost:" + vhost
	}
	return cmp.Or(s.Hostname, server.Hostname())
}

func (s *settings) NewAddress(use connectors.Use) connectors.Address {
	return &address{read: use != connectors.UseHome, written: use != connectors.UseStandIn, defaults: s.Capabilities}
}

func (s *settings) BridgeQueues(names connectors.BridgeQueueNames) connectors.BridgeQueues {
	optional := connectors.Traits{Optional: true}
	replies := connectors.Traits{Optional: true, TokensAsUUIDs: true}
	dead := cmp.Or(s.DeadLetter, names.Dead)
	capabilities := slices.DeleteFunc(slices.Clone(s.Capabilities), func(c string) bool { return c == "topic" }) // a topic stores nothing
	return connectors.BridgeQueues{
		Dead:            &address{Address: dead, Capabilities: capabilities, read: true, written: true, deadLetters: true},
		Replies:         &address{Address: names.Replies, Capabilities: capabilities, read: true, replies: true, traits: replies},
		ConnectorQueues: []connectors.Address{&address{Address: names.Connector, Capabilities: capabilities, read: true, traits: optional}},
	}
}

func (s *settings) ReplyAddress(replyTo string) (connectors.Address, error) {
	parsed, err := connectors.ParseAddress(s, connectors.UseHome, replyTo)
	if err != nil {
		return nil, err
	}
	reply := parsed.(*address)
	reply.callers = true
	reply.traits.Temporary = reply.looksTemporary()
	return reply, nil
}

func (*settings) ReturnAddress(replies connectors.Address, _ string) (replyTo string, holdsToken bool) {
	return replies.String(), false
}

func (s *settings) Open(env connectors.Env) connectors.System {
	return &system{bridge: env.Bridge, log: env.Log, readers: newPool(s), writers: newPool(s), consumers: map[string]*soleConsumer{}}
}
