package replies

import (
	"context"
	"encoding/hex"
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/message"
)

var goldenTime = time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)

type oneRecord []byte

func (oneRecord) Append(context.Context, []byte, time.Duration) (uint64, error) {
	return 0, os.ErrPermission
}
func (r oneRecord) Read(context.Context, uint64) ([]byte, error) { return r, nil }

func TestAForwardedRequestsRecord(t *testing.T) {
	want := &caller{
		place: 0x0102_0000, system: "cloud", replyTo: "_INBOX.a.1", expires: goldenTime, id: "m", correlationID: "c", seenID: "m", seenCorrelationID: "c",
		forwarder: forwarderName("legacy", "13"+strings.Repeat("ab", 23)), keys: []string{"m", "c"},
	}
	r := &record{position: 0x0102, secret: []byte("0123456789abcdef"), callers: []*caller{want}}
	written := fmt.Sprintf("%x\n%x\n", r.encode(), answerKey(want.forwarder, "c"))
	golden, err := os.ReadFile("testdata/return-address-1-forwarded.txt")
	if err != nil || string(golden) != written {
		t.Fatalf("wrote\n%s%v", written, err)
	}
	if read, err := decodeRecord(r.position, r.encode()); err != nil || !reflect.DeepEqual(read, r) {
		t.Errorf("read %+v, %v", read, err)
	}
}

func TestReturnAddressVersion1(t *testing.T) {
	want := &caller{
		place:  0x0102_0001,
		system: "host", replyTo: "ANSWERS@QM1", reportsTo: "REPORTS", expires: goldenTime, repliesByID: true,
		id: "\x00\xff", correlationID: "c", seenID: "seen", seenCorrelationID: "seen c",
		answer: connectors.Answer{ID: "a", CorrelationID: "b", Native: message.Fields{{Name: "ibmmq.MsgType", Value: message.Int32(2)}}},
	}
	r := &record{position: 0x0102, secret: []byte("0123456789abcdef"), callers: []*caller{{system: "other"}, want}}
	written := []string{hex.EncodeToString(r.encode()), r.token(1, inAddress), r.token(1, inID), r.token(1, inCorrelationID)}
	golden, err := os.ReadFile("testdata/return-address-1.txt") // what a release has stored, which never changes
	if err != nil {
		t.Fatal(err)
	}
	stored := strings.Fields(string(golden))
	if !reflect.DeepEqual(written, stored) {
		t.Fatalf("wrote\n%s", strings.Join(written, "\n"))
	}
	encoded, err := hex.DecodeString(stored[0])
	if err != nil {
		t.Fatal(err)
	}
	book := store{log: oneRecord(encoded), timeout: time.Minute}
	for i, token := range stored[1:] {
		got, where, err := book.find(t.Context(), token, goldenTime.Add(-time.Second))
		if err != nil || where != slot(i) || !reflect.DeepEqual(got, want) {
			t.Errorf("token %d: %+v in slot %d, %v", i, got, where, err)
		}
	}
}

func TestATokenAsAUUID(t *testing.T) {
	want := &caller{place: 0x0102_0001, system: "host", expires: goldenTime}
	r := &record{position: 0x0102, secret: []byte("0123456789abcdef"), callers: []*caller{{system: "other"}, want}}
	golden, err := os.ReadFile("testdata/return-address-1-uuid.txt")
	if err != nil || string(golden) != r.uuid(1)+"\n" {
		t.Fatalf("wrote %s, %v", r.uuid(1), err)
	}
	book := store{log: oneRecord(r.encode()), timeout: time.Minute, uuids: true}
	got, where, err := book.find(t.Context(), r.uuid(1), goldenTime.Add(-time.Second))
	if err != nil || where != inID || got == nil || got.place != want.place {
		t.Errorf("found %+v in slot %d, %v", got, where, err)
	}
	if far := (&record{position: 1 << 40}); far.uuid(0) != "" || r.uuid(256) != "" {
		t.Error("a place that does not fit was cut short")
	}
}
