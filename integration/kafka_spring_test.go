//go:build !noibmmq

package integration

import (
	"testing"

	"github.com/qbridge/qbridge/internal/testing/testapps"
	"github.com/qbridge/qbridge/internal/testing/testbroker"
)

func TestAppSpringKafka(t *testing.T) {
	testapps.Need(t)
	t.Parallel()
	java := testbroker.Java(t, "testdata/SpringKafkaRPC.java", "org.springframework.kafka:spring-kafka:4.2.0")
	e := newEstate(t, "", "kafka")
	near, far := nativeAs[kafkaNative](e.near["kafka"]), nativeAs[kafkaNative](e.far["kafka"])
	near.CreateTopic("spring-answers", 2)
	e.launch()
	spring := startJavaProgram(t, append(java, near.Brokers[0], far.Brokers[0])...)

	for _, r := range responderStyles {
		t.Run("ReplyingKafkaTemplate/"+r.kind+" "+r.name, func(t *testing.T) {
			answer, want := tell[string](t, spring, "on."+r.kind), "lamp costs 49"
			if r.kind != "kafka" { // where Spring's own listener answers
				want = r.name
				r.answer(t, e, e.homes[r.kind].next(t), want)
			}
			if got := answer(); got != want {
				t.Errorf("the answer is %q, want %q", got, want)
			}
		})
	}
	for _, style := range callerStyles {
		t.Run(style.kind+" "+style.name+"/@SendTo", func(t *testing.T) {
			c := e.newCaller(t, style)
			c.want(t, c.ask(t, "on.kafka", "desk"), responderOn("kafka"), "desk costs 49")
		})
	}
	noError(t, e.haveDeadLetters(0))
}
