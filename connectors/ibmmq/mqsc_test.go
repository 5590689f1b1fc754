package ibmmq

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/qbridge/qbridge/connectors"
)

func numberLines(script string) (numbered string) {
	for i, line := range strings.Split(script, "\n") {
		numbered += fmt.Sprintf("%-72s%08d\n", line, (i+1)*100)
	}
	return numbered
}

func TestDiscoverRunsAScript(t *testing.T) {
	discoverer, _ := open(t, validated(t, settings{QueueManager: "QM1"})).(connectors.Discoverer)
	for name, test := range map[string]struct {
		script string
		want   []string
	}{
		"LIKE copies what the other queue has at that moment": {
			"def ql(T) maxdepth(9) boqname(BO) trigger\ndef ql(A) like(T) notrigger\ndef ql(BO) like(T) notrigger\nalter ql(T) maxmsgl(7)\ndef ql(B) like(GONE)",
			[]string{
				"A: MAXDEPTH(9) BOQNAME(BO)", "B: it may have other attributes, since the file does not define GONE",
				"BO: it is the backout queue of A MAXDEPTH(9) BOQNAME(BO)", "T: MAXDEPTH(9) MAXMSGL(7) BOQNAME(BO) TRIGGER",
			},
		},
		"transmission queues": {
			"def ql(X1) usage(xmitq)\ndef ql(X2) like(X1)\ndef ql(X3)\nalter ql(X3) usage(xmitq)",
			[]string{"X1: for transmission", "X2: for transmission", "X3: for transmission"},
		},
		"DELETE and REPLACE": {
			"def ql(OLD) boqname(A)\ndelete ql(OLD)\ndef ql(A) trigger\ndef ql(A) replace\ndef ql(B) trigger\ndef ql(B)\ndelete qalias(B)",
			[]string{"A:", "B: TRIGGER"},
		},
		"the default queue": {
			"alter ql(SYSTEM.DEFAULT.LOCAL.QUEUE) maxdepth(9)\ndef ql(A); trigger",
			[]string{"A: MAXDEPTH(9)", "SYSTEM.DEFAULT.LOCAL.QUEUE: the queue manager's own"},
		},
		"z/OS": {
			numberLines("* PAYROLL\n DEFINE NOREPLACE -\n  QLOCAL('PAY.+\n   IN') +\n  TRIGGER\n DEFINE QLOCAL(X) +\n  USAGE(XMITQ)"),
			[]string{"PAY.IN: TRIGGER", "X: for transmission"},
		},
		"what gets no entry": {
			"def ql(A)\n  usage(xmitq)\ndef ql('B)\ndef qr(FAR)\ndef topic(NEWS)\ndef channel(C) chltype(svrconn)\nrefresh security",
			[]string{"A:", "FAR: QREMOTE, which holds no messages", ": topics, which the bridge does not support: NEWS", ": what is not valid MQSC, at line 2, 3"},
		},
	} {
		found, err := discoverer.Discover(t.Context(), strings.NewReader(test.script))
		var got []string
		for _, d := range found {
			line := strings.TrimSpace(d.Name + ": " + d.Skipped + d.NotConsumed)
			for _, note := range d.Notes {
				attribute, _, _ := strings.Cut(note, ":")
				line += " " + attribute
			}
			got = append(got, line)
		}
		if diff := cmp.Diff(test.want, got); err != nil || diff != "" {
			t.Error(name, err, diff)
		}
	}
}
