package msmq

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/text/clip"
	"github.com/qbridge/qbridge/internal/wire/srmp"
)

// The bridge's own queues, besides those of connectors.BridgeQueueNames.
const (
	returnedSuffix = ".returned" // what Windows has given up on
	stateSuffix    = ".state"    // the ledgers

	// An MSMQ queue drops every message that is not transactional as it is. So each of the
	// bridge's queues that others send to is transactional, and has a twin that is not.
	twinSuffix = ".plain"

	copiesSuffix = ".copies" // of messages that are on their way to another computer
)

const nativeWindow = 1024

func (a *address) resolveNative(name string) (found connectors.Problems) {
	parsed, err := parseQueueName(cmp.Or(a.Queue, name))
	a.name, a.Queue = parsed, parsed.bare()
	switch {
	case a.role == roleTopic:
		found.Add("", "MSMQ has no topics")
	case err != nil:
		found.Add("queue", "%s", err)
	case a.role == roleStandIn && parsed.reach != reachLocal && parsed.reach != reachRegistered:
		found.Add("queue", "%s can be a home, but the bridge reads only the queues of the computer that it runs on, which is %s", parsed, thisComputer())
	}
	if a.Confirm != "" {
		found.Add("confirm", "confirm is for transport: http")
	}
	return found
}

func (a *address) nativeKey() string {
	if a.role == roleCaller && a.name.reach == reachLocal {
		return strings.TrimSuffix(a.name.key(), twinSuffix)
	}
	return a.name.key()
}

func (a *address) nativeTraits() connectors.Traits {
	traits := connectors.Traits{
		Identifies: true, MaxWindow: nativeWindow, RepliesByID: true, ReportsReceipt: a.role == roleHome,
		Temporary: a.role == roleCaller && isTemporary(a.Queue), TokensAsUUIDs: a.role == roleReplies,
	}
	if a.Transactional && (a.role == roleHome || a.role == roleStandIn) {
		traits.Deduplication = connectors.DeduplicatesByDefault
	}
	return traits
}

// own returns one of the bridge's queues, with room left in its name for any suffix.
func (s *settings) own(name string, r role) *address {
	if room := maxQueueName - len(copiesSuffix); len(name) > room {
		name = clip.Text(name, room-8) + digest(name, 4)
	}
	return &address{Queue: name, Transactional: true, settings: s, role: r, name: privateName(name)}
}

func (s *settings) nativeBridgeQueues(names connectors.BridgeQueueNames) connectors.BridgeQueues {
	bridge := strings.TrimSuffix(names.Connector, ".connector")
	return connectors.BridgeQueues{
		Dead: s.own(names.Dead, roleDead), Replies: s.own(names.Replies, roleReplies),
		ConnectorQueues: []connectors.Address{s.own(names.Connector, roleConnector), s.own(bridge+returnedSuffix, roleReturned)},
	}
}

// A part is one of the MSMQ queues that an address stands for.
type part struct {
	queueName
	transactional bool // if the bridge creates it
	anyoneSends   bool
}

func (a *address) twin() queueName   { return localName(a.name.path + twinSuffix) }
func (a *address) copies() queueName { return localName(a.name.path + copiesSuffix) }

func (a *address) parts() []part {
	switch a.role {
	case roleDead, roleState:
		return []part{{a.name, true, false}}
	case roleConnector, roleReplies:
		return []part{{a.name, true, true}, {a.twin(), false, true}}
	case roleReturned:
		return []part{{a.name, true, false}, {a.twin(), false, true}, {a.copies(), true, false}}
	default:
		return []part{{a.name, a.Transactional, true}}
	}
}

// nativeReplyAddress lets a sender name one queue, on any computer unless receipt_hosts lists some.
// The bridge has Windows post to a URL only if its host is listed.
func (s *settings) nativeReplyAddress(replyTo string) (connectors.Address, error) {
	name, err := parseQueueName(replyTo)
	switch {
	case err != nil:
		return nil, err
	case name.reach == reachMany:
		return nil, errors.New("a reply goes to one queue, not to a list or a multicast address")
	case name.reach == reachHTTP:
		to, _ := srmp.ParseQueueURL(name.formatName) // it has been parsed before
		err = s.checkHost(&to.URL)
	case name.reach == reachRemote && len(s.ReceiptHosts) > 0:
		_, path, _ := strings.Cut(name.formatName, ":")
		if host, _, _ := strings.Cut(path, `\`); !slices.ContainsFunc(s.ReceiptHosts, func(listed string) bool { return strings.EqualFold(listed, host) }) {
			err = fmt.Errorf("%.100q is not among receipt_hosts", host)
		}
	}
	if err != nil {
		return nil, err
	}
	return s.caller(name), nil
}

func (s *settings) caller(name queueName) *address {
	return &address{Queue: name.bare(), settings: s, role: roleCaller, name: name}
}
