package rabbitmq

import (
	"cmp"
	"errors"
	"fmt"
	"hash/crc32"
	"net/url"
	"strings"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/text/clip"
)

type settings struct {
	URL              []connectors.URL `yaml:"url" doc:"The broker, as amqp://user:password@host:5672/vhost or amqps://; or a list of a cluster's nodes."`
	ManagementURL    connectors.URL   `yaml:"management_url" doc:"The management API, for discover, for warnings and to name consumers."`
	TLS              *connectors.TLS  `yaml:"tls" doc:"Certificates for amqps:// and https://."`
	DeadLetter       string           `yaml:"dead_letter" doc:"The queue for parked messages; by default the bridge's name and .dead."`
	connectors.Login `yaml:",inline"`

	nodes []node
}

var (
	_ connectors.TopicSettings = (*settings)(nil)
	_ connectors.Namer         = (*settings)(nil)
)

func (s *settings) Validate() []connectors.Problem {
	problems := connectors.Problems(append(s.Problems(), s.TLS.Problems()...))
	if len(s.URL) == 0 {
		problems.Add("url", "url is required, such as amqp://user:password@localhost:5672/")
	}
	for _, u := range s.URL {
		if rest, plain := strings.CutPrefix(string(u), "amqp://"); plain && s.TLS != nil {
			u = connectors.URL("amqps://" + rest) // whoever sets tls does not mean to log in in the clear
		}
		n, err := parseNode(u)
		if err != nil {
			problems.Check("url", err)
			continue
		}
		if len(s.nodes) > 0 && n.Vhost != s.nodes[0].Vhost {
			problems.Add("url", "every url must name the same virtual host")
		}
		s.nodes = append(s.nodes, n)
	}
	if s.ManagementURL != "" {
		if u, err := url.Parse(string(s.ManagementURL)); err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
			problems.Add("management_url", "management_url must look like http://localhost:15672")
		}
	}
	if s.DeadLetter != "" {
		problems.Check("dead_letter", checkQueueName(s.DeadLetter))
	}
	return problems
}

func (*settings) NewAddress(use connectors.Use) connectors.Address {
	if use == connectors.UseTopic {
		return &topic{}
	}
	return &address{use: use}
}

func (s *settings) BridgeQueues(names connectors.BridgeQueueNames) connectors.BridgeQueues {
	return connectors.BridgeQueues{
		Dead:            deadLetterAddress(cmp.Or(s.DeadLetter, names.Dead), names.Dead),
		Replies:         &address{Queue: names.Replies, use: connectors.UseStandIn, own: true, replies: true},
		ConnectorQueues: []connectors.Address{&address{Queue: names.Connector, use: connectors.UseStandIn, own: true}},
		HoldingPrefix:   &address{Queue: names.HoldingPrefix},
	}
}

func (*settings) ReplyAddress(replyTo string) (connectors.Address, error) {
	if replyTo == "" || len(replyTo) > maxShort || replyTo == directReplyTo {
		return nil, errors.New("reply_to does not name a queue")
	}
	if strings.Contains(replyTo, fallbackInfix) {
		return nil, fmt.Errorf("%q is one of the bridge's own queues", replyTo)
	}
	return &address{Queue: replyTo, reply: true}, nil
}

// ReturnAddress cannot hold the token, since the default exchange needs a queue's exact name. See ForwardingQueue.
func (*settings) ReturnAddress(replies connectors.Address, _ string) (string, bool) {
	return replies.String(), false
}

func (s *settings) Subscription(to connectors.Address, name string) connectors.Address {
	t, _ := to.(*topic)
	return &address{Queue: s.LegalName(name), use: connectors.UseStandIn, own: true, subscribes: t}
}

func (*settings) LegalName(name string) string {
	if checkQueueName(name) == nil {
		return name
	}
	legal := strings.NewReplacer("\r", "_", "\n", "_").Replace(strings.ToValidUTF8(name, "_"))
	if legal == "" || strings.HasPrefix(legal, reservedPrefix) {
		legal = "_" + legal
	}
	if len(legal) > maxShort {
		sum := fmt.Sprintf("-%08x", crc32.ChecksumIEEE([]byte(name)))
		legal = clip.Text(legal, maxShort-len(sum)) + sum
	}
	return legal
}
