package rabbitmq

import "context"

// receipt collects the outcomes of one batch. It is guarded by sink.mu.
type receipt struct {
	sink     *sink
	resolved []bool
	open     int
	results  []error // nil until one fails
	done     chan struct{}
}

// slot is one message's place in a receipt.
type slot struct {
	receipt *receipt
	index   int
}

func newReceipt(s *sink, size int) *receipt {
	return &receipt{sink: s, resolved: make([]bool, size), open: size, done: make(chan struct{})}
}

// resolve keeps the first outcome.
func (s slot) resolve(err error) {
	r := s.receipt
	if r.resolved[s.index] {
		return
	}
	r.resolved[s.index] = true
	if err != nil {
		if r.results == nil {
			r.results = make([]error, len(r.resolved))
		}
		r.results[s.index] = err
	}
	r.open--
	if r.open == 0 {
		close(r.done)
	}
}

func (r *receipt) Wait(ctx context.Context) []error {
	select {
	case <-r.done:
		return r.results
	case <-ctx.Done():
	}
	r.sink.mu.Lock()
	defer r.sink.mu.Unlock()
	err := unconfirmed(ctx)
	for i, resolved := range r.resolved {
		if !resolved {
			r.sink.fail(slot{r, i}, err)
		}
	}
	return r.results
}
