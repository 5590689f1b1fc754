package mqsim

import (
	"bufio"
	"encoding/binary"
	"io"
	"net"
	"sync"
)

// A session is one client connection, with its unit of work.
type session struct {
	qm        *QueueManager
	conn      net.Conn
	gone      chan struct{}
	leave     func() // closes gone
	maxLength int32  // of the channel
	secure    bool   // it gave a key store
	handles   map[int32]*handle
	opened    int32
	put, got  []*stored
}

// A frame is a call's or an answer's parts; library/mqsim.c describes them.
type frame [][]byte

func intAt(b []byte, offset int) int32 { return int32(binary.NativeEndian.Uint32(b[offset:])) }

func (f frame) argument(i int) int32 { return intAt(f[0], 4+4*i) }

type answer struct {
	warning bool
	reason  reason
	result  int32
	parts   frame
}

func readFrame(r io.Reader) (frame, error) {
	var count, size uint32
	err := binary.Read(r, binary.NativeEndian, &count)
	var f frame
	for ; err == nil && count > 0; count-- {
		if err = binary.Read(r, binary.NativeEndian, &size); err == nil {
			f = append(f, make([]byte, size))
			_, err = io.ReadFull(r, f[len(f)-1])
		}
	}
	return f, err
}

func appendInts(b []byte, values ...int32) []byte {
	for _, n := range values {
		b = binary.NativeEndian.AppendUint32(b, uint32(n))
	}
	return b
}

func (a *answer) encode() []byte {
	var completion int32
	switch {
	case a.warning:
		completion = 1
	case a.reason != 0:
		completion = 2
	}
	b := appendInts(nil, int32(1+len(a.parts)), 12, completion, a.reason, a.result)
	for _, part := range a.parts {
		b = append(appendInts(b, int32(len(part))), part...)
	}
	return b
}

func (qm *QueueManager) serve(conn net.Conn) {
	s := &session{qm: qm, conn: conn, gone: make(chan struct{}), handles: map[int32]*handle{}}
	s.leave = sync.OnceFunc(func() { close(s.gone) })
	qm.mu.Lock()
	qm.sessions[s] = true
	if qm.t.Context().Err() != nil {
		s.end()
	}
	qm.mu.Unlock()

	// Reading goes on during a call, so that a waiting get notices a killed client.
	calls := make(chan frame, 1)
	qm.serving.Go(func() {
		defer close(calls)
		defer s.leave()
		for r := bufio.NewReader(conn); ; {
			call, err := readFrame(r)
			if err != nil {
				return
			}
			calls <- call
		}
	})
	for call := range calls {
		a := s.answer(call)
		_, _ = conn.Write(a.encode()) // the reader notices a broken connection
	}
	qm.mu.Lock()
	defer qm.mu.Unlock()
	s.end()
}

// end is an abnormal end: it rolls back.
func (s *session) end() {
	s.leave()
	_ = s.conn.Close()
	s.release()
}

func (s *session) release() {
	s.backout()
	for number := range s.handles {
		s.closeHandle(number)
	}
	delete(s.qm.sessions, s)
}

func (s *session) answer(call frame) answer {
	qm := s.qm
	qm.mu.Lock()
	defer qm.mu.Unlock()
	if stall := qm.stall; stall != nil {
		qm.mu.Unlock()
		select {
		case <-stall:
		case <-s.gone:
		}
		qm.mu.Lock()
	}
	if !qm.sessions[s] {
		return answer{reason: ConnectionBroken}
	}
	name := Calls[intAt(call[0], 0)]
	fault := qm.dueFault(name)
	if fault == nil {
		return s.perform(name, call)
	}
	if fault.Warning {
		a := s.perform(name, call)
		a.warning, a.reason = true, fault.Reason
		return a
	}
	if fault.Performed {
		s.perform(name, call)
	}
	switch fault.Reason {
	case ConnectionBroken:
		s.end()
	case BackedOut:
		s.backout()
	}
	return answer{reason: fault.Reason, warning: fault.Reason == BackedOut && name == "MQCMIT"}
}

func (s *session) perform(name string, call frame) answer {
	switch name {
	case "MQCONNX":
		if r := s.connect(call); r != 0 {
			return answer{reason: r}
		}
		return s.startTLS(call)
	case "MQOPEN":
		return s.open(call[1], call.argument(0))
	case "MQCLOSE":
		return answer{reason: s.closeHandle(call.argument(0))}
	case "MQGET":
		return s.get(call)
	case "MQPUT":
		return s.putTo(s.handles[call.argument(0)], call)
	case "MQPUT1":
		return s.put1(call)
	case "MQINQ":
		return s.inquire(call)
	case "MQCMIT":
		s.commit()
	case "MQBACK":
		s.backout()
	case "MQDISC":
		s.commit() // as MQ does, and as no careful client lets it
		s.release()
	}
	return answer{}
}

// startTLS warns, as IBM's library can, while another connection has a key store
// open. That may be the same one.
func (s *session) startTLS(call frame) answer {
	const keyStorePart, alreadyInitialized = 4, 2391
	s.secure = len(call[keyStorePart]) > 0
	for other := range s.qm.sessions {
		if s.secure && other.secure && other != s {
			return answer{warning: true, reason: alreadyInitialized}
		}
	}
	return answer{}
}

func (s *session) commit() {
	for _, m := range s.got {
		m.queue.taken--
		s.qm.consume(m)
	}
	for _, m := range s.put {
		s.qm.publish(m)
	}
	s.put, s.got = nil, nil
}

func (s *session) backout() {
	for _, m := range s.got {
		m.queue.taken--
		m.hidden = false
		m.BackoutCount++
		m.queue.wake()
	}
	for _, m := range s.put {
		m.remove()
	}
	s.put, s.got = nil, nil
}
