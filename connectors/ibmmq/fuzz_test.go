package ibmmq

import (
	"slices"
	"strings"
	"testing"

	"github.com/qbridge/qbridge/connectors"
)

func FuzzMQSC(f *testing.F) {
	f.Add("* a comment\ndef ql('It''s') +\n  boqname(B) trigger\nDEFINE QALIAS(A) TARGET('It''s')\nALTER QMGR DEADQ(B)\n")
	discoverer := validated(f, settings{QueueManager: "QM1"}).Open(connectors.Env{Bridge: "qbridge"}).(*system)
	f.Fuzz(func(t *testing.T, dump string) {
		found, _ := discoverer.Discover(t.Context(), strings.NewReader(dump))
		found = slices.DeleteFunc(found, func(d connectors.Discovered) bool { return d.Name == "" && d.Skipped != "" })
		for i, queue := range found {
			if queue.Name == "" || i > 0 && found[i-1].Name >= queue.Name {
				t.Errorf("the names are not distinct and in order: %+v", found)
			}
		}
	})
}

func FuzzStateRecord(f *testing.F) {
	f.Add([]byte(page{7, []string{"a", "b"}}.String()))
	f.Fuzz(func(t *testing.T, record []byte) {
		first, err := parsePage(record)
		if err != nil {
			return
		}
		if again, err := parsePage([]byte(first.String())); err != nil || again.number != first.number || !slices.Equal(again.keys, first.keys) {
			t.Errorf("%+v became %+v, %v", first, again, err)
		}
	})
}

func FuzzReplyAddress(f *testing.F) {
	f.Add("ANSWERS@QM2")
	s := validated(f, settings{QueueManager: "QM1"})
	f.Fuzz(func(t *testing.T, replyTo string) {
		first, err := s.ReplyAddress(replyTo)
		if err != nil {
			return
		}
		if again, err := s.ReplyAddress(first.String()); err != nil || again.Key() != first.Key() {
			t.Errorf("%q became %v, and then %v, %v", replyTo, first, again, err)
		}
	})
}
