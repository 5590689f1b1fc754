package msmqpeer

type faults struct {
	status          int
	lostAnswers     int
	lostReceipts    int
	ignoredReceipts int
	dropped         int
}

// Refuse answers every post with the status and stores nothing, until it is called with 0.
func (p *Peer) Refuse(status int) { p.change(func() { p.faults.status = status }) }

// LoseAnswers stores the next n messages, but hangs up instead of answering 200.
func (p *Peer) LoseAnswers(n int) { p.change(func() { p.faults.lostAnswers = n }) }

// Drop answers 200 to the next n messages and notes their ids, but stores none, as for a queue whose quota is full.
func (p *Peer) Drop(n int) { p.change(func() { p.faults.dropped = n }) }

// LoseReceipts does not send the next n stream receipts that are due.
func (p *Peer) LoseReceipts(n int) { p.change(func() { p.faults.lostReceipts = n }) }

// IgnoreReceipts answers 200 to the next n stream receipts that arrive, and forgets them.
func (p *Peer) IgnoreReceipts(n int) { p.change(func() { p.faults.ignoredReceipts = n }) }

// takeOne counts a fault down, and reports whether it applies this time.
func takeOne(left *int) bool {
	if *left <= 0 {
		return false
	}
	*left--
	return true
}
