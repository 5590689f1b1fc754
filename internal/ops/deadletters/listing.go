package deadletters

import (
	"context"
	"crypto/rand"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/qbridge/qbridge/bridge"
	"github.com/qbridge/qbridge/internal/text/clip"
)

const (
	mostListed  = 100_000
	mostKept    = 4 // listings
	listingLife = 15 * time.Minute
	fieldSize   = 500
)

// Listed is a dead letter with what tells it from others at a glance.
type Listed struct {
	bridge.DeadLetter
	MessageID string `json:"message_id,omitempty"`
	Label     string `json:"label,omitempty"`

	// Fate is set once it has left, so that the letters after it keep their places.
	Fate Fate `json:"result,omitempty"`
}

// Listing is one reading of the dead letters, newest first. It is safe for concurrent use.
type Listing struct {
	id, queue string
	at        time.Time
	omitted   int
	err       error

	mu      sync.Mutex
	letters []Listed
	byID    map[string]*Listed
}

// Page is part of what a search has found.
type Page struct {
	Letters []Listed  `json:"dead_letters"`
	Offset  int       `json:"offset"`
	Total   int       `json:"total"`          // that match
	Gone    int       `json:"gone,omitempty"` // of those, how many have been replayed or dropped since
	Listing string    `json:"listing"`
	At      time.Time `json:"listed_at"`
	Omitted int       `json:"omitted,omitempty"` // older ones, beyond what a listing holds
	Error   string    `json:"error,omitempty"`   // why some system's are missing
}

// Listings keeps the last few, since each takes a reading of every dead letter. The zero value is
// ready, and safe for concurrent use.
type Listings struct {
	mu   sync.Mutex
	kept []*Listing
}

// Get returns the listing with the id, or else a new one. It takes "" for the dead letters of all queues.
func (ls *Listings) Get(ctx context.Context, b *bridge.Bridge, id, queue string) *Listing {
	ls.mu.Lock()
	for _, l := range ls.kept {
		if l.id == id && l.queue == queue {
			ls.mu.Unlock()
			return l
		}
	}
	ls.mu.Unlock()
	l := list(ctx, b, queue)
	ls.mu.Lock()
	defer ls.mu.Unlock()
	ls.kept = append(slices.Delete(ls.kept, 0, max(len(ls.kept)+1-mostKept, 0)), l)
	id = l.id
	time.AfterFunc(listingLife, func() {
		ls.mu.Lock()
		defer ls.mu.Unlock()
		ls.kept = slices.DeleteFunc(ls.kept, func(l *Listing) bool { return l.id == id })
	})
	return l
}

// Note marks a dead letter that has left.
func (ls *Listings) Note(result Result) {
	if result.Fate == Skipped || result.Fate == Failed {
		return
	}
	ls.mu.Lock()
	defer ls.mu.Unlock()
	for _, l := range ls.kept {
		l.mu.Lock()
		if letter := l.byID[result.ID]; letter != nil {
			letter.Fate = result.Fate
		}
		l.mu.Unlock()
	}
}

func list(ctx context.Context, b *bridge.Bridge, queue string) *Listing {
	l := &Listing{id: rand.Text(), queue: queue, at: time.Now(), byID: map[string]*Listed{}}
	keepNewest := func() {
		slices.SortStableFunc(l.letters, func(a, b Listed) int { return a.At.Compare(b.At) })
		older := max(len(l.letters)-mostListed, 0)
		l.letters, l.omitted = slices.Delete(l.letters, 0, older), l.omitted+older
	}
	short := func(text string) string { return strings.Clone(clip.Text(text, fieldSize)) }
	_, l.err = Visit(ctx, b, Selection{Queue: queue}, func(letter bridge.DeadLetter) bool {
		m := letter.Message
		letter.Message, letter.Reason = nil, short(letter.Reason)
		l.letters = append(l.letters, Listed{DeadLetter: letter, MessageID: short(m.ID), Label: short(m.Label)})
		if len(l.letters) == 2*mostListed {
			keepNewest()
		}
		return true
	})
	keepNewest()
	slices.Reverse(l.letters)
	for i := range l.letters {
		l.byID[l.letters[i].ID] = &l.letters[i]
	}
	return l
}

// Search finds the letters that have every word, in whatever case, in an id, the label, the queue, the system or the reason.
// An offset beyond the end gives the last page.
func (l *Listing) Search(words string, offset, limit int) Page {
	page := Page{Letters: []Listed{}, Listing: l.id, At: l.at, Omitted: l.omitted}
	if l.err != nil {
		page.Error = l.err.Error()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	var found []*Listed
	wanted := strings.Fields(strings.ToLower(words))
	for i := range l.letters {
		if letter := &l.letters[i]; letter.has(wanted) {
			found = append(found, letter)
			if letter.Fate != "" {
				page.Gone++
			}
		}
	}
	page.Total, page.Offset = len(found), offset
	if offset >= len(found) {
		page.Offset = max(len(found)-1, 0) / limit * limit
	}
	for _, letter := range found[page.Offset:min(page.Offset+limit, len(found))] {
		page.Letters = append(page.Letters, *letter)
	}
	return page
}

func (l *Listed) has(words []string) bool {
	if len(words) == 0 {
		return true
	}
	text := strings.ToLower(strings.Join([]string{l.ID, l.MessageID, l.Label, l.Queue, l.System, l.Reason}, " "))
	return !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(text, word) })
}
