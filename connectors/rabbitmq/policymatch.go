package rabbitmq

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/dlclark/regexp2/v2"
	"golang.org/x/text/encoding/charmap"
)

// policy is a policy or an operator policy.
type policy struct {
	inVhost
	Name       string     `json:"name,omitempty"`
	Pattern    string     `json:"pattern"`
	ApplyTo    string     `json:"apply-to"`
	Priority   int        `json:"priority"`
	Definition jsonObject `json:"definition"`

	compiled *pcre
}

// anExchange takes the place of a queue's type where a policy is sought for an exchange.
const anExchange = "exchange"

func (p policy) appliesTo(kind string) bool {
	if kind == anExchange {
		return slices.Contains([]string{"", "all", "exchanges"}, p.ApplyTo)
	}
	own := map[string]string{classic: "classic_queues", quorum: "quorum_queues", stream: "streams"}[kind]
	return slices.Contains([]string{"", "all", "queues", own}, p.ApplyTo)
}

// policies compete: of those that match, only the one with the highest priority applies.
type policies []policy

func (ps policies) compile() {
	slices.SortFunc(ps, func(a, b policy) int { return cmp.Or(cmp.Compare(b.Priority, a.Priority), cmp.Compare(a.Name, b.Name)) })
	for i := range ps {
		ps[i].compiled = compilePCRE(ps[i].Pattern)
	}
}

// governing returns the policy that applies, or an empty one, and names what could not be decided, if anything.
func (ps policies) governing(name, kind string) (chosen policy, undecided string) {
	found := false
	for i := range ps {
		p := &ps[i]
		if found && p.Priority < chosen.Priority {
			break
		}
		if !p.appliesTo(kind) {
			continue
		}
		switch matched, known := p.compiled.match(name); {
		case !known:
			return chosen, fmt.Sprintf("the pattern of policy %q", p.Name)
		case matched && found:
			return chosen, fmt.Sprintf("the broker's choice between policies %q and %q, of equal priority,", chosen.Name, p.Name)
		case matched:
			chosen, found = *p, true
		}
	}
	return chosen, ""
}

// overlay merges two definitions as RabbitMQ merges an operator policy into a policy: of two
// limits the lower holds, where a negative one is none. Any other value is taken from over.
func overlay(under, over jsonObject) jsonObject {
	merged := jsonObject{}
	maps.Copy(merged, under)
	for key, value := range over {
		below, hasBelow := under[key].(float64)
		above, isNumber := value.(float64)
		if !hasBelow || !isNumber || below < 0 || above >= 0 && above < below {
			merged[key] = value
		}
	}
	return merged
}

// pcre is a policy's pattern. Like RabbitMQ, it matches bytes and not characters.
type pcre struct {
	pattern *regexp2.Regexp
	failed  atomic.Bool // so that a pattern which backtracks without end costs its time limit only once
}

func compilePCRE(pattern string) *pcre {
	// The RE2 option adds [[:alpha:]] and (?P<name>), and takes nothing away.
	compiled, err := regexp2.Compile(bytesAsRunes(pattern), regexp2.RE2)
	p := &pcre{pattern: compiled}
	if err != nil {
		p.failed.Store(true)
		return p
	}
	compiled.MatchTimeout = 2 * time.Second
	return p
}

func (p *pcre) match(name string) (matched, known bool) {
	if p.failed.Load() {
		return false, false
	}
	matched, err := p.pattern.MatchString(bytesAsRunes(name))
	if err != nil {
		p.failed.Store(true)
	}
	return matched, err == nil
}

func bytesAsRunes(s string) string {
	runes, _ := charmap.ISO8859_1.NewDecoder().String(s) // every byte has a rune
	return runes
}
