package convert

import "testing"

func TestEveryClassOfResultHasADecision(t *testing.T) {
	for class, row := range decisions {
		if row.queue == 0 || row.atMostOnce == 0 || row.answer == 0 || row.deadLetter == 0 {
			t.Errorf("class %d has the decisions %+v", class, row)
		}
	}
}
