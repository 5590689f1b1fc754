package sent

import (
	"fmt"
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/qbridge/qbridge/connectors"
	"github.com/qbridge/qbridge/connectors/connectortest"
	"github.com/qbridge/qbridge/message"
)

func loaded(t *testing.T, store connectors.Store) *Record {
	t.Helper()
	r := NewRecord(store, "orders", time.Minute)
	if err := r.Load(t.Context()); err != nil {
		t.Fatal(err)
	}
	return r
}

func save(t *testing.T, r *Record) {
	t.Helper()
	if err := r.Save(t.Context()); err != nil {
		t.Fatal(err)
	}
}

func delivery(body string, redeliveries int) *connectors.Delivery {
	return &connectors.Delivery{Message: &message.Message{Body: []byte(body)}, Redeliveries: redeliveries}
}

func TestVersion1(t *testing.T) {
	store := &connectortest.MemoryStore{}
	r, named := loaded(t, store), delivery("b", 0)
	named.Message.ID, named.Message.CorrelationID, named.Message.SentAt = "m", "c", time.Unix(1, 0)
	for _, d := range []*connectors.Delivery{delivery("a", 0), named, {Identity: "7"}} {
		r.Admit(d)
	}
	save(t, r)
	value, _ := store.Get(t.Context(), r.key(0))
	written := fmt.Sprintf("%s\n%x\n", r.key(0), value)
	if golden, err := os.ReadFile("testdata/sent-1.txt"); err != nil || string(golden) != written {
		t.Fatalf("wrote\n%s%v", written, err)
	}
	for _, damaged := range [][]byte{{}, value[:len(value)-1], append([]byte{version + 1}, value[1:]...)} {
		_ = store.Put(t.Context(), r.key(0), damaged)
		if NewRecord(store, "orders", time.Minute).Load(t.Context()) == nil {
			t.Errorf("it read %x", damaged)
		}
	}
}

func TestTheRingKeepsTheLatestAcrossReaders(t *testing.T) {
	const each, total = 5000, 6 * 5000
	store := &connectortest.MemoryStore{}
	for first := 0; first < total; first += each {
		r := loaded(t, store)
		for n := first; n < first+each; n++ {
			r.Admit(delivery(strconv.Itoa(n), 0))
		}
		save(t, r)
	}
	r := loaded(t, store)
	for n := total - 1; n >= total-Capacity-1; n-- {
		if admitted := r.Admit(delivery(strconv.Itoa(n), 1)); admitted != (n < total-Capacity) {
			t.Fatalf("message %d: admitted is %t", n, admitted)
		}
	}
}

func TestOneReaderTellsLeftoversThatAreAlikeFromRepeats(t *testing.T) {
	r := loaded(t, nil)
	for i, step := range []struct {
		redeliveries int
		admitted     bool
	}{{1, true}, {1, true}, {2, false}, {2, false}, {2, true}, {0, true}} {
		if r.Admit(delivery("tick", step.redeliveries)) != step.admitted {
			t.Errorf("step %d: want admitted to be %t", i, step.admitted)
		}
	}
}

func TestACleanCloseKeepsWhatAFailedReaderLeft(t *testing.T) {
	store := &connectortest.MemoryStore{}
	failed := loaded(t, store)
	failed.Admit(delivery("tick", 0))
	failed.Admit(delivery("tick", 0))
	save(t, failed)
	brief := loaded(t, store)
	brief.ForgetAlike(nil)
	save(t, brief)
	if loaded(t, store).Admit(delivery("tick", 1)) {
		t.Error("it admits a repeat")
	}
}
