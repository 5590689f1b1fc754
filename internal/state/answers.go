package state

import (
	"context"
	"encoding/binary"
	"slices"
	"sync"
	"time"
)

// A list of answers shares the stream of return addresses, whose records begin with a lower byte.
// It is answersVersion and then 8 bytes, big-endian, for each caller that has had a reply: its
// position and index as in its token, or the key that package replies has for it. testdata pins it.
const (
	answersVersion = 0x81
	answerSize     = 8

	answersDelay  = time.Second
	answersAtOnce = 8192
)

// answers are stored in the background, so that no reply waits for the disk. If one is
// lost, its caller is only shown as still waiting.
type answers struct {
	mu      sync.Mutex
	pending []byte
}

func (l *returnLog) NoteAnswer(place uint64) {
	l.answers.mu.Lock()
	defer l.answers.mu.Unlock()
	if l.answers.pending == nil {
		time.AfterFunc(answersDelay, func() {
			ctx, cancel := context.WithTimeout(context.Background(), 10*answersDelay)
			defer cancel()
			l.flushAnswers(ctx)
		})
	}
	l.answers.pending = binary.BigEndian.AppendUint64(l.answers.pending, place)
}

func (l *returnLog) flushAnswers(ctx context.Context) {
	l.answers.mu.Lock()
	pending := l.answers.pending
	l.answers.pending = nil
	l.answers.mu.Unlock()
	for part := range slices.Chunk(pending, answersAtOnce*answerSize) {
		_, _ = l.Append(ctx, append([]byte{answersVersion}, part...), 0)
	}
}

func (l *returnLog) Scan(ctx context.Context, record func(position uint64, data []byte) error, answer func(place uint64)) error {
	return l.ScanAfter(ctx, 0, func(position uint64, data []byte) error {
		if len(data)%answerSize != 1 || data[0] != answersVersion {
			return record(position, data)
		}
		for place := range slices.Chunk(data[1:], answerSize) {
			answer(binary.BigEndian.Uint64(place))
		}
		return nil
	})
}
