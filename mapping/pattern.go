package mapping

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/qbridge/qbridge/internal/routing"
)

const wildcards = "*?"

// matchesGlob differs from path.Match in that no character of a name is special.
func matchesGlob(pattern, name string) bool {
	// Only the last star is ever tried again, which keeps the work bounded.
	starred, afterStar, retry := false, "", ""
	for name != "" {
		switch {
		case strings.HasPrefix(pattern, "*"):
			pattern = pattern[1:]
			if pattern == "" {
				return true
			}
			starred, afterStar, retry = true, pattern, name
		case strings.HasPrefix(pattern, "?"):
			pattern, name = pattern[1:], afterCharacter(name)
		case pattern != "" && pattern[0] == name[0]:
			pattern, name = pattern[1:], name[1:]
		case starred:
			retry = afterCharacter(retry)
			pattern, name = afterStar, retry
		default:
			return false
		}
	}
	return strings.Trim(pattern, "*") == ""
}

func afterCharacter(s string) string {
	_, size := utf8.DecodeRuneInString(s)
	return s[size:]
}

// CheckRoutes finds the rules that give a constant routing key or subject outside
// the patterns (see connectors.Traits) of a destination of the given kind. Every
// message that met one would be parked. m may be nil.
func (m *Mapping) CheckRoutes(kind string, patterns []string) (problems []Problem) {
	if m == nil || len(patterns) == 0 {
		return nil
	}
	for _, r := range m.rules {
		switch {
		case r.when != nil && r.when.readsCrossing:
			// It may be meant for another queue, or another home.
		case r.included != nil:
			problems = append(problems, r.included.CheckRoutes(kind, patterns)...)
		case r.to.place == inRoute && r.to.key == kind:
			if r.constant != nil {
				problems = append(problems, r.checkRoute("", r.constant.Text(), patterns)...)
				continue
			}
			for _, name := range slices.Sorted(maps.Keys(r.transform.table)) {
				problems = append(problems, r.checkRoute("table", r.transform.table[name].Text(), patterns)...)
			}
		}
	}
	return problems
}

func (r *rule) checkRoute(key, route string, patterns []string) []Problem {
	if routing.Covers(patterns, route) {
		return nil
	}
	return []Problem{{
		Mapping: r.mapping, Rule: r.index, Key: key,
		Message: fmt.Sprintf("%s %q is outside the destination's address, %s", r.to.name, route, strings.Join(patterns, ", ")),
	}}
}
