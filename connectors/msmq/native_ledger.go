package msmq

import (
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/msmq/internal/mqmsg"
	"github.com/qbridge/qbridge/connectors/msmq/internal/mqrt"
)

const (
	ledgerKeys    = 2 * nativeWindow
	ledgerRecords = 32 // before they are merged
)

// A ledger holds the keys of one pipe's recent messages. Each transaction adds a record of its own
// keys to the state queue, so a key is there exactly if its message was sent.
//
// A transaction has one time limit, so a record expires with its messages, which are then never sent again.
type ledger struct {
	state       *address
	correlation [20]byte    // of this pipe's records
	turn        *sync.Mutex // keeps the pipe's next sink waiting while an abandoned one still commits

	reader, writer *mqrt.Queue
	known          map[string]bool // nil if the queue must be read again
	first          map[string]bool // known, as it was first loaded
	records        int
}

func (s *nativeSystem) newLedger(pipe string) *ledger {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ledgers[pipe] == nil {
		s.ledgers[pipe] = new(sync.Mutex)
	}
	l := &ledger{state: s.state, turn: s.ledgers[pipe]}
	copy(l.correlation[:], pipe)
	return l
}

// prepare brings known up to date, and merges the records if there are more than most.
func (l *ledger) prepare(most int) error {
	if l.known != nil && l.records <= most {
		return nil
	}
	err := l.open()
	if err == nil {
		err = l.load()
	}
	if err != nil {
		l.close()
	}
	return withoutNoQueue(err)
}

// withoutNoQueue keeps the loss of one of the bridge's queues from passing for a missing destination.
func withoutNoQueue(err error) error {
	if errors.Is(err, connectors.ErrNoQueue) {
		return connectors.Mark(connectors.ErrUnavailable, "%s", err.Error())
	}
	return err
}

func (l *ledger) open() (err error) {
	if l.writer != nil {
		return nil
	}
	if _, err = provision(l.state, connectors.ProvisionOptions{}); err == nil {
		l.reader, err = openQueue(l.state.name, mqrt.ForReceive, rightReceive)
	}
	if err == nil {
		l.writer, err = openQueue(l.state.name, mqrt.ForSend, rightSend)
	}
	return err
}

func (l *ledger) close() {
	l.reader.Close()
	l.writer.Close()
	l.reader, l.writer, l.known = nil, nil, nil
}

// load leaves at most one record.
func (l *ledger) load() error {
	var keys []string
	var records []mqrt.LookupID
	err := l.reader.Walk(func(s mqrt.Summary) (bool, error) {
		if s.Correlation != l.correlation {
			return true, nil
		}
		stored, err := l.reader.Read(mqrt.At(s.LookupID))
		if stored == nil {
			return true, err
		}
		var r ledgerRecord
		if err := unmarshalRecord(stored.Body, &r); err != nil {
			return false, fmt.Errorf("message %s: %w", stored.ID, err)
		}
		keys, records = append(keys, r.Keys...), append(records, s.LookupID)
		return true, nil
	})
	if err != nil {
		return explain(err, l.state.name, rightReceive)
	}
	keys = keys[max(len(keys)-ledgerKeys, 0):]
	if len(records) > 1 {
		err = transact(func(t *mqrt.Transaction) error {
			for _, id := range records {
				if _, err := l.reader.Remove(id, t); err != nil {
					return explain(err, l.state.name, rightReceive)
				}
			}
			return l.write(keys, time.Time{}, t)
		})
	}
	l.known, l.records = make(map[string]bool, len(keys)), 0
	l.note(keys)
	if l.first == nil {
		l.first = maps.Clone(l.known)
	}
	return err
}

func (l *ledger) has(key string) bool { return l.known[key] || l.first[key] }

func (l *ledger) write(keys []string, expiresAt time.Time, t *mqrt.Transaction) error {
	if len(keys) == 0 {
		return nil
	}
	record := mqmsg.Message{Correlation: l.correlation, Label: "Keeps a pipe's messages from arriving twice", ExpiresAt: expiresAt}
	record.Body = marshalRecord(&ledgerRecord{Keys: keys})
	return withoutNoQueue(explain(l.writer.Send(&record, "", t), l.state.name, rightSend))
}

// note follows the commit of a record.
func (l *ledger) note(keys []string) {
	for _, key := range keys {
		l.known[key] = true
	}
	l.records += min(len(keys), 1)
}
