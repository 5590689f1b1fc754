package config

import (
	"fmt"
	"maps"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/config/edit"
	"github.com/qbridge/qbridge/internal/config/yamlnode"
)

const retiredKey = "retired"

// setAsideRetired comes before anything else names a system.
func (l *loader) setAsideRetired(main *document, names []string) {
	l.file.Retired = map[string]System{}
	for i, item := range yamlnode.Items(yamlnode.Child(main.root, retiredKey)) {
		if i >= len(names) || slices.Contains(names[:i], names[i]) {
			continue
		}
		if s := l.findSystem(main, item, names[i]); s != nil {
			s.retired, l.file.Retired[s.name] = true, l.file.Systems[s.name]
			delete(l.file.Systems, s.name)
		}
	}
	l.systemNames = slices.DeleteFunc(l.systemNames, func(name string) bool { return l.systems[name].retired })
	l.retired = names
}

// WithRetired returns a copy in which a retired system can be reached again.
func (f *File) WithRetired(name string) *File {
	with := *f
	if system, retired := f.Retired[name]; retired {
		with.Systems = maps.Clone(f.Systems)
		with.Systems[name] = system
	}
	return &with
}

// Retire plans to take a system out of every queue, collection, exchange and topic, and to list it as
// retired. An exchange that was only there goes too, as does a topic that has nothing left to copy.
// Errors are as for Move.
func Retire(path string, kinds []connectors.Kind, system string) (*Edit, error) {
	return plan(path, kinds, func(p *planner) error {
		l := p.original
		if _, done := l.file.Retired[system]; done {
			return nil
		}
		for _, q := range l.file.Catalog.Queues() {
			if q.Home == system {
				return fmt.Errorf("%s is still the home of %s", system, named("queue", q.Name))
			}
		}
		isSystem := func(name string) bool { return name == system }
		for _, def := range slices.Concat(l.definitions("queues", ""), l.definitions("collections", "")) {
			p.dropItems(yamlnode.Child(def.value, "foreign_in"), system)
			p.dropAddress(def, system)
			if key, home := yamlnode.Entry(def.value, "home"); home != nil && textOf(home) == system {
				p.dropped[key] = true
			}
			p.touched[def.name()] = true
		}
		for _, def := range l.definitions("exchanges", "") {
			p.dropAddress(def, system)
			p.dropped[def.key] = slices.Equal(l.file.Catalog.Exchange(def.name()).Systems(), []string{system})
		}
		for _, def := range l.definitions("topics", "") {
			t := l.file.Catalog.Topic(def.name())
			p.dropItems(yamlnode.Child(def.value, "from"), system)
			p.dropAddress(def, system)
			p.dropped[def.key] = t.Addresses[system] != nil && len(t.Addresses) == 2 || len(slices.DeleteFunc(slices.Clone(t.From), isSystem)) == 0
		}
		if err := p.removeDropped(); err != nil || p.current.unreadable() || !p.onlyDropped(func(string) bool { return true }) {
			return fmt.Errorf("%s is written with anchors that cannot be rewritten safely: take %s out of it by hand, list that under %s, and run this again",
				path, system, retiredKey)
		}
		return p.rewrite(func(d *document, s *edit.Text) {
			if d.path == path {
				s.SetList(d.written, retiredKey, l.retired, append(slices.Clone(l.retired), system))
			}
		})
	})
}

func textOf(node *yaml.Node) string {
	text, _ := expand(node.Value, false) // the file has loaded
	return text
}

func (p *planner) dropItems(list *yaml.Node, name string) {
	for _, item := range yamlnode.Items(list) {
		if textOf(item) == name {
			p.dropped[item] = true
		}
	}
}

func (p *planner) dropAddress(def definition, system string) {
	outer, addresses := yamlnode.Entry(def.value, "addresses")
	if key, _ := yamlnode.Entry(addresses, system); key != nil {
		const keyAndValue = 2
		p.dropped[key] = true
		p.dropped[outer] = len(addresses.Content) == keyAndValue && addresses.Anchor == ""
	}
}

// dropBindings also drops an exchange that is then on no system.
func (p *planner) dropBindings() {
	for _, def := range p.original.definitions("exchanges", "") {
		kept := false
		for key := range yamlnode.Entries(yamlnode.Child(def.value, "bindings")) {
			p.dropped[key] = p.touched[key.Value]
			kept = kept || !p.dropped[key]
		}
		addresses := yamlnode.Child(def.value, "addresses")
		p.dropped[def.key] = !kept && (addresses == nil || len(addresses.Content) == 0)
	}
}

// removeDropped edits the text where each node is written, which may be under an anchor.
func (p *planner) removeDropped() error {
	return p.rewrite(func(d *document, s *edit.Text) { s.Remove(d.written, p.dropped) })
}

// onlyDropped reports whether some sections have lost the dropped nodes, and have not changed otherwise.
func (p *planner) onlyDropped(compared func(section string) bool) bool {
	digest := func(l *loader) string {
		r := newRevision()
		for _, d := range l.documents {
			for key, value := range yamlnode.Entries(d.root) {
				if slices.Contains([]string{"queues", "collections", "exchanges", "topics"}, key.Value) {
					value = without(value, p.dropped)
				}
				if compared(key.Value) && key.Value != retiredKey {
					r.text(key.Value).tree(value)
				}
			}
		}
		return r.String()
	}
	return digest(p.original) == digest(p.current)
}

// without returns a tree as edit.Text.Remove should leave it. An empty map is as good as none.
func without(node *yaml.Node, dropped map[*yaml.Node]bool) *yaml.Node {
	if dropped[node] {
		return &yaml.Node{Kind: yaml.SequenceNode}
	}
	rest := *node
	rest.Content = nil
	for key, value := range yamlnode.Entries(node) {
		if !dropped[key] {
			rest.Content = append(rest.Content, key, without(value, dropped))
		}
	}
	if node.Kind == yaml.SequenceNode {
		rest.Content = slices.DeleteFunc(slices.Clone(node.Content), func(item *yaml.Node) bool { return dropped[item] })
	}
	if node.Kind == yaml.MappingNode && len(rest.Content) == 0 {
		return nil
	}
	return &rest
}
