package faults

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"hash/maphash"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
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

// arrival is one delivery to a consumer of the home.
type arrival struct {
	letter

	// A stream gives each stored copy a position and a time, which its redeliveries share.
	position uint64
	storedAt int64

	// RabbitMQ only says that it may have delivered this copy before.
	redelivered bool
}

// sighting is what the checker keeps of an arrival.
type sighting struct {
	position    uint64
	storedAt    int64
	bridgeID    uint64 // a hash
	number      int32
	redelivered bool
}

// checker judges what one route's consumers received. Each number was sent once. One that its broker did not confirm
// may be missing, and may have been stored late, so only duplicates and alterations count against it.
type checker struct {
	route route

	mu        sync.Mutex
	sightings []sighting
	arrived   map[int]bool
	highest   int // of those
	altered   []int
	replayed  map[int]bool
}

type damage struct {
	lost, duplicated, reordered, altered []int
}

func newChecker(r route) *checker {
	return &checker{route: r, arrived: map[int]bool{}, replayed: map[int]bool{}}
}

var hashSeed = maphash.MakeSeed()

func (c *checker) see(got arrival) {
	digits, _, _ := bytes.Cut(got.body, []byte("\n"))
	n, err := strconv.Atoi(string(digits))
	want := compose(c.route.name, n)
	c.mu.Lock()
	defer c.mu.Unlock()
	if err != nil || n < 0 {
		c.altered = append(c.altered, -1)
		return
	}
	if got.id != want.id || got.header != want.header || !bytes.Equal(got.body, want.body) {
		c.altered = append(c.altered, n)
	}
	c.arrived[n], c.highest = true, max(c.highest, n)
	c.sightings = append(c.sightings, sighting{got.position, got.storedAt, maphash.String(hashSeed, got.bridgeID), int32(n), got.redelivered})
}

// expectReplay notes that a message was parked. It must still arrive, but will be late.
func (c *checker) expectReplay(n int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.replayed[n] = true
}

// count says how many numbers have arrived.
func (c *checker) count() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.arrived)
}

func (c *checker) highestArrived() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.highest
}

// missing lists the confirmed numbers, from first on, that have not arrived.
func (c *checker) missing(confirmed []bool, first int) (numbers []int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for n := first; n < len(confirmed); n++ {
		if confirmed[n] && !c.arrived[n] {
			numbers = append(numbers, n)
		}
	}
	return numbers
}

// copies returns a sighting for each copy that the home is known to have stored, in the home's order, and the numbers
// whose place in that order is unknown.
func (c *checker) copies() (copies []sighting, unplaced map[int32]bool) {
	copies, unplaced = slices.Clone(c.sightings), map[int32]bool{}
	slices.SortStableFunc(copies, func(a, b sighting) int { return cmp.Compare(a.position, b.position) })
	copies = slices.CompactFunc(copies, func(a, b sighting) bool { return a.position > 0 && a == b })
	return slices.DeleteFunc(copies, func(s sighting) bool {
		if s.redelivered {
			unplaced[s.number] = true
		}
		return s.redelivered
	}), unplaced
}

func (c *checker) result(confirmed []bool) damage {
	d := damage{lost: c.missing(confirmed, 0)}
	c.mu.Lock()
	defer c.mu.Unlock()
	d.altered = slices.Clone(c.altered)
	copies, unplaced := c.copies()
	bridgeIDs, highest := map[int]uint64{}, map[int]int{}
	for _, s := range copies {
		n := int(s.number)
		bridgeID, repeated := bridgeIDs[n]
		// After a move, one copy may have crossed the bridge more often than another.
		if n >= len(confirmed) || repeated && s.bridgeID != bridgeID && c.route.name != moving {
			d.altered = append(d.altered, n)
		}
		if repeated {
			d.duplicated = append(d.duplicated, n)
			continue
		}
		bridgeIDs[n] = s.bridgeID
		if n < len(confirmed) && confirmed[n] && !unplaced[s.number] && !c.replayed[n] {
			key := c.route.keyOf(n)
			if n < highest[key] {
				d.reordered = append(d.reordered, n)
			}
			highest[key] = max(highest[key], n)
		}
	}
	return d
}

// reversed lists the numbers whose first copy came straight after the next higher number.
func (c *checker) reversed(numbers []int) (found spans) {
	c.mu.Lock()
	defer c.mu.Unlock()
	copies, _ := c.copies()
	for _, n := range numbers {
		if i := slices.IndexFunc(copies, func(s sighting) bool { return int(s.number) == n }); i > 0 && int(copies[i-1].number) == n+1 {
			found = append(found, [2]int{n, n})
		}
	}
	return found
}

// around lists the copies near a number's first, with the times at which a stream stored them.
func (c *checker) around(n int) (listing []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	copies, _ := c.copies()
	i := slices.IndexFunc(copies, func(s sighting) bool { return int(s.number) == n })
	for _, s := range copies[max(0, i-4):min(len(copies), i+5)] {
		listing = append(listing, fmt.Sprintf("%d at %s", s.number, time.Unix(0, s.storedAt).Format("15:04:05.000")))
	}
	return listing
}

// breaches names what the route's guarantee forbids, or returns "".
func (d damage) breaches(r route) string {
	var found []string
	note := func(forbidden bool, kind string, numbers []int) {
		if forbidden && len(numbers) > 0 {
			found = append(found, fmt.Sprintf("%d %s %v", len(numbers), kind, numbers[:min(len(numbers), 20)]))
		}
	}
	note(r.guarantee != atMostOnce, "lost", d.lost)
	note(r.guarantee != atLeastOnce, "duplicated", d.duplicated)
	note(!r.unordered, "reordered", d.reordered)
	note(true, "altered", d.altered)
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
		"never sent":              {slices.Concat(numbered(0, 1, 2, 4, 5), []letter{{}}), "2 altered [-1 5]", "2 altered [-1 5]"},
		"copies differ in Qbridge-Id": {
			withLast(func(l *letter) { l.bridgeID = "x" }, 0, 1, 2, 4, 4), "1 altered [4]", "1 duplicated [4], 1 altered [4]",
		},
	} {
		checker := newChecker(route{name: "a"})
		for _, l := range c.arrivals {
			checker.see(arrival{letter: l})
		}
		d := checker.result(confirmed)
		least, exactly := d.breaches(route{guarantee: atLeastOnce}), d.breaches(route{guarantee: exactlyOnce})
		if least != c.atLeastOnce || exactly != c.exactlyOnce {
			t.Errorf("%s: found %q and %q, want %q and %q", name, least, exactly, c.atLeastOnce, c.exactlyOnce)
		}
	}
}

func TestTheCheckerTellsItsOwnRedeliveriesFromDuplicates(t *testing.T) {
	at := func(position uint64, n int) arrival { return arrival{letter: compose("a", n), position: position} }
	first := func(n int) arrival { return arrival{letter: compose("a", n)} }
	again := func(n int) arrival { return arrival{letter: compose("a", n), redelivered: true} }
	for name, c := range map[string]struct {
		guarantee guarantee
		arrivals  []arrival
		replayed  []int
		want      string
	}{
		"a stream redelivers":          {exactlyOnce, []arrival{at(2, 1), at(1, 0), at(3, 2), at(2, 1)}, nil, ""},
		"a stream holds two copies":    {exactlyOnce, []arrival{at(1, 0), at(2, 1), at(3, 2), at(4, 1)}, nil, "1 duplicated [1]"},
		"a stream is out of order":     {exactlyOnce, []arrival{at(1, 0), at(3, 1), at(2, 2)}, nil, "1 reordered [1]"},
		"a queue redelivers":           {exactlyOnce, []arrival{first(1), first(2), again(0), again(1)}, nil, ""},
		"a queue holds two copies":     {exactlyOnce, []arrival{first(0), first(1), again(1), first(2), first(1)}, nil, "1 duplicated [1]"},
		"a copy precedes a redelivery": {atLeastOnce, []arrival{first(1), first(2), first(0), again(0)}, nil, ""},
		"a replay is late":             {exactlyOnce, []arrival{at(1, 1), at(2, 2), at(3, 0)}, []int{0}, ""},
		"a replay does not arrive":     {exactlyOnce, []arrival{at(1, 1), at(2, 2)}, []int{0}, "1 lost [0]"},
		"a replay is a second copy":    {exactlyOnce, []arrival{at(1, 0), at(2, 1), at(3, 2), at(4, 0)}, []int{0}, "1 duplicated [0]"},
		"at most once drops":           {atMostOnce, []arrival{at(1, 1)}, nil, ""},
		"at most once repeats":         {atMostOnce, []arrival{at(1, 1), at(2, 1)}, nil, "1 duplicated [1]"},
	} {
		r := route{name: "a", guarantee: c.guarantee}
		checker := newChecker(r)
		for _, n := range c.replayed {
			checker.expectReplay(n)
		}
		for _, a := range c.arrivals {
			checker.see(a)
		}
		if got := checker.result([]bool{true, true, true}).breaches(r); got != c.want {
			t.Errorf("%s: found %q, want %q", name, got, c.want)
		}
	}
}

func TestTheCheckerWantsOrderOnlyWithinAKey(t *testing.T) {
	r := route{name: "a", guarantee: exactlyOnce, partitions: 3}
	checker, confirmed := newChecker(r), make([]bool, 13)
	for _, n := range []int{1, 0, 12, 11, 10, 2} {
		checker.see(arrival{letter: compose("a", n)})
		confirmed[n] = true
	}
	if got, want := checker.result(confirmed).breaches(r), "1 reordered [2]"; got != want {
		t.Errorf("found %q, want %q", got, want)
	}
}
