package nats

import (
	"cmp"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/qbridge/qbridge/connectors"
)

type settings struct {
	URLs             []connectors.URL `yaml:"url" doc:"The server, or a list of a cluster's servers."`
	connectors.Login `yaml:",inline"`
	Token            connectors.Secret `yaml:"token" doc:"A token to log in with."`
	TokenFile        connectors.Path   `yaml:"token_file" doc:"A file that holds the token, read at each connection."`
	NKeyFile         connectors.Path   `yaml:"nkey_file" doc:"A file that holds an NKey seed to log in with."`
	CredsFile        connectors.Path   `yaml:"creds_file" doc:"A credentials file, with a user's JWT and seed."`
	TLS              *connectors.TLS   `yaml:"tls" doc:"Certificates for TLS."`
	Domain           string            `yaml:"domain" doc:"The JetStream domain, if not the server's own."`
	InboxPrefix      string            `yaml:"inbox_prefix" doc:"Where the bridge receives answers. The default is _INBOX."`
	UTF8Headers      bool              `yaml:"utf8_headers" doc:"Write header values as UTF-8, which not every client can read, rather than as ASCII."`
	DeadLetter       string            `yaml:"dead_letter" doc:"The subject of dead letters. The default is <name>.dead, or <name>.<domain>.dead."`
	Embedded         *embeddedSettings `yaml:"embedded" doc:"Run the server inside the bridge, in place of url."`

	servers  []string      // the URLs without their logins
	urlLogin *url.Userinfo // the first login among them
}

type embeddedSettings struct {
	Listen   string              `yaml:"listen" doc:"The host and port that applications connect to."`
	Dir      connectors.Path     `yaml:"dir" doc:"The directory that holds the messages."`
	MaxBytes connectors.ByteSize `yaml:"max_bytes" doc:"What it may hold before it refuses messages. The default is three quarters of the free disk."`
}

func (s *settings) Validate() []connectors.Problem {
	found := connectors.Problems(slices.Concat(s.Problems(), s.TLS.Problems()))
	if s.Embedded != nil {
		s.checkEmbedded(&found)
	} else {
		s.parseURLs(&found)
	}
	s.checkOneLogin(&found)
	s.InboxPrefix = cmp.Or(s.InboxPrefix, "_INBOX")
	found.Check("inbox_prefix", checkLiteral(s.InboxPrefix))
	if s.DeadLetter != "" {
		found.Check("dead_letter", checkLiteral(s.DeadLetter))
	}
	found.Check("domain", checkName(s.Domain))
	return found
}

func (s *settings) parseURLs(found *connectors.Problems) {
	if len(s.URLs) == 0 {
		found.Add("", "a nats system needs url or embedded")
	}
	for _, entry := range s.URLs {
		for _, text := range splitURLs(string(entry)) {
			if !strings.Contains(text, "://") {
				text = "nats://" + text
			}
			switch u, err := url.Parse(text); {
			case err != nil || u.Hostname() == "" || strings.Contains(u.Path+u.RawQuery+u.Fragment, "@"):
				// What cannot be parsed cannot be quoted either: any part may be a password.
				found.Add("url", "this is not a URL like nats://host:4222")
			case !slices.Contains([]string{"nats", "tls", "ws", "wss"}, u.Scheme):
				found.Add("url", "the scheme must be nats, tls, ws or wss")
			default:
				if s.urlLogin == nil {
					s.urlLogin = u.User
				}
				s.servers = append(s.servers, u.Scheme+"://"+u.Host+u.EscapedPath())
			}
		}
	}
}

// splitURLs splits a list written with commas, as NATS's own tools take it. A
// comma in a password is not followed by a scheme.
func splitURLs(list string) (urls []string) {
	for i, part := range strings.Split(list, ",") {
		if i > 0 && strings.Contains(list, "@") && !strings.Contains(part, "://") {
			urls[len(urls)-1] += "," + part
		} else {
			urls = append(urls, strings.TrimSpace(part))
		}
	}
	return urls
}

func (s *settings) checkEmbedded(found *connectors.Problems) {
	if len(s.URLs) > 0 {
		found.Add("url", "give url or embedded, not both")
	}
	if s.Embedded.Dir == "" {
		found.Add("embedded", "embedded needs dir, the directory that holds the messages")
	}
	if s.Embedded.MaxBytes < 0 {
		found.Add("embedded.max_bytes", "max_bytes cannot be negative")
	}
	if listen := s.Embedded.Listen; listen != "" {
		_, port, err := net.SplitHostPort(listen)
		if _, portErr := strconv.ParseUint(port, 10, 16); err != nil || portErr != nil {
			found.Add("embedded.listen", "%q is not a host and port like 127.0.0.1:4222", listen)
		}
	}
	if s.NKeyFile != "" || s.CredsFile != "" || s.Domain != "" {
		found.Add("embedded", "an embedded server takes no nkey_file, creds_file or domain")
	}
	if s.TLS != nil && s.TLS.CertFile == "" {
		found.Add("tls", "an embedded server needs cert_file and key_file for TLS")
	}
}

func (s *settings) checkOneLogin(found *connectors.Problems) {
	first := ""
	for _, login := range []struct {
		key   string
		given bool
	}{
		{"user", s.User != ""}, {"token", s.Token != ""}, {"token_file", s.TokenFile != ""},
		{"nkey_file", s.NKeyFile != ""}, {"creds_file", s.CredsFile != ""},
	} {
		if login.given && first != "" {
			found.Add(login.key, "give %s or %s, not both", first, login.key)
		} else if login.given {
			first = login.key
		}
	}
	if (s.Password != "" || s.PasswordFile != "") && s.User == "" && s.urlLogin == nil {
		found.Add("", "a password needs a user")
	}
}

func (s *settings) NewAddress(use connectors.Use) connectors.Address {
	a := &address{use: use, settings: s}
	if use == connectors.UseTopic {
		a.role = roleTopic
	}
	return a
}

func (s *settings) BridgeQueues(names connectors.BridgeQueueNames) connectors.BridgeQueues {
	dead := s.ownAddress(names.Dead, roleDead, connectors.UseHome)
	if s.DeadLetter != "" {
		dead.Subject, dead.former = s.DeadLetter, nil
	}
	return connectors.BridgeQueues{
		Dead:            dead,
		Replies:         s.ownAddress(names.Replies, roleReplies, connectors.UseStandIn),
		ConnectorQueues: []connectors.Address{s.ownAddress(names.Connector, roleConnector, connectors.UseStandIn)},
	}
}

// ownAddress puts the domain after the first word, because subjects cross the leaf links between domains.
func (s *settings) ownAddress(name string, r role, use connectors.Use) *address {
	a := &address{Subject: s.LegalName(name), role: r, use: use, settings: s}
	if s.Domain == "" {
		return a
	}
	return &address{Subject: s.LegalName(strings.Replace(name, ".", "."+s.Domain+".", 1)), former: a, role: r, use: use, settings: s}
}

func (s *settings) ReplyAddress(replyTo string) (connectors.Address, error) {
	if err := checkLiteral(replyTo); err != nil {
		return nil, fmt.Errorf("reply address: %w", err)
	}
	return &address{Subject: replyTo, role: roleCaller, use: connectors.UseHome, settings: s}, nil
}

func (*settings) ReturnAddress(replies connectors.Address, token string) (string, bool) {
	return addressOf(replies).Subject + "." + token, true
}

func (s *settings) Subscription(topic connectors.Address, name string) connectors.Address {
	a := *addressOf(topic)
	a.role, a.use, a.subscriber = roleSubscription, connectors.UseStandIn, nameFor(name)
	a.Start = cmp.Or(a.Start, startNew)
	return &a
}

func (*settings) LegalName(name string) string { return nearestSubject(name) }
