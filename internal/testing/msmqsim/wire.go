package msmqsim

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/binary"
	"io"
	"net"
	"strings"
	"unicode/utf16"
)

// fields are a request or an answer, in the frames that mqrt.c describes.
type fields map[string][]byte

func (f fields) number(name string) uint64 {
	var n [8]byte
	copy(n[:], f[name])
	return binary.LittleEndian.Uint64(n[:])
}

func (f fields) setNumber(name string, n uint64) { f[name] = binary.LittleEndian.AppendUint64(nil, n) }

func (f fields) text(name string) string {
	units := make([]uint16, len(f[name])/2)
	_, _ = binary.Decode(f[name], binary.LittleEndian, units) // the sizes agree
	return string(utf16.Decode(units))
}

func (f fields) setText(name, text string) {
	f[name], _ = binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune(text))) // it takes any slice of numbers
}

func readFrame(r io.Reader) (fields, error) {
	var size uint32
	if err := binary.Read(r, binary.LittleEndian, &size); err != nil {
		return nil, err
	}
	data, f := make([]byte, size), fields{}
	if _, err := io.ReadFull(r, data); err != nil {
		return nil, err
	}
	for len(data) > 0 {
		name, rest, _ := bytes.Cut(data, []byte{0})
		end := 4 + binary.LittleEndian.Uint32(rest)
		f[string(name)], data = rest[4:end], rest[end:]
	}
	return f, nil
}

func (f fields) frame() []byte {
	var data []byte
	for name, value := range f {
		data = append(binary.LittleEndian.AppendUint32(append(append(data, name...), 0), uint32(len(value))), value...)
	}
	return append(binary.LittleEndian.AppendUint32(nil, uint32(len(data))), data...)
}

func (s *Service) accept(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		go s.serve(conn)
	}
}

func (s *Service) serve(conn net.Conn) {
	defer conn.Close()
	r := bufio.NewReader(conn)
	hello, err := readFrame(r)
	if err != nil {
		return
	}
	id, p := hello.number("process"), new(process)
	s.with(func() {
		s.constants, s.computer = hello, strings.ToLower(hello.text("computer"))
		p = cmp.Or(s.processes[id], p)
		s.processes[id] = p
	})
	defer s.with(func() {
		p.ended = true
		delete(s.processes, id)
		s.closeAll(p)
	})
	for {
		request, err := readFrame(r)
		if err != nil {
			return
		}
		if _, err := conn.Write(s.answer(p, request).frame()); err != nil {
			return
		}
	}
}

func (s *Service) answer(p *process, request fields) fields {
	name := string(request["call"])
	c := &call{Service: s, process: p, in: request, out: fields{}}
	var intercept Interceptor
	s.with(func() { intercept, p.allocations = s.intercept, request.number("allocations") })
	var result string
	takeEffect := func() {
		s.with(func() {
			if p.ended {
				result = "MQ_ERROR_SERVICE_NOT_AVAILABLE"
			} else {
				result = calls[name](c)
			}
		})
	}
	if intercept == nil {
		takeEffect()
	} else if failure := intercept(name, takeEffect); failure != "" {
		result = failure
		if freeing[name] {
			s.with(func() { c.close() })
		}
	}
	s.with(func() {
		if result != "" {
			c.out.setNumber("result", s.constant(result))
		}
	})
	return c.out
}
