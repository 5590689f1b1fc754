package config

import (
	"fmt"
	"maps"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/foreignq"
	"github.com/qbridge/qbridge/internal/config/edit"
	"github.com/qbridge/qbridge/internal/config/yamlnode"
)

// Edit is a change to a configuration's files that is valid and not yet written.
// It leaves every character alone that it need not touch, and writes a changed file as UTF-8.
type Edit struct {
	File *File // the configuration after the change

	read    []*document // every file that the plan depends on
	changes []change
	again   func() (*Edit, error) // plans the same on the files as they are now
	steps   []func(*planner) error
}

// change is what an Edit does to one file.
type change struct{ before, after *document }

// Empty reports whether the files are as wanted already.
func (e *Edit) Empty() bool { return len(e.changes) == 0 }

// Paths returns the files that change.
func (e *Edit) Paths() []string {
	paths := make([]string, len(e.changes))
	for i, c := range e.changes {
		paths[i] = c.before.path
	}
	return paths
}

// Move plans to make a system the home of queues. Each one's old home becomes a
// system that it is foreign in. The queues named in journaled also get a journal, unless
// they say "journal: false". If the result would be a bad configuration, the error wraps its Problems.
func Move(path string, kinds []connectors.Kind, queues []string, to string, journaled ...string) (*Edit, error) {
	return plan(path, kinds, func(p *planner) error {
		if p.original.systems[to] == nil {
			return fmt.Errorf("%s has no system %q%s", path, to, Hint(to, p.original.systemNames))
		}
		wanted := maps.Clone(p.original.placements)
		for _, name := range queues {
			if err := p.touch(name); err != nil {
				return err
			}
			wanted[name] = wanted[name].movedTo(to)
		}
		for _, name := range journaled {
			if place := wanted[name]; !place.saysJournal {
				place.Journal = true
				wanted[name] = place
			}
		}
		return p.arrange(wanted)
	})
}

func (p placement) movedTo(home string) placement {
	if p.Home == home {
		return p
	}
	foreignIn := slices.Clone(p.ForeignIn)
	if i := slices.Index(foreignIn, home); i >= 0 {
		foreignIn[i] = p.Home
	} else {
		foreignIn = append(foreignIn, p.Home)
	}
	p.Home, p.ForeignIn = home, foreignIn
	return p
}

// Add plans a new queue, in the file into. If that is "", it is the file that has the
// last queue of the same collection, or else the main one. Errors are as for Move.
func Add(path string, kinds []connectors.Kind, e edit.Entry, into string) (*Edit, error) {
	return plan(path, kinds, func(p *planner) error {
		if at, taken := p.original.file.positions[e.Name]; taken {
			return fmt.Errorf("%q is defined already, at %s", e.Name, at)
		}
		if err := CheckName(e.Name); err != nil {
			return fmt.Errorf("%s: %w", named("queue", e.Name), err)
		}
		target, err := p.fileFor(e.Name, into)
		if err != nil {
			return err
		}
		p.touched[e.Name] = true
		return p.rewrite(func(d *document, s *edit.Text) {
			if d.path == target {
				s.AddQueue(d.written, e)
			}
		})
	})
}

// Remove plans to take queues out of the catalog, and out of its exchanges. Errors are as for Move.
func Remove(path string, kinds []connectors.Kind, queues []string) (*Edit, error) {
	return plan(path, kinds, func(p *planner) error {
		for _, name := range queues {
			if err := p.touch(name); err != nil {
				return err
			}
		}
		for _, d := range p.original.documents {
			for key := range yamlnode.Entries(yamlnode.Child(d.written, "queues")) {
				p.dropped[key] = p.touched[key.Value]
			}
		}
		p.dropBindings()
		if err := p.removeDropped(); err != nil {
			return err
		}
		for _, name := range queues {
			if _, remains := p.current.placements[name]; remains || p.current.unreadable() {
				return p.byHand(name, "shares its definition through an anchor")
			}
		}
		return nil
	})
}

// planner edits the files in memory, and reads them again after each step.
type planner struct {
	original, current *loader
	touched           map[string]bool     // the queues that are meant to change
	dropped           map[*yaml.Node]bool // the keys and items of original that are meant to go
}

func plan(path string, kinds []connectors.Kind, steps ...func(*planner) error) (*Edit, error) {
	original, err := load(path, kinds, nil)
	if err != nil {
		return nil, err
	}
	if _, err := original.result(); err != nil {
		return nil, err
	}
	p := &planner{original, original, map[string]bool{}, map[*yaml.Node]bool{}}
	for _, step := range steps {
		if err := step(p); err != nil {
			return nil, err
		}
	}
	planned := &Edit{read: original.documents, steps: steps, again: func() (*Edit, error) { return plan(path, kinds, steps...) }}
	if planned.File, err = p.current.result(); err != nil {
		return nil, fmt.Errorf("that would make the configuration invalid, so nothing was changed:\n%w", err)
	}
	if !p.restIsUnchanged() {
		return nil, fmt.Errorf("that would change other settings in %s too, through an anchor; edit it by hand", path)
	}
	for i, before := range original.documents {
		if after := p.current.documents[i]; after.text != before.text {
			planned.changes = append(planned.changes, change{before, after})
		}
	}
	return planned, nil
}

func (p *planner) touch(name string) error {
	if _, ok := p.original.placements[name]; !ok {
		names := slices.Sorted(maps.Keys(p.original.placements))
		return fmt.Errorf("%s has no queue %q%s", p.original.file.Path, name, Hint(name, names))
	}
	p.touched[name] = true
	return nil
}

func (p *planner) byHand(name, reason string) error {
	return fmt.Errorf("queue %q, at %s, %s; edit the file by hand", name, p.original.file.Position(name), reason)
}

func (p *planner) fileFor(name, into string) (string, error) {
	f := p.original.file
	if into != "" {
		if i := slices.IndexFunc(f.Files, func(path string) bool { return realPath(path) == realPath(into) }); i >= 0 {
			return f.Files[i], nil
		}
		return "", fmt.Errorf("%s is neither %s nor a file that it includes", into, f.Path)
	}
	if collection := (&foreignq.Queue{Name: name}).Collection(); collection != "" {
		if siblings := f.Catalog.Locate(foreignq.Query{Collection: collection}); len(siblings) > 0 {
			return f.Position(siblings[len(siblings)-1].Name).File, nil
		}
	}
	return f.Path, nil
}

// rewrite lets apply change the text of each file.
func (p *planner) rewrite(apply func(*document, *edit.Text)) error {
	overlay := map[string][]byte{}
	for _, d := range p.current.documents {
		s := edit.NewText(d.text)
		apply(d, s)
		overlay[d.path] = []byte(s.String())
	}
	next, err := load(p.original.file.Path, p.original.file.Kinds, overlay)
	if err == nil {
		p.current = next
	}
	return err
}

// arrange gives every queue its wanted placement. A change under an anchor also
// shifts the queues that share it, and a further round puts those back.
func (p *planner) arrange(wanted map[string]placement) error {
	const rounds = 4
	for round := 0; ; round++ {
		misplaced := slices.DeleteFunc(slices.Sorted(maps.Keys(wanted)), func(name string) bool {
			return wanted[name].Equal(p.current.placements[name].Placement)
		})
		if len(misplaced) == 0 {
			return nil
		}
		if round == rounds || p.current.unreadable() {
			return p.byHand(misplaced[0], "is written in a way that cannot be rewritten safely")
		}
		now := p.current.placements
		err := p.rewrite(func(d *document, s *edit.Text) {
			for key, value := range yamlnode.Entries(yamlnode.Child(d.written, "queues")) {
				if was, want := now[key.Value].Placement, wanted[key.Value].Placement; !was.Equal(want) {
					s.Place(key, value, was, want)
				}
			}
		})
		if err != nil {
			return err
		}
	}
}

// restIsUnchanged reports whether the edit changed only the queues that it meant to.
func (p *planner) restIsUnchanged() bool {
	before, after := p.original, p.current
	if !slices.Equal(before.files, after.files) {
		return false
	}
	for _, q := range before.file.Catalog.Queues() {
		if now := after.file.Catalog.Queue(q.Name); !p.touched[q.Name] && (now == nil || now.Revision != q.Revision) {
			return false
		}
	}
	return p.onlyDropped(func(section string) bool { return section != "queues" })
}
