package ibmmq

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/ibmmq/internal/mqi"
	"github.com/qbridge/qbridge/internal/wire/mqmd"
)

// A dedupLog holds the keys of one pipe's recent puts, as messages on the state
// queue that change in the same unit of work as the puts.
//
// The newest keys are in the head, which each unit of work takes and puts back. That
// also makes it a lock: while a dead connection's work is still in doubt, nobody else
// can go on. A full head becomes a page. There is always at least one page, which
// tells a locked head from one that was never created.
type dedupLog struct {
	queue    opening
	pipe     string
	maxPages int
	buffer   mqi.Buffer

	committed string // the head as this dedupLog last committed it; "" if in doubt
	head      page
	pages     []page // oldest first
	known     map[string]bool
	first     map[string]bool // known, as it was first loaded
}

const (
	pageKeys = 256
	headWait = time.Second

	// A record is this line, a line with its number, and a line for each key.
	// Its CorrelId is qbridge.<pipe>.head or qbridge.<pipe>.page. Pages are kept for two windows.
	recordFormat = "qbridge-state 1"
)

type page struct {
	number uint64
	keys   []string
}

func (p page) String() string {
	return strings.Join(slices.Concat([]string{recordFormat, strconv.FormatUint(p.number, 10)}, p.keys), "\n") + "\n"
}

func parsePage(record []byte) (page, error) {
	lines := strings.Split(strings.TrimSuffix(string(record), "\n"), "\n")
	if len(lines) >= 2 && lines[0] == recordFormat {
		if number, err := strconv.ParseUint(lines[1], 10, 64); err == nil {
			return page{number, lines[2:]}, nil
		}
	}
	return page{}, errors.New("a record is damaged, or a later release wrote it")
}

func newDedupLog(queue *address, options connectors.SinkOptions) *dedupLog {
	return &dedupLog{
		queue: opening{queue.name(), mqi.InputShared | mqi.Browse | mqi.Output},
		pipe:  options.Pipe, maxPages: 2*options.Window/pageKeys + 2,
	}
}

func (l *dedupLog) correlation(part string) mqmd.ID {
	return mqmd.CorrelID("qbridge." + l.pipe + "." + part)
}

func (l *dedupLog) headSelector() mqi.Selector { return mqi.Selector{CorrelID: l.correlation("head")} }

func (l *dedupLog) pageSelector(number uint64) mqi.Selector {
	return mqi.Selector{CorrelID: l.correlation("page"), MsgID: mqmd.MsgID(l.pipe + "." + strconv.FormatUint(number, 10))}
}

// explain gives no class: a missing state queue must not pass for a missing destination.
func (l *dedupLog) explain(err error) error {
	switch mqi.ReasonOf(err) {
	case mqi.NotAuthorized:
		err = fmt.Errorf("%w: the login needs +put +get +browse on it", err)
	case mqi.UnknownObjectName:
		err = fmt.Errorf("%w: exactly-once delivery needs it; qbridge provision --dry-run prints its definition", err)
	}
	if err != nil {
		return fmt.Errorf("state queue %s: %w", l.queue.name.Queue, err)
	}
	return nil
}

// probe finds a state queue that cannot be used, before the pipe takes any message.
func (l *dedupLog) probe(c *connection) error {
	err := c.try(l.queue.name, l.queue.options)
	if reason := mqi.ReasonOf(err); reason == mqi.UnknownObjectName || reason == mqi.NotAuthorized {
		return connectors.Mark(connectors.ErrUnavailable, "%w", l.explain(err))
	}
	return l.explain(err)
}

// begin starts a unit of work by taking the head.
func (l *dedupLog) begin(c *connection) error {
	committed := l.committed
	l.committed = ""
	return l.explain(c.use(l.queue, func(q *mqi.Queue) error {
		head, err := l.takeHead(c, q)
		if err != nil || committed != "" && string(head) == committed {
			return err
		}
		return l.load(q, head)
	}))
}

func (l *dedupLog) takeHead(c *connection, q *mqi.Queue) ([]byte, error) {
	m, err := q.Get(&l.buffer, mqi.Take, l.headSelector(), 0)
	if mqi.ReasonOf(err) != mqi.NoMessage {
		return m.Data, err
	}
	_, err = q.Get(&l.buffer, mqi.BrowseFirst, mqi.Selector{CorrelID: l.correlation("page")}, 0)
	if mqi.ReasonOf(err) == mqi.NoMessage {
		err = l.create(c, q)
	}
	if err != nil {
		return nil, err
	}
	m, err = q.Get(&l.buffer, mqi.Take, l.headSelector(), headWait)
	if mqi.ReasonOf(err) == mqi.NoMessage {
		return nil, fmt.Errorf("another connection holds the record of pipe %s; a dead one lets go when its channel times out", l.pipe)
	}
	return m.Data, err
}

func (l *dedupLog) create(c *connection, q *mqi.Queue) error {
	if err := putRecord(q, l.pageSelector(0), page{}.String()); err != nil {
		return err
	}
	if err := putRecord(q, l.headSelector(), page{number: 1}.String()); err != nil {
		return err
	}
	return c.Commit()
}

func putRecord(q *mqi.Queue, ids mqi.Selector, record string) error {
	d := mqmd.New()
	d.MsgID, d.CorrelID, d.Persistence, d.Priority = ids.MsgID, ids.CorrelID, 1, 0
	return q.Put(&d, []byte(record), mqi.DefaultContext)
}

func (l *dedupLog) load(q *mqi.Queue, head []byte) (err error) {
	if l.head, err = parsePage(head); err != nil {
		return err
	}
	// Two instances that began at the same moment have left a head each.
	extra, err := l.read(q, l.headSelector(), mqi.Take, mqi.Take)
	if err != nil {
		return err
	}
	for _, p := range extra {
		l.head = page{max(l.head.number, p.number), append(l.head.keys, p.keys...)}
	}
	if l.pages, err = l.read(q, mqi.Selector{CorrelID: l.correlation("page")}, mqi.BrowseFirst, mqi.BrowseNext); err != nil {
		return err
	}
	slices.SortFunc(l.pages, func(a, b page) int { return cmp.Compare(a.number, b.number) })
	l.known = map[string]bool{}
	for _, p := range append(slices.Clip(l.pages), l.head) {
		for _, key := range p.keys {
			l.known[key] = true
		}
	}
	if l.first == nil {
		l.first = maps.Clone(l.known)
	}
	return nil
}

func (l *dedupLog) has(key string) bool { return l.known[key] || l.first[key] }

func (l *dedupLog) read(q *mqi.Queue, selector mqi.Selector, first, next mqi.Mode) (pages []page, err error) {
	for mode := first; ; mode = next {
		m, err := q.Get(&l.buffer, mode, selector, 0)
		if mqi.ReasonOf(err) == mqi.NoMessage {
			return pages, nil
		}
		if err != nil {
			return nil, err
		}
		p, err := parsePage(m.Data)
		if err != nil {
			return nil, err
		}
		pages = append(pages, p)
	}
}

func (l *dedupLog) add(key string) {
	l.head.keys, l.known[key] = append(l.head.keys, key), true
}

// commit puts the head back, and commits the unit of work.
func (l *dedupLog) commit(c *connection) error {
	var head string
	err := c.use(l.queue, func(q *mqi.Queue) error {
		if err := l.rotate(q); err != nil {
			return err
		}
		head = l.head.String()
		return putRecord(q, l.headSelector(), head)
	})
	if err != nil {
		return l.explain(err)
	}
	if err := c.Commit(); err != nil {
		return fmt.Errorf("cannot commit: %w", err)
	}
	l.committed = head
	return nil
}

// rotate makes a page of a full head, and drops the pages that are no longer needed.
func (l *dedupLog) rotate(q *mqi.Queue) error {
	if len(l.head.keys) < pageKeys {
		return nil
	}
	if err := putRecord(q, l.pageSelector(l.head.number), l.head.String()); err != nil {
		return err
	}
	l.pages, l.head = append(l.pages, l.head), page{number: l.head.number + 1}
	for ; len(l.pages) > l.maxPages; l.pages = l.pages[1:] {
		if _, err := q.Get(&l.buffer, mqi.Take, l.pageSelector(l.pages[0].number), 0); err != nil && mqi.ReasonOf(err) != mqi.NoMessage {
			return err
		}
		for _, key := range l.pages[0].keys {
			delete(l.known, key)
		}
	}
	return nil
}
