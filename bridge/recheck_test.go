package bridge_test

import (
	"testing"
	"time"

	"github.com/qbridge/qbridge/bridge"
)

func TestAnIdlePipeGoesOnChecking(t *testing.T) {
	for reason, set := range map[string]func(r *rig, broken bool){
		"has a consumer":        func(r *rig, broken bool) { r.a.do(func() { r.a.queues["orders"].intruder = broken }) },
		"b: connection refused": func(r *rig, broken bool) { r.b.do(func() { r.b.down = broken }) },
		"b: no queue orders": func(r *rig, broken bool) {
			r.b.do(func() {
				r.b.queues["orders"] = &queue{}
				if broken {
					delete(r.b.queues, "orders")
				}
			})
		},
	} {
		t.Run(reason, func(t *testing.T) {
			withRig(t, func(r *rig) {
				r.start()
				r.pass(time.Minute)
				set(r, true)
				r.pass(15 * time.Second)
				r.wantState(bridge.Waiting, reason)
				set(r, false)
				r.pass(15 * time.Second)
				r.wantState(bridge.Running, "")
				r.a.put("orders", text("1"))
				r.settle()
				r.wantBodies(r.b, "orders", "1")
			})
		})
	}
}
