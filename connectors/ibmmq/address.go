package ibmmq

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"strings"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/ibmmq/internal/mqi"
	"github.com/qbridge/qbridge/internal/wire/mqmd"
)

type role uint8

const (
	roleHome role = iota
	roleStandIn
	roleTopic
	roleReply // chosen by an application
	roleDead
	roleConnector
	roleReplies // the bridge's own, for replies and reports
	roleTransmission
)

type address struct {
	Queue        string `yaml:"queue" doc:"The queue's name. The default is the catalog's."`
	QueueManager string `yaml:"queue_manager" doc:"The remote queue manager: where to send, or what a transmission header must name."`
	Context      string `yaml:"context" enum:"identity,all,none" doc:"The context fields that puts set. By default identity, if the login may set it or the message needs it."`
	RFH2         *bool  `yaml:"rfh2" doc:"False never writes an MQRFH2, and true writes one for anything. By default one is written only for the application's own data."`
	JMS          bool   `yaml:"jms" doc:"The readers use JMS: always write an MQRFH2 with the folders that JMS writes."`
	Format       string `yaml:"format" doc:"The Format of messages that bring none of their own, such as MQSTR, or none for bytes."`
	CCSID        int    `yaml:"ccsid" doc:"The CCSID of bodies whose content type names no character set. The default is 1208."`
	Shared       bool   `yaml:"shared" doc:"Read the stand-in even while others do."`

	settings *settings
	role     role

	// contextOptional lets a login that lacks +setid put the messages that set no context.
	contextOptional bool
}

var contexts = map[string]mqi.Context{"identity": mqi.IdentityContext, "all": mqi.AllContext, "none": mqi.DefaultContext}

func (s *settings) NewAddress(use connectors.Use) connectors.Address {
	roles := map[connectors.Use]role{connectors.UseHome: roleHome, connectors.UseStandIn: roleStandIn, connectors.UseTopic: roleTopic}
	return &address{settings: s, role: roles[use]}
}

func (s *settings) ownAddress(r role, queue string) *address {
	a := &address{Queue: queue, Context: "identity", settings: s, role: r}
	if r == roleDead {
		a.Context = "all"
	}
	return a
}

func (a *address) Resolve(name string) []connectors.Problem {
	var ps connectors.Problems
	if a.role == roleTopic {
		ps.Add("", "topics on IBM MQ are not supported: subscribe a queue to the topic, and bridge that queue")
	}
	queue, manager, _ := strings.Cut(cmp.Or(a.Queue, name), "@")
	a.Queue, a.QueueManager = queue, a.settings.remote(cmp.Or(a.QueueManager, manager))
	if a.Queue == "" {
		ps.Add("queue", "the queue has no name")
	}
	checkName(&ps, "queue", a.Queue, mqmd.NameWidth)
	checkName(&ps, "queue_manager", a.QueueManager, mqmd.NameWidth)
	if a.Context == "" {
		a.Context, a.contextOptional = "identity", true
	}
	if a.JMS && a.RFH2 != nil && !*a.RFH2 {
		ps.Add("jms", "JMS folders need an MQRFH2, which rfh2: false forbids")
	}
	if _, ok := contexts[a.Context]; !ok {
		ps.Add("context", "%q is not identity, all or none", a.Context)
	}
	checkName(&ps, "format", a.Format, mqmd.FormatWidth)
	if announcesHeader(a.Format) {
		ps.Add("format", "%s announces a header, not a body", a.Format)
	}
	if a.CCSID < 0 || a.CCSID > 65535 {
		ps.Add("ccsid", "%d is not a CCSID", a.CCSID)
	}
	return ps
}

// remote returns a queue manager's name, or "" if it is this system's own.
func (s *settings) remote(manager string) string {
	if manager == s.QueueManager {
		return ""
	}
	return manager
}

func (a *address) String() string { return mqmd.JoinName(a.Queue, a.QueueManager) }

func (a *address) Key() string { return a.String() }

func (a *address) name() mqi.Name { return mqi.Name{Queue: a.Queue, QueueManager: a.QueueManager} }

func (a *address) context() mqi.Context { return contexts[a.Context] }

func (a *address) Traits() connectors.Traits {
	var noStableID string
	if a.role == roleStandIn && a.Context == "all" && !a.JMS && (a.RFH2 == nil || !*a.RFH2) {
		noStableID = "context: all gives it its old put time, so set rfh2: true or another context"
	}
	return connectors.Traits{
		NoStableID: noStableID,
		// These are the prefixes that MQ gives to dynamic queues by default.
		Temporary:      a.role == roleReply && (strings.HasPrefix(a.Queue, "AMQ.") || strings.HasPrefix(a.Queue, "CSQ.")),
		Optional:       a.role == roleConnector || a.role == roleReplies || a.role == roleStandIn && len(a.settings.TransmissionQueues) > 0,
		Deduplication:  connectors.DeduplicatesOnRequest,
		ReportsReceipt: true,
		RepliesByID:    true,
	}
}

// ReplyAddress accepts QUEUE and QUEUE@MANAGER.
func (s *settings) ReplyAddress(replyTo string) (connectors.Address, error) {
	a := &address{settings: s, role: roleReply}
	if ps := a.Resolve(replyTo); len(ps) > 0 {
		return nil, fmt.Errorf("the reply address: %s", ps[0].Message)
	}
	// Messages on such queues are commands, which would run with the bridge's authority.
	if strings.HasPrefix(a.Queue, "SYSTEM.") {
		return nil, fmt.Errorf("the reply address %s is one of the queue manager's own queues", a.Queue)
	}
	return a, nil
}

func illegalInName(r rune) bool {
	return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && !strings.ContainsRune("./_%", r)
}

// LegalName ends a name that is too long with a digest, so that it stays distinct.
func (*settings) LegalName(name string) string {
	legal := strings.Map(func(r rune) rune {
		if illegalInName(r) {
			return '_'
		}
		return r
	}, name)
	if len(legal) <= mqmd.NameWidth {
		return legal
	}
	sum := sha256.Sum256([]byte(name))
	return fmt.Sprintf("%s.%X", legal[:mqmd.NameWidth-9], sum[:4])
}
