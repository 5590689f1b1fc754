package nats

import "strings"

// evidence is what a pipe's receipts prove.
type evidence struct {
	keys     []digest // that were stored, oldest first
	receipts int      // how many were read

	// searchFrom is the lowest sequence number at which the destination may hold a message
	// that has no receipt.
	searchFrom uint64
}

// replay works out the evidence from a pipe's receipts, in whatever order they were filed.
type replay struct {
	home *stream
	last uint64 // home's last sequence number

	receipts     int
	reached      uint64 // the highest sequence number in a record
	checkpointed []digest
	rounds       []*replayedRound
	byName       map[string]*replayedRound
}

type replayedRound struct {
	records []keyRecord
	single  map[int]bool // the places, from 0, that were confirmed one by one
	batch   int          // how many from the front a batch's last answer confirmed
	closed  bool         // there was such an answer
	reached uint64       // the highest sequence number in an answer
	flow    flowAcks
	shared  bool // another stream answered too
}

func newReplay(home *stream, last uint64) *replay {
	return &replay{home: home, last: last, byName: map[string]*replayedRound{}}
}

// add takes one receipt, whose subject is given without the pipe's prefix.
func (r *replay) add(subject string, data []byte) {
	r.receipts++
	kind, rest, _ := strings.Cut(subject, ".")
	if kind == "ack" {
		if words := strings.SplitN(rest, ".", 3); len(words) == 3 {
			r.addAnswer(r.round(words[0]+"."+words[1]), numberIn(words[2]), r.home.parseAnswer(data))
		}
		return
	}
	// A stream that was made anew, or has lost its end, does not hold what the record lists.
	record, ok := decodeKeyRecord(data)
	if !ok || record.Created != r.home.created.UnixNano() || record.After > r.last {
		return
	}
	r.reached = max(r.reached, record.After)
	switch kind {
	case "stored":
		r.checkpointed = append(r.checkpointed, record.keys...)
	case "sent":
		round := r.round(rest)
		round.records = append(round.records, record)
	}
}

func (r *replay) round(name string) *replayedRound {
	round := r.byName[name]
	if round == nil {
		round = &replayedRound{single: map[int]bool{}}
		r.byName[name], r.rounds = round, append(r.rounds, round)
	}
	return round
}

func (r *replay) addAnswer(round *replayedRound, number int, a publishAnswer) {
	switch {
	case a.Type == "ack":
		round.flow.note(&a)
	case r.home.isOthers(&a):
		round.shared = true
	case a.Stream == "", a.Error != nil, a.Sequence == 0, a.Sequence > r.last:
	case a.Batch != "":
		round.batch, round.closed, round.reached = a.Count, true, a.Sequence
	default:
		round.single[number-1], round.reached = true, max(round.reached, a.Sequence)
	}
}

func (r *replay) evidence() evidence {
	e := evidence{keys: r.checkpointed, receipts: r.receipts}
	accountedFor, firstOpen := r.reached, r.last // a killed server may have lost the last records too
	for _, round := range r.rounds {
		for _, record := range round.records {
			accountedFor = max(accountedFor, round.reached)
			front := uint64(round.batch)
			if !round.closed && round.flow.streams == 1 && !round.shared {
				front = min(uint64(round.flow.stored), r.last-record.After)
			}
			for i, key := range record.keys {
				switch place := int(record.Offset) + i; {
				case uint64(place) < front, round.single[place]:
					e.keys = append(e.keys, key)
				case !round.closed:
					firstOpen = min(firstOpen, record.After)
				}
			}
		}
	}
	e.searchFrom = min(accountedFor, firstOpen) + 1
	return e
}
