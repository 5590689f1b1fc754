package rabbitmq

import (
	"fmt"
	"os"

	"github.com/qbridge/qbridge/connectors"
)

const (
	minSpilled  = 4 << 10
	segmentSize = 64 << 20
)

// spill keeps bodies in temporary files when messages suddenly grow, and the broker
// sends more bytes than were bargained for. Giving them back would use up their
// delivery limit, and not reading them would stall the whole connection. The broker
// still holds each one, so the files need not outlive the process.
type spill struct {
	current *segment
	bytes   int64
}

type segment struct {
	file   *os.File
	size   int64
	bodies int
	named  bool // Windows removes no open file
}

// spilled is where a body is, if not in memory.
type spilled struct {
	segment *segment
	offset  int64
}

func overBudget(bytes int64, demand connectors.Demand) bool {
	const slack = 1 << 20
	return bytes-slack-demand.WindowBytes/4 > demand.WindowBytes
}

// put leaves the body in memory if there is no disk to write to.
func (s *spill) put(a *arrival) {
	if len(a.Body) < minSpilled {
		return
	}
	if s.current == nil || s.current.size >= segmentSize {
		file, err := os.CreateTemp("", "qbridge-prefetch-")
		if err != nil {
			return
		}
		s.current = &segment{file: file, named: os.Remove(file.Name()) != nil}
	}
	to := s.current
	a.spilled = spilled{to, to.size}
	to.bodies, s.bytes = to.bodies+1, s.bytes+int64(a.size)
	if _, err := to.file.WriteAt(a.Body, to.size); err != nil {
		s.release(a)
		return
	}
	to.size += int64(len(a.Body))
	a.Body = nil
}

func (s *spill) restore(a *arrival) error {
	if a.spilled.segment == nil {
		return nil
	}
	defer s.release(a)
	a.Body = make([]byte, a.size-len(a.Properties))
	if _, err := a.spilled.segment.file.ReadAt(a.Body, a.spilled.offset); err != nil {
		return fmt.Errorf("a prefetched message cannot be read back: %w", err)
	}
	return nil
}

func (s *spill) release(a *arrival) {
	from := a.spilled.segment
	if from == nil {
		return
	}
	a.spilled, s.bytes = spilled{}, s.bytes-int64(a.size)
	from.bodies--
	if from.bodies > 0 {
		return
	}
	_ = from.file.Close()
	if from.named {
		_ = os.Remove(from.file.Name())
	}
	if s.current == from {
		s.current = nil
	}
}
