package discover

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/internal/config"
	"github.com/qbridge/qbridge/internal/config/edit"
	"github.com/qbridge/qbridge/message"
)

// proposer gives discovered queues and exchanges names and addresses that are legal and free.
type proposer struct {
	file *config.File
	home string
	Options

	names     map[string]bool
	described map[foreignq.Query]bool
	addresses map[systemKey]bool
	numbers   map[systemKey]int // the last that was added to each name
	used      map[string]*systemSubjects
	room      int // for more entries in the catalog

	queues    map[string]*foreignq.Queue       // by native name: those in the catalog, and those that get an entry
	exchanges map[systemKey]*foreignq.Exchange // those in the catalog
}

func newProposer(file *config.File, home string, o Options) *proposer {
	catalog := file.Catalog
	p := &proposer{
		file: file, home: home, Options: o,
		names: map[string]bool{}, addresses: map[systemKey]bool{}, numbers: map[systemKey]int{}, used: map[string]*systemSubjects{},
		room:      config.MaxQueues - len(catalog.Queues()) - len(catalog.Topics()) - len(catalog.Exchanges()),
		described: map[foreignq.Query]bool{}, queues: map[string]*foreignq.Queue{}, exchanges: map[systemKey]*foreignq.Exchange{},
	}
	for _, e := range catalog.Exchanges() {
		for system, address := range e.Addresses {
			p.exchanges[systemKey{system, address.Key()}] = e
		}
	}
	return p
}

var catalogIsFull = fmt.Sprintf("a catalog holds at most %d queues", config.MaxQueues)

func (p *proposer) takeRoom() bool {
	p.room--
	return p.room >= 0
}

func (p *proposer) subjects(system string) *systemSubjects {
	if p.used[system] == nil {
		p.used[system] = subjectsOf(p.file, system)
	}
	return p.used[system]
}

type systemKey struct{ system, key string }

// noteKnown reports whether the catalog has the queue already.
func (p *proposer) noteKnown(d connectors.Discovered) bool {
	address, err := p.file.Systems[p.home].ParseAddress(connectors.UseHome, d.Name, d.Address)
	if err == nil {
		p.queues[d.Name] = p.file.Catalog.At(p.home, address.Key())
	}
	return p.queues[d.Name] != nil
}

// propose sorts its proposals by name.
func (p *proposer) propose(found []connectors.Discovered) []Proposal {
	// A name that is legal everywhere chooses first, so that no other's substitute takes it.
	var legal, others []connectors.Discovered
	for _, d := range found {
		if catalogName(d.Name) == d.Name && !slices.ContainsFunc(p.ForeignIn, func(system string) bool { return p.legalName(system, d.Name) != d.Name }) {
			legal = append(legal, d)
		} else {
			others = append(others, d)
		}
	}
	var proposals []Proposal
	for _, d := range append(legal, others...) {
		next := p.proposeOne(d)
		if next.LeftOut == "" && !p.takeRoom() {
			next.LeftOut = catalogIsFull
		}
		if next.LeftOut == "" {
			p.queues[d.Name] = &foreignq.Queue{Name: next.Entry.Name, Home: p.home, ForeignIn: p.ForeignIn}
		}
		proposals = append(proposals, next)
	}
	slices.SortFunc(proposals, func(a, b Proposal) int { return strings.Compare(a.Entry.Name, b.Entry.Name) })
	return proposals
}

func (p *proposer) nameIsTaken(name string) bool {
	return p.names[name] || p.file.Catalog.Queue(name) != nil || p.file.Catalog.Topic(name) != nil
}

func (p *proposer) proposeOne(d connectors.Discovered) Proposal {
	name := p.freeName(d.Name, p.nameIsTaken)
	p.names[name] = true
	next := Proposal{
		Entry:     edit.Entry{Name: name, Home: p.home, ForeignIn: p.ForeignIn},
		Addresses: map[string]string{}, Notes: d.Notes, LeftOut: d.NotConsumed,
	}
	p.describe(&next, d)
	if err := p.placeHome(&next, d); err != nil {
		next.LeftOut = cmp.Or(next.LeftOut, err.Error())
	}
	for _, system := range p.ForeignIn {
		if err := p.placeStandIn(&next, system, d.Behaviour); err != nil {
			next.LeftOut = cmp.Or(next.LeftOut, err.Error())
		}
	}
	return next
}

// describe gives the entry the queue's type and label. In a catalog, no two queues that have a type may agree in both.
func (p *proposer) describe(next *Proposal, d connectors.Discovered) {
	query := foreignq.Query{Type: d.Type, Label: d.Label}
	switch {
	case d.Type == "":
	case p.described[query] || slices.ContainsFunc(p.file.Catalog.Locate(query), func(q *foreignq.Queue) bool { return q.Label == d.Label }):
		next.Notes = append(next.Notes, fmt.Sprintf("another queue has its type, %s, and its label: give it a label of its own before you add that type", d.Type))
	default:
		p.described[query], next.Type = true, d.Type
		next.Entry.Settings.Add("type", message.String(d.Type))
	}
	next.Label = d.Label
	if d.Label != "" {
		next.Entry.Settings.Add("label", message.String(d.Label))
	}
}

// catalogName returns the nearest name that a queue can have outside any collection.
func catalogName(native string) string {
	const longest = 180 // which leaves room for a collection and a number
	name := strings.Map(func(r rune) rune {
		if !unicode.IsGraphic(r) || r == unicode.ReplacementChar {
			return '_'
		}
		return r
	}, strings.NewReplacer("/", ".", "${", "_{").Replace(native))
	return cmp.Or(strings.TrimSpace(strings.ToValidUTF8(name[:min(len(name), longest)], "")), "queue")
}

func (p *proposer) freeName(native string, taken func(string) bool) string {
	base := catalogName(native)
	if p.Collection != "" {
		base = p.Collection + "/" + base
	}
	name := base
	for n := 2; taken(name); n++ {
		name = fmt.Sprintf("%s_%d", base, n)
	}
	return name
}

// placeHome gives the entry the address at which the queue was found.
func (p *proposer) placeHome(next *Proposal, d connectors.Discovered) error {
	system, name := p.file.Systems[p.home], foreignq.DefaultAddress(next.Entry.Name)
	if len(d.Address) > 0 {
		next.Entry.Addresses.Add(p.home, message.Table(d.Address...))
	} else if name != d.Name {
		next.Entry.Addresses.Add(p.home, message.String(d.Name))
		name = d.Name
	}
	if err := config.CheckName(next.Entry.Name); err != nil {
		return err
	}
	address, err := system.ParseAddress(connectors.UseHome, d.Name, d.Address)
	if err != nil {
		return err
	}
	next.Addresses[p.home] = address.String()
	written, err := system.ParseAddress(connectors.UseHome, name, d.Address)
	if err != nil || written.Key() != address.Key() || strings.ToValidUTF8(d.Name, "") != d.Name {
		return fmt.Errorf("its address, %s, cannot be written under this name", address)
	}
	if !p.isFree(p.home, address) {
		return fmt.Errorf("%s is the address of another entry, or of one of the bridge's own queues", address)
	}
	p.addresses[systemKey{p.home, address.Key()}] = true
	return nil
}

// placeStandIn gives the entry an address on a system at which the queue behaves as it does at home.
func (p *proposer) placeStandIn(next *Proposal, system string, old connectors.Behaviour) error {
	byDefault := foreignq.DefaultAddress(next.Entry.Name)
	on := p.file.Systems[system]
	var adoption connectors.Adoption
	if address, err := on.ParseAddress(connectors.UseStandIn, p.legalName(system, byDefault), nil); err == nil {
		adoption = connectors.Adopt(on.Settings, address, old)
	}
	name, address, err := p.freeAddress(system, cmp.Or(adoption.Name, byDefault))
	if err != nil {
		return err
	}
	if _, err := on.ParseAddress(connectors.UseStandIn, name, adoption.Keys); err != nil {
		return fmt.Errorf("its settings cannot be written for %s: %w", system, err)
	}
	p.addresses[systemKey{system, address.Key()}] = true
	p.subjects(system).others.add(address)
	next.Addresses[system] = address.String()
	if name != byDefault || len(adoption.Keys) > 0 {
		next.Entry.Addresses.Add(system, adoption.Address(name))
	}
	if adoption.Name != "" && name != adoption.Name {
		next.Notes = append(next.Notes, fmt.Sprintf("on %s, another queue has its name, so its applications must use %q there", system, name))
	}
	for _, note := range adoption.Notes {
		next.Notes = append(next.Notes, fmt.Sprintf("on %s, %s", system, note))
	}
	return nil
}

// freeAddress returns the nearest name on a system that is legal and free.
func (p *proposer) freeAddress(system, wanted string) (string, connectors.Address, error) {
	legal := p.legalName(system, wanted)
	stem := systemKey{system, legal}
	for name, prefixes := legal, 0; p.numbers[stem]+prefixes <= config.MaxQueues; {
		address, err := connectors.ParseAddress(p.file.Systems[system].Settings, connectors.UseStandIn, name)
		if err != nil {
			return "", nil, fmt.Errorf("it needs an address on %s: %w", system, err)
		}
		if p.subjects(system).exchanges.overlap(address) { // no ending would leave an exchange's subjects
			prefixes++
			name = prefixed("queue", prefixes, legal)
			continue
		}
		if p.isFree(system, address) {
			return name, address, nil
		}
		p.numbers[stem] = max(p.numbers[stem], 1) + 1
		name = p.numbered(system, legal, p.numbers[stem])
	}
	return "", nil, fmt.Errorf("it needs an address on %s", system)
}

// numbered adds a number to a legal name, and shortens the name if the system limits its length.
func (p *proposer) numbered(system, name string, n int) string {
	suffix := fmt.Sprintf("_%d", n)
	for stem := []rune(name); ; stem = stem[:len(stem)-1] {
		if candidate := string(stem) + suffix; len(stem) == 0 || p.legalName(system, candidate) == candidate {
			return candidate
		}
	}
}

func (p *proposer) legalName(system, name string) string {
	if namer, ok := p.file.Systems[system].Settings.(connectors.Namer); ok {
		return namer.LegalName(name)
	}
	return name
}

func (p *proposer) isFree(system string, address connectors.Address) bool {
	key := address.Key()
	return !p.addresses[systemKey{system, key}] && p.file.Catalog.At(system, key) == nil && p.file.BridgeQueueRole(system, address) == ""
}
