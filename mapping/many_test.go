package mapping

import (
	"fmt"
	"testing"

	"github.com/qbridge/qbridge/message"
)

func TestAnExpressionWhoseProgramWasNotKeptStillRuns(t *testing.T) {
	rules := map[string][]Rule{}
	for i := range keptPrograms + 1 {
		rules[fmt.Sprintf("m%05d", i)] = []Rule{{Set: "label", Expr: fmt.Sprintf(`id + "-%d"`, i)}}
	}
	compiled, problems := Compile(rules, Scope{})
	last := compiled[fmt.Sprintf("m%05d", keptPrograms)]
	if len(problems) > 0 || last.rules[0].expr.program != nil {
		t.Fatalf("the last program was kept, or there are problems: %v", problems)
	}
	m := message.Message{Properties: message.Properties{ID: "7"}}
	if err := last.Apply(&m, message.Crossing{}); err != nil || m.Label != fmt.Sprint("7-", keptPrograms) {
		t.Errorf("the label is %q: %v", m.Label, err)
	}
}
