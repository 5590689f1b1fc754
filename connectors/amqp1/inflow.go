package amqp1

import (
	"bytes"
	"encoding/binary"
	"errors"
	"sync"

	"github.com/Azure/go-amqp"

	"github.com/qbridge/qbridge/internal/spill"
)

var errLostFrame = errors.New("a frame of a message is missing")

// inflow holds the payloads of a source's transfer frames, and the library gets only their numbers.
// Credit counts messages, so the library would hold any number of bytes, and each of them three times.
// A nil inflow stands for messages that the library holds itself.
type inflow struct {
	spill.Prefetch

	mu       sync.Mutex
	payloads []payload
	first    uint64 // the number of the first of those
}

type payload struct {
	bytes []byte
	place spill.Place
}

// add returns what the library gets in the payload's place.
func (f *inflow) add(data []byte) []byte {
	f.mu.Lock()
	defer f.mu.Unlock()
	p := payload{data, f.Admit(int64(len(data)))}
	f.Keep(&p.place, &p.bytes)
	p.bytes = bytes.Clone(p.bytes)
	f.payloads = append(f.payloads, p)
	return binary.BigEndian.AppendUint64(nil, f.first+uint64(len(f.payloads)-1))
}

// of returns the payloads of the oldest message, and drops any before them, whose transfer was aborted. It needs mu.
func (f *inflow) of(m *amqp.Message) ([]payload, error) {
	if len(m.Data) == 0 {
		return nil, nil
	}
	if len(m.Data[0]) != 8 {
		return nil, errLostFrame
	}
	number := binary.BigEndian.Uint64(m.Data[0])
	for ; f.first < number && len(f.payloads) > 0; f.advance(1) {
		f.Drop(&f.payloads[0].place)
	}
	if f.first != number || len(m.Data) > len(f.payloads) {
		return nil, errLostFrame
	}
	return f.payloads[:len(m.Data)], nil
}

func (f *inflow) advance(n int) {
	clear(f.payloads[:n])
	f.payloads, f.first = f.payloads[n:], f.first+uint64(n)
}

// claim reserves what a message still lacks, with reserve, and reports whether it has room now.
func (f *inflow) claim(m *amqp.Message, reserve func(bytes int64) bool) bool {
	if f == nil {
		return true
	}
	var lacking int64
	f.eachUnreserved(m, func(at *spill.Place) { lacking += at.Size })
	if lacking == 0 {
		return true
	}
	if !reserve(lacking) {
		return false
	}
	f.eachUnreserved(m, f.Granted)
	return true
}

func (f *inflow) eachUnreserved(m *amqp.Message, visit func(*spill.Place)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	payloads, _ := f.of(m) // restore reports it
	for i := range payloads {
		if !payloads[i].place.HasRoom() {
			visit(&payloads[i].place)
		}
	}
}

// remove takes out the payloads of the oldest message, and returns their size too.
func (f *inflow) remove(m *amqp.Message, into []payload) (_ []payload, size int64, _ error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	payloads, err := f.of(m)
	into = append(into, payloads...)
	f.advance(len(payloads))
	for i := range into {
		size += into[i].place.Size
	}
	return into, size, err
}

// restore gives a message its bytes, and returns the room that they hold.
func (f *inflow) restore(m *amqp.Message) (reserved int64, _ error) {
	if f == nil {
		return 0, nil
	}
	payloads, size, err := f.remove(m, make([]payload, 0, 1))
	if err != nil || len(payloads) == 0 {
		return 0, err
	}
	var whole []byte
	if len(payloads) > 1 {
		whole = make([]byte, 0, size)
	}
	for i := range payloads {
		p := &payloads[i]
		room, err := f.Load(&p.place, &p.bytes)
		if err != nil {
			return reserved, err
		}
		if whole == nil {
			whole = p.bytes
		} else {
			whole = append(whole, p.bytes...)
		}
		reserved, p.bytes = reserved+room, nil
	}
	m.Data = [][]byte{whole}
	return reserved, nil
}

// skim gives a message that will go back only its first frame, which has its history. It returns the size of all.
func (f *inflow) skim(m *amqp.Message) (size int64) {
	if f == nil {
		for _, part := range m.Data {
			size += int64(len(part))
		}
		return size
	}
	payloads, size, _ := f.remove(m, nil) // with an error it has no history
	m.Data = nil
	for i := range payloads {
		if p := &payloads[i]; i > 0 {
			f.Drop(&p.place)
		} else if room, err := f.Load(&p.place, &p.bytes); err == nil {
			f.Budget.Release(room)
			m.Data = [][]byte{p.bytes}
		}
	}
	return size
}

func (f *inflow) spill() {
	if f == nil {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for i := range f.payloads {
		f.Spill(&f.payloads[i].place, &f.payloads[i].bytes)
	}
}

func (f *inflow) close() {
	if f != nil {
		f.Close()
	}
}
