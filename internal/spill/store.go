// Package spill keeps the bodies of messages in temporary files while memory has no room for them.
// Their broker still has them, so the files need not outlive the process.
package spill

import (
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"sync"
	"sync/atomic"
)

const (
	// Smallest is the size of the smallest body that is worth writing.
	Smallest = 256

	segmentSize = 64 << 20
	filePrefix  = "qbridge-spill-"
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

var fallback atomic.Pointer[string]

// SetFallback names a directory to use where the temporary one is missing or read-only, as in most containers.
func SetFallback(dir string) { fallback.Store(&dir) }

func createFile() (*os.File, error) {
	file, err := createUnnamed(os.TempDir())
	if dir := fallback.Load(); err != nil && dir != nil && os.MkdirAll(*dir, 0o700) == nil {
		return createUnnamed(*dir)
	}
	return file, err
}

// Store is a series of files, each removed once its bodies are freed. The zero value is
// ready, and it is safe for concurrent use.
type Store struct {
	mu      sync.Mutex
	current *segment
	all     map[*segment]bool
	bytes   int64
	closed  bool
}

type segment struct {
	file   *os.File
	size   int64
	bodies int
}

// Body is a place in a Store. One goroutine at a time uses it.
type Body struct {
	store           *Store
	segment         *segment // nil once it is freed
	offset          int64
	size, available int    // as promised, and as written so far
	sum             uint32 // a write that fails only in the background can leave zeros
}

// Put stores a whole body.
func (s *Store) Put(data []byte) (*Body, error) {
	b, err := s.Create(len(data))
	if err != nil {
		return nil, err
	}
	if err := b.Append(data); err != nil {
		b.Free()
		return nil, err
	}
	return b, nil
}

// Create makes a place for a body that will arrive in pieces.
func (s *Store) Create(size int) (*Body, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, os.ErrClosed
	}
	if s.current == nil || s.current.size >= segmentSize {
		file, err := createFile()
		if err != nil {
			return nil, err
		}
		s.current = &segment{file: file}
		if s.all == nil {
			s.all = map[*segment]bool{}
		}
		s.all[s.current] = true
	}
	b := &Body{store: s, segment: s.current, offset: s.current.size, size: size}
	s.current.size += int64(size)
	s.current.bodies++
	s.bytes += int64(size)
	return b, nil
}

// Bytes is the size of all bodies that are not freed.
func (s *Store) Bytes() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.bytes
}

// Close removes every file.
func (s *Store) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for g := range s.all {
		s.remove(g)
	}
	s.closed = true
}

func (s *Store) remove(g *segment) {
	if !s.all[g] {
		return
	}
	delete(s.all, g)
	_ = g.file.Close() // nothing in it is needed any more
	if s.current == g {
		s.current = nil
	}
}

// Append adds the next piece, or with an error nothing.
func (b *Body) Append(piece []byte) error {
	if _, err := b.segment.file.WriteAt(piece, b.offset+int64(b.available)); err != nil {
		return err
	}
	b.available, b.sum = b.available+len(piece), crc32.Update(b.sum, castagnoli, piece)
	return nil
}

// Load appends to dst what has been written, and frees the body.
func (b *Body) Load(dst []byte) ([]byte, error) {
	defer b.Free()
	if cap(dst)-len(dst) < b.size {
		dst = append(make([]byte, 0, len(dst)+b.size), dst...)
	}
	end := len(dst) + b.available
	_, err := b.segment.file.ReadAt(dst[len(dst):end], b.offset)
	if err == nil && crc32.Checksum(dst[len(dst):end], castagnoli) != b.sum {
		err = errors.New("it has changed there")
	}
	if err != nil {
		return nil, fmt.Errorf("a message cannot be read back from its temporary file: %w", err)
	}
	return dst[:end], nil
}

// Free gives up the body. It may be called again.
func (b *Body) Free() {
	g, s := b.segment, b.store
	if g == nil {
		return
	}
	b.segment = nil
	s.mu.Lock()
	defer s.mu.Unlock()
	s.bytes -= int64(b.size)
	g.bodies--
	if g.bodies == 0 {
		s.remove(g)
	}
}
