package discover

import (
	"fmt"
	"slices"
	"strings"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/internal/config"
	"github.com/qbridge/qbridge/internal/config/edit"
	"github.com/qbridge/qbridge/message"
)

// ExchangeProposal is a catalog entry for an exchange that was discovered.
type ExchangeProposal struct {
	Entry     edit.Exchange     // with no Type if no entry can describe it
	Addresses map[string]string // by system, as applications write them
	Notes     []string
	LeftOut   []string // why it is commented out, and what to do instead
}

// routers returns those of the systems that have exchanges.
func routers(file *config.File, systems []string) []string {
	return slices.DeleteFunc(slices.Clone(systems), func(system string) bool {
		_, routes := file.Systems[system].Settings.(connectors.ExchangeSettings)
		return !routes
	})
}

// proposeExchanges follows propose. With Match, it takes the exchanges that route to a matching queue.
func (p *proposer) proposeExchanges(found []connectors.DiscoveredExchange, result *Result) {
	names := map[string]bool{}
	for _, d := range found {
		selected := len(p.Match) == 0 || slices.ContainsFunc(d.Reaches, p.matches) || d.Broadcast != nil && p.matches(d.Name)
		switch known := p.knownExchange(d); {
		case !selected:
		case d.Skipped != "":
			result.skip(d.Skipped, d.Name, true)
		case p.proposeTopic(d, result):
		case known != nil:
			result.KnownExchanges++
			result.Unlisted = append(result.Unlisted, p.unlistedBindings(known, d)...)
		default:
			name := p.freeName(d.Name, func(name string) bool { return names[name] || p.file.Catalog.Exchange(name) != nil })
			names[name] = true
			next := p.proposeExchange(name, d)
			if len(next.LeftOut) == 0 && !p.takeRoom() {
				next.LeftOut = []string{catalogIsFull}
			}
			result.Exchanges = append(result.Exchanges, next)
		}
	}
}

func (p *proposer) knownExchange(d connectors.DiscoveredExchange) *foreignq.Exchange {
	address, err := p.file.Systems[p.home].ExchangeAddress(d.Type, d.Name, nil)
	if err != nil {
		return nil
	}
	return p.exchanges[systemKey{p.home, address.Key()}]
}

// unlistedBindings says what the entry of a known exchange lacks.
func (p *proposer) unlistedBindings(e *foreignq.Exchange, d connectors.DiscoveredExchange) (unlisted []string) {
	for _, b := range d.Bindings {
		if q := p.queues[b.Queue]; p.matches(b.Queue) && b.Incidental == "" && (q == nil || !e.Binds(q.Name)) {
			unlisted = append(unlisted, fmt.Sprintf("the entry of exchange %q does not bind the queue %q, which so misses what is published on other systems: add it, with the keys %q",
				e.Name, b.Queue, b.Keys))
		}
	}
	return unlisted
}

func (p *proposer) proposeExchange(name string, d connectors.DiscoveredExchange) ExchangeProposal {
	next := ExchangeProposal{
		Entry: edit.Exchange{Name: name, Type: string(d.Type)}, Addresses: map[string]string{}, Notes: d.Notes, LeftOut: d.Inexact,
	}
	if d.Type == "" {
		next.Notes = append(next.Notes, fmt.Sprintf("it routes to the queues %q", d.Reaches))
		return next
	}
	p.bind(&next, d)
	if err := p.placeExchange(&next, p.home, d); err != nil {
		next.LeftOut = append(next.LeftOut, err.Error())
	}
	// A system that cannot route to one queue must route to none, or that queue would miss events in silence.
	var refusals []string
	for _, system := range p.ForeignIn {
		if err := p.placeExchange(&next, system, d); err != nil {
			refusals = append(refusals, fmt.Sprintf("it cannot be on %s: %v", system, err))
		}
	}
	if len(refusals) == len(p.ForeignIn) {
		next.LeftOut = append(next.LeftOut, refusals...)
	} else {
		next.Notes = append(next.Notes, refusals...)
	}
	return next
}

// bind gives the entry the bindings of the queues that are in the catalog, or about to be.
func (p *proposer) bind(next *ExchangeProposal, d connectors.DiscoveredExchange) {
	var outside []string
	for _, b := range d.Bindings {
		described := fmt.Sprintf("%q", b.Queue)
		if len(b.Keys) > 0 {
			described += fmt.Sprintf(" (keys %q)", b.Keys)
		}
		switch q := p.queues[b.Queue]; {
		case q != nil:
			next.Entry.Bindings = append(next.Entry.Bindings, foreignq.Binding{Queue: q.Name, Keys: b.Keys})
		case b.Incidental != "":
			next.Notes = append(next.Notes, fmt.Sprintf("the queue %s is bound only on %s: %s", described, p.home, b.Incidental))
		default:
			outside = append(outside, described)
		}
	}
	switch {
	case outside != nil:
		next.LeftOut = append(next.LeftOut, "what is published elsewhere would not reach its queues outside the catalog: add and bind "+strings.Join(outside, ", "))
	case len(next.Entry.Bindings) == 0 && len(d.Bindings) > 0:
		next.LeftOut = append(next.LeftOut, "it routes to no queue of the catalog, so what is published elsewhere would reach nobody")
	}
}

// placeExchange gives the entry an address on a system, unless that cannot route as it says.
func (p *proposer) placeExchange(next *ExchangeProposal, system string, d connectors.DiscoveredExchange) error {
	on, sameKind := p.file.Systems[system], p.file.Systems[system].Kind == p.file.Systems[p.home].Kind
	wanted := d.Name
	if !sameKind {
		wanted = p.legalName(system, foreignq.DefaultAddress(next.Entry.Name))
	}
	address, err := p.freeExchangeAddress(system, d.Type, wanted)
	if err != nil {
		return err
	}
	settings, _ := on.Settings.(connectors.ExchangeSettings) // or there would be no address
	for _, t := range p.file.Catalog.Topics() {
		if at := t.Addresses[system]; at != nil && settings.Carries(at, address) {
			return fmt.Errorf("the topic %q copies its events, so its queues would get each twice: keep one of the two", t.Name)
		}
	}
	for _, b := range d.Bindings {
		q := p.queues[b.Queue]
		if q == nil {
			continue
		}
		if !q.On(system) {
			return fmt.Errorf("its queue %q is not there: add %s to that queue's foreign_in", q.Name, system)
		}
		if err := settings.CheckBinding(address, q.Addresses[system], b.Keys); err != nil {
			return fmt.Errorf("for the queue %q, %w", q.Name, err)
		}
	}

	written := message.String(address.String())
	if sameKind && len(d.Address) > 0 {
		keys := slices.Clone(d.Address)
		keys[0].Value = written
		written = message.Table(keys...)
	}
	if sameKind && address.String() != d.Name {
		next.Notes = append(next.Notes, fmt.Sprintf("on %s, another exchange has its name, so its producers must use %q there", system, address))
	}
	next.Entry.Addresses.Add(system, written)
	next.Addresses[system] = address.String()
	p.addresses[systemKey{system, address.Key()}] = true
	p.subjects(system).exchanges.add(address)
	return nil
}

// freeExchangeAddress changes the beginning of a subject, since all that follows it is the exchange's.
func (p *proposer) freeExchangeAddress(system string, t connectors.ExchangeType, wanted string) (connectors.Address, error) {
	used := p.subjects(system)
	for name, n := wanted, 1; n <= config.MaxQueues; n++ {
		address, err := p.file.Systems[system].ExchangeAddress(t, name, nil)
		if err != nil {
			return nil, err
		}
		at := systemKey{system, address.Key()}
		switch {
		case used.exchanges.overlap(address) || used.others.overlap(address):
			name = prefixed("exchange", n, wanted)
		case p.addresses[at] || p.exchanges[at] != nil:
			name = p.numbered(system, wanted, n+1)
		default:
			return address, nil
		}
	}
	return nil, fmt.Errorf("it needs an address on %s", system)
}

// prefixed returns "exchange.name", then "exchange_2.name" and so on.
func prefixed(word string, n int, name string) string {
	return strings.TrimSuffix(fmt.Sprint(word, "_", n), "_1") + "." + name
}
