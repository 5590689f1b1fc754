package replies

import (
	"context"
	"slices"
	"testing"
	"time"
)

// answeredLog has one record, at position 1, and then notes of answers by the callers' indexes.
type answeredLog struct {
	oneRecord
	answered []int
}

func (answeredLog) NoteAnswer(uint64) {}

func (l answeredLog) Scan(_ context.Context, record func(uint64, []byte) error, answer func(uint64)) error {
	err := record(1, l.oneRecord)
	for _, index := range l.answered {
		answer(placeOf(1, index))
	}
	return err
}

func TestWhoStillWaitsForAReply(t *testing.T) {
	later := goldenTime.Add(time.Hour)
	r := record{callers: []*caller{
		{system: "old", replyTo: "answered", expires: later},
		{system: "old", replyTo: "sent twice", id: "a", expires: later},
		{system: "old", replyTo: "sent twice", id: "a", expires: later},
		{system: "old", replyTo: "waits", expires: later},
		{system: "old", replyTo: "waits", expires: later},
		{system: "old", replyTo: "waits", expires: later.Add(time.Hour)},
		{system: "old", replyTo: "expired", expires: goldenTime},
		{system: "other", replyTo: "elsewhere", expires: later},
	}}
	got, err := WaitingOn(t.Context(), answeredLog{r.encode(), []int{0, 2, 3}}, "old", goldenTime)
	if want := []Waiting{{"waits", 2, later.Add(time.Hour)}}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
	if _, err := WaitingOn(t.Context(), answeredLog{oneRecord("\x02later"), nil}, "old", goldenTime); err == nil {
		t.Error("a record that cannot be read was passed over")
	}
}
