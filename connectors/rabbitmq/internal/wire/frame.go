package wire

import "encoding/binary"

const (
	frameMethod    = 1
	frameHeader    = 2
	frameBody      = 3
	frameHeartbeat = 8
	frameEnd       = 0xCE

	frameHeadSize = 7 // type, channel and payload size
	frameOverhead = frameHeadSize + 1

	classBasic       = 60
	contentHeadSize  = 12 // class, weight and body size, in front of the properties
	defaultFrameSize = 128 << 10
)

// method is a class and a method number, as they stand at the start of a method frame.
type method uint32

const (
	connectionClose     method = 10<<16 | 50
	connectionBlocked   method = 10<<16 | 60
	connectionUnblocked method = 10<<16 | 61
	channelOpen         method = 20<<16 | 10
	channelClose        method = 20<<16 | 40
	basicCancel         method = classBasic<<16 | 30
	basicPublish        method = classBasic<<16 | 40
	basicReturn         method = classBasic<<16 | 50
	basicDeliver        method = classBasic<<16 | 60
	basicGet            method = classBasic<<16 | 70
	basicGetOK          method = classBasic<<16 | 71
	basicGetEmpty       method = classBasic<<16 | 72
	basicAck            method = classBasic<<16 | 80
	basicNack           method = classBasic<<16 | 120
	txCommit            method = 90<<16 | 20
	txCommitOK          method = 90<<16 | 21
)

type frameHead struct {
	kind    byte
	channel uint16
	size    int
}

func parseHead(b []byte) frameHead {
	return frameHead{b[0], binary.BigEndian.Uint16(b[1:]), int(binary.BigEndian.Uint32(b[3:]))}
}

func appendHead(b []byte, h frameHead) []byte {
	return binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint16(append(b, h.kind), h.channel), uint32(h.size))
}

// appendMethod begins a method frame whose arguments take size bytes.
func appendMethod(b []byte, channel uint16, m method, size int) []byte {
	return binary.BigEndian.AppendUint32(appendHead(b, frameHead{frameMethod, channel, 4 + size}), uint32(m))
}

func appendShort(b []byte, s string) []byte { return append(append(b, byte(len(s))), s...) }

func bit(set bool) byte {
	if set {
		return 1
	}
	return 0
}

// arguments reads a frame's payload. Past the end it yields zeros, and sets short.
type arguments struct {
	rest  []byte
	short bool
}

func (a *arguments) take(n int) []byte {
	if n > len(a.rest) {
		a.short = true
		return make([]byte, n)
	}
	taken := a.rest[:n]
	a.rest = a.rest[n:]
	return taken
}

func (a *arguments) method() method { return method(binary.BigEndian.Uint32(a.take(4))) }
func (a *arguments) uint16() uint16 { return binary.BigEndian.Uint16(a.take(2)) }
func (a *arguments) uint64() uint64 { return binary.BigEndian.Uint64(a.take(8)) }
func (a *arguments) bit() bool      { return a.take(1)[0]&1 != 0 }
func (a *arguments) text() []byte   { return a.take(int(a.take(1)[0])) }
