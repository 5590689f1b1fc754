package discover

import (
	"slices"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/internal/config/edit"
	"github.com/qbridge/qbridge/message"
)

// TopicProposal is a catalog entry for an exchange on which a framework broadcasts requests.
type TopicProposal struct {
	Entry     edit.Entry
	Addresses map[string]string // by system, as applications write them
	Rule      message.Fields    // the only one of a mapping with the entry's name
	Notes     []string
}

// proposeTopic reports false if the exchange is none such, or no other system is of its kind.
func (p *proposer) proposeTopic(d connectors.DiscoveredExchange, result *Result) bool {
	home := p.file.Systems[p.home]
	others := slices.DeleteFunc(slices.Clone(p.ForeignIn), func(system string) bool { return p.file.Systems[system].Kind != home.Kind })
	if d.Broadcast == nil || len(others) == 0 || p.knownExchange(d) != nil {
		return false
	}
	address, err := home.ParseAddress(connectors.UseTopic, d.Name, d.Broadcast.Address)
	if err != nil {
		return false
	}
	if slices.ContainsFunc(p.file.Catalog.Topics(), func(t *foreignq.Topic) bool {
		return t.Addresses[p.home] != nil && t.Addresses[p.home].Key() == address.Key()
	}) {
		result.KnownExchanges++
		return true
	}
	if !p.takeRoom() {
		return false
	}
	name := p.freeName(d.Name, p.nameIsTaken)
	p.names[name] = true
	next := TopicProposal{Entry: edit.Entry{Name: name}, Addresses: map[string]string{}, Notes: d.Broadcast.Notes}
	for _, system := range append([]string{p.home}, others...) {
		next.Entry.Addresses.Add(system, message.Table(d.Broadcast.Address...))
		next.Addresses[system] = d.Name
	}
	next.Entry.Settings.Add("mapping", message.String(name))
	next.Entry.Settings.Add("replies", message.String("mirror"))
	next.Entry.Settings.Add("reply_ttl", message.String("10m")) // each command line is a new caller
	next.Rule.Add("set", message.String(message.PropertyReplyTo.String()))
	next.Rule.Add("expr", message.String(d.Broadcast.ReplyTo))
	result.Topics = append(result.Topics, next)
	return true
}
