package config

import (
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/config/yamlnode"
	"github.com/qbridge/qbridge/internal/routing"
	"github.com/qbridge/qbridge/internal/text/spelling"
)

// system is an entry under "systems", which may be faulty.
type system struct {
	def        definition
	name, kind string
	settings   connectors.Settings // nil if the kind is unknown
	valid      bool
	retired    bool
	patterns   []*patternAddress

	// The addresses that a further exchange may not overlap, and a description of each by its Key.
	claimed routing.Index
	owners  map[string]string
}

// The length is checked apart, because a counted repeat copies Unicode's tables for each character.
var systemName = regexp.MustCompile(`^[\pL\pN_][\pL\pM\pN_.-]*$`)

func (l *loader) readSystems() {
	for _, def := range l.definitions("systems", "system") {
		s := &system{def: def, name: def.name()}
		l.systems[s.name], l.systemNames = s, append(l.systemNames, s.name)
		if !systemName.MatchString(s.name) || utf8.RuneCountInString(s.name) > 64 {
			def.failf(def.key, `%s: use at most 64 letters, digits, "_", "-" and "."`, named("system", s.name))
		}
		if kind, ok := l.findKind(def); ok {
			l.readSystem(s, kind)
		}
	}
	if main := l.documents[0]; len(l.systems) == 0 {
		main.failKey(nil, main.root, "systems", `no systems are defined; "qbridge init" writes a file to start from`)
	}
}

func (l *loader) findKind(def definition) (connectors.Kind, bool) {
	what, names := named("system", def.name()), kindNames(l.file.Kinds)
	if !def.isMap(def.value, what) && !yamlnode.IsNull(def.value) {
		return connectors.Kind{}, false
	}
	node := yamlnode.Child(def.value, "kind")
	if yamlnode.IsNull(node) {
		for key := range yamlnode.Entries(def.value) {
			if spelling.Nearest(key.Value, []string{"kind"}) != "" && key.Value != "kind" {
				def.unknownKey(def.value, key, what, []string{"kind"})
				return connectors.Kind{}, false
			}
		}
		def.failf(def.key, "%s needs a kind: one of %s", what, strings.Join(names, ", "))
		return connectors.Kind{}, false
	}
	var name string
	def.decodeValue(node, reflect.ValueOf(&name).Elem(), field{key: "kind", enum: names})
	if i := slices.Index(names, name); i >= 0 {
		return l.file.Kinds[i], true
	}
	return connectors.Kind{}, false
}

func kindNames(kinds []connectors.Kind) []string {
	names := make([]string, len(kinds))
	for i, kind := range kinds {
		names[i] = kind.Name
	}
	return names
}

func (l *loader) readSystem(s *system, kind connectors.Kind) {
	def, what := s.def, named("system", s.name)
	s.kind, s.settings = kind.Name, kind.NewSettings()
	def.decode(def.value, s.settings, what, "kind")
	problems := connectors.Validate(s.settings)
	for _, problem := range problems {
		def.failKey(def.key, def.value, problem.Key, what+": "+withKey(problem))
	}
	s.valid = len(problems) == 0
	l.file.Systems[s.name] = System{
		Kind:     kind.Name,
		Settings: s.settings,
		Revision: newRevision().text(absolute(filepath.Dir(def.path))).tree(def.value).String(),
		Position: def.at(def.key),
	}
}

// withKey returns a connector's message with the key in front, unless it names that.
func withKey(p connectors.Problem) string {
	if strings.Contains(p.Message, p.Key[strings.LastIndex(p.Key, ".")+1:]) {
		return p.Message
	}
	return p.Key + ": " + p.Message
}

// findSystem returns the system that node names, or nil if there is none that can be used.
func (l *loader) findSystem(d *document, node *yaml.Node, name string) *system {
	s := l.systems[name]
	switch {
	case s != nil && s.retired:
		d.failf(node, "system %s is retired; to use it again, take it off the list under retired", quote(name))
	case s != nil && s.settings != nil:
		return s
	case s != nil || d.isFaulty(node) || len(l.systems) == 0:
	case strings.Contains(name, ","):
		d.failf(node, "unknown system %s; a list is written [a, b]", quote(name))
	default:
		d.failf(node, "unknown system %s%s", quote(name), Hint(name, l.systemNames))
	}
	return nil
}
