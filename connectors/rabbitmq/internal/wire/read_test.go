package wire

import (
	"bufio"
	"bytes"
	"io"
	"net"
	"slices"
	"testing"
	"testing/iotest"
)

func frame(kind byte, payload string) []byte {
	return append(append(appendHead(nil, frameHead{kind, 1, len(payload)}), payload...), frameEnd)
}

// readAll returns the messages that the stream delivers on channel 1, and the frames that it passes on to the library.
func readAll(stream io.Reader) (messages []Content, passed []byte) {
	socket, peer := net.Pipe()
	defer func() { _ = peer.Close() }()
	c := &Conn{socket: socket, done: make(chan struct{}), channels: map[uint16]*Channel{}}
	collect := func(content Content) { messages = append(messages, content) }
	c.channels[1] = &Channel{conn: c, number: 1, handler: Handler{Delivered: collect, Returned: collect}}
	passed, _ = io.ReadAll(&tap{conn: c, in: bufio.NewReader(stream)})
	return messages, passed
}

func FuzzFrames(f *testing.F) {
	deliver := frame(frameMethod, "\x00\x3c\x00\x3c\x01c\x00\x00\x00\x00\x00\x00\x00\x01\x00\x01x\x01k")
	header := frame(frameHeader, "\x00\x3c\x00\x00\x00\x00\x00\x00\x00\x00\x00\x04\x00\x00")
	f.Add(slices.Concat(deliver, header, frame(frameBody, "bo"), frame(frameHeartbeat, ""), frame(frameBody, "dy")))
	f.Add(slices.Concat(frame(frameMethod, "\x00\x3c\x00\x32\x01\x38\x01n\x00\x01k"), header, frame(frameBody, "body")))
	f.Add(frame(frameMethod, "\x00\x3c\x00\x48\x00"))                                     // an answer to no get
	f.Add(frame(frameMethod, "\x00\x14\x00\x28\x01\x94\x02no\x00\x32\x00\x0a"))           // channel.close
	f.Add(frame(frameMethod, "\x00\x0a\x00\x3c\x03low"))                                  // connection.blocked
	f.Add(frame(frameMethod, "\x00\x3c\x00\x50\x00\x00\x00\x00\x00\x00\x00\x01\x01"))     // basic.ack
	f.Add(slices.Concat(deliver, frame(frameBody, ""), header, frame(frameBody, "body"))) // a body before its header
	f.Fuzz(func(t *testing.T, stream []byte) {
		messages, passed := readAll(bytes.NewReader(stream))
		size := len(passed)
		for _, m := range messages {
			size += len(m.Body) + len(m.Properties)
		}
		if size > len(stream) {
			t.Errorf("%d bytes came out of %d", size, len(stream))
		}
		again, passedAgain := readAll(iotest.OneByteReader(bytes.NewReader(stream)))
		same := func(a, b Content) bool {
			return a.Tag == b.Tag && a.Properties == b.Properties && bytes.Equal(a.Body, b.Body)
		}
		if !slices.EqualFunc(messages, again, same) || !bytes.Equal(passed, passedAgain) {
			t.Errorf("read whole it gives %+v and %q, and byte by byte %+v and %q", messages, passed, again, passedAgain)
		}
	})
}
