package routing

import (
	"strings"
	"testing"
)

func TestTranslate(t *testing.T) {
	for _, c := range []struct{ key, from, to, want string }{
		{"order.created", "order.#", "events.order.>", "events.order.created"},
		{"events.order.eu.paid", "events.order.>", "order.#", "order.eu.paid"},
		{"eu.orders.new", "*.orders.*", "orders.*.*", "orders.eu.new"},
		{"eu.alert.disk.full", "*.alert.#", "alerts.*.>", "alerts.eu.disk.full"},
		{"alerts.eu.alert.x", "alerts.*.>", "*.alert.#", "eu.alert.alert.x"},
		{"order.created", "*.created", "events.>", "events.order.created"},
		{"refund.a", "order.* refund.*", "shop.order.* shop.refund.*", "shop.refund.a"},
		{"order", "order.#", "events.order.>", "events.order._"},
		{"", "#", "x.>", "x._"},
		{"payroll.raise", "order.#", "events.>", "payroll.raise"},
		{"any.key", "", "events.>", "any.key"},
	} {
		if got := Translate(c.key, strings.Fields(c.from), strings.Fields(c.to)); got != c.want {
			t.Errorf("%s from %s to %s is %s, want %s", c.key, c.from, c.to, got, c.want)
		}
	}
}

func TestCovers(t *testing.T) {
	for _, c := range []struct {
		pattern, key string
		want         bool
	}{
		{"a.*", "a.b", true}, {"a.*", "a.b.c", false}, {"a.*", "a", false},
		{"a.>", "a.b.c", true}, {"a.>", "a", false},
		{"a.#", "a", true}, {"a.#.z", "a.b.c.z", true}, {"a.#.z", "a.b", false}, {"#", "", true},
	} {
		if got := Covers([]string{c.pattern}, c.key); got != c.want {
			t.Errorf("%s covers %q: %t", c.pattern, c.key, got)
		}
		if example := Example(c.pattern); !Covers([]string{c.pattern}, example) || strings.ContainsAny(example, "*>#") {
			t.Errorf("the example of %s is %s", c.pattern, example)
		}
	}
}
