package msmq

import (
	"cmp"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/text/clip"
	"github.com/qbridge/qbridge/internal/wire/srmp"
)

const (
	maxQueueName    = 124
	forbiddenInName = `\/;+,"?#%`
	tokenDigits     = 48
	publicPrefix    = `.\`

	// A sink posts one message at a time, so a larger window would only take longer to confirm.
	postWindow   = 128
	streamWindow = 512
)

// A role says where a queue is, and what the bridge does with it.
type role uint8

const (
	roleHome    role = iota // on Windows
	roleCaller              // on Windows, and named by a message
	roleStandIn             // served by the listener, as are the next two
	roleConnector
	roleReplies
	roleDead // in the spool alone
	roleTopic

	roleReturned // these two are the native transport's
	roleState
)

type address struct {
	Queue         string `yaml:"queue" doc:"The private queue's name, or .\\NAME for a public queue. The native transport also takes any path name or format name."`
	Transactional bool   `yaml:"transactional" doc:"The queue on Windows is transactional, so that messages can reach it exactly once."`
	MQMD          *bool  `yaml:"mqmd" doc:"Whether the extension property gets an MQMD; by default, only for messages with IBM MQ's fields."`

	Extension extensionFormat `yaml:"extension" enum:"qbridge,nservicebus,rebus,none" doc:"What the extension property holds; qbridge by default."`
	BodyTypes bodyTypes       `yaml:"body_types" enum:"dotnet,com" doc:"Whose body types are written for bytes and text; dotnet by default."`
	Confirm   confirmation    `yaml:"confirm" enum:"receipt,post" doc:"What confirms a post to a queue that is not transactional; by default a receipt, where listen lets one come."`

	Shared               bool  `yaml:"shared" doc:"The native transport reads this transactional queue even while applications do."`
	TransactionalReplies *bool `yaml:"transactional_replies" doc:"With the native transport, whether this queue's consumers send their replies in a transaction; by default, if it is transactional."`

	settings *settings
	role     role
	name     queueName // with the native transport
	url      string    // as applications write it
	postTo   string    // where a sink posts; "" if it writes to the spool instead

	// commitmentsTo replaces url for commitment receipts, if their sender named a queue of their own.
	commitmentsTo string
}

func (s *settings) NewAddress(use connectors.Use) connectors.Address {
	roles := map[connectors.Use]role{connectors.UseHome: roleHome, connectors.UseStandIn: roleStandIn, connectors.UseTopic: roleTopic}
	return &address{settings: s, role: roles[use]}
}

func (a *address) Resolve(name string) []connectors.Problem {
	var found connectors.Problems
	if a.MQMD != nil && *a.MQMD && cmp.Or(a.Extension, formatBridge) != formatBridge {
		found.Add("mqmd", "an MQMD goes in the extension property, which extension: %s keeps it out of", a.Extension)
	}
	if a.settings.native() {
		return append(found, a.resolveNative(name)...)
	}
	if a.Shared || a.TransactionalReplies != nil {
		found.Add("", "shared and transactional_replies are for transport: native")
	}
	a.Queue = trimPrivate(cmp.Or(a.Queue, name))
	bare := strings.TrimPrefix(a.Queue, publicPrefix)
	if bare != a.settings.LegalName(bare) {
		found.Add("queue", "%q is no name for a private MSMQ queue, which has 1 to %d characters and none of %s", a.Queue, maxQueueName, forbiddenInName)
	}
	if a.role != roleHome {
		a.Queue = bare // the listener takes a name as public or private
	}
	if a.Confirm != "" && a.Confirm != confirmByPost && a.role == roleHome && a.settings.remote != nil && !a.getsReceipts() {
		found.Add("confirm", "receipts need listen on this system, at an address that Windows can reach")
	}
	switch s := a.settings; {
	case a.role == roleTopic:
		found.Add("", "MSMQ has no topics")
	case a.role == roleHome && s.URL == "":
		found.Add("", "a queue whose home is MSMQ needs url on that system, where the bridge posts")
	case a.role == roleHome && a.Transactional && s.Listen == "":
		found.Add("transactional", "a transactional queue needs listen on its system, where the stream receipts come")
	case a.role == roleStandIn && s.Listen == "":
		found.Add("", "a queue that is foreign in MSMQ needs listen on that system: SRMP only pushes, so senders must post to the bridge")
	}
	a.locate()
	return found
}

// trimPrivate accepts a path name, as .NET code has it.
func trimPrivate(name string) string {
	for _, prefix := range [...]string{`.\private$\`, `private$\`, "private$/"} {
		if len(name) > len(prefix) && strings.EqualFold(name[:len(prefix)], prefix) {
			return name[len(prefix):]
		}
	}
	return name
}

func (a *address) locate() {
	switch s := a.settings; {
	case a.role == roleHome:
		a.url = queueURL(s.remote, a.Queue)
		if name, public := strings.CutPrefix(a.Queue, publicPrefix); public && s.remote != nil {
			a.url = s.remote.String() + "/" + name
		}
		a.postTo = a.url
	case a.served() && s.advertised != nil:
		a.url, a.Transactional = queueURL(s.advertised, a.Queue), false
		a.postTo = queueURL(s.ownDirectory(), a.Queue)
	}
}

func (a *address) served() bool {
	return a.role == roleStandIn || a.role == roleConnector || a.role == roleReplies
}

func (a *address) spooled() bool { return a.served() || a.role == roleDead }

func (a *address) String() string {
	if a.settings.native() {
		return a.name.String()
	}
	if a.url == "" {
		return a.Queue
	}
	return "DIRECT=" + a.url
}

func (a *address) Key() string {
	if a.settings.native() {
		return a.nativeKey()
	}
	if a.role == roleCaller {
		return strings.ToLower(a.url)
	}
	return strings.ToLower(a.Queue)
}

func (a *address) Traits() connectors.Traits {
	if a.settings.native() {
		return a.nativeTraits()
	}
	traits := connectors.Traits{
		Local: a.spooled(), Spooled: a.served(), Identifies: a.spooled(),
		PushOnly:       a.role == roleHome || a.role == roleStandIn,
		Temporary:      a.role == roleCaller && isTemporary(a.Queue),
		ReportsReceipt: a.role == roleHome,
		RepliesByID:    true,
	}
	switch {
	case a.Transactional:
		traits.Deduplication, traits.MaxWindow = connectors.DeduplicatesByDefault, streamWindow
	case !a.spooled():
		traits.MaxWindow = postWindow
	}
	return traits
}

// LegalName implements connectors.Namer.
func (*settings) LegalName(name string) string {
	legal := []rune(strings.Map(func(r rune) rune {
		if strings.ContainsRune(forbiddenInName, r) || !unicode.IsPrint(r) || r == utf8.RuneError {
			return '_'
		}
		return r
	}, strings.TrimSpace(name)))
	if strings.Trim(string(legal), ".") == "" {
		return "_"
	}
	return strings.TrimSpace(string(legal[:min(len(legal), maxQueueName)]))
}

func (s *settings) BridgeQueues(names connectors.BridgeQueueNames) connectors.BridgeQueues {
	if s.native() {
		return s.nativeBridgeQueues(names)
	}
	own := connectors.BridgeQueues{Dead: s.local(names.Dead, roleDead)}
	if s.Listen != "" {
		if room := maxQueueName - len(".") - tokenDigits; len(names.Replies) > room {
			names.Replies = clip.Text(names.Replies, room-8) + digest(names.Replies, 4)
		}
		own.Replies = s.local(names.Replies, roleReplies)
		own.ConnectorQueues = []connectors.Address{s.local(names.Connector, roleConnector)}
	}
	return own
}

func (s *settings) local(name string, r role) *address {
	a := &address{Queue: name, settings: s, role: r}
	a.locate()
	return a
}

// ReturnAddress puts the token in the queue's name, which is all that a responder is sure to keep. A queue on Windows has only one name.
func (s *settings) ReturnAddress(replies connectors.Address, token string) (replyTo string, holdsToken bool) {
	if s.native() {
		return replies.(*address).name.forOthers(), false
	}
	return replies.(*address).url + "." + token, true
}

// cutToken reverses ReturnAddress on a queue's name.
func cutToken(name string) (queue, token string, found bool) {
	dot := len(name) - tokenDigits - 1
	if dot < 1 || name[dot] != '.' || strings.Trim(name[dot+1:], "0123456789abcdef") != "" {
		return name, "", false
	}
	return name[:dot], name[dot+1:], true
}

// commitmentMark separates the two queues of a Reports.To, where a sender named two.
const commitmentMark = " commitments="

func (s *settings) ReplyAddress(replyTo string) (connectors.Address, error) {
	if s.native() {
		return s.nativeReplyAddress(replyTo)
	}
	first, second, two := strings.Cut(replyTo, commitmentMark)
	a, err := s.callerAddress(first)
	if err != nil {
		return nil, err
	}
	if two {
		other, err := s.callerAddress(second)
		if err != nil {
			return nil, err
		}
		a.commitmentsTo = other.url
	}
	return a, nil
}

func (s *settings) callerAddress(text string) (*address, error) {
	text = s.overHTTP(srmp.TrimFormatName(text))
	to, err := srmp.ParseQueueURL(text)
	if err != nil {
		return nil, err
	}
	a := &address{Queue: to.Name, settings: s, role: roleCaller, url: text}
	if !sameServer(&to.URL, s.advertised) {
		a.postTo = text
		return a, s.checkHost(&to.URL)
	}
	a.postTo = queueURL(s.ownDirectory(), to.Name)
	return a, nil
}

// isElsewhere reports whether a queue is neither on the listener nor on the server of url.
func (s *settings) isElsewhere(queueURL string) bool {
	to, err := srmp.ParseQueueURL(queueURL)
	return err == nil && !sameServer(&to.URL, s.advertised) && !sameServer(&to.URL, s.ownDirectory()) && !sameServer(&to.URL, s.remote)
}

// overHTTP turns a format name of MSMQ's binary protocol, OS:host\private$\queue,
// into the URL of the same queue.
func (s *settings) overHTTP(formatName string) string {
	protocol, rest, _ := strings.Cut(formatName, ":")
	if !strings.EqualFold(protocol, "OS") && !strings.EqualFold(protocol, "TCP") {
		return formatName
	}
	host, path, _ := strings.Cut(strings.ReplaceAll(rest, `\`, "/"), "/")
	if s.remote != nil && strings.EqualFold(host, s.remote.Hostname()) {
		return s.remote.String() + "/" + path
	}
	return fmt.Sprintf("http://%s/msmq/%s", host, path)
}
