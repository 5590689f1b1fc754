package faults

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// This file imports only the standard library, so a mistake of the bridge's cannot hide behind the same mistake here.

// letter is a message as a native client sends or reads it.
type letter struct {
	id, header string
	body       []byte
	bridgeID   string // Qbridge-Id, on arrival
}

// compose returns the one right form of a route's nth message. Most are under 512 bytes, and a few reach 64 KiB.
func compose(route string, n int) letter {
	id := route + "-" + strconv.Itoa(n)
	noise := rand.NewChaCha8(sha256.Sum256([]byte(id)))
	size := noise.Uint64() % 512
	if n%500 == 0 {
		size = noise.Uint64() % (64 << 10)
	}
	filling := make([]byte, size)
	_, _ = noise.Read(filling) // it cannot fail
	return letter{id: id, header: "of " + id, body: append(fmt.Appendf(nil, "%d\n", n), filling...)}
}

// checker judges what one route's home holds. Each number was sent once. One that its broker did not confirm may be
// missing, and may have been stored late, so only duplicates and alterations count against it.
type checker struct {
	route     string
	confirmed []bool // by number
	first     map[int]string
	highest   int
	damage    damage
}

type damage struct {
	lost, duplicated, reordered, altered []int
}

func newChecker(route string, confirmed []bool) *checker {
	return &checker{route: route, confirmed: confirmed, first: map[int]string{}}
}

// see takes the arrivals in the home's order.
func (c *checker) see(got letter) {
	digits, _, _ := bytes.Cut(got.body, []byte("\n"))
	n, err := strconv.Atoi(string(digits))
	if err != nil || n < 0 || n >= len(c.confirmed) {
		c.damage.altered = append(c.damage.altered, -1)
		return
	}
	want := compose(c.route, n)
	bridgeID, repeated := c.first[n]
	if got.id != want.id || got.header != want.header || !bytes.Equal(got.body, want.body) || repeated && got.bridgeID != bridgeID {
		c.damage.altered = append(c.damage.altered, n)
	}
	if repeated {
		c.damage.duplicated = append(c.damage.duplicated, n)
		return
	}
	c.first[n] = got.bridgeID
	if c.confirmed[n] {
		if n < c.highest {
			c.damage.reordered = append(c.damage.reordered, n)
		}
		c.highest = max(c.highest, n)
	}
}

func (c *checker) result() damage {
	d := c.damage
	for n, confirmed := range c.confirmed {
		if _, arrived := c.first[n]; confirmed && !arrived {
			d.lost = append(d.lost, n)
		}
	}
	return d
}

// breaches names what the guarantee forbids, or returns "".
func (d damage) breaches(exactlyOnce bool) string {
	var found []string
	note := func(kind string, numbers []int) {
		if len(numbers) > 0 {
			found = append(found, fmt.Sprintf("%d %s %v", len(numbers), kind, numbers[:min(len(numbers), 20)]))
		}
	}
	note("lost", d.lost)
	if exactlyOnce {
		note("duplicated", d.duplicated)
	}
	note("reordered", d.reordered)
	note("altered", d.altered)
	return strings.Join(found, ", ")
}

func TestTheCheckerSeesEachKindOfDamage(t *testing.T) {
	confirmed := []bool{true, true, true, false, true}
	numbered := func(numbers ...int) (letters []letter) {
		for _, n := range numbers {
			letters = append(letters, compose("a", n))
		}
		return letters
	}
	withLast := func(change func(*letter), numbers ...int) []letter {
		letters := numbered(numbers...)
		change(&letters[len(letters)-1])
		return letters
	}
	for name, c := range map[string]struct {
		arrivals                 []letter
		atLeastOnce, exactlyOnce string
	}{
		"none":                    {numbered(0, 1, 2, 3, 4), "", ""},
		"unconfirmed and missing": {numbered(0, 1, 2, 4), "", ""},
		"unconfirmed and late":    {numbered(0, 1, 2, 4, 3), "", ""},
		"unconfirmed and doubled": {numbered(0, 1, 2, 3, 3, 4), "", "1 duplicated [3]"},
		"nothing arrives":         {nil, "4 lost [0 1 2 4]", "4 lost [0 1 2 4]"},
		"the ends are lost":       {numbered(1, 2), "2 lost [0 4]", "2 lost [0 4]"},
		"a window is repeated":    {numbered(0, 1, 2, 1, 2, 4), "", "2 duplicated [1 2]"},
		"a copy hides a loss":     {numbered(0, 1, 1, 4), "1 lost [2]", "1 lost [2], 1 duplicated [1]"},
		"one overtakes":           {numbered(2, 0, 1, 2, 4), "2 reordered [0 1]", "1 duplicated [2], 2 reordered [0 1]"},
		"a bit is flipped":        {withLast(func(l *letter) { l.body[len(l.body)-1] ^= 1 }, 0, 1, 2, 4), "1 altered [4]", "1 altered [4]"},
		"the body is cut":         {withLast(func(l *letter) { l.body = l.body[:2] }, 0, 1, 2, 4), "1 altered [4]", "1 altered [4]"},
		"the id is changed":       {withLast(func(l *letter) { l.id += "0" }, 0, 1, 2, 4), "1 altered [4]", "1 altered [4]"},
		"the header is dropped":   {withLast(func(l *letter) { l.header = "" }, 0, 1, 2, 4), "1 altered [4]", "1 altered [4]"},
		"another route's":         {append(numbered(0, 1, 2), compose("b", 4)), "1 altered [4]", "1 altered [4]"},
		"never sent":              {slices.Concat(numbered(0, 1, 2, 4, 5), []letter{{}}), "2 altered [-1 -1]", "2 altered [-1 -1]"},
		"copies differ in Qbridge-Id": {
			withLast(func(l *letter) { l.bridgeID = "x" }, 0, 1, 2, 4, 4), "1 altered [4]", "1 duplicated [4], 1 altered [4]",
		},
	} {
		checker := newChecker("a", confirmed)
		for _, l := range c.arrivals {
			checker.see(l)
		}
		if d := checker.result(); d.breaches(false) != c.atLeastOnce || d.breaches(true) != c.exactlyOnce {
			t.Errorf("%s: found %q and %q, want %q and %q", name, d.breaches(false), d.breaches(true), c.atLeastOnce, c.exactlyOnce)
		}
	}
}
