package msmq

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/internal/wire/srmp"
)

// requestDays is for how many days, after the one on which it was sent, a request is remembered.
const requestDays = 7

// A requestLog remembers requests by the id that MSMQ gave them. No sender can choose
// that id, and it is all that an acknowledgment, or the usual reply, has of its request.
type requestLog struct {
	store   connectors.Store // may be nil
	sending sync.RWMutex     // is read-locked from the send of a request until it is saved
	swept   atomic.Int64     // the day
}

func dayOf(t time.Time) int64 { return t.Unix() / (24 * 60 * 60) }

func requestKey(day int64, id srmp.ID) string { return fmt.Sprintf("%s%d/%s", keyRequest, day, id) }

func (l *requestLog) save(ctx context.Context, sent []*posting) error {
	var writes errgroup.Group
	writes.SetLimit(32)
	today := dayOf(time.Now())
	for _, p := range sent {
		if p.request == nil {
			continue
		}
		if l.store == nil {
			return errors.New("requests to MSMQ need the bridge's state directory, and this process has none")
		}
		writes.Go(func() error { return saveRecord(ctx, l.store, requestKey(today, p.message.ID), p.request) })
	}
	if err := writes.Wait(); err != nil {
		return err
	}
	if l.swept.Swap(today) != today {
		go l.sweep(today)
	}
	return nil
}

// sweep leaves what it cannot remove for the next day.
func (l *requestLog) sweep(today int64) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Hour)
	defer cancel()
	keys, _ := l.store.Keys(ctx, keyRequest)
	oldest := fmt.Sprint(keyRequest, today-requestDays)
	for _, key := range keys {
		if key < oldest && l.store.Delete(ctx, key) != nil {
			return
		}
	}
}

// find returns the zero record for an id that it does not know.
func (l *requestLog) find(ctx context.Context, id srmp.ID) (r requestRecord, err error) {
	if l.store == nil {
		return r, nil
	}
	today := dayOf(time.Now())
	err = loadRecord(ctx, l.store, requestKey(today, id), &r)
	if err != nil || r.Version != 0 {
		return r, err
	}
	l.sending.Lock() // an answer can come before its request is saved
	today = dayOf(time.Now())
	l.sending.Unlock()
	for day := today; day >= today-requestDays && err == nil && r.Version == 0; day-- {
		err = loadRecord(ctx, l.store, requestKey(day, id), &r)
	}
	return r, err
}
