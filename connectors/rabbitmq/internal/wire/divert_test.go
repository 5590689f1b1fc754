package wire

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
)

// disk is a Diversion with room for so many bytes.
type disk struct {
	room       int
	unreadable bool
	written    []byte
}

func (d *disk) Append(piece []byte) error {
	if len(d.written)+len(piece) > d.room {
		return errors.New("it is full")
	}
	d.written = append(d.written, piece...)
	return nil
}

func (d *disk) Abandon(dst []byte, why error) ([]byte, error) {
	if d.unreadable {
		return nil, why
	}
	dst, d.written = append(dst, d.written...), nil
	return dst, nil
}

func TestADivertedBodyArrivesWholeOrEndsOnlyItsChannel(t *testing.T) {
	pieces := []string{strings.Repeat("a", announcedBody), "b", "c"}
	body, later := strings.Join(pieces, ""), frame(frameMethod, "\x00\x14\x00\x29")
	stream := slices.Concat(
		frame(frameMethod, "\x00\x3c\x00\x3c\x01c\x00\x00\x00\x00\x00\x00\x00\x01\x00\x01x\x01k"),
		frame(frameHeader, "\x00\x3c\x00\x00"+string(binary.BigEndian.AppendUint64(nil, uint64(len(body))))+"\x00\x00"),
		frame(frameBody, pieces[0]), frame(frameBody, pieces[1]), frame(frameBody, pieces[2]), later,
	)
	for name, c := range map[string]struct {
		disk             disk
		onDisk, inMemory string
	}{
		"room for all":        {disk{room: len(body)}, body, ""},
		"full midway":         {disk{room: announcedBody}, "", body},
		"full and unreadable": {disk{room: announcedBody, unreadable: true}, pieces[0], "none"},
	} {
		socket, peer := net.Pipe()
		conn := &Conn{socket: socket, done: make(chan struct{}), channels: map[uint16]*Channel{}}
		inMemory := "none"
		conn.channels[1] = &Channel{conn: conn, number: 1, handler: Handler{
			Announced: func(int, int) Diversion { return &c.disk },
			Delivered: func(content Content) { inMemory = string(content.Body) },
		}}
		passed, _ := io.ReadAll(&tap{conn: conn, in: bufio.NewReader(bytes.NewReader(stream))})
		_ = peer.Close()
		if string(c.disk.written) != c.onDisk || inMemory != c.inMemory || !bytes.Equal(passed, later) {
			t.Errorf("%s: %d bytes are on disk and %d in memory, and the library got %q", name, len(c.disk.written), len(inMemory), passed)
		}
	}
}
