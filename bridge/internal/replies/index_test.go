package replies

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"
)

// countingLog is a SearchableLog that counts the records read.
type countingLog struct {
	records [][]byte
	read    int
}

func (l *countingLog) Append(_ context.Context, record []byte, _ time.Duration) (uint64, error) {
	l.records = append(l.records, record)
	return uint64(len(l.records)), nil
}

func (l *countingLog) Read(_ context.Context, position uint64) ([]byte, error) {
	l.read++
	return l.records[position-1], nil
}

func (l *countingLog) Span(context.Context) (first, last uint64, err error) {
	return 1, uint64(len(l.records)), nil
}

func (l *countingLog) ScanAfter(_ context.Context, position uint64, visit func(uint64, []byte) error) (err error) {
	for ; err == nil && position < uint64(len(l.records)); position++ {
		l.read++
		err = visit(position+1, l.records[position])
	}
	return err
}

// After a restart, or on another instance, the index knows none of the requests.
func TestSearchesReadLittleOfTheLog(t *testing.T) {
	const perRecord, records = 32, 5000 // more ids than the index can hold
	log := &countingLog{}
	s := store{log: log, timeout: time.Minute}
	for n := range records {
		who := &caller{replyTo: fmt.Sprint(n * perRecord), expires: goldenTime.Add(time.Hour), forwarder: "queue"}
		for i := range perRecord {
			who.keys = append(who.keys, strconv.Itoa(n*perRecord+i))
		}
		if _, err := s.write(t.Context(), []*caller{who}, time.Hour); err != nil {
			t.Fatal(err)
		}
	}
	tr := &Translator{store: s, forwarders: &Forwarders{}}
	cost := func(ids ...string) int {
		t.Helper()
		before := log.read
		for _, id := range ids {
			who, err := tr.findByID(t.Context(), "queue", id, goldenTime)
			if found := who != nil && who.replyTo == id; err != nil || found == (id == "unknown") {
				t.Fatalf("%s: %+v, %v", id, who, err)
			}
		}
		return log.read - before
	}
	if n := cost(fmt.Sprint((records - 1) * perRecord)); n > 10 {
		t.Errorf("the newest request took %d reads", n)
	}
	var backlog []string
	for n := range records {
		backlog = append(backlog, fmt.Sprint(n*perRecord))
	}
	if n := cost(backlog...); n > 4*records {
		t.Errorf("a backlog of replies took %d reads of %d records", n, records)
	}
	cost("unknown")
	tr.forwarders.index.searchAgain = time.Now().Add(time.Hour)
	if n := cost(slices.Repeat([]string{"unknown"}, 100)...); n > 0 {
		t.Errorf("more replies that answer nothing took %d reads", n)
	}
}
