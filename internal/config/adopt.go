package config

import (
	"fmt"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/internal/config/edit"
	"github.com/qbridge/qbridge/internal/config/yamlnode"
	"github.com/qbridge/qbridge/message"
)

// Adopting plans a move again, and gives the queues' addresses on their new home the keys
// that their adoptions ask for, unless the file has a value for them already.
func (e *Edit) Adopting(home string, adoptions map[string]connectors.Adoption) (*Edit, error) {
	adopt := func(p *planner) error {
		err := p.rewrite(func(d *document, s *edit.Text) {
			additions := p.additions(d, home, adoptions)
			for key, entry := range yamlnode.Entries(yamlnode.Child(d.written, "queues")) {
				if addition, ok := additions[key.Value]; ok && entry.Kind == yaml.MappingNode {
					s.AddToAddress(entry, addition)
				}
			}
		})
		if err == nil && p.current.unreadable() {
			return fmt.Errorf("the addresses on %q are written in a way that cannot be rewritten safely; edit the file by hand", home)
		}
		return err
	}
	return plan(e.File.Path, e.File.Kinds, append(slices.Clip(e.steps), adopt)...)
}

// additions returns, for the queues of one file, the keys that their addresses lack.
func (p *planner) additions(d *document, system string, adoptions map[string]connectors.Adoption) map[string]edit.Addition {
	additions := map[string]edit.Addition{}
	for key, value := range yamlnode.Entries(yamlnode.Child(d.root, "queues")) {
		adoption, adopts := adoptions[key.Value]
		if !adopts {
			continue
		}
		entry := definitionCheck{definition{d, key, value}, "queue", p.current.collections[(&foreignq.Queue{Name: key.Value}).Collection()]}
		_, address := entry.find("addresses." + system)
		var keys message.Fields
		if adoption.Name != "" && (address == nil || address.Kind == yaml.MappingNode) {
			keys.Add(adoption.NameKey, message.String(adoption.Name))
		}
		keys = slices.DeleteFunc(append(keys, adoption.Keys...), func(f message.Field) bool { return yamlnode.Child(address, f.Name) != nil })
		if len(keys) > 0 {
			additions[key.Value] = edit.Addition{
				System: system, NameKey: adoption.NameKey, Keys: keys, Addresses: yamlnode.Child(value, "addresses"), Address: address,
			}
		}
	}
	return additions
}
