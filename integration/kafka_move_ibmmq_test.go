//go:build !noibmmq

package integration

import (
	"slices"
	"strconv"
	"testing"

	"github.com/qbridge/qbridge/internal/testing/mqsim"
)

func TestAnIBMMQQueueMovesToKafkaAndBackExactlyOnce(t *testing.T) {
	t.Parallel()
	qm := mqsim.Start(t, mqsim.Options{})
	s := newTopicSite(t, qm.YAML(), `{home: legacy, foreign_in: [log], journal: true, delivery: exactly-once,
    addresses: {legacy: ORDERS, log: {topic: TOPIC, group: GROUP, partitions: 3}}}`)
	qm.MQSC(s.mustRun("provision", "--dry-run", "--on", "legacy").stdout)
	sent, got := s.moveThereAndBack(oldSystem{
		send: func(first, last int) {
			for _, n := range numbersFrom(first, last) {
				qm.Put("ORDERS", mqsim.Text(strconv.Itoa(n)))
			}
		},
		takeAll: func() (numbers []int) {
			for _, m := range qm.Browse("ORDERS") {
				numbers = append(numbers, numberIn(t, m.Body))
			}
			return numbers
		},
	})
	slices.Sort(got)
	wantNumbers(t, got, 1, sent)
}
