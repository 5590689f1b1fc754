package state

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/qbridge/qbridge/bridge"
)

// A page is stored as follows, which testdata pins. Numbers are unsigned varints unless a size is
// given, and then big-endian. A text has its length in front, and is cut at 1,024 bytes.
//
//	head    the version, in 1 byte; queue, source and destination; the run, in 8 bytes
//	taken   a count, and so many fingerprints of 8 bytes
//	fates   to the end: fingerprint; the body's SHA-256; the time taken and the time spent,
//	        in microseconds; id, correlation id, fate and reason
const (
	pageVersion = 1

	// discardsVersion differs only in having that fate, which a release that reads version 1 would leave out of its counts.
	discardsVersion = 2

	// tracesVersion ends each entry with a trace id, as a text of 16 bytes or none. Only a page that has one is written so.
	tracesVersion = 3
)

var noTrace [16]byte

func encodePage(page *bridge.JournalPage) []byte {
	const usualEntrySize = 112
	b := append(make([]byte, 0, 128+8*len(page.Taken)+usualEntrySize*len(page.Entries)), pageVersion)
	b = appendTexts(b, page.Queue, page.From, page.To)
	b = binary.BigEndian.AppendUint64(b, page.Run)
	b = binary.AppendUvarint(b, uint64(len(page.Taken)))
	for _, fingerprint := range page.Taken {
		b = binary.BigEndian.AppendUint64(b, fingerprint)
	}
	if slices.ContainsFunc(page.Entries, func(e bridge.JournalEntry) bool { return e.TraceID != noTrace }) {
		b[0] = tracesVersion
	}
	for i := range page.Entries {
		e := &page.Entries[i]
		if e.Fate == bridge.Discarded {
			b[0] = max(b[0], discardsVersion)
		}
		b = append(binary.BigEndian.AppendUint64(b, e.Fingerprint), e.BodyHash[:]...)
		b = binary.AppendUvarint(b, uint64(e.TakenAt.UnixMicro()))
		b = binary.AppendUvarint(b, uint64(max(e.DoneAt.UnixMicro()-e.TakenAt.UnixMicro(), 0)))
		b = appendTexts(b, e.ID, e.CorrelationID, string(e.Fate), e.Reason)
		if e.TraceID != noTrace {
			b = appendTexts(b, string(e.TraceID[:]))
		} else if b[0] == tracesVersion {
			b = appendTexts(b, "")
		}
	}
	return b
}

// appendTexts cuts what is absurdly long, so that a page always fits in a message.
func appendTexts(b []byte, texts ...string) []byte {
	const longest = 1024
	for _, text := range texts {
		text = text[:min(len(text), longest)]
		b = append(binary.AppendUvarint(b, uint64(len(text))), text...)
	}
	return b
}

func decodePage(data []byte) (*bridge.JournalPage, error) {
	r := pageReader{rest: data}
	version := r.take(1)[0]
	if (version < pageVersion || version > tracesVersion) && !r.short {
		return nil, fmt.Errorf("it has version %d and this release reads up to version %d", version, tracesVersion)
	}
	page := &bridge.JournalPage{Queue: r.text(), From: r.text(), To: r.text(), Run: r.fixed()}
	for n := r.number(); n > 0 && !r.short; n-- {
		page.Taken = append(page.Taken, r.fixed())
	}
	for len(r.rest) > 0 {
		e := bridge.JournalEntry{Fingerprint: r.fixed()}
		copy(e.BodyHash[:], r.take(len(e.BodyHash)))
		e.TakenAt = time.UnixMicro(int64(r.number())).UTC()
		e.DoneAt = e.TakenAt.Add(time.Duration(r.number()) * time.Microsecond)
		e.ID, e.CorrelationID, e.Fate, e.Reason = r.text(), r.text(), bridge.Fate(r.text()), r.text()
		if version == tracesVersion {
			copy(e.TraceID[:], r.text())
		}
		page.Entries = append(page.Entries, e)
	}
	if r.short {
		return nil, errors.New("it is damaged")
	}
	return page, nil
}

// pageReader returns zeros once it has run short.
type pageReader struct {
	rest  []byte
	short bool
}

func (r *pageReader) take(n int) []byte {
	if n > len(r.rest) {
		r.rest, r.short = nil, true
		return make([]byte, n)
	}
	taken := r.rest[:n]
	r.rest = r.rest[n:]
	return taken
}

func (r *pageReader) fixed() uint64 { return binary.BigEndian.Uint64(r.take(8)) }

func (r *pageReader) number() uint64 {
	n, size := binary.Uvarint(r.rest)
	if size <= 0 {
		size = len(r.rest) + 1
	}
	r.take(size)
	return n
}

func (r *pageReader) text() string {
	return string(r.take(int(min(r.number(), uint64(len(r.rest)+1)))))
}
