package kafka

import (
	"encoding/hex"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/qbridge/qbridge/connectors/connectortest"
)

// The files in testdata are what a release has stored. They never change.
func golden(name string) string {
	return strings.TrimSpace(string(must(os.ReadFile("testdata/" + name))))
}

var (
	goldenTopic    = &topic{name: "orders", id: topicID{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16}}
	goldenPosition = position{offset: 42, epoch: 3, mark: mark{Lost: 5, Instance: "one", Owner: "OWNER", Reader: "READER", At: 1700000000}.of(goldenTopic)}
)

func TestTheFormatOfAMark(t *testing.T) {
	stored := golden("mark-1.json")
	if got := goldenPosition.mark.encode(goldenTopic); got != stored || decodeMark(stored) != goldenPosition.mark {
		t.Errorf("wrote %s, and read %+v", got, decodeMark(stored))
	}
	for _, theirs := range []string{"", "consumer-1", `{"topic":"x"}`, "[1]"} {
		if got := decodeMark(theirs); got != (mark{}) {
			t.Errorf("an application's metadata %q is read as %+v", theirs, got)
		}
	}
}

func TestTheFormatOfAnOffsetInTheState(t *testing.T) {
	store, key := &connectortest.MemoryStore{}, "offset/qbridge.reader.orders/orders/7"
	if err := saveCopy(t.Context(), store, copyKey(orders.group("qbridge"), goldenTopic, 7), goldenTopic, goldenPosition); err != nil {
		t.Fatal(err)
	}
	if got := string(must(store.Get(t.Context(), key))); got != golden("offset-1.json") {
		t.Fatalf("wrote %s", got)
	}
	if got := *must(loadCopy(t.Context(), store, key)); got != goldenPosition {
		t.Errorf("read %+v", got)
	}
}

func TestTheFormatOfAPageOfKeys(t *testing.T) {
	const name = "qbridge.log.0badcafe"
	written := newLedger(name, 8192)
	written.count = 258 * pageKeys
	keys := []digest{{0xaa}, {0xbb}}
	page := written.pages(keys, 1)[0]
	written.add(keys)
	stored := golden("keys-1.txt")
	if got := fmt.Sprintf("partition %d\nkey %s\nvalue %x", written.partition(), page.key.bytes, page.value); got != stored {
		t.Errorf("wrote\n%s", got)
	}

	fields := strings.Fields(stored)
	read, record := newLedger(name, 8192), &kgo.Record{Key: []byte(fields[3]), Value: must(hex.DecodeString(fields[5]))}
	replay := read.newReplay()
	replay.read(record)
	if err := read.restore(replay); err != nil || !read.has(digest{0xaa}) || !read.has(digest{0xbb}) || read.count != written.count {
		t.Errorf("read %+v, with the error %v", read, err)
	}
	record.Value[0]++
	if replay.read(record); read.restore(replay) == nil {
		t.Error("a page of a later version was passed over")
	}
}

// Destinations keep hashes of identities, so a record must have the same one after an upgrade.
func TestTheFormatOfAnIdentity(t *testing.T) {
	got := identity(&kgo.Record{Partition: 7, Offset: 42, LeaderEpoch: 3, Timestamp: time.UnixMilli(1700000000123)}, goldenTopic.id)
	if want := "AQIDBAUGBwgJCgsMDQ4PEA/7/42/3/1700000000123"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
