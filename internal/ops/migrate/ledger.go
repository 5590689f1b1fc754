package migrate

import (
	"crypto/sha256"

	"github.com/qbridge/qbridge/bridge"
)

// Account says what became of the messages that were taken from one system for another.
// Taken is the sum of the other counts. A message that went back to its source and was
// taken again counts once.
type Account struct {
	From string `json:"from,omitempty"`
	To   string `json:"to,omitempty"`

	Taken       int64 `json:"taken"`
	Delivered   int64 `json:"delivered"`
	Parked      int64 `json:"parked"`
	Expired     int64 `json:"expired"`
	Dropped     int64 `json:"dropped"`
	InFlight    int64 `json:"in_flight"`
	Returned    int64 `json:"returned"`    // back at the source, and not taken again yet
	Unaccounted int64 `json:"unaccounted"` // with no fate, and not at the source either
}

func (a *Account) add(b Account) {
	a.Taken += b.Taken
	a.Delivered += b.Delivered
	a.Parked += b.Parked
	a.Expired += b.Expired
	a.Dropped += b.Dropped
	a.InFlight += b.InFlight
	a.Returned += b.Returned
	a.Unaccounted += b.Unaccounted
}

// ledger adds up one queue's journal.
type ledger struct {
	home     string // today
	books    []*book
	arrivals []arrival // at the home, since it last was a stand-in
}

// book is an Account in the making.
type book struct {
	Account
	open   map[uint64][]uint64 // by fingerprint, the run that took each message with no fate yet
	stored map[uint64]bool     // the fingerprints that were delivered
}

type arrival struct {
	from string
	id   string
	hash [sha256.Size]byte
}

func (l *ledger) read(page *bridge.JournalPage) {
	b := l.book(page.From, page.To)
	for _, fingerprint := range page.Taken {
		if !l.retake(b, fingerprint, page.Run) {
			b.Taken++
		}
		b.open[fingerprint] = append(b.open[fingerprint], page.Run)
	}
	for i := range page.Entries {
		entry := &page.Entries[i]
		if b.end(entry, page.Run) && page.To == l.home {
			l.arrivals = append(l.arrivals, arrival{page.From, entry.ID, entry.BodyHash})
		}
	}
	if page.From == l.home && page.To != l.home && len(page.Entries) > 0 {
		l.arrivals = nil
	}
	l.releaseTo(page.To, page.From)
}

func (l *ledger) book(from, to string) *book {
	for _, b := range l.books {
		if b.From == from && b.To == to {
			return b
		}
	}
	b := &book{Account: Account{From: from, To: to}, open: map[uint64][]uint64{}, stored: map[uint64]bool{}}
	l.books = append(l.books, b)
	return b
}

// retake closes an earlier run's claim on a message that the source has delivered
// again, and reports whether that was in the same book.
func (l *ledger) retake(in *book, fingerprint, run uint64) bool {
	for _, b := range l.books {
		if runs := b.open[fingerprint]; b.From == in.From && len(runs) > 0 && runs[0] != run {
			if b.close(fingerprint, 0); b != in {
				b.Taken--
			}
			return b == in
		}
	}
	return false
}

func (b *book) close(fingerprint uint64, i int) {
	runs := b.open[fingerprint]
	if b.open[fingerprint] = append(runs[:i], runs[i+1:]...); len(runs) == 1 {
		delete(b.open, fingerprint)
	}
}

// end notes a fate, and reports whether it put a message in the destination.
func (b *book) end(entry *bridge.JournalEntry, run uint64) bool {
	if runs := b.open[entry.Fingerprint]; len(runs) > 0 && runs[len(runs)-1] == run {
		b.close(entry.Fingerprint, len(runs)-1)
	} else {
		b.Taken++ // from an inlet or a replay, or before the journal's oldest page
	}
	switch entry.Fate {
	case bridge.Duplicate, bridge.Delivered:
		if entry.Fate == bridge.Duplicate && b.stored[entry.Fingerprint] {
			b.Taken-- // it was delivered, and a crash kept it from being settled
			return false
		}
		b.Delivered++
		b.stored[entry.Fingerprint] = true
		return true
	case bridge.Parked:
		b.Parked++
	case bridge.Expired:
		b.Expired++
	case bridge.Dropped:
		b.Dropped++
	}
	return false
}

// releaseTo forgets what went back to a system that has become the home: its own consumers have it.
func (l *ledger) releaseTo(home, from string) {
	for _, b := range l.books {
		if b.From == home && from != home {
			b.Taken -= b.unfinished()
			clear(b.open)
		}
	}
}

func (b *book) unfinished() (n int64) {
	for _, runs := range b.open {
		n += int64(len(runs))
	}
	return n
}

// accounts closes the books. What has no fate should be among what waits in its stand-in.
func (l *ledger) accounts(waiting map[string]int64) []Account {
	l.releaseTo(l.home, "")
	var accounts []Account
	for _, b := range l.books {
		a, open := b.Account, b.unfinished()
		a.Returned = min(open, max(waiting[b.From], 0))
		a.Unaccounted = open - a.Returned
		accounts = append(accounts, a)
	}
	return accounts
}
