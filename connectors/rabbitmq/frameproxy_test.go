package rabbitmq

import (
	"bufio"
	"encoding/binary"
	"io"
	"net"
	"sync"
	"testing"
)

type frameChange func(frame) []frame

// changeFrames starts a proxy, and returns its address. The two changes of one connection never run at once.
func changeFrames(t *testing.T, broker string, newConnection func() (request, answer frameChange)) string {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	serve := func(near net.Conn) {
		defer func() { _ = near.Close() }()
		far, err := new(net.Dialer).DialContext(t.Context(), "tcp", broker)
		if err != nil {
			return
		}
		if _, err := io.CopyN(far, near, int64(len("AMQP0091"))); err != nil {
			_ = far.Close()
			return
		}
		var turn sync.Mutex
		request, answer := newConnection()
		go relay(far, near, &turn, request)
		relay(near, far, &turn, answer)
	}
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			go serve(near)
		}
	}()
	return listener.Addr().String()
}

type frame struct {
	kind    byte
	channel uint16
	payload []byte
}

// The kinds of frame, and the methods as class and number.
const (
	methodFrame, headerFrame, bodyFrame = 1, 2, 3

	connectionStart = 10<<16 | 10
	channelOpen     = 20<<16 | 10
	channelClose    = 20<<16 | 40
	queueDeclare    = 50<<16 | 10
	basicConsume    = 60<<16 | 20
	basicPublish    = 60<<16 | 40
	basicReturn     = 60<<16 | 50
	basicAck        = 60<<16 | 80
	basicNack       = 60<<16 | 120
	confirmSelect   = 85<<16 | 10
)

func (f *frame) method() uint32 {
	if f.kind != methodFrame {
		return 0
	}
	return binary.BigEndian.Uint32(f.payload)
}

func relay(to, from net.Conn, turn *sync.Mutex, change frameChange) {
	defer func() { _ = to.Close() }()
	for in := bufio.NewReader(from); ; {
		var head [7]byte
		if _, err := io.ReadFull(in, head[:]); err != nil {
			return
		}
		rest := make([]byte, binary.BigEndian.Uint32(head[3:])+1)
		if _, err := io.ReadFull(in, rest); err != nil {
			return
		}
		turn.Lock()
		frames := change(frame{head[0], binary.BigEndian.Uint16(head[1:]), rest[:len(rest)-1]})
		turn.Unlock()
		var out []byte
		for _, f := range frames {
			out = binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint16(append(out, f.kind), f.channel), uint32(len(f.payload)))
			out = append(append(out, f.payload...), 0xce)
		}
		_, _ = to.Write(out)
	}
}
