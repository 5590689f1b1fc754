package config

import (
	"fmt"
	"maps"
	"slices"

	"github.com/qbridge/qbridge/internal/config/yamlnode"
	"github.com/qbridge/qbridge/mapping"
)

func (l *loader) readMappings() {
	rules := map[string][]mapping.Rule{}
	for _, def := range l.definitions("mappings", "mapping") {
		whole := def.whole()
		nodes := yamlnode.Items(whole.value)
		list := make([]mapping.Rule, len(nodes))
		for i, node := range nodes {
			def.decode(node, &list[i], "a rule")
			list[i].Origin = fmt.Sprintf("%s:%d", def.path, node.Line)
		}
		if def.isFaulty(whole.value) {
			def = whole
		}
		rules[def.name()], l.rules[def.name()] = list, def
	}
	scope := mapping.Scope{Systems: l.systemNames}
	for _, kind := range l.file.Kinds {
		scope.Fields = append(scope.Fields, kind.Fields...)
	}
	var problems []mapping.Problem
	l.mappings, problems = mapping.Compile(rules, scope)
	l.failRules(problems, "")
	for name, m := range l.mappings {
		l.mappingRevisions[name] = newRevision().text(m.String()).String()
	}
}

func (l *loader) failRules(problems []mapping.Problem, prefix string) {
	for _, p := range problems {
		def := l.rules[p.Mapping].whole()
		l.rules[p.Mapping] = def
		if rule := yamlnode.Items(def.value)[p.Rule]; !def.isFaulty(rule) {
			def.failKey(rule, rule, p.Key, prefix+p.Message)
		}
	}
}

// rulesFor returns the mapping that a queue or topic names, with its charset, or nil.
func (l *loader) rulesFor(s definitionCheck, keys policyKeys) *mapping.Mapping {
	m, known := l.mappings[keys.Mapping]
	if keys.Mapping == "" {
		m = nil
	} else if !known {
		s.fail("mapping", "unknown mapping %s%s", quote(keys.Mapping), Hint(keys.Mapping, slices.Sorted(maps.Keys(l.mappings))))
	}
	if keys.Charset == "" {
		return m
	}
	transcoding, err := m.WithCharset(keys.Charset)
	if err != nil {
		s.fail("charset", "%v", err)
		return m
	}
	return transcoding
}
