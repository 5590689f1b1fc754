package kafka

import (
	"cmp"
	"errors"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/qbridge/qbridge/connectors"
)

// The SASL mechanisms.
const (
	saslPlain    = "plain"
	saslScram256 = "scram-sha-256"
	saslScram512 = "scram-sha-512"
	saslOAuth    = "oauthbearer"
)

var compressions = map[string]kgo.CompressionCodec{
	"none": kgo.NoCompression(), "gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(),
	"lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
}

type settings struct {
	Brokers          []string `yaml:"brokers" doc:"Some of the cluster's brokers, as host:port. The bridge learns the others from them."`
	connectors.Login `yaml:",inline"`
	SASL             string          `yaml:"sasl" enum:"plain,scram-sha-256,scram-sha-512,oauthbearer" doc:"How to log in. Without it, the bridge logs in only by its client certificate, if it has one."`
	TokenFile        connectors.Path `yaml:"token_file" doc:"A file that holds the token for oauthbearer, read at each login."`
	TLS              *connectors.TLS `yaml:"tls" doc:"Turns on TLS. An empty map trusts the host's own authorities."`
	Compression      string          `yaml:"compression" enum:"none,gzip,snappy,lz4,zstd" doc:"How the bridge compresses the batches that it writes. The default is none."`

	proxy string // for tests, where every connection goes
}

func (s *settings) Validate() []connectors.Problem {
	problems := connectors.Problems(slices.Concat(s.Problems(), s.TLS.Problems()))
	if len(s.Brokers) == 0 {
		problems.Add("brokers", "brokers is missing: give at least one as host:port")
	}
	for i, broker := range s.Brokers {
		address, err := parseBroker(broker)
		problems.Check("brokers", err)
		s.Brokers[i] = address
	}
	s.Compression = cmp.Or(s.Compression, "none")
	if _, known := compressions[s.Compression]; !known {
		problems.Add("compression", "compression must be none, gzip, snappy, lz4 or zstd")
	}
	s.checkLogin(&problems)
	return problems
}

// parseBroker adds the usual port. It never quotes the text, which may be a URL with a password.
func parseBroker(text string) (string, error) {
	switch {
	case strings.Contains(text, ","):
		return "", errors.New("give the brokers as a list: [kafka-1:9092, kafka-2:9092]")
	case strings.ContainsAny(text, "/@ \t\r\n"):
		return "", errors.New("give each broker as host:port, with no scheme or login; the keys tls and sasl say how to connect")
	}
	host, port, err := net.SplitHostPort(text)
	if err != nil {
		host, port, err = net.SplitHostPort(text + ":9092")
	}
	if err != nil || host == "" {
		return "", errors.New("give each broker as host:port, with an IPv6 address in square brackets")
	}
	if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
		return "", errors.New("a broker's port must be from 1 to 65535")
	}
	return net.JoinHostPort(host, port), nil
}

func (s *settings) checkLogin(problems *connectors.Problems) {
	hasPassword := s.Password != "" || s.PasswordFile != ""
	switch s.SASL {
	case "":
		if s.User != "" || hasPassword {
			problems.Add("sasl", "a user and password need sasl: plain, scram-sha-256 or scram-sha-512")
		}
	case saslPlain, saslScram256, saslScram512:
		if s.User == "" || !hasPassword {
			problems.Add("sasl", "sasl: %s needs user, and password or password_file", s.SASL)
		}
	case saslOAuth:
		if s.TokenFile == "" || s.User != "" || hasPassword {
			problems.Add("sasl", "sasl: oauthbearer needs token_file, and takes no user or password")
		}
	default:
		problems.Add("sasl", "sasl must be plain, scram-sha-256, scram-sha-512 or oauthbearer")
	}
	if s.TokenFile != "" && s.SASL != saslOAuth {
		problems.Add("token_file", "token_file has no effect without sasl: oauthbearer")
	}
}

func (*settings) NewAddress(use connectors.Use) connectors.Address {
	a := &address{use: use, partition: everyPartition}
	if use == connectors.UseTopic {
		a.role = roleTopic
	}
	return a
}

func (*settings) BridgeQueues(names connectors.BridgeQueueNames) connectors.BridgeQueues {
	return connectors.BridgeQueues{
		Dead:            ownAddress(names.Dead, roleDead),
		Replies:         ownAddress(names.Replies, roleReplies),
		ConnectorQueues: []connectors.Address{ownAddress(names.Connector, roleConnector)},
	}
}

// Subscription is the same topic, read in a consumer group of that name.
func (*settings) Subscription(topic connectors.Address, name string) connectors.Address {
	a := *addressOf(topic)
	a.role, a.subscription, a.Start = roleSubscription, name, cmp.Or(a.Start, startNew)
	return &a
}

func (*settings) LegalName(name string) string { return legalTopic(name) }
