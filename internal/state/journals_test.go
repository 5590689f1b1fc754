package state

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/qbridge/qbridge/bridge"
)

func TestTheJournalsOfManyQueuesAreReadInOnePass(t *testing.T) {
	s, ctx := open(t, Options{Dir: t.TempDir()}), t.Context()
	var queues []string
	for i := range 5 * fewJournals {
		queues = append(queues, fmt.Sprint("shop/q", i))
	}
	js, err := s.journal.openToWrite(ctx)
	must(t, err)
	for run := range uint64(2) {
		for _, queue := range append(queues, "another") {
			must(t, s.journal.Append(ctx, &bridge.JournalPage{Queue: queue, Run: run}))
		}
		_, err = js.Publish(ctx, s.main.Subject("journal", "shop=2Fq0"), []byte{pageVersion, 9})
		must(t, err)
	}
	for _, chosen := range [][]string{queues[:2], queues[1:]} {
		before, runs, want := js.Conn().Stats().OutMsgs, map[string][]uint64{}, map[string][]uint64{}
		chosen = append(chosen[1:len(chosen):len(chosen)], queues[0])
		damaged, err := s.ReadJournals(ctx, chosen, func(queue string, _ uint64, page *bridge.JournalPage) { runs[queue] = append(runs[queue], page.Run) })
		must(t, err)
		for _, queue := range chosen {
			want[queue] = []uint64{0, 1}
		}
		if want[queues[0]] = []uint64{0}; !reflect.DeepEqual(runs, want) {
			t.Errorf("got %v, want %v", runs, want)
		}
		if len(damaged) != 1 || !strings.Contains(fmt.Sprint(damaged[queues[0]]), "page 42: it is damaged") {
			t.Errorf("damaged: %v", damaged)
		}
		if requests := js.Conn().Stats().OutMsgs - before; requests > 12 {
			t.Errorf("%d queues took %d requests", len(chosen), requests)
		}
	}
}
