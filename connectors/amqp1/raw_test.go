package amqp1

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"io"
	"testing"

	"github.com/Azure/go-amqp"

	"github.com/qbridge/qbridge/internal/testing/testproton"
)

// These tests fail if an upgrade of go-amqp changes what raw.go relies on.

func TestTheLibraryWritesVerbatimBytesAsTheyAre(t *testing.T) {
	t.Parallel()
	written, err := verbatim(encoded{[]byte("head"), []byte("body"), []byte("foot")}).MarshalBinary()
	if err != nil || string(written) != "headbodyfoot" {
		t.Errorf("got %q, %v", written, err)
	}
}

func TestTheLibraryPassesBytesThatItCannotDecode(t *testing.T) {
	t.Parallel()
	// A char, and then enough to take several frames.
	raw := append(unhex(t, "00 53 74 c1 09 02 a1 01 63 73 00 00 00 e9  00 53 75 b0 00 03 00 00"), make([]byte, 3*maxFrameSize)...)
	if new(amqp.Message).UnmarshalBinary(raw) == nil {
		t.Error("the library now decodes a char: see whether the bypass is still needed")
	}

	c := connect(t, testproton.StartPeer(t))
	queue := c.home("queue").(*address)
	out, err := c.writers.openSender(c.ctx, queue)
	check(t, err)
	if detached(out.sender) {
		t.Error("a live link passed for detached")
	}
	check(t, out.sender.Send(c.ctx, verbatim(encoded{raw}), nil))
	check(t, out.close(c.ctx))
	if !detached(out.sender) {
		t.Error("a closed link passed for live")
	}

	in, err := c.readers.openReceiver(c.ctx, queue, false)
	check(t, err)
	check(t, in.receiver.IssueCredit(1))
	first, err := in.receiver.Receive(c.ctx, nil) // so detached has sent nothing
	check(t, err)
	if got := bytes.Join(first.Data, nil); len(first.Data) < 3 || !bytes.Equal(got, raw) {
		t.Errorf("got %d bytes in %d sections, want the %d that were sent, in a section for each frame", len(got), len(first.Data), len(raw))
	}
}

// Whatever a server sends, the library gets whole frames, and no fewer bytes than those had.
func FuzzFrames(f *testing.F) {
	f.Add([]byte("AMQP\x00\x01\x00\x00\x00\x00\x00\x08\x02\x00\x00\x00"))
	f.Add(unhex(f, "00 00 00 10 02 00 00 00  00 53 14 45  00 53 77 40"))
	f.Fuzz(func(t *testing.T, stream []byte) {
		read, _ := io.ReadAll(&sealingConn{in: bufio.NewReader(bytes.NewReader(stream))})
		for len(read) > 0 {
			size, sent := frameHeaderSize, frameHeaderSize
			if !bytes.HasPrefix(read, []byte("AMQP")) {
				size, sent = int(binary.BigEndian.Uint32(read)), int(binary.BigEndian.Uint32(stream))
			}
			if size < sent || size > len(read) || size > sent+8 {
				t.Fatalf("a frame of %d bytes became one of %d, with %d left", sent, size, len(read))
			}
			read, stream = read[size:], stream[sent:]
		}
	})
}

// An item is cut whole from the start of its bytes, and is the same when cut alone.
func FuzzItem(f *testing.F) {
	for _, text := range []string{"a1 01 63", "c1 05 02 a3 01 6b 41", "00 53 01 e0 04 02 50 01 02", "00 53 70 c0 02 01 41 00 53 72 c1 01 00"} {
		f.Add(unhex(f, text))
	}
	f.Fuzz(func(t *testing.T, raw []byte) {
		if h := otherProduct.historyOf(amqp.NewMessage(raw)); h.requeued {
			t.Error("only RabbitMQ tells of a requeue")
		}
		rabbitMQ.historyOf(amqp.NewMessage(raw))
		it, rest, err := cutItem(raw)
		if err != nil {
			return
		}
		alone, none, err := cutItem(it.raw)
		if err != nil || len(none) > 0 || len(it.raw)+len(rest) != len(raw) || alone.code != it.code || !bytes.Equal(alone.data, it.data) {
			t.Errorf("%x was cut as %+v, and alone as %+v, %v", raw, it, alone, err)
		}
		_, _ = it.value(4)
	})
}
